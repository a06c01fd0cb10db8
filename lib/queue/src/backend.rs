//! What a back end must do. `Queue` documents each call.

use std::time::Instant;

use async_trait::async_trait;

use hookmill_proto::Replication;

use crate::{Checkpoint, Group, Outgoing, Partition, Position, PublishMode, Redaction, Result, Run, Topic};

/// Where a batch ends, so that a worker's memory does not grow with its backlog.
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
    /// Reads each partition that has a start.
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
    /// The partitions that have been assigned without a break since the assignment before.
    pub kept: Vec<Partition>,
}

/// Seeks, holds and commits apply to the assignment last taken, and do nothing to a partition revoked since.
#[async_trait]
pub trait Subscription: Send {
    /// The assignment, if it has changed. No records come between a change and this call.
    fn take_assignment(&mut self) -> Option<Assignment>;

    /// Waits for records, or returns none if there is an assignment to take. Cancelling the call loses none. It rides
    /// out an outage, so an error is final.
    async fn next_batch(&mut self) -> Result<Vec<Run>>;

    /// The next batch, if it is full and can be had without waiting.
    fn full_batch(&mut self) -> Option<Vec<Run>> {
        None
    }

    /// Returns once waiting would not make the next batch larger. The caller takes that batch by `deadline`.
    async fn until_full(&mut self, deadline: Instant);

    /// Reads on from each offset, which it first raises to the partition's start.
    async fn seek(&mut self, checkpoints: &mut [Checkpoint]) -> Result<()>;

    /// Gives nothing of a partition before `until`, and then reads on from `offset`.
    fn hold(&mut self, partition: Partition, offset: i64, until: Instant);

    /// Marks each partition as handled up to an offset. A commit that fails is made up for later, or the records are
    /// read again.
    async fn commit(&mut self, checkpoints: Vec<Checkpoint>);

    /// Succeeds only once these, and any commit still owed, are stored.
    async fn commit_sync(&mut self, checkpoints: Vec<Checkpoint>) -> Result<()>;

    /// Hands the partitions over to the other workers at once.
    async fn close(self: Box<Self>);
}
