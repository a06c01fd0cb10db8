//! Exact counts without counters or transactions.
//!
//! A row holds one source partition's count together with the offsets that it has taken in. Whoever meets an offset
//! again can therefore tell that it has been counted.

use hookmill_proto::{EventKind, Millis};
use prost::{Message, Oneof};

use crate::backend::KeyRange;
use crate::part::{Bucket, Part, Series};
use crate::table::Table;
use crate::{Changes, Group, Result, Scope, Stamp, Store, StoreError, decode};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Period {
    /// Hours since the Unix epoch.
    Hour(i64),
    AllTime,
}

impl Period {
    pub fn hour_of(time: Millis) -> Self {
        Self::Hour(Series::Hours.bucket_of(time))
    }

    fn part(self, scope: Scope) -> Part {
        match self {
            Self::Hour(number) => Part::Bucket(Bucket { scope, series: Series::Hours, number, shard: 0 }),
            Self::AllTime => Part::Totals(scope),
        }
    }
}

/// The partition whose offsets a row counts by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Deliveries(u16),
    Events(u16),
}

#[derive(Clone, PartialEq, Eq, Hash, Oneof)]
pub enum Subject {
    /// Events that were accepted.
    #[prost(message, tag = "1")]
    Events(EventKind),
    /// Items that died at their first attempt.
    #[prost(message, tag = "2")]
    Rejections(()),
    /// Letters that are open now.
    #[prost(message, tag = "3")]
    Letters(Group),
}

const LETTERS_PREFIX: u8 = b'l';

/// The sort of subject (1 byte), its hash (12), and the source (3).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TallyKey([u8; 16]);

impl TallyKey {
    pub fn new(subject: &Subject, source: Source) -> Self {
        let mut encoded = Vec::new();
        subject.encode(&mut encoded);
        let (topic, partition) = match source {
            Source::Deliveries(partition) => (b'd', partition),
            Source::Events(partition) => (b'e', partition),
        };
        let mut key = [0; 16];
        key[0] = if matches!(subject, Subject::Letters(_)) { LETTERS_PREFIX } else { b'e' };
        key[1..13].copy_from_slice(&blake3::hash(&encoded).as_bytes()[..12]);
        key[13] = topic;
        key[14..].copy_from_slice(&partition.to_be_bytes());
        Self(key)
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Tally {
    #[prost(oneof = "Subject", tags = "1, 2, 3")]
    pub subject: Option<Subject>,
    #[prost(sint64, tag = "4")]
    pub count: i64,
    /// The first and last offset of each run that `count` takes in, in order.
    #[prost(int64, repeated, tag = "5")]
    pub offsets: Vec<i64>,
    /// The times of receipt that were counted since `count` was last 0.
    #[prost(int64, tag = "6")]
    pub first_seen: Millis,
    #[prost(int64, tag = "7")]
    pub last_seen: Millis,
}

impl Changes {
    pub fn put_tally(&mut self, scope: Scope, period: Period, key: TallyKey, tally: &Tally, stamp: Stamp) {
        let part = period.part(scope);
        self.put(Table::Tallies, part, &key.0, tally.encode_to_vec().into(), stamp);
        if let Part::Bucket(bucket) = part {
            self.list(bucket, 0);
        }
    }
}

impl Store {
    pub async fn tallies(&self, scope: Scope, period: Period) -> Result<Vec<(TallyKey, Tally)>> {
        self.tallies_in(period.part(scope), KeyRange::all()).await
    }

    /// Only the tallies of letters, among them those of groups that are now empty.
    pub async fn letter_tallies(&self, scope: Scope) -> Result<Vec<(Group, Tally)>> {
        let tallies = self.tallies_in(Part::Totals(scope), KeyRange::starting_with(&[LETTERS_PREFIX])).await?;
        let of_group = |(_, mut tally): (TallyKey, Tally)| match tally.subject.take()? {
            Subject::Letters(group) => Some((group, tally)),
            Subject::Events(_) | Subject::Rejections(()) => None,
        };
        Ok(tallies.into_iter().filter_map(of_group).collect())
    }

    async fn tallies_in(&self, part: Part, keys: KeyRange) -> Result<Vec<(TallyKey, Tally)>> {
        let rows = self.scan_partition(Table::Tallies, part, keys).all().await?;
        let read = |row: crate::backend::Row| {
            let key = (*row.key).try_into().map_err(|_| StoreError::Corrupt("a tally's key"))?;
            Ok((TallyKey(key), decode("a tally", row.value)?))
        };
        rows.into_iter().map(read).collect()
    }
}
