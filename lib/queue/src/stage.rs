//! The `Stage` trait that the worker loop drives, and a worker's membership in its consumer group.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hookmill_proto::{Record, Unreadable};

use crate::{Checkpoint, Group, Incoming, Partition, Run};

/// A transient failure, after which the batch is retried. Bad input is never an outage: it becomes a dead letter.
pub type Outage = Box<dyn std::error::Error + Send + Sync>;

/// An outage that concerns one record. It holds up that record's partition, and the others go on.
///
/// `handle` may return it only before writing anything of the batch. The stage must still report the result of the
/// previous batch's writes in flight, from its next `handle` or `await_writes`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Waiting {
    pub partition: Partition,
    pub offset: i64,
    pub reason: String,
}

/// A step of the pipeline, such as the converter or the sink, to which the worker loop feeds batches of records. All
/// offsets here include the queue's base.
pub trait Stage {
    const GROUP: Group;
    /// The label in metrics and logs.
    const NAME: &'static str = Self::GROUP.name();
    /// How far apart batches start under heavy load, unless they are full.
    const BUSY_INTERVAL: Duration;
    /// Whether `handle` may return with writes still in flight. With a backlog, the next batch then overlaps them.
    const OVERLAPS: bool = false;

    /// Processes a batch. Its offsets are committed once its writes are confirmed: by `await_writes`, or by the next
    /// successful `handle`. So success must also mean that the previous batch's writes are durable.
    ///
    /// Any record may be delivered again, even while another worker is handling it.
    fn handle(&mut self, batch: &[Run]) -> impl Future<Output = std::result::Result<(), Outage>>;

    /// Waits for the writes that `handle` left in flight.
    fn await_writes(&mut self) -> impl Future<Output = std::result::Result<(), Outage>> {
        async { Ok(()) }
    }

    /// Called after each rebalance, before any of its records, with the whole assignment and each partition's last
    /// commit. A partition without a commit has its start offset and empty metadata.
    fn assigned(&mut self, _checkpoints: Vec<Checkpoint>) {}

    /// Returns the offsets to seek to. It is called after `assigned`, before every attempt at a batch, and every second
    /// while idle.
    ///
    /// Each seek is committed before anything more is handled. Reading resumes at its offset, or at the partition's
    /// start if that offset was trimmed. A seek for an unassigned partition is ignored.
    fn seeks(&mut self) -> impl Future<Output = std::result::Result<Vec<Checkpoint>, Outage>> {
        async { Ok(Vec::new()) }
    }

    /// Returns the metadata to commit with the offset `next`, once the records before it have been handled.
    fn commit_metadata(&mut self, _partition: Partition, _next: i64) -> String {
        String::new()
    }
}

/// A worker's status in its consumer group, which other tasks can read.
#[derive(Debug, Default)]
pub struct Membership {
    joined: AtomicBool,
    leads: AtomicBool,
}

impl Membership {
    /// True once the seeks of the worker's first assignment are committed.
    pub fn has_joined(&self) -> bool {
        self.joined.load(Ordering::Relaxed)
    }

    /// True for the worker that has partition 0 of the group's first topic, which runs the background maintenance.
    /// Around a rebalance it may be true for none or for two.
    pub fn leads(&self) -> bool {
        self.leads.load(Ordering::Relaxed)
    }

    pub(crate) fn set_joined(&self) {
        self.joined.store(true, Ordering::Relaxed);
    }

    pub(crate) fn set_leads(&self, leads: bool) {
        self.leads.store(leads, Ordering::Relaxed);
    }
}

/// Decodes a record. One that Hookmill did not write is logged and gives None. One from a newer release fails with
/// `Waiting`.
pub fn readable<R: Record>(run: &Run, record: &Incoming) -> std::result::Result<Option<R>, Outage> {
    match R::read(record.payload.clone()) {
        Ok(record) => Ok(Some(record)),
        Err(newer @ Unreadable::Newer(_)) => {
            Err(Waiting { partition: run.topic_partition(), offset: record.offset, reason: newer.to_string() }.into())
        }
        Err(Unreadable::Foreign) => {
            let topic = run.topic.name();
            metrics::counter!("hookmill_records_unreadable_total", "topic" => topic).increment(1);
            tracing::error!(topic, run.partition, record.offset, "skipped a record that Hookmill did not write");
            Ok(None)
        }
    }
}
