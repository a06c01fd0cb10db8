//! Exact counts without counters or transactions.
//!
//! A tally holds one partition's count together with the offsets that it covers, and counts a record only if its offset
//! is not among them. So a record can be read any number of times, and a gap can be filled later.

use foldhash::HashMap;
use hookmill_proto::{EventKind, Millis};
use prost::{Message, Oneof};
use rangemap::RangeInclusiveSet;

use crate::histogram::Histogram;
use crate::{Group, Scope};

/// The most runs of offsets that a tally keeps. Each restart leaves a gap between runs, which a rewind can still fill.
/// Beyond this limit the oldest runs are merged.
const MAX_RUNS: usize = 24;
const HOUR_MS: Millis = 3_600_000;

type Offsets = RangeInclusiveSet<i64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Period {
    /// Hours since the Unix epoch.
    Hour(i64),
    AllTime,
}

impl Period {
    pub fn hour_of(time: Millis) -> Self {
        Self::Hour(time.div_euclid(HOUR_MS))
    }
}

/// A partition of one of the two topics through which data enters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Deliveries(u16),
    Events(u16),
}

impl Source {
    pub fn to_bytes(self) -> [u8; 3] {
        let (topic, [high, low]) = match self {
            Self::Deliveries(partition) => (b'd', partition.to_be_bytes()),
            Self::Events(partition) => (b'e', partition.to_be_bytes()),
        };
        [topic, high, low]
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        match *bytes {
            [b'd', high, low] => Some(Self::Deliveries(u16::from_be_bytes([high, low]))),
            [b'e', high, low] => Some(Self::Events(u16::from_be_bytes([high, low]))),
            _ => None,
        }
    }
}

/// What a tally counts.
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

/// The stored count of one subject, for one period and one source partition.
#[derive(Clone, PartialEq, Message)]
pub struct Tally {
    #[prost(oneof = "Subject", tags = "1, 2, 3")]
    pub subject: Option<Subject>,
    #[prost(sint64, tag = "4")]
    pub count: i64,
    /// The first and last offset of each run of offsets that `count` covers, in order.
    #[prost(int64, repeated, tag = "5")]
    offsets: Vec<i64>,
    /// The earliest and the latest time of receipt that were counted since `count` was last 0.
    #[prost(int64, tag = "6")]
    pub first_seen: Millis,
    #[prost(int64, tag = "7")]
    pub last_seen: Millis,
    /// When the open letters were received. Only tallies of letters have it, unless format 1 or a restore wrote them.
    #[prost(message, optional, tag = "8")]
    histogram: Option<Histogram>,
}

impl Tally {
    /// An empty tally whose next offset is 0. Restored records have negative offsets, and so come before that.
    pub fn before_offset_0(subject: Subject) -> Self {
        Self { subject: Some(subject), offsets: vec![-1, -1], ..Self::default() }
    }

    pub fn shifted(mut self, shift: i64) -> Self {
        self.offsets.iter_mut().for_each(|offset| *offset -= shift);
        self
    }

    pub fn add(&mut self, other: &Self) {
        if other.count > 0 {
            self.histogram = None;
            self.first_seen = if self.count == 0 { other.first_seen } else { self.first_seen.min(other.first_seen) };
            (self.count, self.last_seen) = (self.count + other.count, self.last_seen.max(other.last_seen));
        }
    }

    /// Returns time ranges that together include the time of receipt of every open letter in this tally.
    pub fn open_times(&self) -> Vec<std::ops::RangeInclusive<Millis>> {
        self.histogram.clone().unwrap_or_else(|| self.one_bin()).open_times().collect()
    }

    fn one_bin(&self) -> Histogram {
        Histogram::of_one_bin(self.first_seen..=self.last_seen, self.count)
    }

    /// The offset after the last one that the tally covers.
    pub fn next_offset(&self) -> i64 {
        self.offsets.last().map_or(0, |last| last + 1)
    }
}

/// Stands for a subject within one batch, and is cheaper to compare.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SubjectId(usize);

/// The record that causes a change of count.
#[derive(Clone, Copy)]
pub struct Entry {
    pub scope: Scope,
    pub source: Source,
    pub offset: i64,
    pub received_at: Millis,
}

#[derive(Clone, Copy)]
struct Increment {
    offset: i64,
    received_at: Millis,
    by: i64,
}

/// The changes that a batch makes to one tally.
pub struct TallyUpdate {
    pub scope: Scope,
    pub period: Period,
    pub source: Source,
    pub subject: Subject,
    increments: Vec<Increment>,
}

/// Collects one consumer's changes to the counts. If a batch's updates were not stored, start a new counter.
#[derive(Default)]
pub struct Counter {
    /// The offsets that have been counted. Every tally covers them, whether or not they changed it.
    seen: HashMap<Source, Offsets>,
    subjects: HashMap<Subject, SubjectId>,
    increments: HashMap<(Scope, Period, Source, SubjectId), Vec<Increment>>,
}

impl Counter {
    pub fn subject(&mut self, subject: Subject) -> SubjectId {
        let next = SubjectId(self.subjects.len());
        *self.subjects.entry(subject).or_insert(next)
    }

    pub fn count(&mut self, entry: Entry, subject: SubjectId, by: i64) {
        let Entry { scope, source, offset, received_at } = entry;
        let by = if self.seen.get(&source).is_some_and(|seen| seen.contains(&offset)) { 0 } else { by };
        let increments = self.increments.entry((scope, Period::hour_of(received_at), source, subject)).or_default();
        increments.push(Increment { offset, received_at, by });
    }

    /// To be called once everything at these offsets has been counted.
    pub fn mark_seen(&mut self, source: Source, offsets: std::ops::RangeInclusive<i64>) {
        if !offsets.is_empty() {
            self.seen.entry(source).or_default().insert(offsets);
        }
    }

    /// Ends the batch, with one update for each tally that it touched.
    pub fn take_updates(&mut self) -> Vec<TallyUpdate> {
        let subjects: HashMap<_, _> = self.subjects.drain().map(|(subject, id)| (id, subject)).collect();
        let mut by_tally: HashMap<_, Vec<Increment>> = HashMap::default();
        for ((scope, hour, source, subject), increments) in self.increments.drain() {
            by_tally.entry((scope, Period::AllTime, source, subject)).or_default().extend(&increments);
            // Letters have no hourly tallies, since only the number that is open now matters.
            if !matches!(subjects[&subject], Subject::Letters(_)) {
                by_tally.insert((scope, hour, source, subject), increments);
            }
        }
        let update = |((scope, period, source, subject), increments)| TallyUpdate {
            scope,
            period,
            source,
            subject: subjects[&subject].clone(),
            increments,
        };
        by_tally.into_iter().map(update).collect()
    }

    /// Applies `update` to `tally`, which must be the stored one, or the default if none is stored.
    pub fn apply(&self, update: TallyUpdate, tally: &mut Tally) {
        let mut taken: Offsets = tally.offsets.as_chunks().0.iter().map(|[first, last]| *first..=*last).collect();
        if matches!(update.subject, Subject::Letters(_)) && tally.histogram.is_none() {
            tally.histogram = Some(tally.one_bin());
        }
        for Increment { offset, received_at, by } in update.increments {
            if taken.contains(&offset) || by == 0 {
                continue;
            }
            tally.histogram.iter_mut().for_each(|histogram| histogram.add(received_at, by));
            if by > 0 && tally.count == 0 {
                (tally.first_seen, tally.last_seen) = (received_at, received_at);
            } else if by > 0 {
                tally.first_seen = tally.first_seen.min(received_at);
                tally.last_seen = tally.last_seen.max(received_at);
            }
            tally.count += by;
        }
        taken.extend(self.seen.get(&update.source).into_iter().flat_map(|seen| seen.iter().cloned()));
        if let Some((oldest, newest_to_close)) = taken.first().zip(taken.iter().nth_back(MAX_RUNS - 1)) {
            taken.insert(*oldest.start()..=*newest_to_close.end());
        }
        tally.offsets = taken.iter().flat_map(|run| [*run.start(), *run.end()]).collect();
        tally.subject = Some(update.subject);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One reader counts each of `offsets` once.
    fn read(tally: &mut Tally, offsets: std::ops::RangeInclusive<i64>) {
        let (mut counter, source) = (Counter::default(), Source::Events(0));
        let subject = counter.subject(Subject::Letters(Group::default()));
        for offset in offsets.clone() {
            counter.count(Entry { scope: Scope::new(1, "", 0), source, offset, received_at: 0 }, subject, 1);
        }
        counter.mark_seen(source, offsets);
        counter.take_updates().into_iter().for_each(|update| counter.apply(update, tally));
    }

    #[test]
    fn a_gap_can_be_filled_and_nothing_is_counted_twice() {
        let mut tally = Tally::default();
        [0..=4, 10..=12, 3..=11].into_iter().for_each(|offsets| read(&mut tally, offsets));
        assert_eq!((tally.count, tally.offsets), (13, vec![0, 12]));
    }

    #[test]
    fn the_oldest_gaps_are_closed_so_that_a_tally_stays_small() {
        let mut tally = Tally::default();
        (0..100).for_each(|run| read(&mut tally, run * 2..=run * 2));
        assert_eq!((tally.count, tally.offsets.len(), &tally.offsets[..2]), (100, 2 * MAX_RUNS, &[0, 152][..]));
    }
}
