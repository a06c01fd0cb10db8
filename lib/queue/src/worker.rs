//! The loop that every stage runs: read, handle until it succeeds, and commit last.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::backend::Subscription;
use crate::recent::Recent;
use crate::{Membership, Outage, Position, Queue, Result, Run, Stage, shift};

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(2);

/// The next batch starts this long after one for each record that it had, so a few records pass at once.
const INTERVAL_PER_RECORD: Duration = Duration::from_micros(100);
/// After more records than this it is the stage's `BUSY_INTERVAL`. A batch costs a request for each partition that it
/// writes to, so a flood has to gather, also where many workers share it.
const FLOOD_RECORDS: usize = 300;

impl Queue {
    /// Runs until `shutdown`, and then finishes the batch in hand unless that is failing.
    pub async fn run<S: Stage>(
        &self,
        stage: S,
        membership: Arc<Membership>,
        shutdown: CancellationToken,
    ) -> Result<()> {
        let subscription = self.backend.subscribe(S::GROUP, membership).await?;
        Worker::new(stage, subscription, self.clone()).run(&shutdown).await
    }
}

struct Worker<S> {
    stage: S,
    subscription: Box<dyn Subscription>,
    queue: Queue,
    setbacks: watch::Receiver<()>,
    recent: Recent,
    /// Taken and not yet committed: one batch, or two that overlap.
    in_hand: Vec<Run>,
    started: Instant,
    handled: metrics::Counter,
    batch_seconds: metrics::Histogram,
}

impl<S: Stage> Worker<S> {
    fn new(stage: S, subscription: Box<dyn Subscription>, queue: Queue) -> Self {
        Self {
            setbacks: stage.setbacks(),
            stage,
            subscription,
            queue,
            recent: Recent::default(),
            in_hand: Vec::new(),
            started: Instant::now(),
            handled: metrics::counter!("hookmill_records_handled_total", "stage" => S::NAME),
            batch_seconds: metrics::histogram!("hookmill_batch_seconds", "stage" => S::NAME),
        }
    }

    async fn run(mut self, shutdown: &CancellationToken) -> Result<()> {
        while let Some(batch) = shutdown.run_until_cancelled(self.next_batch()).await {
            self.take(batch?);
            if !self.handle_until_done(shutdown).await {
                break;
            }
            let records = self.commit(self.in_hand.len()).await;
            let interval = if records > FLOOD_RECORDS {
                S::BUSY_INTERVAL
            } else {
                S::BUSY_INTERVAL.min(INTERVAL_PER_RECORD * records as u32)
            };
            let pause = interval.saturating_sub(self.started.elapsed());
            if pause >= Duration::from_millis(1) {
                drop(tokio::time::timeout(pause, self.subscription.until_full()).await);
            }
        }
        self.subscription.close().await;
        Ok(())
    }

    /// An empty one after a setback, which must not wait for a record to come.
    async fn next_batch(&mut self) -> Result<Vec<Run>> {
        tokio::select! {
            batch = self.subscription.next_batch() => batch,
            Ok(()) = self.setbacks.changed() => {
                self.setbacks.mark_changed();
                Ok(Vec::new())
            }
        }
    }

    fn take(&mut self, mut batch: Vec<Run>) {
        self.started = Instant::now();
        shift(&mut batch, self.queue.base);
        self.in_hand.append(&mut batch);
    }

    /// Commits the first `runs` in hand, and returns how many records they had.
    async fn commit(&mut self, runs: usize) -> usize {
        let done = Vec::from_iter(self.in_hand.drain(..runs));
        let records = done.iter().map(|run| run.records.len()).sum();
        self.commit_past(done).await;
        self.handled.increment(records as u64);
        self.batch_seconds.record(self.started.elapsed());
        records
    }

    async fn commit_past(&mut self, done: Vec<Run>) {
        self.recent.note(&done, Instant::now());
        let next = |run: Run| (run.topic, run.partition, run.last_offset() + 1 - self.queue.base);
        self.subscription.commit(done.into_iter().map(next).collect()).await;
    }

    /// Handles again the records whose writes a setback may have undone.
    async fn make_up_for_setbacks(&mut self) -> std::result::Result<(), Outage> {
        if self.setbacks.borrow_and_update().has_changed() {
            self.recent.doubt_all();
        }
        if !self.recent.has_doubts() {
            return Ok(());
        }
        let mut spans = Vec::new();
        for &topic in S::GROUP.topics() {
            let (from, until) = self.recent.doubted(topic, &self.queue.offsets(&[topic], Position::Start).await?);
            // The offsets move back at once, so that reads are marked stale and a successor would do the same.
            let doubted = (0..).zip(from.iter().zip(&until)).filter(|(_, (_, until))| **until > 0);
            let back = doubted.map(|(partition, (from, _))| (topic, partition, from - self.queue.base));
            self.subscription.commit(back.collect()).await;
            spans.push((topic, from, until));
        }
        self.stage.handle(&[]).await?;
        tracing::info!(stage = S::NAME, "a server was away, so the latest records are handled again");
        for (topic, from, until) in spans.into_iter().filter(|(_, from, until)| from != until) {
            let mut reader = self.queue.read(topic, &from, &until).await?;
            while let Some(batch) = reader.next_batch().await? {
                self.stage.handle(&batch).await?;
                self.stage.settle().await?;
                self.commit_past(batch).await;
            }
        }
        Ok(())
    }

    /// False if it gave up because of `shutdown`.
    async fn handle_until_done(&mut self, shutdown: &CancellationToken) -> bool {
        /// How long a batch may go on after `shutdown`, so that an outage cannot hold the process.
        const GRACE: Duration = Duration::from_secs(5);
        let mut backoff = FIRST_BACKOFF;
        loop {
            // Not in a retry, or ever more would be in hand.
            let may_overlap = || S::OVERLAPS && backoff == FIRST_BACKOFF && !shutdown.is_cancelled();
            let outage = tokio::select! {
                handled = self.handle(may_overlap) => match handled {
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

    async fn handle(&mut self, may_overlap: impl Fn() -> bool) -> std::result::Result<(), Outage> {
        self.make_up_for_setbacks().await?;
        self.stage.handle(&self.in_hand).await?;
        while may_overlap()
            && let Some(batch) = self.subscription.full_batch()
        {
            let earlier = self.in_hand.len();
            self.take(batch);
            self.stage.handle(&self.in_hand[earlier..]).await?;
            self.commit(earlier).await;
        }
        self.stage.settle().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Group, Incoming, Outgoing, Pace, Topic};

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

    type Story = Arc<parking_lot::Mutex<Vec<String>>>;

    /// Has a full batch ready for each offset up to 4.
    struct Backlog(std::ops::Range<i64>, Story);

    #[async_trait::async_trait]
    impl Subscription for Backlog {
        async fn next_batch(&mut self) -> Result<Vec<Run>> {
            self.full_batch().ok_or(crate::QueueError::Unfit("the end".into()))
        }

        fn full_batch(&mut self) -> Option<Vec<Run>> {
            let records = vec![Incoming { offset: self.0.next()?, payload: "".into() }];
            Some(vec![Run { topic: Topic::Deliveries, partition: 0, records }])
        }

        async fn until_full(&mut self) {}

        async fn commit(&mut self, next: Vec<(Topic, u16, i64)>) {
            self.1.lock().push(format!("commit {}", next[next.len() - 1].2));
        }

        async fn close(self: Box<Self>) {}
    }

    /// Finds out at offset 2 that the last writes of the batch before it have failed.
    struct Overlapping(Story);

    impl Stage for Overlapping {
        const GROUP: Group = Group::Converter;
        const BUSY_INTERVAL: Duration = Duration::ZERO;
        const OVERLAPS: bool = true;

        async fn handle(&mut self, batch: &[Run]) -> std::result::Result<(), Outage> {
            let offsets = Vec::from_iter(batch.iter().map(Run::first_offset));
            self.0.lock().push(format!("handle {offsets:?}"));
            if offsets == [2] { Err("the brokers are away".into()) } else { Ok(()) }
        }

        async fn settle(&mut self) -> std::result::Result<(), Outage> {
            self.0.lock().push("settle".into());
            Ok(())
        }
    }

    #[tokio::test]
    async fn a_batch_is_committed_only_once_settled_and_goes_again_if_the_next_one_fails() {
        let story = Story::default();
        let folder = tempfile::tempdir().unwrap();
        let queue = Queue::embedded(folder.path(), 0).unwrap();
        let worker = Worker::new(Overlapping(story.clone()), Box::new(Backlog(0..4, story.clone())), queue);
        worker.run(&CancellationToken::new()).await.unwrap_err();
        let expected = "handle [0]; handle [1]; commit 1; handle [2]; handle [1, 2]; settle; commit 3; \
                        handle [3]; settle; commit 4";
        assert_eq!(story.lock().join("; "), expected);
    }
}
