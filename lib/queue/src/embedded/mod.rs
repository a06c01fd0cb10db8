//! The embedded queue: one SQLite file, one partition a topic. Commands may open it while a server runs.

mod log;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::watch;

use self::writer::{Job, Writer};
use crate::backend::{Backend, Subscription, is_full};
use crate::{Group, Membership, Outgoing, Pace, Position, QueueError, Result, Run, Topic};

/// How soon a worker sees what another process published. Its own process wakes it at once.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The server that holds this file's lock is the one worker of both groups.
const SERVER_LOCK: &str = "serve.lock";

impl From<rusqlite::Error> for QueueError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

pub struct Embedded {
    folder: PathBuf,
    writer: Writer,
    /// Reads only the few rows of offsets, which are always in memory, so it need not leave the async thread.
    offsets: Mutex<Connection>,
}

/// Held by the one process that may run workers on a folder.
pub struct FolderLock(#[expect(dead_code, reason = "closing the file releases the lock")] std::fs::File);

impl FolderLock {
    pub fn take(folder: &Path) -> Result<Self> {
        let unfit = |error: &dyn std::fmt::Display| QueueError::Unfit(format!("{}: {error}", folder.display()));
        let file = std::fs::File::create(folder.join(SERVER_LOCK)).map_err(|error| unfit(&error))?;
        // `status` takes the lock for an instant to see whether anyone has it.
        for _ in 0..20 {
            if file.try_lock().is_ok() {
                return Ok(Self(file));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Err(unfit(&"another hookmill server is using this folder"))
    }
}

impl Embedded {
    pub fn open(folder: &Path) -> Result<Self> {
        let writer = Writer::start(log::create(folder)?);
        Ok(Self { folder: folder.to_owned(), writer, offsets: log::connect(folder)?.into() })
    }

    fn cursor(&self, next: Vec<(Topic, i64)>) -> Result<Box<dyn Subscription>> {
        let connection = Arc::new(log::connect(&self.folder)?.into());
        Ok(Box::new(Cursor {
            connection,
            next,
            writer: self.writer.clone(),
            appended: self.writer.appended(),
            was_full: false,
        }))
    }
}

#[async_trait]
impl Backend for Embedded {
    async fn publish(&self, records: Vec<Outgoing>, _: Pace) -> Result<()> {
        self.writer.run(Job::Append(records)).await
    }

    async fn check_publishing(&self, _: Pace) -> Result<()> {
        self.writer.health().await
    }

    async fn subscribe(&self, group: Group, membership: Arc<Membership>) -> Result<Box<dyn Subscription>> {
        let cursor = self.cursor(group.topics().iter().copied().zip(self.committed(group).await?).collect());
        membership.assigned(group, group.topics().len(), true);
        cursor
    }

    async fn read(&self, topic: Topic, starts: Vec<Option<i64>>) -> Result<Box<dyn Subscription>> {
        self.cursor(starts.into_iter().flatten().map(|start| (topic, start)).collect())
    }

    async fn offsets(&self, topics: &[Topic], position: Position) -> Result<Vec<i64>> {
        let connection = self.offsets.lock();
        topics.iter().map(|topic| Ok(log::offset(&connection, *topic, position)?)).collect()
    }

    async fn committed(&self, group: Group) -> Result<Vec<i64>> {
        let connection = self.offsets.lock();
        group.topics().iter().map(|topic| Ok(log::committed(&connection, *topic)?)).collect()
    }

    async fn workers(&self, _: Group) -> Result<usize> {
        let lock = std::fs::File::open(self.folder.join(SERVER_LOCK));
        Ok(usize::from(lock.is_ok_and(|file| file.try_lock_shared().is_err())))
    }

    async fn trim(&self, topics: &[Topic], before: Vec<i64>) -> Result<()> {
        for (topic, before) in topics.iter().zip(before) {
            // In steps, so that publishers get their turn in between.
            while log::offset(&self.offsets.lock(), *topic, Position::Start)? < before {
                self.writer.run(Job::Trim(*topic, before)).await?;
            }
        }
        Ok(())
    }
}

struct Cursor {
    connection: Arc<Mutex<Connection>>,
    next: Vec<(Topic, i64)>,
    writer: Writer,
    appended: watch::Receiver<()>,
    /// The last batch was, so more is probably waiting.
    was_full: bool,
}

impl Cursor {
    async fn read(&self) -> Result<Vec<Run>> {
        let mut behind = Vec::new();
        for (topic, next) in &self.next {
            if log::offset(&self.connection.lock(), *topic, Position::End)? > *next {
                behind.push((*topic, *next));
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
    async fn next_batch(&mut self) -> Result<Vec<Run>> {
        loop {
            self.appended.mark_unchanged();
            match self.read().await {
                Ok(batch) if batch.is_empty() => {
                    drop(tokio::time::timeout(POLL_INTERVAL, self.appended.changed()).await)
                }
                Ok(batch) => {
                    for (topic, next) in &mut self.next {
                        *next = batch.iter().find(|run| run.topic == *topic).map_or(*next, |run| run.last_offset() + 1);
                    }
                    let bytes = |run: &Run| run.records.iter().map(|record| record.payload.len()).sum();
                    self.was_full = batch.iter().any(|run| is_full(run.records.len(), bytes(run)));
                    return Ok(batch);
                }
                Err(unfit @ QueueError::Unfit(_)) => return Err(unfit),
                Err(error @ QueueError::Unavailable(_)) => {
                    tracing::warn!(%error, "could not read the queue");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }

    async fn until_full(&mut self) {
        if !self.was_full {
            std::future::pending().await
        }
    }

    async fn commit(&mut self, next: Vec<(Topic, u16, i64)>) {
        self.writer.commit(next.into_iter().map(|(topic, _, offset)| (topic, offset)).collect());
    }

    async fn close(self: Box<Self>) {
        // Behind every commit, so that none is left unwritten at exit.
        drop(self.writer.run(Job::Append(Vec::new())).await);
    }
}
