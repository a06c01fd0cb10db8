//! The spool: an embedded queue that accepts deliveries while Kafka is down, and publishes them to Kafka afterwards.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use hookmill_clock::Clock;
use hookmill_model::Receipt;
use hookmill_proto::{Delivery, Purpose};
use hookmill_queue::{
    FolderLock, Group, Outage, Outgoing, Position, PublishMode, Queue, QueueError, Run, Stage, Topic, readable,
};
use tokio_util::sync::CancellationToken;

use hookmill_http::Cause;

/// How long to wait for Kafka before spooling. It leaves time to answer within the 3 s that Slack allows.
const PATIENCE: Duration = Duration::from_millis(1500);
const TRIM_INTERVAL: Duration = Duration::from_secs(1);
/// Where the spool keeps the deliveries that the brokers refuse as too large, so that the others can pass.
const TOO_LARGE: Topic = Topic::DeadLetters;
const TOO_LARGE_INTERVAL: Duration = Duration::from_secs(30);

/// Cheap to clone.
#[derive(Clone)]
pub struct Spool(Arc<Inner>);

struct Inner {
    local: Queue,
    remote: Queue,
    /// The total size of the spooled deliveries that have not reached Kafka yet.
    bytes: AtomicUsize,
    max_bytes: usize,
    /// Set from a failed publish until Kafka is back, so that each sender need not wait for its own timeout.
    diverting: AtomicBool,
    _lock: FolderLock,
}

fn bytes_of(batch: &[Run]) -> usize {
    batch.iter().flat_map(|run| &run.records).map(|record| record.payload.len()).sum()
}

async fn end_of(local: &Queue) -> Result<i64, QueueError> {
    Ok(local.offsets(&[TOO_LARGE], Position::End).await?[0])
}

impl Spool {
    pub async fn open(folder: &Path, max_bytes: usize, remote: Queue) -> Result<Self, QueueError> {
        let (lock, local) = (FolderLock::take(folder)?, Queue::embedded(folder, Clock::default())?);
        let (from, until) =
            (local.committed(Group::Converter).await?, local.offsets(&[Topic::Deliveries], Position::End).await?);
        let mut bytes = 0;
        for mut left in [
            local.read(Topic::Deliveries, &from, &until).await?,
            local.read_partition(TOO_LARGE, 0, 0..end_of(&local).await?).await?,
        ] {
            while let Some(batch) = left.next_batch().await? {
                bytes += bytes_of(&batch);
            }
        }
        Ok(Self(Arc::new(Inner {
            local,
            remote,
            bytes: bytes.into(),
            max_bytes,
            diverting: false.into(),
            _lock: lock,
        })))
    }

    pub(crate) fn has_room(&self) -> bool {
        self.0.bytes.load(Ordering::Relaxed) < self.0.max_bytes
    }

    pub(crate) async fn publish(&self, receipt: Receipt, mut delivery: Delivery) -> Result<(), Cause> {
        let Inner { local, remote, bytes, max_bytes, diverting, .. } = &*self.0;
        let is_diverting = diverting.load(Ordering::Relaxed);
        if !is_diverting || bytes.load(Ordering::Relaxed) == 0 {
            let publish = async {
                // Probe first: a `Patient` record stays queued through the outage and lands afterwards, even if the
                // spool refuses the delivery and its sender retries.
                if is_diverting {
                    remote.check_publishing(PublishMode::Patient).await?;
                    diverting.store(false, Ordering::Relaxed);
                }
                let record = Outgoing::new(Topic::Deliveries, receipt.partition(), &delivery);
                remote.publish(vec![record], PublishMode::Patient).await
            };
            if let Ok(published @ (Ok(()) | Err(QueueError::TooLarge))) = tokio::time::timeout(PATIENCE, publish).await
            {
                return Ok(published?);
            }
            diverting.store(true, Ordering::Relaxed);
        }
        // The publish that timed out may still land. `Spooled` makes the sink count the two copies as one.
        delivery.set_purpose(Purpose::Spooled);
        let record = Outgoing::new(Topic::Deliveries, 0, &delivery);
        let size = record.payload.len();
        let room = bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |held| {
            Some(held + size).filter(|held| held <= max_bytes)
        });
        room.map_err(|_| Cause::SpoolFull)?;
        if let Err(error) = local.publish(vec![record], PublishMode::Prompt).await {
            bytes.fetch_sub(size, Ordering::Relaxed);
            return Err(error.into());
        }
        metrics::counter!("hookmill_spooled_total").increment(1);
        Ok(())
    }

    async fn trim(&self) -> Result<(), QueueError> {
        let local = &self.0.local;
        local.trim(&[Topic::Deliveries], i64::MAX, &local.committed(Group::Converter).await?).await
    }

    /// Requeues the deliveries that were too large, since the topic's limit may have been raised.
    async fn retry_too_large(&self) -> Result<(), QueueError> {
        let local = &self.0.local;
        let mut refused = local.read_partition(TOO_LARGE, 0, 0..end_of(local).await?).await?;
        while let Some(batch) = refused.next_batch().await? {
            for run in batch {
                let again = run.records.iter().map(|it| Outgoing {
                    topic: Topic::Deliveries,
                    partition: 0,
                    key: None,
                    payload: it.payload.clone(),
                });
                local.publish(again.collect(), PublishMode::Prompt).await?;
                local.trim(&[TOO_LARGE], i64::MAX, &[run.last_offset() + 1]).await?;
            }
        }
        Ok(())
    }

    /// Publishes records one by one, and moves those that are too large to `TOO_LARGE`. Returns the bytes moved.
    async fn hand_on_singly(&self, records: Vec<Outgoing>) -> Result<usize, QueueError> {
        let mut refused = Vec::new();
        for record in records {
            match self.0.remote.publish(vec![record.clone()], PublishMode::Patient).await {
                Err(error @ QueueError::TooLarge) => {
                    tracing::error!(bytes = record.payload.len(), "a delivery stays in the spool: {error}");
                    refused.push(Outgoing { topic: TOO_LARGE, partition: 0, ..record });
                }
                published => published?,
            }
        }
        let bytes = refused.iter().map(|record| record.payload.len()).sum();
        self.0.local.publish(refused, PublishMode::Prompt).await.map(|()| bytes)
    }

    /// Publishes spooled deliveries to Kafka until `shutdown`. Any that remain are published after the next start.
    pub async fn drain(self, shutdown: CancellationToken) -> Result<(), QueueError> {
        let tidy = async {
            let _ = self.0.remote.check_publishing(PublishMode::Patient).await;
            loop {
                metrics::gauge!("hookmill_spool_bytes").set(self.0.bytes.load(Ordering::Relaxed) as f64);
                if let Err(error) = self.trim().await {
                    tracing::warn!(%error, "could not trim the spool");
                }
                tokio::time::sleep(TRIM_INTERVAL).await;
            }
        };
        let retry = async {
            loop {
                if let Err(error) = self.retry_too_large().await {
                    tracing::warn!(%error, "could not read the spool");
                }
                tokio::time::sleep(TOO_LARGE_INTERVAL).await;
            }
        };
        tokio::select! {
            drained = self.0.local.run(self.clone(), Arc::default(), shutdown) => drained,
            never = tidy => never, never = retry => never,
        }
    }
}

impl Stage for Spool {
    const GROUP: Group = Group::Converter;
    const NAME: &'static str = "spool";
    const BUSY_INTERVAL: Duration = Duration::ZERO;

    async fn handle(&mut self, batch: &[Run]) -> Result<(), Outage> {
        let mut records = Vec::new();
        for run in batch {
            for record in &run.records {
                if let Some(receipt) =
                    readable::<Delivery>(run, record)?.and_then(|delivery| Receipt::from_bytes(&delivery.receipt))
                {
                    records.push(Outgoing {
                        topic: Topic::Deliveries,
                        partition: receipt.partition(),
                        key: None,
                        payload: record.payload.clone(),
                    });
                }
            }
        }
        // `Patient` uses the same producer as the first attempts, so an original cannot land after its spooled copy.
        let kept_back = match self.0.remote.publish(records.clone(), PublishMode::Patient).await {
            // Records that did arrive are published twice, but count once.
            Err(QueueError::TooLarge) => self.hand_on_singly(records).await?,
            published => published.map(|()| 0)?,
        };
        self.0.diverting.store(false, Ordering::Relaxed);
        self.0.bytes.fetch_sub(bytes_of(batch) - kept_back, Ordering::Relaxed);
        Ok(())
    }
}
