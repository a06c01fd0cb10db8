//! The loop that every stage runs: read, handle until it succeeds, and commit last.

mod holds;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio_util::sync::CancellationToken;

use self::holds::Holds;
use crate::backend::{Assignment, Subscription};
use crate::{Checkpoint, Membership, Outage, Partition, Queue, Result, Run, Stage, Waiting, shift};

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(2))
    .without_max_times();
/// How often an idle stage is asked for its seeks.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);

/// The interval between batch starts grows by this much per record in the last batch, so light traffic barely waits.
const INTERVAL_PER_RECORD: Duration = Duration::from_micros(100);
/// After a batch larger than this, the interval is the stage's `BUSY_INTERVAL`. A batch costs a request per partition
/// that it writes to, so heavy traffic needs large batches even when many workers share it.
const FLOOD_RECORDS: usize = 300;

impl Queue {
    /// Like `run`, but blocks the calling thread, since a batch takes too much CPU time to share a thread with tasks.
    pub fn run_blocking(
        &self,
        stage: impl Stage,
        membership: Arc<Membership>,
        shutdown: CancellationToken,
    ) -> Result<()> {
        tokio::runtime::Handle::current().block_on(self.run(stage, membership, shutdown))
    }

    /// Runs a stage until `shutdown`, and then finishes the current batch unless that batch is failing.
    pub async fn run<S: Stage>(
        &self,
        stage: S,
        membership: Arc<Membership>,
        shutdown: CancellationToken,
    ) -> Result<()> {
        let subscription = self.backend.subscribe(S::GROUP).await?;
        Worker::new(stage, subscription, membership, self.base).run(&shutdown).await
    }
}

/// Drives one stage. Its offsets include the queue's base, while those of its subscription do not.
struct Worker<S> {
    stage: S,
    subscription: Box<dyn Subscription>,
    membership: Arc<Membership>,
    base: i64,
    has_assignment: bool,
    /// The records that have been read but not yet handled.
    batch: Vec<Run>,
    /// The previous batch, which has been handled but may still have writes in flight.
    unconfirmed: Vec<Run>,
    /// The seeks that the stage has asked for and that are not committed yet.
    seeks: BTreeMap<Partition, Checkpoint>,
    holds: Holds,
    started: Instant,
    handled: metrics::Counter,
    batch_seconds: metrics::Histogram,
}

impl<S: Stage> Worker<S> {
    fn new(stage: S, subscription: Box<dyn Subscription>, membership: Arc<Membership>, base: i64) -> Self {
        Self {
            stage,
            subscription,
            membership,
            base,
            has_assignment: false,
            batch: Vec::new(),
            unconfirmed: Vec::new(),
            seeks: BTreeMap::new(),
            holds: Holds::default(),
            started: Instant::now(),
            handled: metrics::counter!("hookmill_records_handled_total", "stage" => S::NAME),
            batch_seconds: metrics::histogram!("hookmill_batch_seconds", "stage" => S::NAME),
        }
    }

    async fn run(mut self, shutdown: &CancellationToken) -> Result<()> {
        while let Some(batch) = shutdown.run_until_cancelled(self.next_batch()).await {
            self.take(batch?);
            let Some(records) = self.attempt_until_done(shutdown).await else { break };
            let interval = if records > FLOOD_RECORDS {
                S::BUSY_INTERVAL
            } else {
                S::BUSY_INTERVAL.min(INTERVAL_PER_RECORD * records as u32)
            };
            let pause = interval.saturating_sub(self.started.elapsed());
            if pause >= Duration::from_millis(1) {
                let _ = tokio::time::timeout(pause, self.subscription.until_full(self.started + interval)).await;
            }
        }
        self.subscription.close().await;
        Ok(())
    }

    /// Waits for a batch. It is empty after `IDLE_INTERVAL` without records, or if the assignment has changed.
    async fn next_batch(&mut self) -> Result<Vec<Run>> {
        tokio::time::timeout(IDLE_INTERVAL, self.subscription.next_batch()).await.unwrap_or(Ok(Vec::new()))
    }

    fn take(&mut self, mut batch: Vec<Run>) {
        self.started = Instant::now();
        shift(&mut batch, self.base);
        self.batch = batch;
    }

    /// Retries with backoff until the batch succeeds. Returns the last batch's record count, or None if it gave up
    /// because of `shutdown`.
    async fn attempt_until_done(&mut self, shutdown: &CancellationToken) -> Option<usize> {
        /// How long a batch may go on after `shutdown`, so that an outage cannot hold the process.
        const GRACE: Duration = Duration::from_secs(5);
        for (retries, backoff) in BACKOFF.build().enumerate() {
            // A retry does not overlap, or each failure would add another batch to the uncommitted records.
            let may_overlap = || S::OVERLAPS && retries == 0 && !shutdown.is_cancelled();
            let outage = tokio::select! {
                attempted = self.attempt(may_overlap) => match attempted {
                    Ok(records) => return Some(records),
                    Err(outage) => outage,
                },
                () = async { shutdown.cancelled().await; tokio::time::sleep(GRACE).await } => break,
            };
            // The previous batch's writes may be what failed, so that batch is retried too.
            self.batch.splice(..0, self.unconfirmed.drain(..));
            Self::count_retry();
            tracing::warn!(stage = S::NAME, %outage, "a batch failed and will be tried again");
            shutdown.run_until_cancelled(tokio::time::sleep(backoff)).await?;
        }
        None
    }

    fn count_retry() {
        metrics::counter!("hookmill_stage_retries_total", "stage" => S::NAME).increment(1);
    }

    /// Handles and commits the batch, and any full ones that overlap it. On success no records are left pending.
    async fn attempt(&mut self, may_overlap: impl Fn() -> bool) -> std::result::Result<usize, Outage> {
        loop {
            self.follow_assignment_and_seeks().await?;
            if self.batch.is_empty() {
                break;
            }
            if let Err(outage) = self.stage.handle(&self.batch).await {
                self.hold(*outage.downcast()?)?;
                continue;
            }
            self.commit_written().await;
            self.unconfirmed = std::mem::take(&mut self.batch);
            let Some(batch) = may_overlap().then(|| self.subscription.full_batch()).flatten() else { break };
            self.take(batch);
        }
        if !self.unconfirmed.is_empty() {
            self.stage.await_writes().await?;
        }
        Ok(self.commit_written().await)
    }

    /// Commits `unconfirmed`, whose writes the stage has just confirmed, and returns how many records it had.
    async fn commit_written(&mut self) -> usize {
        let done = std::mem::take(&mut self.unconfirmed);
        if done.is_empty() {
            return 0;
        }
        let records = done.iter().map(|run| run.records.len()).sum();
        let mut ends = BTreeMap::new();
        ends.extend(done.into_iter().map(|run| (run.topic_partition(), run.last_offset() + 1)));
        let checkpoint = |(partition, offset)| {
            Checkpoint { partition, offset, metadata: self.stage.commit_metadata(partition, offset) }
                .shifted(-self.base)
        };
        let checkpoints = ends.into_iter().map(checkpoint).collect();
        self.subscription.commit(checkpoints).await;
        self.handled.increment(records as u64);
        self.batch_seconds.record(self.started.elapsed());
        records
    }

    /// Removes a waiting record and the rest of its partition from the batch, and pauses that partition. Fails if the
    /// batch has none of those records, since an immediate retry would then change nothing.
    fn hold(&mut self, waiting: Waiting) -> std::result::Result<(), Waiting> {
        let cut = |run: &mut Run| {
            let before = run.records.partition_point(|record| record.offset < waiting.offset);
            run.records.drain(before..).next().map(|record| record.offset)
        };
        let runs = self.batch.iter_mut().filter(|run| run.topic_partition() == waiting.partition);
        let Some(offset) = runs.filter_map(cut).min() else { return Err(waiting) };
        self.batch.retain(|run| !run.records.is_empty());
        Self::count_retry();
        let until = self.holds.begin(S::NAME, &waiting, Instant::now());
        self.subscription.hold(waiting.partition, offset - self.base, until);
        Ok(())
    }

    async fn follow_assignment_and_seeks(&mut self) -> std::result::Result<(), Outage> {
        self.follow_assignment();
        while self.has_assignment {
            let seeks = self.stage.seeks().await?;
            self.seeks.extend(seeks.into_iter().map(|seek| (seek.partition, seek)));
            if !self.seeks.is_empty() || !self.membership.has_joined() {
                self.seek().await?;
            }
            // A seek does nothing to a partition that was revoked meanwhile, so the stage has to be asked again.
            if !self.follow_assignment() {
                self.membership.set_joined();
                break;
            }
        }
        Ok(())
    }

    /// Applies a new assignment, if there is one, and returns whether there was.
    fn follow_assignment(&mut self) -> bool {
        let Some(Assignment { checkpoints, kept }) = self.subscription.take_assignment() else { return false };
        self.has_assignment = true;
        self.keep_in_hand(|partition| kept.contains(&partition));
        self.seeks.retain(|partition, _| kept.contains(partition));

        let first = (S::GROUP.topics()[0], 0);
        self.membership.set_leads(checkpoints.iter().any(|checkpoint| checkpoint.partition == first));
        metrics::gauge!("hookmill_assigned_partitions", "stage" => S::NAME).set(checkpoints.len() as f64);
        tracing::info!(stage = S::NAME, partitions = checkpoints.len(), "the assignment changed");
        self.stage.assigned(checkpoints.into_iter().map(|checkpoint| checkpoint.shifted(self.base)).collect());
        true
    }

    async fn seek(&mut self) -> Result<()> {
        // If the pending records already start at the seek's offset, they need not be fetched again.
        let is_in_hand = |seek: &Checkpoint| {
            let is_its = |run: &&Run| run.topic_partition() == seek.partition;
            self.unconfirmed.iter().find(is_its).is_none()
                && self.batch.iter().find(is_its).is_some_and(|run| run.first_offset() == seek.offset)
        };
        let (mut stays, mut moves) = (Vec::new(), Vec::new());
        for seek in self.seeks.values() {
            if is_in_hand(seek) { &mut stays } else { &mut moves }.push(seek.clone().shifted(-self.base));
        }
        self.keep_in_hand(|partition| moves.iter().all(|seek| seek.partition != partition));
        self.subscription.seek(&mut moves).await?;
        self.subscription.commit_sync([stays, moves].concat()).await?;
        self.seeks.clear();
        Ok(())
    }

    fn keep_in_hand(&mut self, keep: impl Fn(Partition) -> bool) {
        self.unconfirmed.retain(|run| keep(run.topic_partition()));
        self.batch.retain(|run| keep(run.topic_partition()));
    }
}
