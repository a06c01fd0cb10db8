//! The embedded queue: one SQLite file, with one partition per topic. Commands may open it while a server runs.

mod cursor;
mod log;
mod writer;

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use hookmill_clock::Clock;
use hookmill_sqlite::OpenFiles;
use parking_lot::Mutex;
use rusqlite::Connection;

use self::cursor::Cursor;
use self::writer::{Job, Writer};
use crate::backend::{Backend, Subscription};
use crate::{Checkpoint, Group, Outgoing, Position, PublishMode, QueueError, Redaction, Result, Topic};

/// The server that holds this file's lock is the only worker of both consumer groups.
const SERVER_LOCK: &str = "serve.lock";

const HOW_TO_RECOVER: &str = "stop the server, and put back the whole folder from a backup; or, to keep the store, \
remove queue.db* and run `hookmill migrate --accept-loss`";

impl From<rusqlite::Error> for QueueError {
    fn from(error: rusqlite::Error) -> Self {
        match hookmill_sqlite::is_damage(&error) {
            true => Self::Misconfigured(format!("{} is damaged: {error}: {HOW_TO_RECOVER}", crate::FILE)),
            false => Self::Unavailable(error.to_string()),
        }
    }
}

pub struct Embedded {
    folder: PathBuf,
    clock: Clock,
    writer: Writer,
    /// A connection for offset lookups. Those touch only a few cached rows, so they run directly on the async thread.
    offsets: Mutex<Connection>,
}

/// Held by the one process that may run workers on a folder.
pub struct FolderLock(#[expect(dead_code, reason = "closing the file releases the lock")] std::fs::File);

impl FolderLock {
    pub fn is_taken(folder: &Path) -> bool {
        std::fs::File::open(folder.join(SERVER_LOCK)).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    pub fn take(folder: &Path) -> Result<Self> {
        let misconfigured =
            |error: &dyn std::fmt::Display| QueueError::Misconfigured(format!("{}: {error}", folder.display()));
        let file = std::fs::File::create(folder.join(SERVER_LOCK)).map_err(|error| misconfigured(&error))?;
        // `status` takes the lock for an instant to see whether anyone has it.
        for _ in 0..20 {
            if file.try_lock().is_ok() {
                return Ok(Self(file));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Err(misconfigured(&"another hookmill server is using this folder"))
    }
}

impl Embedded {
    pub fn open(folder: &Path, clock: Clock) -> Result<Self> {
        let writer = Writer::start(log::create(folder)?, OpenFiles::of(&folder.join(crate::FILE)), clock.clone());
        Ok(Self { folder: folder.to_owned(), clock, writer, offsets: log::connect(folder)?.into() })
    }

    fn cursor(&self) -> Result<Cursor> {
        Ok(Cursor::new(log::connect(&self.folder)?, self.writer.clone()))
    }
}

#[async_trait]
impl Backend for Embedded {
    async fn publish(&self, records: Vec<Outgoing>, _: PublishMode) -> Result<()> {
        self.writer.run(Job::Append(records)).await
    }

    async fn check_publishing(&self, _: PublishMode) -> Result<()> {
        self.writer.health().await
    }

    fn is_embedded(&self) -> bool {
        true
    }

    fn stalled_partitions(&self) -> Vec<u16> {
        Vec::new()
    }

    async fn has_topic(&self, _: Topic) -> Result<bool> {
        Ok(true)
    }

    async fn subscribe(&self, group: Group) -> Result<Box<dyn Subscription>> {
        let checkpoints = self.checkpoints(group).await?;
        Ok(Box::new(self.cursor()?.assigned(checkpoints)))
    }

    async fn read(&self, topic: Topic, starts: Vec<Option<i64>>) -> Result<Box<dyn Subscription>> {
        Ok(Box::new(self.cursor()?.reading(starts.into_iter().flatten().map(|start| (topic, start)))))
    }

    async fn offsets(&self, topics: &[Topic], position: Position) -> Result<Vec<i64>> {
        let connection = self.offsets.lock();
        topics.iter().map(|topic| Ok(log::offset(&connection, *topic, position, self.clock.now())?)).collect()
    }

    async fn checkpoints(&self, group: Group) -> Result<Vec<Checkpoint>> {
        let connection = self.offsets.lock();
        group.topics().iter().map(|topic| Ok(log::checkpoint(&connection, *topic)?)).collect()
    }

    async fn set_checkpoints(&self, _: Group, checkpoints: Vec<Checkpoint>) -> Result<()> {
        self.writer.run(Job::Commit(checkpoints)).await
    }

    async fn workers(&self, _: Group) -> Result<usize> {
        Ok(FolderLock::is_taken(&self.folder).into())
    }

    async fn workers_of_format_1(&self, _: Group) -> Result<usize> {
        Ok(0)
    }

    async fn redact(&self, redaction: Redaction) -> Result<()> {
        let (connection, writer, runtime) =
            (log::connect(&self.folder)?, self.writer.clone(), tokio::runtime::Handle::current());
        // Each step is a separate job for the writer, so that publishes can run in between.
        let redact = move || {
            for topic in Topic::PIPELINE {
                let (mut next, end) = (0, log::end(&connection, topic)?);
                while next < end
                    && let Some(rewrites) = log::redactions(&connection, topic, &mut next, &redaction)?
                {
                    if !rewrites.is_empty() {
                        runtime.block_on(writer.run(Job::Rewrite(topic, rewrites)))?;
                    }
                }
            }
            while !hookmill_sqlite::release_free_pages(&connection)? {
                std::thread::sleep(Duration::from_millis(2));
            }
            Ok(())
        };
        tokio::task::spawn_blocking(redact).await.map_err(|error| QueueError::Unavailable(error.to_string()))?
    }

    async fn trim(&self, topics: &[Topic], before: Vec<i64>) -> Result<()> {
        for (topic, before) in topics.iter().zip(before) {
            // Each step is a separate job for the writer, so that publishes can run in between.
            while log::start(&self.offsets.lock(), *topic)? < before {
                self.writer.run(Job::Trim(*topic, before)).await?;
            }
        }
        Ok(())
    }
}
