//! Removing a scope's rows: those past its retention, or all of them. Both are safe to interrupt and to repeat.
//!
//! Whole partitions are deleted wherever possible. A tombstone for each row would slow reads down, and Cassandra fails
//! a read that meets too many.

mod events;
mod receipts;

use futures::{StreamExt, TryStreamExt, stream};
use hookmill_model::{Millis, Scope};

use crate::backend::{KeyRange, Row};
use crate::part::{Bucket, Part, Series, from_sortable};
use crate::stamp::ExpiryPeriod;
use crate::stamp::Stamp;
use crate::table::Table;
use crate::timeline::listed_bucket;
use crate::{Result, Store};

/// A period of the expiry index is left alone for this long, so that the batches which began in it have ended.
const WRITES_END_WITHIN_MS: Millis = 10_000;
const BUCKETS_AT_ONCE: usize = 8;

impl Store {
    /// Removes the events, receipts and closed dead letters that were received before `cutoff`, except those of the
    /// last few seconds. Never call it on a store that holds format 1, whose write timestamps make its events look
    /// expired.
    pub async fn expire(&self, scope: Scope, cutoff: Millis) -> Result<()> {
        let first_kept = ExpiryPeriod::of(Stamp::at(cutoff.min(self.clock.now() - WRITES_END_WITHIN_MS)));
        self.remove_events(scope, Some(first_kept)).await?;
        for series in self.letter_series(scope).await?.into_iter().chain([Series::Receipts]) {
            self.expire_receipts(scope, series, cutoff).await?;
        }
        Ok(())
    }

    /// Removes every row of a scope that is no longer written to.
    pub async fn purge(&self, scope: Scope) -> Result<()> {
        self.remove_events(scope, None).await?;
        // The all-time tallies are removed last, since only they say which groups of letters exist.
        for series in
            self.letter_series(scope).await?.into_iter().chain([Series::Receipts, Series::Refused, Series::Hours])
        {
            self.purge_series(scope, series).await?;
        }
        let mut changes = self.changes();
        for (table, part) in [
            (Table::Admin, Part::JournalIndex(scope)),
            (Table::Admin, Part::Retries(scope)),
            (Table::Chunks, Part::Retries(scope)),
        ] {
            changes.remove_partition(table, part, Stamp::FINAL);
        }
        changes.remove_partition(Table::Tallies, Part::Totals(scope), Stamp::FINAL);
        self.apply(changes).await
    }

    async fn letter_series(&self, scope: Scope) -> Result<foldhash::HashSet<Series>> {
        Ok(self.letter_tallies(scope).await?.iter().map(|(group, ..)| Series::Letters(group.id(scope.app()))).collect())
    }

    async fn purge_series(&self, scope: Scope, series: Series) -> Result<()> {
        let tables = match series {
            Series::Receipts => &[Table::Receipts, Table::Bodies, Table::Chunks][..],
            Series::Refused => &[Table::Bodies, Table::Chunks],
            _ => &[series.table()],
        };
        for (bucket_group, _) in self.bucket_groups(scope, series).await? {
            let mut listings = self.scan_partition(Table::Buckets, bucket_group, KeyRange::all());
            while let Some(page) = listings.round().await? {
                let mut changes = self.changes();
                for bucket in page.iter().map(|listing| Part::Bucket(listed_bucket(scope, series, listing))) {
                    tables.iter().for_each(|table| changes.remove_partition(*table, bucket, Stamp::FINAL));
                }
                self.apply(changes).await?;
            }
            self.remove_list(bucket_group, Stamp::FINAL).await?;
        }
        self.remove_list(Part::BucketGroups(scope, series), Stamp::FINAL).await
    }

    /// Returns, for each bucket group that holds data, the partition that lists its buckets and its row in the list of
    /// groups.
    pub(crate) async fn bucket_groups(&self, scope: Scope, series: Series) -> Result<Vec<(Part, Row)>> {
        let rows =
            self.scan_partition(Table::Buckets, Part::BucketGroups(scope, series), KeyRange::all()).all().await?;
        Ok(rows.into_iter().map(|row| (Part::BucketGroup(scope, series, from_sortable(&row.key)), row)).collect())
    }

    async fn remove_list(&self, list: Part, stamp: Stamp) -> Result<()> {
        let mut changes = self.changes();
        changes.remove_partition(Table::Buckets, list, stamp);
        self.apply(changes).await
    }
}

async fn for_each_bucket<T, Work>(buckets: Vec<Bucket>, work: impl FnMut(Bucket) -> Work) -> Result<Vec<T>>
where
    Work: Future<Output = Result<T>>,
{
    stream::iter(buckets).map(work).buffered(BUCKETS_AT_ONCE).try_collect().await
}
