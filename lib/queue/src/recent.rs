//! The records that a worker handled lately, whose writes a server that crashes may take with it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::topic::Partition;
use crate::{Run, Topic};

/// ScyllaDB and Cassandra sync every 10 s by default, and stop acknowledging when that falls well behind.
const UNSYNCED_FOR: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Recent {
    /// Only a later write makes these age, since an outage may be noticed long after it began.
    handled: VecDeque<(Instant, Partition, Range<i64>)>,
    /// To be handled again.
    doubted: BTreeMap<Partition, Range<i64>>,
}

impl Recent {
    pub fn note(&mut self, handled: &[Run], now: Instant) {
        for run in handled {
            while self.handled.pop_front_if(|(at, ..)| now - *at > UNSYNCED_FOR).is_some() {}
            let (partition, end) = ((run.topic, run.partition), run.last_offset() + 1);
            self.handled.push_back((now, partition, run.first_offset()..end));
            if let Some(doubted) = self.doubted.get_mut(&partition) {
                doubted.start = end;
            }
        }
        self.doubted.retain(|_, offsets| !offsets.is_empty());
    }

    pub fn doubt_all(&mut self) {
        for (_, partition, offsets) in self.handled.drain(..) {
            let doubted = self.doubted.entry(partition).or_insert(offsets.clone());
            *doubted = doubted.start.min(offsets.start)..doubted.end.max(offsets.end);
        }
    }

    pub fn has_doubts(&self) -> bool {
        !self.doubted.is_empty()
    }

    /// Where the doubted records begin and end in each partition, less those trimmed before `starts`.
    pub fn doubted(&mut self, topic: Topic, starts: &[i64]) -> (Vec<i64>, Vec<i64>) {
        let span = |(partition, start): (u16, &i64)| {
            let offsets = self.doubted.get(&(topic, partition)).cloned().unwrap_or_default();
            if offsets.end <= *start {
                self.doubted.remove(&(topic, partition));
            }
            (offsets.start.max(*start).min(offsets.end), offsets.end)
        };
        (0..).zip(starts).map(span).unzip()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Incoming;

    fn run(partition: u16, offsets: Range<i64>) -> [Run; 1] {
        let records = offsets.map(|offset| Incoming { offset, payload: "".into() }).collect();
        [Run { topic: Topic::Events, partition, records }]
    }

    #[test]
    fn the_last_writes_stay_in_doubt_until_they_are_made_again_or_trimmed() {
        let (mut recent, began) = (Recent::default(), Instant::now());
        let at = |seconds| began + Duration::from_secs(seconds);
        recent.note(&run(0, 0..10), at(0));
        recent.note(&run(0, 10..20), at(15));
        recent.note(&run(1, 5..8), at(30));
        recent.note(&[], at(900));
        assert!(!recent.has_doubts());
        recent.doubt_all();
        assert_eq!(recent.doubted(Topic::Events, &[0, 6]), (vec![10, 6], vec![20, 8]));

        recent.note(&run(0, 10..14), at(901));
        assert_eq!(recent.doubted(Topic::Events, &[0, 8]), (vec![14, 8], vec![20, 8]));
        recent.doubt_all();
        assert_eq!(recent.doubted(Topic::Events, &[0, 8]), (vec![10, 0], vec![20, 0]));
        recent.note(&run(0, 10..20), at(902));
        assert!(!recent.has_doubts());
    }
}
