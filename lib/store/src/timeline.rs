//! The lists of buckets that hold data, so that a query does not pay for an empty span of time.
//!
//! There are two levels, groups and their buckets, so that no list grows without bound.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use foldhash::HashSet;
use hookmill_model::{Millis, Scope};

use crate::backend::{KeyRange, Phase, Row};
use crate::changes::Changes;
use crate::listing::{Listing, bucket_group_of};
use crate::part::{Bucket, Part, Series, from_sortable, sortable};
use crate::scan::Scan;
use crate::stamp::ExpiryPeriod;
use crate::stamp::Stamp;
use crate::table::Table;
use crate::{Result, Store};

/// The bucket that a row of a group's list names.
pub fn listed_bucket(scope: Scope, series: Series, row: &Row) -> Bucket {
    let shard = row.key.get(8..10).map_or(0, |bytes| u16::from_be_bytes([bytes[0], bytes[1]]));
    Bucket { scope, series, number: from_sortable(&row.key), shard }
}

impl Changes {
    /// Records that a bucket holds data. The listing lasts as long as a row with the write timestamp `stamp` does.
    pub fn list(&mut self, bucket: Bucket, received_at: Millis, stamp: Stamp) {
        let period = self.expiry_of(stamp);
        if self.listings.insert((Listing::Bucket(bucket, Series::Hours.bucket_of(received_at)), period)) {
            self.listings
                .insert((Listing::BucketGroup(bucket.scope, bucket.series, bucket_group_of(bucket.number)), period));
        }
    }

    /// Turns the listings that are not yet in `listed` into rows. Each gets the last write timestamp of its expiry
    /// period, so that it lasts as long as the rows of that period.
    pub fn put_listings(&mut self, listed: &mut HashSet<(Listing, ExpiryPeriod)>) {
        for (listing, period) in std::mem::take(&mut self.listings).into_iter().filter(|entry| listed.insert(*entry)) {
            let (part, key) = listing.row();
            // Lists outside the expiry index are written first, since removal finds all other rows through them.
            let phase = if part.expiring_scope().is_some() { Phase::Main } else { Phase::Before };
            self.put_row(phase, Table::Buckets, part, Row::new(&key, Bytes::new(), period.last_stamp()));
        }
    }
}

/// The keys of a list's rows for `first` to `last`, both included.
pub fn numbers(first: i64, last: i64) -> KeyRange {
    KeyRange::new(&sortable(first), &sortable(last + 1))
}

/// A scan of a series' rows within a span of time, in order. It reads only the buckets that are listed.
pub struct TimelineScan {
    scope: Scope,
    series: Series,
    bucket_groups: Scan,
    listings: Scan,
    buckets: VecDeque<Vec<Bucket>>,
    rows: Scan,
}

impl TimelineScan {
    /// `keys` picks rows within the buckets that `times` touches.
    pub fn new(
        store: &Store,
        scope: Scope,
        series: Series,
        times: Range<Millis>,
        keys: KeyRange,
        reversed: bool,
        wanted: usize,
    ) -> Self {
        let (first, last) = (series.bucket_of(times.start), series.bucket_of(times.end));
        let bucket_groups = numbers(bucket_group_of(first), bucket_group_of(last));
        let mut bucket_groups = Scan::new(store, Table::Buckets, bucket_groups, reversed, wanted);
        bucket_groups.push_step([Part::BucketGroups(scope, series)]);
        let listings =
            Scan::new(store, Table::Buckets, numbers(first, last), reversed, wanted.saturating_mul(2).max(16));
        let rows = Scan::new(store, series.table(), keys, reversed, wanted);
        Self { scope, series, bucket_groups, listings, buckets: VecDeque::new(), rows }
    }

    /// Reads from `table` instead, which must use the same buckets as the series' own table.
    pub fn in_table(mut self, table: Table) -> Self {
        self.rows.table = table;
        self
    }

    pub fn keep_pages_short(&mut self, are_short: bool) {
        self.rows.keep_pages_short(are_short);
    }

    /// Returns the next page of rows, which may be empty, or None at the end.
    pub async fn round(&mut self) -> Result<Option<Vec<Row>>> {
        while self.rows.wants_steps() {
            // The last bucket read may have more shards further on in the list.
            while self.buckets.len() < 2 && self.read_listings().await? {}
            let Some(shards) = self.buckets.pop_front() else { break };
            self.rows.push_step(shards.into_iter().map(Part::Bucket));
        }
        self.rows.round().await
    }

    async fn read_listings(&mut self) -> Result<bool> {
        let Some(listings) = self.listings.round().await? else {
            let Some(bucket_groups) = self.bucket_groups.round().await? else { return Ok(false) };
            for bucket_group in bucket_groups {
                self.listings.push_step([Part::BucketGroup(self.scope, self.series, from_sortable(&bucket_group.key))]);
            }
            return Ok(true);
        };
        for listing in listings {
            let bucket = listed_bucket(self.scope, self.series, &listing);
            match self.buckets.back_mut().filter(|shards| shards[0].number == bucket.number) {
                Some(shards) if shards.contains(&bucket) => {}
                Some(shards) => shards.push(bucket),
                None => self.buckets.push_back(vec![bucket]),
            }
        }
        Ok(true)
    }
}
