//! Tests of the order of the worker's calls, using a scripted subscription.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::*;
use crate::{Group, Incoming, QueueError, Topic};

#[derive(Default)]
struct Script {
    /// Each batch counts as full, and has a one-record run for each (partition, offset) pair.
    batches: VecDeque<Vec<(u16, i64)>>,
    assignment: Option<Assignment>,
    seeks: Vec<Checkpoint>,
    failing_commits: usize,
    failing_settles: usize,
    story: Vec<String>,
}

fn checkpoint(partition: u16, offset: i64) -> Checkpoint {
    Checkpoint { partition: (Topic::Deliveries, partition), offset, metadata: String::new() }
}

fn waiting(partition: u16, offset: i64) -> std::result::Result<(), Outage> {
    Err(Waiting { partition: (Topic::Deliveries, partition), offset, reason: "too new".into() }.into())
}

impl Script {
    fn tell(&mut self, call: &str, checkpoints: &[Checkpoint]) {
        if !checkpoints.is_empty() {
            let places = checkpoints.iter().map(|at| format!(" {}@{}", at.partition.1, at.offset));
            self.story.push(format!("{call}{}", String::from_iter(places)));
        }
    }
}

fn fail_while(failures: &mut usize) -> Result<()> {
    let Some(left) = failures.checked_sub(1) else { return Ok(()) };
    *failures = left;
    Err(QueueError::Unavailable("away".into()))
}

struct Scripted(Arc<Mutex<Script>>);

#[async_trait::async_trait]
impl Subscription for Scripted {
    fn take_assignment(&mut self) -> Option<Assignment> {
        self.0.lock().assignment.take()
    }

    async fn next_batch(&mut self) -> Result<Vec<Run>> {
        self.full_batch().ok_or(QueueError::Misconfigured("the end".into()))
    }

    fn full_batch(&mut self) -> Option<Vec<Run>> {
        let run = |(partition, offset)| Run {
            topic: Topic::Deliveries,
            partition,
            records: vec![Incoming { offset, payload: "".into() }],
        };
        Some(self.0.lock().batches.pop_front()?.into_iter().map(run).collect())
    }

    async fn until_full(&mut self, _deadline: Instant) {}

    async fn seek(&mut self, checkpoints: &mut [Checkpoint]) -> Result<()> {
        self.0.lock().tell("seek", checkpoints);
        Ok(())
    }

    fn hold(&mut self, partition: Partition, offset: i64, _: Instant) {
        self.0.lock().tell("hold", &[checkpoint(partition.1, offset)]);
    }

    async fn commit(&mut self, checkpoints: Vec<Checkpoint>) {
        self.0.lock().tell("commit", &checkpoints);
    }

    async fn commit_sync(&mut self, checkpoints: Vec<Checkpoint>) -> Result<()> {
        let mut script = self.0.lock();
        script.tell("commit", &checkpoints);
        fail_while(&mut script.failing_commits)
    }

    async fn close(self: Box<Self>) {}
}

/// A stage whose `handle` runs a closure, passing it the number of the call, starting at 1.
struct Overlapping<F>(Arc<Mutex<Script>>, usize, F);

impl<F: FnMut(usize, &mut Script) -> std::result::Result<(), Outage>> Stage for Overlapping<F> {
    const GROUP: Group = Group::Converter;
    const BUSY_INTERVAL: Duration = Duration::ZERO;
    const OVERLAPS: bool = true;

    async fn handle(&mut self, batch: &[Run]) -> std::result::Result<(), Outage> {
        let mut script = self.0.lock();
        script.tell("handle", &Vec::from_iter(batch.iter().map(|run| checkpoint(run.partition, run.first_offset()))));
        self.1 += 1;
        self.2(self.1, &mut script)
    }

    async fn await_writes(&mut self) -> std::result::Result<(), Outage> {
        let mut script = self.0.lock();
        script.story.push("settle".into());
        Ok(fail_while(&mut script.failing_settles)?)
    }

    fn assigned(&mut self, checkpoints: Vec<Checkpoint>) {
        self.0.lock().tell("assigned", &checkpoints);
    }

    async fn seeks(&mut self) -> std::result::Result<Vec<Checkpoint>, Outage> {
        Ok(std::mem::take(&mut self.0.lock().seeks))
    }
}

async fn story(
    batches: &[&[(u16, i64)]],
    handle: impl FnMut(usize, &mut Script) -> std::result::Result<(), Outage>,
) -> String {
    let script = Arc::new(Mutex::new(Script {
        batches: [Vec::new()].into_iter().chain(batches.iter().map(|batch| batch.to_vec())).collect(),
        assignment: Some(Assignment { checkpoints: Vec::new(), kept: Vec::new() }),
        ..Script::default()
    }));
    let stage = Overlapping(script.clone(), 0, handle);
    let worker = Worker::new(stage, Box::new(Scripted(script.clone())), Arc::default(), 0);
    worker.run(&CancellationToken::new()).await.unwrap_err();
    script.lock().story.join("; ")
}

#[tokio::test]
async fn a_batch_is_committed_only_once_written_and_goes_again_if_the_next_one_fails() {
    let handle = |call, _: &mut Script| if call == 3 { Err("the brokers are away".into()) } else { Ok(()) };
    assert_eq!(
        story(&[&[(0, 0)], &[(0, 1)], &[(0, 2)], &[(0, 3)]], handle).await,
        "handle 0@0; handle 0@1; commit 0@1; handle 0@2; handle 0@1 0@2; settle; commit 0@3; \
         handle 0@3; settle; commit 0@4"
    );
}

#[tokio::test]
async fn the_batch_before_a_waiting_record_is_committed_only_once_written() {
    let handle = |call, _: &mut Script| if call == 2 { waiting(0, 1) } else { Ok(()) };
    assert_eq!(
        story(&[&[(0, 0)], &[(0, 1), (1, 0), (0, 2)]], handle).await,
        "handle 0@0; handle 0@1 1@0 0@2; hold 0@1; handle 1@0; commit 0@1; settle; commit 1@1"
    );

    let handle = |call, script: &mut Script| {
        script.failing_settles = usize::from(call == 2);
        if call == 2 { waiting(0, 1) } else { Ok(()) }
    };
    assert_eq!(
        story(&[&[(0, 0)], &[(0, 1)]], handle).await,
        "handle 0@0; handle 0@1; hold 0@1; settle; handle 0@0; settle; commit 0@1"
    );
}

#[tokio::test]
async fn waiting_for_a_record_that_is_not_in_the_batch_is_a_plain_outage() {
    let started = Instant::now();
    let handle = |call, _: &mut Script| if call == 1 { waiting(0, 7) } else { Ok(()) };
    assert_eq!(story(&[&[(0, 0)]], handle).await, "handle 0@0; handle 0@0; settle; commit 0@1");
    assert!(started.elapsed() >= BACKOFF.build().next().unwrap());
}

#[tokio::test]
async fn a_rebalance_between_retries_leaves_in_hand_only_the_partitions_that_it_left_alone() {
    let handle = |call, script: &mut Script| {
        if call != 2 {
            return Ok(());
        }
        let checkpoints = vec![checkpoint(0, 0), checkpoint(1, 0)];
        script.assignment = Some(Assignment { checkpoints, kept: vec![(Topic::Deliveries, 1)] });
        Err("the store is away".into())
    };
    assert_eq!(
        story(&[&[(0, 0), (2, 0)], &[(0, 1), (1, 0)]], handle).await,
        "handle 0@0 2@0; handle 0@1 1@0; assigned 0@0 1@0; handle 1@0; settle; commit 1@1"
    );
}

#[tokio::test]
async fn nothing_is_handled_until_the_seeks_are_committed_and_only_a_move_drops_records() {
    let handle = |call, script: &mut Script| {
        if call != 1 {
            return Ok(());
        }
        (script.seeks, script.failing_commits) = (vec![checkpoint(0, 2), checkpoint(1, 5)], 1);
        Err("the store is away".into())
    };
    assert_eq!(
        story(&[&[(0, 5), (1, 5)]], handle).await,
        "handle 0@5 1@5; seek 0@2; commit 1@5 0@2; seek 0@2; commit 1@5 0@2; handle 1@5; settle; commit 1@6"
    );
}
