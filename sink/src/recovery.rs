//! Decides which offset a sink seeks back to after a store's crash, after a rebalance, and for a rewind.
//!
//! A CQL server acknowledges a write before it syncs it. So with each offset, a sink also commits the offset up to
//! which its writes are certainly on disk. It seeks back to that one whenever the store may have crashed.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use hookmill_catalog::Snapshot;
use hookmill_model::Millis;
use hookmill_queue::{Checkpoint, Group, Partition, SinkMetadata};

/// A checkpoint from which a sink goes on without reading anything again.
pub fn synced_checkpoint(partition: Partition, offset: i64, snapshot: &Snapshot) -> Checkpoint {
    let metadata = SinkMetadata { synced: offset, rewinds: snapshot.rewinds.len() as u32 };
    Checkpoint { partition, offset, metadata: metadata.to_string() }
}

#[derive(Default)]
struct Position {
    next: i64,
    /// When each of the latest batches was acknowledged, and its first offset.
    unsynced: VecDeque<(Instant, i64)>,
    rewinds: u32,
    /// The end offset of the latest rewind, and when that rewind was requested.
    rewinding: Option<(i64, Millis)>,
    needs_commit: bool,
    /// Whether a sink of this format has committed on this partition, so that the store should have its progress.
    has_history: bool,
}

impl Position {
    fn metadata(&self) -> SinkMetadata {
        SinkMetadata { synced: self.unsynced.front().map_or(self.next, |(_, first)| *first), rewinds: self.rewinds }
    }

    fn go_back_to(&mut self, offset: i64) {
        (self.next, self.needs_commit) = (offset.min(self.metadata().synced), true);
        self.unsynced.clear();
    }
}

pub struct Recovery {
    sync_window: Duration,
    positions: BTreeMap<Partition, Position>,
}

impl Recovery {
    pub fn new(sync_window: Duration) -> Self {
        Self { sync_window, positions: BTreeMap::new() }
    }

    /// Resumes each partition from its synced offset, since its last owner may have crashed together with the store.
    pub fn assigned(&mut self, checkpoints: Vec<Checkpoint>) {
        let position = |checkpoint: Checkpoint| {
            let SinkMetadata { synced, rewinds } = SinkMetadata::of(&checkpoint);
            (
                checkpoint.partition,
                Position {
                    next: synced,
                    rewinds,
                    needs_commit: synced < checkpoint.offset,
                    has_history: !checkpoint.metadata.is_empty(),
                    ..Position::default()
                },
            )
        };
        self.positions = checkpoints.into_iter().map(position).collect();
    }

    /// Returns the metadata to commit with `next`.
    pub fn handled(&mut self, partition: Partition, next: i64, now: Instant) -> String {
        let position = self.positions.entry(partition).or_default();
        let first = std::mem::replace(&mut position.next, next);
        position.has_history = true;
        if !self.sync_window.is_zero() {
            position.unsynced.push_back((now, first));
        }
        position.metadata().to_string()
    }

    pub fn has_unsynced(&self) -> bool {
        self.positions.values().any(|position| !position.unsynced.is_empty())
    }

    /// Marks the writes older than the sync window as synced. Call it when the store has answered a request that began
    /// at `time`, and no connection to it has been lost.
    pub fn store_was_up(&mut self, time: Instant) {
        for position in self.positions.values_mut().filter(|position| !position.unsynced.is_empty()) {
            while position.unsynced.pop_front_if(|(written, _)| *written + self.sync_window < time).is_some() {}
            // An idle partition has no next batch whose commit would record the new synced offset.
            position.needs_commit |= position.unsynced.is_empty();
        }
    }

    pub fn store_was_lost(&mut self) {
        if self.has_unsynced() {
            tracing::info!("the store was away, so the latest records will be written again");
        }
        let in_doubt = self.positions.values_mut().filter(|position| !position.unsynced.is_empty());
        in_doubt.for_each(|position| position.go_back_to(position.next));
    }

    /// Seeks back to the store's own progress where that is behind, as after a restore from an older copy.
    pub fn store_has_reached(&mut self, progress: &HashMap<String, i64>) {
        for (&(topic, partition), position) in self.positions.iter_mut().filter(|(_, position)| position.has_history) {
            let reached = progress.get(&topic.partition_name(partition)).copied().unwrap_or(0);
            if reached < position.next {
                tracing::warn!(
                    topic = topic.name(),
                    partition,
                    reached,
                    "the store is behind its topic, and will catch up"
                );
                position.go_back_to(reached);
            }
        }
    }

    /// Seeks back for each rewind that a partition has yet to begin, and returns whether there was any.
    pub fn begin_rewinds(&mut self, snapshot: &Snapshot) -> bool {
        let Some(last) = snapshot.rewinds.last() else { return false };
        let mut has_begun = false;
        for (&(topic, number), position) in &mut self.positions {
            let topics_before = Group::Sink.topics().iter().take_while(|other| **other != topic).count();
            let at = topics_before * usize::from(snapshot.namespace.partitions) + usize::from(number);
            let waiting = snapshot.rewinds.iter().skip(position.rewinds as usize);
            if let Some(from) = waiting.filter_map(|rewind| rewind.from.get(at)).min() {
                position.go_back_to(*from);
                (position.rewinds, has_begun) = (snapshot.rewinds.len() as u32, true);
            }
            position.rewinding = last.until.get(at).map(|until| (*until, last.at));
        }
        has_begun
    }

    pub fn take_seeks(&mut self) -> Vec<Checkpoint> {
        let seek = |(partition, position): (&Partition, &mut Position)| {
            let checkpoint = || Checkpoint {
                partition: *partition,
                offset: position.next,
                metadata: position.metadata().to_string(),
            };
            let seek = position.needs_commit.then(checkpoint);
            position.needs_commit = false;
            seek
        };
        self.positions.iter_mut().filter_map(seek).collect()
    }

    pub fn rewinds(&self, partition: Partition) -> u32 {
        self.positions.get(&partition).map_or(0, |position| position.rewinds)
    }

    /// If the partition is in the middle of a rewind, returns when that rewind was requested.
    pub fn rewound_at(&self, partition: Partition) -> Option<Millis> {
        let position = self.positions.get(&partition)?;
        position.rewinding.filter(|(until, _)| position.next < *until).map(|(_, at)| at)
    }
}

#[cfg(test)]
mod tests {
    use hookmill_queue::Topic;

    use super::*;

    const PARTITION: Partition = (Topic::Events, 0);

    fn assigned(offset: i64, metadata: &str) -> Recovery {
        let mut recovery = Recovery::new(Duration::from_secs(20));
        recovery.assigned(vec![Checkpoint { partition: PARTITION, offset, metadata: metadata.into() }]);
        recovery
    }

    fn seeks(recovery: &mut Recovery) -> Vec<i64> {
        recovery.take_seeks().iter().map(|seek| seek.offset).collect()
    }

    /// A `Recovery` that has handled offsets 0..10 at second 0 and 10..20 at second 15.
    fn busy() -> (Recovery, impl Fn(u64) -> Instant) {
        let (mut recovery, began) = (assigned(0, ""), Instant::now());
        let at = move |seconds| began + Duration::from_secs(seconds);
        recovery.handled(PARTITION, 10, at(0));
        recovery.handled(PARTITION, 20, at(15));
        (recovery, at)
    }

    #[test]
    fn a_successor_begins_with_the_writes_that_may_not_be_on_disk() {
        let (mut recovery, at) = busy();
        recovery.store_was_up(at(21));
        let metadata = recovery.handled(PARTITION, 30, at(22));
        assert_eq!(seeks(&mut assigned(30, &metadata)), [10]);
    }

    #[test]
    fn writes_stay_in_doubt_however_late_the_crash_is_noticed() {
        let (mut recovery, at) = busy();
        recovery.handled(PARTITION, 30, at(900));
        recovery.store_was_lost();
        assert_eq!((seeks(&mut recovery), seeks(&mut recovery)), (vec![0], vec![]));
    }

    #[test]
    fn an_idle_sink_commits_that_all_is_on_disk_and_nothing_is_read_again() {
        let (mut recovery, at) = busy();
        recovery.store_was_up(at(35));
        assert_eq!(seeks(&mut recovery), [0; 0]);
        recovery.store_was_up(at(36));
        let commit = recovery.take_seeks().remove(0);
        assert_eq!((commit.offset, seeks(&mut assigned(commit.offset, &commit.metadata))), (20, vec![]));
    }
}
