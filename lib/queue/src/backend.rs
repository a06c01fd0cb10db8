//! What a back end must do. `Queue` documents each call.

use std::time::Instant;

use async_trait::async_trait;

use hookmill_proto::Replication;

use crate::{Checkpoint, Group, Outgoing, Partition, Position, PublishMode, Redaction, Result, Run, Topic};

/// Whether a batch has reached its size limit, which keeps a worker's memory from growing with its backlog.
pub fn is_full(records: usize, bytes: usize) -> bool {
    records >= 16_384 || bytes >= 6 << 20
}

#[async_trait]
pub trait Backend: Send + Sync {
    async fn publish(&self, records: Vec<Outgoing>, mode: PublishMode) -> Result<()>;
    async fn check_publishing(&self, mode: PublishMode) -> Result<()>;
    /// The partitions of the deliveries topic on which a publish has just timed out.
    fn stalled_partitions(&self) -> Vec<u16>;
    async fn has_topic(&self, topic: Topic) -> Result<bool>;
    async fn subscribe(&self, group: Group) -> Result<Box<dyn Subscription>>;
    /// Reads outside any group. `starts` has an offset for each partition, or None to skip that partition.
    async fn read(&self, topic: Topic, starts: Vec<Option<i64>>) -> Result<Box<dyn Subscription>>;
    async fn offsets(&self, topics: &[Topic], position: Position) -> Result<Vec<i64>>;
    async fn checkpoints(&self, group: Group) -> Result<Vec<Checkpoint>>;
    async fn set_checkpoints(&self, group: Group, checkpoints: Vec<Checkpoint>) -> Result<()>;
    async fn workers(&self, group: Group) -> Result<usize>;
    async fn workers_of_format_1(&self, group: Group) -> Result<usize>;
    async fn trim(&self, topics: &[Topic], before: Vec<i64>) -> Result<()>;

    fn is_embedded(&self) -> bool {
        false
    }

    async fn other_consumers(&self) -> Result<Vec<(String, Vec<Option<i64>>)>> {
        Ok(Vec::new())
    }

    async fn replication(&self) -> Result<Option<Replication>> {
        Ok(None)
    }

    async fn redact(&self, _redaction: Redaction) -> Result<()> {
        Ok(())
    }
}

pub struct Assignment {
    pub checkpoints: Vec<Checkpoint>,
    /// The partitions that have stayed assigned without interruption since the previous assignment.
    pub kept: Vec<Partition>,
}

/// A consumer of some partitions. Seeks, holds and commits apply to the assignment last taken, and do nothing to a
/// partition that has been revoked since.
#[async_trait]
pub trait Subscription: Send {
    /// Returns the assignment if it has changed. After a change, no records are delivered until this is called.
    fn take_assignment(&mut self) -> Option<Assignment>;

    /// Waits for records, or returns an empty batch if there is a new assignment to take. It is cancel-safe. It retries
    /// through outages, so an error is fatal.
    async fn next_batch(&mut self) -> Result<Vec<Run>>;

    /// The next batch, if it is full and can be had without waiting.
    fn full_batch(&mut self) -> Option<Vec<Run>> {
        None
    }

    /// Returns once waiting would not make the next batch larger. The caller takes that batch by `deadline`.
    async fn until_full(&mut self, deadline: Instant);

    /// Seeks to each checkpoint. An offset before the partition's start is first raised to that start, in place.
    async fn seek(&mut self, checkpoints: &mut [Checkpoint]) -> Result<()>;

    /// Pauses a partition until `until`, and then resumes it from `offset`.
    fn hold(&mut self, partition: Partition, offset: i64, until: Instant);

    /// Commits offsets on a best-effort basis. A failed commit is retried later, or else the records are read again.
    async fn commit(&mut self, checkpoints: Vec<Checkpoint>);

    /// Commits offsets, and succeeds only once they and any earlier pending commits are stored.
    async fn commit_sync(&mut self, checkpoints: Vec<Checkpoint>) -> Result<()>;

    /// Leaves the group, so that the other workers get the partitions at once.
    async fn close(self: Box<Self>);
}
