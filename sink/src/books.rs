//! Exact counts across crashes, rebalances and rewinds.
//!
//! A tally is stored with the offsets that it has taken in, and counts an offset only if that is not among them.
//! Offsets gate counting, never writing: a tally that the store has lost is written again.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt, stream};
use hookmill_proto::Millis;
use hookmill_queue::{Run, Topic};
use hookmill_store::{Changes, Period, Scope, Source, Stamp, Store, StoreError, Subject, Tally, TallyKey};

use crate::offsets::OffsetSet;

/// Each restart leaves a gap in a tally's offsets, which a rewind can still fill. Older gaps are closed.
const MAX_RUNS: usize = 24;
/// The books start afresh after this long or this many tallies, which bounds their memory.
const MAX_AGE: Duration = Duration::from_secs(3600);
const MAX_TALLIES: usize = 250_000;
const READS_IN_FLIGHT: usize = 32;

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

struct Posting {
    offset: i64,
    received_at: Millis,
    change: i64,
}

/// What one worker knows of the tallies. It holds only while that worker reads its partitions without a break.
#[derive(Default)]
pub struct Books {
    opened: Option<Instant>,
    next_offsets: HashMap<(Topic, u16), i64>,
    /// Every tally in `sheets` has taken these in, whether or not they changed it.
    seen: HashMap<Source, OffsetSet>,
    sheets: HashMap<(Scope, Period), HashMap<TallyKey, Tally>>,
    subjects: HashMap<Subject, SubjectId>,
    postings: HashMap<(Scope, Period, Source, SubjectId), Vec<Posting>>,
}

impl Books {
    /// These books if `batch` follows on from the last one. Otherwise another worker may have written in between.
    pub fn continued_with(mut self, batch: &[Run]) -> Self {
        let mut follows = self.opened.is_some_and(|opened| opened.elapsed() < MAX_AGE)
            && self.sheets.values().map(HashMap::len).sum::<usize>() < MAX_TALLIES;
        for run in batch {
            follows &=
                self.next_offsets.insert((run.topic, run.partition), run.last_offset() + 1) == Some(run.first_offset());
        }
        if follows {
            self
        } else {
            Self { opened: Some(Instant::now()), next_offsets: self.next_offsets, ..Self::default() }
        }
    }

    pub fn subject(&mut self, subject: Subject) -> SubjectId {
        let next = SubjectId(self.subjects.len());
        *self.subjects.entry(subject).or_insert(next)
    }

    pub fn post(&mut self, entry: Entry, subject: SubjectId, change: i64) {
        let Entry { scope, source, offset, received_at } = entry;
        let change = if self.seen.get(&source).is_some_and(|seen| seen.contains(offset)) { 0 } else { change };
        let postings = self.postings.entry((scope, Period::hour_of(received_at), source, subject)).or_default();
        postings.push(Posting { offset, received_at, change });
    }

    /// To be called once everything from `first` to `last` has been posted.
    pub fn mark_seen(&mut self, source: Source, first: i64, last: i64) {
        self.seen.entry(source).or_default().insert(first, last);
    }

    /// Turns the batch's postings into rows.
    pub async fn settle(&mut self, store: &Store, changes: &mut Changes) -> Result<(), StoreError> {
        let subjects: HashMap<_, _> = self.subjects.drain().map(|(subject, id)| (id, subject)).collect();
        let postings = std::mem::take(&mut self.postings);
        let mut by_tally: HashMap<_, Vec<&[Posting]>> = HashMap::default();
        for ((scope, hour, source, subject), postings) in &postings {
            // Letters are counted only while open, whenever they came.
            let periods = if matches!(subjects[subject], Subject::Letters(_)) {
                &[Period::AllTime][..]
            } else {
                &[Period::AllTime, *hour]
            };
            periods
                .iter()
                .for_each(|period| by_tally.entry((*scope, *period, *source, *subject)).or_default().push(postings));
        }
        self.load(store, by_tally.keys().map(|(scope, period, ..)| (*scope, *period)).collect()).await?;

        for ((scope, period, source, subject), postings) in by_tally {
            let key = TallyKey::new(&subjects[&subject], source);
            let tally = self.sheets.entry((scope, period)).or_default().entry(key);
            let tally =
                tally.or_insert_with(|| Tally { subject: Some(subjects[&subject].clone()), ..Tally::default() });
            take_in(tally, postings.into_iter().flatten(), &self.seen[&source]);
            let read_up_to = match source {
                Source::Deliveries(partition) => self.next_offsets[&(Topic::Outcomes, partition)],
                Source::Events(partition) => self.next_offsets[&(Topic::Events, partition)],
            };
            changes.put_tally(scope, period, key, tally, Stamp::of_offset(read_up_to));
        }
        Ok(())
    }

    async fn load(&mut self, store: &Store, mut sheets: foldhash::HashSet<(Scope, Period)>) -> Result<(), StoreError> {
        sheets.retain(|sheet| !self.sheets.contains_key(sheet));
        let reads = sheets.into_iter().map(|(scope, period)| async move {
            Ok::<_, StoreError>(((scope, period), store.tallies(scope, period).await?.into_iter().collect()))
        });
        self.sheets.extend(stream::iter(reads).buffer_unordered(READS_IN_FLIGHT).try_collect::<Vec<_>>().await?);
        Ok(())
    }
}

fn take_in<'a>(tally: &mut Tally, postings: impl Iterator<Item = &'a Posting>, seen: &OffsetSet) {
    let mut taken = OffsetSet::from_flat(&tally.offsets);
    for Posting { received_at, change, .. } in postings.filter(|posting| !taken.contains(posting.offset)) {
        if *change > 0 {
            let (first, last) =
                if tally.count == 0 { (*received_at, *received_at) } else { (tally.first_seen, tally.last_seen) };
            (tally.first_seen, tally.last_seen) = (first.min(*received_at), last.max(*received_at));
        }
        tally.count += change;
    }
    taken.extend(seen);
    taken.coarsen(MAX_RUNS);
    tally.offsets = taken.to_flat();
}
