//! What a stage must do, and what it knows of its standing.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hookmill_proto::{Record, Unreadable};
use tokio::sync::watch;

use crate::{Group, Incoming, Run};

/// Why a batch could not be handled just now. Bad input is never one: it becomes a dead letter.
pub type Outage = Box<dyn std::error::Error + Send + Sync>;

pub trait Stage {
    const GROUP: Group;
    /// The label in metrics and logs.
    const NAME: &'static str = Self::GROUP.name();
    /// How far apart batches start under heavy load, unless they are full.
    const BUSY_INTERVAL: Duration;
    /// Whether `handle` may leave its last writes under way. With a backlog, the next batch then starts meanwhile.
    const OVERLAPS: bool = false;

    /// Once this and `settle` have succeeded the offsets move on, so what it wrote is the only copy that anyone reads.
    /// Success also means that the batch before it has settled.
    ///
    /// It may be given any record again, and even at the same time as another worker.
    fn handle(&mut self, batch: &[Run]) -> impl Future<Output = std::result::Result<(), Outage>>;

    /// Waits for the writes that `handle` left under way.
    fn settle(&mut self) -> impl Future<Output = std::result::Result<(), Outage>> {
        async { Ok(()) }
    }

    /// Changes when a server goes away that may come back without its last writes. The worker then gives `handle` empty
    /// batches until one succeeds, and after that the latest records again.
    fn setbacks(&self) -> watch::Receiver<()> {
        watch::channel(()).1
    }
}

/// A worker's standing in its group.
#[derive(Debug, Default)]
pub struct Membership {
    joined: AtomicBool,
    leads: AtomicBool,
}

impl Membership {
    pub fn has_joined(&self) -> bool {
        self.joined.load(Ordering::Relaxed)
    }

    /// True for about one worker of the group, which can then do the chores.
    pub fn leads(&self) -> bool {
        self.leads.load(Ordering::Relaxed)
    }

    pub(crate) fn assigned(&self, group: Group, partitions: usize, leads: bool) {
        self.joined.store(true, Ordering::Relaxed);
        self.leads.store(leads, Ordering::Relaxed);
        metrics::gauge!("hookmill_assigned_partitions", "stage" => group.name()).set(partitions as f64);
    }
}

/// A record of a run. One that is not Hookmill's is reported and left out; one from a later release is an outage.
pub fn readable<R: Record>(run: &Run, record: &Incoming) -> std::result::Result<Option<R>, Outage> {
    match R::read(record.payload.clone()) {
        Ok(record) => Ok(Some(record)),
        Err(newer @ Unreadable::Newer(_)) => Err(newer.into()),
        Err(Unreadable::Foreign) => {
            let topic = run.topic.name();
            metrics::counter!("hookmill_records_unreadable_total", "topic" => topic).increment(1);
            tracing::error!(topic, run.partition, record.offset, "skipped a record that Hookmill did not write");
            Ok(None)
        }
    }
}
