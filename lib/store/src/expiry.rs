//! The expiry index: which partitions were written to in each period of time.
//!
//! Events are partitioned by event time, but expire by time of receipt. With this index, removing a period's events
//! takes one deletion for each partition and no read of any event.

use std::io::Write;

use foldhash::HashMap;
use hookmill_model::Scope;

use crate::backend::{Change, Phase, Row};
use crate::changes::Changes;
use crate::part::{Bucket, Part, Series, from_sortable, sortable};
use crate::stamp::{ExpiryPeriod, Stamp};
use crate::table::Table;
use crate::{Result, StoreError};

/// The size at which an index row is full. It is below the size at which a value is split into chunks.
const ROW_BYTES: usize = 200 * 1024;

impl Changes {
    /// Returns the expiry period of a row with that write timestamp. It is never a past period, since that may already
    /// have been removed.
    pub fn expiry_of(&self, stamp: Stamp) -> ExpiryPeriod {
        ExpiryPeriod::of(stamp.max(self.now))
    }

    /// Enters the partitions being written in the expiry index. An index row has a line for each partition: the table,
    /// a space, and the partition's name without its scope.
    pub fn index_for_expiry(&mut self) {
        let mut rows: HashMap<(Scope, ExpiryPeriod), Vec<Vec<u8>>> = HashMap::default();
        let mut enter = |table: Table, part: Part, period| {
            let Some(scope) = part.expiring_scope() else { return };
            let rows = rows.entry((scope, period)).or_default();
            if rows.last().is_none_or(|row| row.len() > ROW_BYTES) {
                rows.push(Vec::new());
            }
            let row = rows.last_mut().expect("just pushed");
            writeln!(row, "{} {}", table.name(), part.within_scope()).expect("writing to a Vec cannot fail");
        };
        let mut periods = Vec::new();
        for ((_, table, part), changes) in &self.partitions {
            periods.extend(changes.iter().filter_map(Change::put).map(|row| self.expiry_of(row.stamp)));
            periods.sort_unstable();
            periods.dedup();
            periods.drain(..).for_each(|period| enter(*table, *part, period));
        }
        self.also_expiring.drain(..).for_each(|(table, part, period)| enter(table, part, period));

        for ((scope, period), values) in rows {
            let bucket = Bucket { scope, series: Series::Expiry, number: period.0, shard: self.any_shard() };
            for value in values {
                let key = [&sortable(period.0)[..], &rand::random::<[u8; 8]>()].concat();
                // The index row is written first, so that a failure cannot leave rows that would never expire.
                let row = Row::new(&key, value.into(), period.last_stamp());
                self.put_row(Phase::Before, Table::Expiry, Part::Bucket(bucket), row);
            }
            self.list(bucket, 0, period.last_stamp());
        }
    }

    /// Picks a random shard once for each process, so that the process's index rows share few partitions.
    fn any_shard(&self) -> u16 {
        static CHOICE: std::sync::LazyLock<u16> = std::sync::LazyLock::new(rand::random);
        *CHOICE % self.shards
    }
}

/// The tables and partitions that a row of the index names.
pub fn indexed_partitions(scope: Scope, row: &Row) -> Result<Vec<(Table, String)>> {
    let prefix = format!("{scope}/");
    let entry = |line: &str| {
        let (name, part) = line.split_once(' ')?;
        Some((Table::ALL.into_iter().find(|table| table.name() == name)?, [&prefix, part].concat()))
    };
    let entries = str::from_utf8(&row.value).ok().and_then(|text| text.lines().map(entry).collect());
    entries.ok_or(StoreError::Corrupt("a row of the expiry index"))
}

impl ExpiryPeriod {
    pub fn of_row(row: &Row) -> Self {
        Self(from_sortable(&row.key))
    }
}
