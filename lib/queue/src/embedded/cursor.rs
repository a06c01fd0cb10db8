//! Reading the embedded queue, either as a consumer group's only worker or as a reader outside any group.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::watch;

use super::log;
use super::writer::{Job, Writer};
use crate::backend::{Assignment, Subscription, is_full};
use crate::{Checkpoint, Partition, QueueError, Result, Run, Topic};

/// How often a cursor polls for records from other processes. A publish in this process wakes it at once.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

struct ReadPosition {
    next: i64,
    held_until: Option<Instant>,
}

pub struct Cursor {
    connection: Arc<Mutex<Connection>>,
    positions: BTreeMap<Partition, ReadPosition>,
    /// The initial assignment, until the worker takes it. The embedded queue never rebalances.
    assignment: Option<Assignment>,
    writer: Writer,
    appended: watch::Receiver<()>,
    /// Whether the last batch was full, in which case more records are probably waiting.
    was_full: bool,
}

impl Cursor {
    pub fn new(connection: Connection, writer: Writer) -> Self {
        Self {
            connection: Arc::new(connection.into()),
            positions: BTreeMap::new(),
            assignment: None,
            appended: writer.appended(),
            writer,
            was_full: false,
        }
    }

    pub fn reading(self, starts: impl Iterator<Item = (Topic, i64)>) -> Self {
        Self {
            positions: starts.map(|(topic, next)| ((topic, 0), ReadPosition { next, held_until: None })).collect(),
            ..self
        }
    }

    pub fn assigned(self, checkpoints: Vec<Checkpoint>) -> Self {
        let cursor = self.reading(checkpoints.iter().map(|checkpoint| (checkpoint.partition.0, checkpoint.offset)));
        Self { assignment: Some(Assignment { checkpoints, kept: Vec::new() }), ..cursor }
    }

    fn move_to(&mut self, partition: Partition, offset: i64) {
        self.positions.entry(partition).and_modify(|position| position.next = offset);
    }

    async fn read(&self) -> Result<Vec<Run>> {
        let (mut behind, now) = (Vec::new(), Instant::now());
        for ((topic, _), position) in &self.positions {
            let is_held = position.held_until.is_some_and(|until| now < until);
            if !is_held && log::end(&self.connection.lock(), *topic)? > position.next {
                behind.push((*topic, position.next));
            }
        }
        if behind.is_empty() {
            return Ok(Vec::new());
        }
        let connection = self.connection.clone();
        let read = move || {
            behind
                .into_iter()
                .filter_map(|(topic, next)| log::read(&connection.lock(), topic, next).transpose())
                .collect()
        };
        tokio::task::spawn_blocking(read).await.map_err(|error| QueueError::Unavailable(error.to_string()))?
    }
}

#[async_trait]
impl Subscription for Cursor {
    fn take_assignment(&mut self) -> Option<Assignment> {
        self.assignment.take()
    }

    async fn next_batch(&mut self) -> Result<Vec<Run>> {
        while self.assignment.is_none() {
            self.appended.mark_unchanged();
            match self.read().await {
                Ok(batch) if batch.is_empty() => {
                    drop(tokio::time::timeout(POLL_INTERVAL, self.appended.changed()).await)
                }
                Ok(batch) => {
                    for run in &batch {
                        self.move_to(run.topic_partition(), run.last_offset() + 1);
                    }
                    let bytes = |run: &Run| run.records.iter().map(|record| record.payload.len()).sum();
                    self.was_full = batch.iter().any(|run| is_full(run.records.len(), bytes(run)));
                    return Ok(batch);
                }
                Err(misconfigured @ (QueueError::Misconfigured(_) | QueueError::TooLarge)) => {
                    return Err(misconfigured);
                }
                Err(error @ QueueError::Unavailable(_)) => {
                    tracing::warn!(%error, "could not read the queue");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
        Ok(Vec::new())
    }

    async fn until_full(&mut self, _deadline: Instant) {
        if !self.was_full {
            std::future::pending().await
        }
    }

    async fn seek(&mut self, checkpoints: &mut [Checkpoint]) -> Result<()> {
        for Checkpoint { partition, offset, .. } in checkpoints {
            *offset = log::start(&self.connection.lock(), partition.0)?.max(*offset);
            self.move_to(*partition, *offset);
        }
        Ok(())
    }

    fn hold(&mut self, partition: Partition, offset: i64, until: Instant) {
        self.positions
            .entry(partition)
            .and_modify(|position| *position = ReadPosition { next: offset, held_until: Some(until) });
    }

    async fn commit(&mut self, checkpoints: Vec<Checkpoint>) {
        self.writer.commit(checkpoints);
    }

    async fn commit_sync(&mut self, mut checkpoints: Vec<Checkpoint>) -> Result<()> {
        checkpoints.retain(|checkpoint| self.positions.contains_key(&checkpoint.partition));
        self.writer.run(Job::Commit(checkpoints)).await
    }

    async fn close(self: Box<Self>) {
        // This empty job queues behind every earlier commit, so none is left unwritten at exit.
        let _ = self.writer.run(Job::Commit(Vec::new())).await;
    }
}
