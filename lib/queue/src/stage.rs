//! The loop that every stage runs: read, handle until it succeeds, and commit last.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use hookmill_proto::{Record, Unreadable};
use tokio_util::sync::CancellationToken;

use crate::{Group, Incoming, Queue, Result, Run, shift};

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(2);

/// The next batch starts this long after one for each record that it had, up to the stage's `BUSY_INTERVAL`. A few
/// records therefore pass at once, and a flood gathers into batches that are large enough to be cheap.
const INTERVAL_PER_RECORD: Duration = Duration::from_micros(100);

/// Why a batch could not be handled just now. Bad input is never one: it becomes a dead letter.
pub type Outage = Box<dyn std::error::Error + Send + Sync>;

pub trait Stage {
    const GROUP: Group;
    /// The label in metrics and logs.
    const NAME: &'static str = Self::GROUP.name();
    /// How far apart batches start under heavy load, unless they are full.
    const BUSY_INTERVAL: Duration;

    /// Once this succeeds the offsets move on, so what it wrote is the only copy that anyone will read.
    ///
    /// It may be given any record again, and even at the same time as another worker.
    fn handle(&mut self, batch: &[Run]) -> impl Future<Output = std::result::Result<(), Outage>>;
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

impl Queue {
    /// Runs until `shutdown`, and then finishes the batch in hand unless that is failing.
    pub async fn run<S: Stage>(
        &self,
        mut stage: S,
        membership: Arc<Membership>,
        shutdown: CancellationToken,
    ) -> Result<()> {
        let mut subscription = self.backend.subscribe(S::GROUP, membership).await?;
        let handled = metrics::counter!("hookmill_records_handled_total", "stage" => S::NAME);
        let batch_seconds = metrics::histogram!("hookmill_batch_seconds", "stage" => S::NAME);
        while let Some(batch) = shutdown.run_until_cancelled(subscription.next_batch()).await {
            let (mut batch, started) = (batch?, Instant::now());
            shift(&mut batch, self.base);
            if !handle_until_done(&mut stage, &batch, &shutdown).await {
                break;
            }
            subscription.commit().await;
            let records: usize = batch.iter().map(|run| run.records.len()).sum();
            drop(batch);
            handled.increment(records as u64);
            batch_seconds.record(started.elapsed());
            let pause = S::BUSY_INTERVAL.min(INTERVAL_PER_RECORD * records as u32).saturating_sub(started.elapsed());
            if pause >= Duration::from_millis(1) {
                drop(tokio::time::timeout(pause, subscription.until_full()).await);
            }
        }
        subscription.close().await;
        Ok(())
    }
}

/// False if it gave up because of `shutdown`.
async fn handle_until_done<S: Stage>(stage: &mut S, batch: &[Run], shutdown: &CancellationToken) -> bool {
    /// How long a batch may go on after `shutdown`, so that an outage cannot hold the process.
    const GRACE: Duration = Duration::from_secs(5);
    let mut backoff = FIRST_BACKOFF;
    loop {
        let outage = tokio::select! {
            handled = stage.handle(batch) => match handled {
                Ok(()) => return true,
                Err(outage) => outage,
            },
            () = async { shutdown.cancelled().await; tokio::time::sleep(GRACE).await } => return false,
        };
        metrics::counter!("hookmill_stage_retries_total", "stage" => S::NAME).increment(1);
        tracing::warn!(stage = S::NAME, %outage, "a batch failed and will be tried again");
        if shutdown.run_until_cancelled(tokio::time::sleep(backoff)).await.is_none() {
            return false;
        }
        backoff = MAX_BACKOFF.min(backoff * 2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Outgoing, Pace, Position, Topic};

    /// Fails `failures` times, and stops the loop at its next call.
    struct Flaky {
        failures: usize,
        succeeds: bool,
        shutdown: CancellationToken,
    }

    impl Stage for Flaky {
        const GROUP: Group = Group::Converter;
        const BUSY_INTERVAL: Duration = Duration::ZERO;

        async fn handle(&mut self, batch: &[Run]) -> std::result::Result<(), Outage> {
            assert_eq!((batch[0].first_offset(), &*batch[0].records[1].payload), (100, &b"b"[..]));
            if self.failures > 0 {
                self.failures -= 1;
                return Err("the store is away".into());
            }
            self.shutdown.cancel();
            if self.succeeds { Ok(()) } else { Err("still away".into()) }
        }
    }

    #[tokio::test]
    async fn the_offset_moves_and_records_are_trimmed_only_after_the_batch_is_handled() {
        let folder = tempfile::tempdir().unwrap();
        let queue = Queue::embedded(folder.path(), 100).unwrap();
        let record = |payload: &'static str| Outgoing {
            topic: Topic::Deliveries,
            partition: 0,
            key: None,
            payload: payload.into(),
        };
        queue.publish(vec![record("a"), record("b")], Pace::Prompt).await.unwrap();
        for (succeeds, offset) in [(false, 100), (true, 102)] {
            let shutdown = CancellationToken::new();
            queue
                .run(Flaky { failures: 2, succeeds, shutdown: shutdown.clone() }, Arc::default(), shutdown)
                .await
                .unwrap();
            assert_eq!(queue.committed(Group::Converter).await.unwrap(), [offset]);
            queue.trim(Group::Converter, i64::MAX).await.unwrap();
            assert_eq!(queue.offsets(&[Topic::Deliveries], Position::Start).await.unwrap(), [offset]);
        }
    }
}
