//! Removing expired receipts and closed dead letters.
//!
//! Packs, which hold nearly all receipts, are removed with one range deletion for each bucket. Other rows are deleted
//! one by one, since an open letter never expires and a new one may still arrive in any bucket.

use hookmill_model::{Millis, Scope};

use super::for_each_bucket;
use crate::backend::{Change, KeyRange, Phase};
use crate::listing::bucket_group_of;
use crate::part::{Bucket, Part, Series, from_sortable};
use crate::table::Table;
use crate::timeline::{listed_bucket, numbers};
use crate::{Result, Store, packs};

/// The age below which an empty bucket's listing is kept. A sink that listed a bucket recently may add rows without
/// listing it again, and its clock may be behind.
const UNLIST_AFTER_MS: Millis = 300_000;

impl Store {
    /// Removes the expired rows of `series`, which is either the receipts or one group of letters.
    pub(super) async fn expire_receipts(&self, scope: Scope, series: Series, cutoff: Millis) -> Result<()> {
        let (first_kept, unlist_before) = (series.bucket_of(cutoff), self.clock.now() - UNLIST_AFTER_MS);
        for (bucket_group, bucket_group_row) in self.bucket_groups(scope, series).await? {
            let mut is_empty = from_sortable(&bucket_group_row.key) < bucket_group_of(first_kept);
            let mut listings = self.scan_partition(Table::Buckets, bucket_group, numbers(0, first_kept - 1));
            while let Some(page) = listings.round().await? {
                let buckets = page.iter().map(|listing| listed_bucket(scope, series, listing)).collect();
                let emptied = for_each_bucket(buckets, |bucket| self.remove_closed(bucket, cutoff)).await?;
                let mut changes = self.changes();
                for (listing, is_emptied) in page.iter().zip(emptied) {
                    if is_emptied && listing.stamp.time() < unlist_before {
                        changes.remove_row(Table::Buckets, bucket_group, listing);
                    } else {
                        is_empty = false;
                    }
                }
                self.apply(changes).await?;
            }
            if is_empty && bucket_group_row.stamp.time() < unlist_before {
                let mut changes = self.changes();
                changes.remove_row(Table::Buckets, Part::BucketGroups(scope, series), &bucket_group_row);
                self.apply(changes).await?;
            }
        }
        Ok(())
    }

    /// Removes a bucket's expired receipts or closed letters, and returns whether the bucket is now empty.
    async fn remove_closed(&self, bucket: Bucket, cutoff: Millis) -> Result<bool> {
        let (part, table) = (Part::Bucket(bucket), bucket.series.table());
        let (mut rows, mut is_emptied) = (self.scan_partition(table, part, packs::other_keys()), true);
        let mut changes = self.changes();
        if table == Table::Receipts {
            changes.push(Phase::Main, table, part, Change::RemoveRange(packs::keys(), changes.now));
            changes.push(
                Phase::Main,
                Table::Chunks,
                part,
                Change::RemoveRange(KeyRange::of_chunks(table, &[packs::PREFIX]), changes.now),
            );
        }
        while let Some(page) = rows.round().await? {
            for row in page {
                let (stays, has_body) = if table == Table::Receipts {
                    let history = self.history_in(part, row.clone()).await?;
                    let delivery_status = history.delivery_status();
                    (
                        !delivery_status.dead.is_empty() || delivery_status.replayed_at >= cutoff,
                        history.outcomes.iter().any(|outcome| !outcome.errors.is_empty()),
                    )
                } else {
                    (!row.value.is_empty(), false)
                };
                is_emptied &= !stays;
                if !stays {
                    changes.remove_row(table, part, &row);
                }
                if !stays && has_body {
                    changes.remove(Table::Bodies, part, &row.key, changes.now);
                    changes.remove_chunks(Table::Bodies, part, &row.key, changes.now);
                }
            }
            self.apply(std::mem::replace(&mut changes, self.changes())).await?;
        }
        Ok(is_emptied)
    }
}
