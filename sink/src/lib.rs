//! The sink: it reads events, outcomes and dead letters, and stores those whose data has not been deleted.
//!
//! It also makes up for a store that has lost its last writes, by reading its records again.

mod batch;
mod janitor;
mod recovery;
mod rewind;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use hookmill_catalog::Catalog;
use hookmill_queue::{Checkpoint, Group, Membership, Outage, Partition, Queue, Run, Stage};
use hookmill_store::{Store, Writer};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use crate::janitor::{Janitor, TopicRetention};
use crate::recovery::Recovery;
pub use crate::recovery::synced_checkpoint;
pub use crate::rewind::rewind;

/// How often the store is probed for a lost connection, while some writes may not be on its disk yet.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// Runs a sink on the calling thread until `shutdown`.
pub fn run(
    store: Store,
    queue: &Queue,
    catalog: Catalog,
    membership: Arc<Membership>,
    shutdown: CancellationToken,
) -> hookmill_queue::Result<()> {
    queue.run_blocking(SinkStage::new(store, queue.clone(), catalog), membership, shutdown)
}

pub struct SinkStage {
    store: Store,
    queue: Queue,
    catalog: Catalog,
    /// Reset to None whenever the writer's caches may be stale.
    writer: Option<Writer>,
    recovery: Recovery,
    disconnections: watch::Receiver<()>,
    last_probe: Instant,
    /// Set until the store's own progress is compared with the commits, since it may have been restored from a backup.
    is_store_unchecked: bool,
}

impl SinkStage {
    pub fn new(store: Store, queue: Queue, catalog: Catalog) -> Self {
        let (recovery, disconnections) = (Recovery::new(store.sync_window()), store.disconnections());
        Self {
            store,
            queue,
            catalog,
            writer: None,
            recovery,
            disconnections,
            last_probe: Instant::now(),
            is_store_unchecked: false,
        }
    }

    fn has_disconnected(&mut self) -> bool {
        self.disconnections.borrow_and_update().has_changed()
    }
}

impl Stage for SinkStage {
    const GROUP: Group = Group::Sink;
    const BUSY_INTERVAL: Duration = Duration::from_millis(200);

    async fn handle(&mut self, runs: &[Run]) -> Result<(), Outage> {
        // Refresh the catalog first, so that a write made after `data-delete` lands in the new generation.
        let snapshot = self.catalog.refresh_with_cuts(&self.queue).await?;
        if self.is_store_unchecked {
            return Err("the store has yet to say how far it has come".into());
        }

        let batch = batch::read(runs, &snapshot, &self.recovery)?;
        let writer = self.writer.take().unwrap_or_else(|| Writer::new(self.store.clone()));
        self.writer = Some(writer.write(batch).await?);
        Ok(())
    }

    fn assigned(&mut self, checkpoints: Vec<Checkpoint>) {
        self.writer = None;
        self.recovery.assigned(checkpoints);
        self.is_store_unchecked = true;
    }

    async fn seeks(&mut self) -> Result<Vec<Checkpoint>, Outage> {
        let mut is_store_lost = self.has_disconnected();
        if !is_store_lost && self.recovery.has_unsynced() && self.last_probe.elapsed() > PROBE_INTERVAL {
            self.last_probe = Instant::now();
            let probed = self.store.layout().await;
            is_store_lost = self.has_disconnected();
            if !is_store_lost {
                probed?;
                self.recovery.store_was_up(self.last_probe);
            }
        }
        if is_store_lost {
            self.writer = None;
            self.recovery.store_was_lost();
            self.is_store_unchecked = true;
        }
        if self.is_store_unchecked {
            match self.store.progress().await {
                Ok(progress) => self.recovery.store_has_reached(&progress),
                // Commit the seeks that are already known, since the store may stay unavailable for long.
                Err(outage) => {
                    return Some(self.recovery.take_seeks()).filter(|seeks| !seeks.is_empty()).ok_or(outage.into());
                }
            }
            self.is_store_unchecked = false;
        }
        if self.recovery.begin_rewinds(&self.catalog.snapshot()) {
            self.writer = None;
        }
        Ok(self.recovery.take_seeks())
    }

    fn commit_metadata(&mut self, partition: Partition, next: i64) -> String {
        self.recovery.handled(partition, next, Instant::now())
    }
}
