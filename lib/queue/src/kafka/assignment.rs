//! What a consumer's polling thread and its worker share: the assigned partitions, and the records gathered from them.
//!
//! Nothing here calls Kafka. The worker records what it wants, and the polling thread applies that to librdkafka.

use std::time::Instant;

use bytes::Bytes;
use foldhash::HashMap;

use crate::backend::{Assignment, is_full};
use crate::{Checkpoint, Incoming, Partition, QueueError, Run};

/// The state of one assigned partition.
#[derive(Default)]
struct Assigned {
    /// The latest commit, whether or not it has been sent. None until the group's commit has been fetched.
    checkpoint: Option<Checkpoint>,
    is_commit_due: bool,
    /// Whether the worker has taken an assignment since the partition was gained.
    is_taken: bool,
    /// The offset that librdkafka should deliver next.
    expected: i64,
    /// librdkafka's position may differ from `expected`, so its records are dropped until a seek.
    must_seek: bool,
    /// The offset that last arrived instead of `expected`. If it arrives again after a seek, the gap is real.
    jumped_to: Option<i64>,
    held_until: Option<Instant>,
    /// Whether librdkafka has the partition paused. None at first, since a pause outlives an earlier assignment.
    is_paused: Option<bool>,
    /// The index in `State::runs` of the run that collects this partition's records.
    run: Option<usize>,
}

/// What `State::take_in` did with a record.
pub enum Intake {
    Gathered,
    Dropped,
    /// The record was added to the batch, but its offset is not the expected one.
    Jumped {
        expected: i64,
    },
}

/// The pause, seek and resume calls that the polling thread must make to librdkafka, in this order.
#[derive(Default)]
pub struct Steering {
    pub pause: Vec<Partition>,
    pub seek: Vec<(Partition, i64)>,
    pub resume: Vec<Partition>,
}

#[derive(Default)]
pub struct State {
    assigned: HashMap<Partition, Assigned>,
    /// Whether the assignment has changed since the worker last took it.
    has_changed: bool,
    runs: Vec<Run>,
    records: usize,
    bytes: usize,
    /// Whether a full batch has waited so long for the worker that all partitions should be paused.
    pub is_backed_up: bool,
    /// When the worker will take the next batch, if it is waiting for that batch to fill.
    pub batch_due: Option<Instant>,
    pub closed: bool,
    pub failure: Option<QueueError>,
}

impl State {
    pub fn is_full(&self) -> bool {
        is_full(self.records, self.bytes)
    }

    pub fn has_news(&self) -> bool {
        self.records > 0 || self.failure.is_some() || self.has_new_assignment()
    }

    pub fn has_new_assignment(&self) -> bool {
        self.has_changed && self.assigned.values().all(|assigned| assigned.checkpoint.is_some())
    }

    pub fn rebalance(&mut self, gained: Vec<Partition>, lost: Vec<Partition>) {
        for partition in lost {
            self.discard(partition);
            self.assigned.remove(&partition);
        }
        // librdkafka pauses all partitions during a rebalance, and may not fetch again what it had prefetched.
        self.assigned.values_mut().for_each(|kept| kept.must_seek = true);
        self.assigned.extend(gained.into_iter().map(|partition| (partition, Assigned::default())));
        self.has_changed = true;
    }

    pub fn lacking_checkpoints(&self) -> Vec<Partition> {
        self.assigned.iter().filter(|(_, assigned)| assigned.checkpoint.is_none()).map(|(key, _)| *key).collect()
    }

    /// Sets the checkpoint from which a partition is read.
    pub fn begin(&mut self, checkpoint: Checkpoint, is_commit_due: bool) {
        let assigned = self.assigned.entry(checkpoint.partition).or_default();
        assigned.expected = checkpoint.offset;
        (assigned.checkpoint, assigned.is_commit_due) = (Some(checkpoint), is_commit_due);
    }

    pub fn beginning(&self, partition: Partition) -> Option<i64> {
        Some(self.assigned.get(&partition)?.checkpoint.as_ref()?.offset)
    }

    pub fn take_assignment(&mut self) -> Option<Assignment> {
        if !self.has_new_assignment() {
            return None;
        }
        self.has_changed = false;
        let (mut checkpoints, mut kept) = (Vec::new(), Vec::new());
        for (partition, assigned) in &mut self.assigned {
            checkpoints.extend(assigned.checkpoint.clone());
            if std::mem::replace(&mut assigned.is_taken, true) {
                kept.push(*partition);
            }
        }
        checkpoints.sort_by_key(|checkpoint| checkpoint.partition);
        Some(Assignment { checkpoints, kept })
    }

    pub fn take_in(&mut self, partition: Partition, offset: i64, payload: Bytes) -> Intake {
        let Some(assigned) = self.assigned.get_mut(&partition) else { return Intake::Dropped };
        let expected = assigned.expected;
        // A pause can make librdkafka skip prefetched records, so a gap in the offsets is accepted only if it appears
        // again after a seek.
        if !assigned.must_seek && offset > expected {
            assigned.must_seek = assigned.jumped_to.replace(offset) != Some(offset);
        }
        if assigned.must_seek {
            return Intake::Dropped;
        }
        (assigned.expected, assigned.jumped_to) = (offset + 1, None);
        assigned.run.take_if(|_| offset != expected);
        let run = *assigned.run.get_or_insert_with(|| {
            self.runs.push(Run { topic: partition.0, partition: partition.1, records: Vec::new() });
            self.runs.len() - 1
        });
        self.records += 1;
        self.bytes += payload.len();
        self.runs[run].records.push(Incoming { offset, payload });
        if offset == expected { Intake::Gathered } else { Intake::Jumped { expected } }
    }

    pub fn take_batch(&mut self) -> Vec<Run> {
        if self.has_changed {
            return Vec::new();
        }
        let mut batch = std::mem::take(&mut self.runs);
        batch.retain(|run| !run.records.is_empty());
        self.assigned.values_mut().for_each(|assigned| assigned.run = None);
        (self.records, self.bytes, self.batch_due) = (0, 0, None);
        batch
    }

    /// Empties a partition's runs. They are not removed, since other partitions refer to theirs by index.
    fn discard(&mut self, partition: Partition) {
        for run in self.runs.iter_mut().filter(|run| run.topic_partition() == partition) {
            self.records -= run.records.len();
            self.bytes -= run.records.drain(..).map(|record| record.payload.len()).sum::<usize>();
        }
    }

    fn taken(&mut self, partition: Partition) -> Option<&mut Assigned> {
        self.assigned.get_mut(&partition).filter(|assigned| assigned.is_taken)
    }

    /// Returns the offset that the worker gets next, or None if the partition is not the worker's.
    pub fn position(&mut self, partition: Partition) -> Option<i64> {
        let expected = self.taken(partition)?.expected;
        let gathered = self.runs.iter().find(|run| run.topic_partition() == partition && !run.records.is_empty());
        Some(gathered.map_or(expected, Run::first_offset))
    }

    pub fn seek(&mut self, partition: Partition, offset: i64) {
        if self.position(partition) != Some(offset)
            && let Some(assigned) = self.taken(partition)
        {
            (assigned.expected, assigned.must_seek, assigned.jumped_to) = (offset, true, None);
            self.discard(partition);
        }
    }

    pub fn hold(&mut self, partition: Partition, offset: i64, until: Instant) {
        self.seek(partition, offset);
        if let Some(assigned) = self.taken(partition) {
            assigned.held_until = Some(until);
        }
    }

    /// Returns the calls to make to librdkafka, and records them as made. Report a failed seek with `needs_seek`.
    pub fn steer(&mut self, now: Instant) -> Steering {
        let mut steering = Steering::default();
        for (partition, assigned) in &mut self.assigned {
            assigned.held_until.take_if(|until| *until <= now);
            let pause = self.is_backed_up || assigned.held_until.is_some() || assigned.checkpoint.is_none();
            if assigned.is_paused.replace(pause) != Some(pause) {
                if pause { &mut steering.pause } else { &mut steering.resume }.push(*partition);
            }
            if pause {
                assigned.must_seek = true;
            } else if std::mem::take(&mut assigned.must_seek) {
                steering.seek.push((*partition, assigned.expected));
            }
        }
        steering
    }

    pub fn needs_seek(&mut self, partition: Partition) {
        if let Some(assigned) = self.assigned.get_mut(&partition) {
            assigned.must_seek = true;
        }
    }

    pub fn commit(&mut self, checkpoints: Vec<Checkpoint>) {
        for checkpoint in checkpoints {
            if let Some(assigned) = self.taken(checkpoint.partition) {
                (assigned.checkpoint, assigned.is_commit_due) = (Some(checkpoint), true);
            }
        }
    }

    pub fn due_commits(&self) -> Vec<Checkpoint> {
        let due = self.assigned.values().filter(|assigned| assigned.is_commit_due);
        due.filter_map(|assigned| assigned.checkpoint.clone()).collect()
    }

    pub fn commits_stored(&mut self, checkpoints: &[Checkpoint]) {
        for checkpoint in checkpoints {
            if let Some(assigned) = self.assigned.get_mut(&checkpoint.partition) {
                assigned.is_commit_due &= assigned.checkpoint.as_ref() != Some(checkpoint);
            }
        }
    }
}
