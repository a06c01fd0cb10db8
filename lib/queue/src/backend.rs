//! What a back end must do. `Queue` documents each call.

use std::sync::Arc;

use async_trait::async_trait;

use crate::{Group, Membership, Outgoing, Pace, Position, Result, Run, Topic};

/// Where a batch ends, so that a worker's memory does not grow with its backlog.
pub fn is_full(records: usize, bytes: usize) -> bool {
    records >= 16_384 || bytes >= 6 << 20
}

#[async_trait]
pub trait Backend: Send + Sync {
    async fn publish(&self, records: Vec<Outgoing>, pace: Pace) -> Result<()>;
    async fn check_publishing(&self, pace: Pace) -> Result<()>;
    async fn subscribe(&self, group: Group, membership: Arc<Membership>) -> Result<Box<dyn Subscription>>;
    /// Reads each partition that has a start.
    async fn read(&self, topic: Topic, starts: Vec<Option<i64>>) -> Result<Box<dyn Subscription>>;
    async fn offsets(&self, topics: &[Topic], position: Position) -> Result<Vec<i64>>;
    /// 0 where the group has committed nothing.
    async fn committed(&self, group: Group) -> Result<Vec<i64>>;
    async fn workers(&self, group: Group) -> Result<usize>;
    async fn trim(&self, topics: &[Topic], before: Vec<i64>) -> Result<()>;
}

#[async_trait]
pub trait Subscription: Send {
    /// Waits for records. Cancelling the call loses none. It rides out an outage, so an error is final.
    async fn next_batch(&mut self) -> Result<Vec<Run>>;

    /// The next batch, if it is full and can be had without waiting.
    fn full_batch(&mut self) -> Option<Vec<Run>> {
        None
    }

    /// Returns once waiting would not make the next batch larger.
    async fn until_full(&mut self);

    /// Marks each partition as handled up to an offset. A commit that fails is made up for later, or the records are
    /// read again.
    async fn commit(&mut self, next: Vec<(Topic, u16, i64)>);

    /// Hands the partitions over to the other workers at once.
    async fn close(self: Box<Self>);
}
