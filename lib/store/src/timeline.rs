//! The lists of buckets that hold data, so that a query does not pay for an empty span of time.
//!
//! There are two levels, eras and their buckets, so that no list grows without bound.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashSet;
use hookmill_proto::Millis;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::backend::{KeyRange, Row};
use crate::part::{Bucket, Part, Series, from_sortable, sortable};
use crate::scan::Scan;
use crate::table::Table;
use crate::{Changes, Result, Scope, Stamp, Store};

const BUCKETS_PER_ERA: i64 = 8192;

/// A listing is written again after this long. Expiry relies on it to tell a bucket that may still be filling.
pub const RELIST_AFTER: Duration = Duration::from_secs(5);

/// A row in one of the lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Listing {
    /// With the hour in which rows were received, so that expiry knows which buckets to visit.
    Bucket(Bucket, i64),
    Era(Scope, Series, i64),
    Year(Scope, i64),
}

impl Listing {
    pub fn row(self) -> (Part, Vec<u8>) {
        match self {
            Self::Bucket(Bucket { scope, series, number, shard }, hour) => {
                let key = [&sortable(number)[..], &shard.to_be_bytes(), &sortable(hour)].concat();
                (Part::Era(scope, series, number.div_euclid(BUCKETS_PER_ERA)), key)
            }
            Self::Era(scope, series, era) => (Part::Eras(scope, series), sortable(era).into()),
            Self::Year(scope, year) => (Part::Years(scope), sortable(year).into()),
        }
    }
}

/// The bucket and the hour of receipt that a row of an era's list names.
pub fn listed_bucket(scope: Scope, series: Series, row: &Row) -> (Bucket, i64) {
    let shard = row.key.get(8..10).map_or(0, |bytes| u16::from_be_bytes([bytes[0], bytes[1]]));
    (
        Bucket { scope, series, number: from_sortable(&row.key), shard },
        from_sortable(row.key.get(10..).unwrap_or_default()),
    )
}

impl Changes {
    pub(crate) fn list(&mut self, bucket: Bucket, received_at: Millis) {
        if self.listings.insert(Listing::Bucket(bucket, Series::Hours.bucket_of(received_at))) {
            self.listings.insert(Listing::Era(bucket.scope, bucket.series, bucket.number.div_euclid(BUCKETS_PER_ERA)));
        }
    }
}

/// Spares most batches from writing the same listings again.
pub struct RecentlyListed(Mutex<Listed>);

struct Listed {
    listings: HashSet<Listing>,
    since: Instant,
    setbacks: watch::Receiver<()>,
}

impl RecentlyListed {
    pub fn new(setbacks: watch::Receiver<()>) -> Self {
        Self(Mutex::new(Listed { listings: HashSet::default(), since: Instant::now(), setbacks }))
    }

    /// Turns the listings that `changes` needs into rows, and returns those to `note` once they are stored.
    pub fn add_missing(&self, changes: &mut Changes) -> Vec<Listing> {
        let mut recent = self.0.lock();
        if recent.setbacks.borrow_and_update().has_changed() || recent.since.elapsed() > RELIST_AFTER {
            (recent.listings, recent.since) = (HashSet::default(), Instant::now());
        }
        let missing: Vec<_> = changes.listings.drain().filter(|listing| !recent.listings.contains(listing)).collect();
        drop(recent);
        let stamp = Stamp::now();
        for listing in &missing {
            let (part, key) = listing.row();
            changes.put(Table::Buckets, part, &key, Bytes::new(), stamp);
        }
        missing
    }

    pub fn note(&self, listings: Vec<Listing>) {
        self.0.lock().listings.extend(listings);
    }

    pub fn forget(&self) {
        self.0.lock().listings.clear();
    }
}

/// The keys of a list's rows for `first` to `last`, both included.
pub fn numbers(first: i64, last: i64) -> KeyRange {
    KeyRange::new(&sortable(first), &sortable(last + 1))
}

/// The rows of a series within a span of time, in order.
pub struct TimelineScan {
    scope: Scope,
    series: Series,
    eras: Scan,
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
        let eras = numbers(first.div_euclid(BUCKETS_PER_ERA), last.div_euclid(BUCKETS_PER_ERA));
        let mut eras = Scan::new(store, Table::Buckets, eras, reversed, wanted);
        eras.push_step([Part::Eras(scope, series)]);
        let listings =
            Scan::new(store, Table::Buckets, numbers(first, last), reversed, wanted.saturating_mul(2).max(16));
        let rows = Scan::new(store, series.table(), keys, reversed, wanted);
        Self { scope, series, eras, listings, buckets: VecDeque::new(), rows }
    }

    pub fn keep_pages_short(&mut self, are_short: bool) {
        self.rows.keep_pages_short(are_short);
    }

    /// The next rows, perhaps none yet; None at the end.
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
            let Some(eras) = self.eras.round().await? else { return Ok(false) };
            for era in eras {
                self.listings.push_step([Part::Era(self.scope, self.series, from_sortable(&era.key))]);
            }
            return Ok(true);
        };
        for listing in listings {
            let (bucket, _) = listed_bucket(self.scope, self.series, &listing);
            match self.buckets.back_mut().filter(|shards| shards[0].number == bucket.number) {
                Some(shards) if shards.contains(&bucket) => {}
                Some(shards) => shards.push(bucket),
                None => self.buckets.push_back(vec![bucket]),
            }
        }
        Ok(true)
    }
}
