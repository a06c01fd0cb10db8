//! Requests that failed their signature, kept for a few days in case the secret was at fault.

use std::ops::Range;

use hookmill_model::{Millis, Receipt, Scope};
use hookmill_proto::Refused;
use prost::Message;

use crate::backend::KeyRange;
use crate::part::{Bucket, Part, Series};
use crate::receipts::{BodyRow, BodyScan};
use crate::stamp::Stamp;
use crate::table::Table;
use crate::timeline::{listed_bucket, numbers};
use crate::{Result, Store, decode};

pub const KEEP_REFUSED_MS: Millis = 3 * 24 * 3_600_000;

impl Store {
    pub async fn keep_refused(&self, scope: Scope, receipt: Receipt, refused: &Refused) -> Result<()> {
        let (mut changes, bucket) = (self.changes(), Bucket::of_receipt(scope, Series::Refused, receipt, self.shards));
        changes.put(
            Table::Bodies,
            Part::Bucket(bucket),
            receipt.as_bytes(),
            refused.encode_to_vec().into(),
            changes.now,
        );
        changes.list(bucket, 0, changes.now);
        self.apply(changes).await
    }

    /// Scans the refused requests that were received within `times`, newest first.
    pub fn scan_refused(&self, scope: Scope, times: Range<Millis>) -> BodyScan {
        let keys = KeyRange::new(Receipt::first_at(times.start).as_bytes(), Receipt::first_at(times.end).as_bytes());
        BodyScan::new(self, scope, Series::Refused, times, keys)
    }

    pub async fn refused(&self, BodyRow(part, row): BodyRow) -> Result<Refused> {
        decode("a refused delivery", self.whole(Table::Bodies, part, row).await?)
    }

    pub async fn remove_refused(&self, rows: &[BodyRow]) -> Result<()> {
        let mut changes = self.changes();
        rows.iter().for_each(|BodyRow(part, row)| changes.remove_row(Table::Bodies, *part, row));
        self.apply(changes).await
    }

    /// Removes the refused requests that were received before the minute that contains `cutoff`.
    pub async fn expire_refused(&self, scope: Scope, cutoff: Millis) -> Result<()> {
        for (bucket_group, _) in self.bucket_groups(scope, Series::Refused).await? {
            let mut changes = self.changes();
            for listing in self
                .scan_partition(Table::Buckets, bucket_group, numbers(0, Series::Refused.bucket_of(cutoff) - 1))
                .all()
                .await?
            {
                let bucket = Part::Bucket(listed_bucket(scope, Series::Refused, &listing));
                [Table::Bodies, Table::Chunks]
                    .into_iter()
                    .for_each(|table| changes.remove_partition(table, bucket, Stamp::FINAL));
                changes.push(
                    crate::backend::Phase::After,
                    Table::Buckets,
                    bucket_group,
                    crate::backend::Change::Remove(listing.key, listing.stamp),
                );
            }
            self.apply(changes).await?;
        }
        Ok(())
    }
}
