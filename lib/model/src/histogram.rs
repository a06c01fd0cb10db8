//! When a group's open letters were received, in a bounded number of bins.
//!
//! A closed letter keeps its row until retention removes it. The bins let a listing skip the time ranges that hold only
//! closed letters.

use std::ops::RangeInclusive;

use hookmill_proto::Millis;
use prost::Message;

const MAX_BINS: usize = 128;
/// A bin grows until it has this many letters, since skipping fewer rows would save nothing.
const MIN_LETTERS_PER_BIN: i64 = 64;

#[derive(Clone, Copy, PartialEq, Message)]
struct Bin {
    #[prost(int64, tag = "1")]
    first: Millis,
    #[prost(int64, tag = "2")]
    last: Millis,
    /// The number of open letters. It can be negative while a letter's closing is counted and its opening is not.
    #[prost(sint64, tag = "3")]
    open: i64,
    /// The number of letters, open or closed.
    #[prost(int64, tag = "4")]
    letters: i64,
}

/// Bins are in order of time. They grow and merge but are never removed, so a letter's opening and its closing land in
/// the same bin, whichever is counted first.
#[derive(Clone, PartialEq, Message)]
pub struct Histogram {
    #[prost(message, repeated, tag = "1")]
    bins: Vec<Bin>,
}

impl Histogram {
    /// Makes a histogram for letters of which only the count and the overall time range are known.
    pub fn of_one_bin(times: RangeInclusive<Millis>, open: i64) -> Self {
        let bin = Bin { first: *times.start(), last: *times.end(), open, letters: open };
        Self { bins: Vec::from_iter((open != 0).then_some(bin)) }
    }

    /// Opens letters that were received at `time`, or closes them if `by` is negative.
    pub fn add(&mut self, time: Millis, by: i64) {
        let next = self.bins.partition_point(|bin| bin.first <= time);
        let takes_it = |at: &usize| time <= self.bins[*at].last || self.bins[*at].letters < MIN_LETTERS_PER_BIN;
        let at = next.checked_sub(1).filter(takes_it).unwrap_or_else(|| {
            self.bins.insert(next, Bin { first: time, last: time, open: 0, letters: 0 });
            next
        });
        let bin = &mut self.bins[at];
        (bin.last, bin.open, bin.letters) = (bin.last.max(time), bin.open + by, bin.letters + by.max(0));
        if self.bins.len() > MAX_BINS {
            self.merge_two();
        }
    }

    /// Merges two adjacent bins: two with no open letters if possible, or else the two with the fewest rows.
    fn merge_two(&mut self) {
        let cost = |at: &usize| {
            let (earlier, later) = (self.bins[at - 1], self.bins[*at]);
            (earlier.open != 0 || later.open != 0, earlier.letters + later.letters)
        };
        let Some(at) = (1..self.bins.len()).min_by_key(cost) else { return };
        let (later, bin) = (self.bins.remove(at), &mut self.bins[at - 1]);
        (bin.last, bin.open, bin.letters) = (later.last, bin.open + later.open, bin.letters + later.letters);
    }

    /// Returns time ranges that together include the time of receipt of every open letter.
    pub fn open_times(&self) -> impl Iterator<Item = RangeInclusive<Millis>> {
        let runs = self.bins.split(|bin| bin.open == 0);
        runs.filter_map(|run| Some(run.first()?.first..=run.last()?.last))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_times_of_closed_letters_are_left_out() {
        let mut histogram = Histogram::default();
        (0..100_000).for_each(|time| histogram.add(time, 1));
        (10..100_000).for_each(|time| histogram.add(time, -1));
        (100_000..110_000).for_each(|time| histogram.add(time, 1));
        let times = Vec::from_iter(histogram.open_times());
        assert!(matches!(&times[..], [old, new] if *old.end() < 2000 && *new.start() > 98_000), "{times:?}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 32, ..ProptestConfig::default() })]

        #[test]
        fn no_open_letter_is_left_out_in_any_order_of_counting(
            letters in prop::collection::vec((0..10_000_i64, 1..100_i64, any::<bool>(), any::<[u16; 2]>()), 0..600),
        ) {
            let mut steps = Vec::new();
            for &(time, count, is_open, [opened, closed]) in &letters {
                steps.push((opened, time, count));
                steps.extend((!is_open).then_some((closed, time, -count)));
            }
            steps.sort_unstable();
            let mut histogram = Histogram::default();
            steps.into_iter().for_each(|(_, time, by)| histogram.add(time, by));
            prop_assert!(histogram.bins.len() <= MAX_BINS);
            for (time, ..) in letters.into_iter().filter(|(_, _, is_open, _)| *is_open) {
                prop_assert!(histogram.open_times().any(|times| times.contains(&time)));
            }
        }
    }
}
