//! What operators did, in order of time. It belongs to no app, and so outlives every deletion.

use std::ops::Range;

use hookmill_model::{Millis, Scope};
use hookmill_proto::HistoryEntry;
use prost::Message;

use crate::backend::KeyRange;
use crate::part::{Bucket, Part, Series, sortable};
use crate::table::Table;
use crate::timeline::TimelineScan;
use crate::{Result, Store, decode};

fn no_scope() -> Scope {
    Scope::new(0, "", 0)
}

pub struct HistoryScan(TimelineScan);

impl HistoryScan {
    /// Returns the next page of entries, newest first, which may be empty, or None at the end.
    pub async fn round(&mut self) -> Result<Option<Vec<HistoryEntry>>> {
        let rows = self.0.round().await?;
        rows.map(|rows| rows.into_iter().map(|row| decode("an entry of the history", row.value)).collect()).transpose()
    }
}

impl Store {
    /// Adding an entry twice changes nothing.
    pub async fn add_history(&self, entries: &[HistoryEntry]) -> Result<()> {
        let mut changes = self.changes();
        for entry in entries {
            let bucket = Bucket {
                scope: no_scope(),
                series: Series::History,
                number: Series::History.bucket_of(entry.time),
                shard: 0,
            };
            let key = [sortable(entry.time), entry.id.to_be_bytes()].concat();
            changes.put(Table::Admin, Part::Bucket(bucket), &key, entry.encode_to_vec().into(), changes.now);
            changes.list(bucket, 0, changes.now);
        }
        self.apply(changes).await
    }

    pub fn scan_history(&self, times: Range<Millis>) -> HistoryScan {
        let keys = KeyRange::new(&sortable(times.start), &sortable(times.end));
        HistoryScan(TimelineScan::new(self, no_scope(), Series::History, times, keys, true, usize::MAX))
    }
}
