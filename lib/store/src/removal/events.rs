//! Removing events, with their index entries, claims and listings, by way of the expiry index.

use foldhash::HashMap;
use hookmill_model::{EventTime, Scope};

use crate::backend::{Change, KeyRange, PartitionChanges, Phase};
use crate::expiry::indexed_partitions;
use crate::listing::bucket_group_of;
use crate::part::{Bucket, Part, Series, sortable};
use crate::stamp::ExpiryPeriod;
use crate::stamp::Stamp;
use crate::table::Table;
use crate::timeline::TimelineScan;
use crate::{Result, Store};

/// Bounds the memory of one step of removal. Within a step, a partition that many periods name is deleted only once.
const PARTITIONS_PER_STEP: usize = 100_000;
/// This is low enough that the sink gets SQLite's write lock between two writes.
const PARTITIONS_PER_WRITE: usize = 1000;

impl Store {
    /// Removes what was written before the period `first_kept`, or everything if that is None.
    pub(super) async fn remove_events(&self, scope: Scope, first_kept: Option<ExpiryPeriod>) -> Result<()> {
        let end = first_kept.map_or(*EventTime::RANGE.end() / ExpiryPeriod::MS, |period| period.0);
        let stamp_for = |period: ExpiryPeriod| first_kept.map_or(Stamp::FINAL, |_| period.last_stamp());
        let (times, keys) = (0..end * ExpiryPeriod::MS - 1, KeyRange::new(&sortable(0), &sortable(end)));
        // The index's rows are large, so the first page is short.
        let mut index = TimelineScan::new(self, scope, Series::Expiry, times, keys, false, 4);

        let (mut due, mut periods) = (HashMap::default(), Vec::new());
        while let Some(rows) = index.round().await? {
            for row in rows {
                let period = ExpiryPeriod::of_row(&row);
                if periods.last() != Some(&period) {
                    if periods.len() + due.len() >= PARTITIONS_PER_STEP {
                        self.remove_partitions(&mut due).await?;
                        self.remove_periods(scope, std::mem::take(&mut periods)).await?;
                    }
                    periods.push(period);
                } else if due.len() >= 4 * PARTITIONS_PER_STEP {
                    self.remove_partitions(&mut due).await?;
                }
                due.extend(
                    indexed_partitions(scope, &row)?.into_iter().map(|partition| (partition, stamp_for(period))),
                );
            }
        }
        self.remove_partitions(&mut due).await?;
        self.remove_periods(scope, periods).await?;
        if first_kept.is_none() { self.purge_series(scope, Series::Expiry).await } else { Ok(()) }
    }

    async fn remove_partitions(&self, due: &mut HashMap<(Table, String), Stamp>) -> Result<()> {
        let removal = |((table, part), stamp)| PartitionChanges {
            phase: Phase::Main,
            table,
            part,
            changes: vec![Change::RemoveAll(stamp)],
        };
        let mut removals = Vec::from_iter(due.drain().map(removal));
        // In sorted order, adjacent deletions share the pages that SQLite rewrites.
        removals.sort_unstable_by(|a, b| (a.table, &a.part).cmp(&(b.table, &b.part)));
        for removals in removals.chunks(PARTITIONS_PER_WRITE) {
            self.backend.write(removals.to_vec()).await?;
        }
        Ok(())
    }

    /// Removes the index's own rows, once the partitions that they name are gone. `periods` is in order.
    async fn remove_periods(&self, scope: Scope, periods: Vec<ExpiryPeriod>) -> Result<()> {
        for periods in periods.chunks(PARTITIONS_PER_WRITE) {
            let mut changes = self.changes();
            for &period in periods {
                for shard in 0..self.shards {
                    let bucket = Bucket { scope, series: Series::Expiry, number: period.0, shard };
                    changes.remove_partition(Table::Expiry, Part::Bucket(bucket), period.last_stamp());
                }
            }
            for bucket_group in periods.chunk_by(|a, b| bucket_group_of(a.0) == bucket_group_of(b.0)) {
                let last = bucket_group[bucket_group.len() - 1];
                for list in [
                    Part::BucketGroup(scope, Series::Expiry, bucket_group_of(last.0)),
                    Part::BucketGroups(scope, Series::Expiry),
                ] {
                    changes.push(Phase::After, Table::Buckets, list, Change::RemoveAll(last.last_stamp()));
                }
            }
            self.apply(changes).await?;
        }
        Ok(())
    }
}
