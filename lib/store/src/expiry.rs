//! Removing a scope's rows: those past its retention, or all of them.
//!
//! Rows go one by one, each at its own stamp. Dropping a partition would also hide rows written to it later.

use foldhash::HashSet;
use hookmill_proto::{Millis, Place, Receipt};

use crate::backend::{KeyRange, Row};
use crate::events::index_of;
use crate::packs::end_of_pack;
use crate::part::{Bucket, Part, Series, from_sortable};
use crate::table::Table;
use crate::timeline::{RELIST_AFTER, listed_bucket};
use crate::{Account, Changes, LetterId, Result, Scope, Stamp, Store, claims};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sweep {
    /// What was received before this time, except open dead letters.
    Before(Millis),
    Everything,
}

impl Sweep {
    fn takes(self, received_at: Millis) -> bool {
        match self {
            Self::Before(cutoff) => received_at < cutoff,
            Self::Everything => true,
        }
    }

    /// A sink that listed a bucket lately may still add rows to it without listing it again.
    fn may_unlist(self, listing: &Row) -> bool {
        self == Self::Everything
            || listing.stamp.received_at() + 12 * (RELIST_AFTER.as_millis() as i64) < hookmill_proto::now()
    }
}

impl Store {
    /// Removes the events, receipts and closed dead letters that were received before `cutoff`.
    pub async fn expire(&self, scope: Scope, cutoff: Millis) -> Result<()> {
        self.sweep(scope, Sweep::Before(cutoff)).await
    }

    /// Removes every row of a scope that is no longer written to. Safe to interrupt and to repeat.
    pub async fn purge(&self, scope: Scope) -> Result<()> {
        self.sweep(scope, Sweep::Everything).await?;
        self.sweep_series(scope, Series::Hours, Sweep::Everything).await?;
        let mut changes = self.changes();
        changes.remove_partition(Table::Tallies, Part::Totals(scope));
        changes.remove_partition(Table::Buckets, Part::Years(scope));
        self.apply(changes).await
    }

    async fn sweep(&self, scope: Scope, sweep: Sweep) -> Result<()> {
        let groups: HashSet<_> =
            self.letter_tallies(scope).await?.iter().map(|(group, _)| group.id(scope.app())).collect();
        for series in
            groups.into_iter().map(Series::Letters).chain([Series::Events, Series::Receipts]).collect::<Vec<_>>()
        {
            self.sweep_series(scope, series, sweep).await?;
        }
        Ok(())
    }

    async fn sweep_series(&self, scope: Scope, series: Series, sweep: Sweep) -> Result<()> {
        for era in self.scan_partition(Table::Buckets, Part::Eras(scope, series), KeyRange::all()).all().await? {
            let era_part = Part::Era(scope, series, from_sortable(&era.key));
            let mut listings = self.scan_partition(Table::Buckets, era_part, KeyRange::all());
            let mut era_is_empty = true;
            while let Some(page) = listings.round().await? {
                let (mut changes, mut unlist) = (self.changes(), self.changes());
                for listing in page {
                    let (bucket, hour) = listed_bucket(scope, series, &listing);
                    let due = sweep.takes(hour * 3_600_000);
                    if due && self.sweep_bucket(bucket, hour, sweep, &mut changes).await? && sweep.may_unlist(&listing)
                    {
                        unlist.remove_row(Table::Buckets, era_part, &listing);
                    } else {
                        era_is_empty = false;
                    }
                }
                self.apply(changes).await?;
                self.apply(unlist).await?;
            }
            if era_is_empty && sweep.may_unlist(&era) {
                let mut changes = self.changes();
                changes.remove_row(Table::Buckets, Part::Eras(scope, series), &era);
                self.apply(changes).await?;
            }
        }
        Ok(())
    }

    /// Tells whether the bucket has nothing left that was received in `hour` or before.
    async fn sweep_bucket(&self, bucket: Bucket, hour: i64, sweep: Sweep, changes: &mut Changes) -> Result<bool> {
        const ROWS_PER_WRITE: usize = 4096;
        let (part, table) = (Part::Bucket(bucket), bucket.series.table());
        let mut rows = self.scan_partition(table, part, KeyRange::all());
        let mut is_clear = true;
        // A retry that lost to its first copy may have left pieces that no row points to.
        if sweep == Sweep::Everything {
            changes.remove_partition(Table::Chunks, part);
        }
        while let Some(page) = rows.round().await? {
            for row in page {
                let received_at = match bucket.series {
                    Series::Events => row.stamp.received_at(),
                    Series::Receipts => end_of_pack(&row.key)
                        .or(Receipt::from_bytes(&row.key).map(|receipt| receipt.received_at()))
                        .unwrap_or(0),
                    Series::Letters(_) => LetterId::from_key(&row.key).map_or(0, |id| id.receipt.received_at()),
                    Series::Hours => 0,
                };
                if !(sweep.takes(received_at) && self.remove_unless_open(bucket, row, sweep, changes).await?) {
                    is_clear &= Series::Hours.bucket_of(received_at) > hour;
                }
            }
            if changes.count >= ROWS_PER_WRITE {
                self.apply(std::mem::replace(changes, self.changes())).await?;
            }
        }
        Ok(is_clear)
    }

    async fn remove_unless_open(&self, bucket: Bucket, row: Row, sweep: Sweep, changes: &mut Changes) -> Result<bool> {
        let (part, table) = (Part::Bucket(bucket), bucket.series.table());
        let keeps_open = sweep != Sweep::Everything;
        match bucket.series {
            Series::Events => {
                if let Some(place) = Place::from_bytes(&row.key) {
                    let stamp = if keeps_open { row.stamp } else { row.stamp.max(Stamp::now()) };
                    changes.remove(Table::Entities, index_of(bucket.scope, place), &row.key, stamp);
                    if !place.is_home() || !row.stamp.is_first_copy() {
                        let stamp = row.stamp.max(Stamp::latest(row.stamp.received_at()));
                        changes.remove(Table::Claims, Part::Claim(bucket.scope, place.claim_key()), claims::KEY, stamp);
                    }
                }
                // A retry may have left pieces behind a blank row.
                if row.value.is_empty() {
                    changes.remove_chunks(table, part, &row.key, row.stamp);
                }
            }
            Series::Receipts if end_of_pack(&row.key).is_some() => {}
            Series::Receipts => {
                let history = self.history_in(part, row.clone()).await?;
                if keeps_open && !Account::of(&history.outcomes).dead.is_empty() {
                    return Ok(false);
                }
                if history.outcomes.iter().any(|outcome| !outcome.errors.is_empty()) {
                    changes.remove(Table::Bodies, part, &row.key, Stamp::now());
                    changes.remove_chunks(Table::Bodies, part, &row.key, Stamp::now());
                }
            }
            Series::Letters(_) if keeps_open && !row.value.is_empty() => return Ok(false),
            Series::Letters(_) | Series::Hours => {}
        }
        changes.remove_row(table, part, &row);
        Ok(true)
    }
}
