//! The embedded queue's writer thread. It uses group commit: all jobs that arrive during one fsync share the next.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use hookmill_clock::Clock;
use hookmill_proto::Millis;
use hookmill_sqlite::OpenFiles;
use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::{oneshot, watch};

use super::log;
use crate::{Checkpoint, Outgoing, Partition, QueueError, Result, Topic};

/// How soon commits that could not be written are tried again.
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

pub enum Job {
    Append(Vec<Outgoing>),
    Trim(Topic, i64),
    Rewrite(Topic, Vec<log::Rewrite>),
    Commit(Vec<Checkpoint>),
}

enum Message {
    Job(Job, oneshot::Sender<Result<()>>),
    Commit(Vec<Checkpoint>),
}

#[derive(Clone)]
pub struct Writer {
    messages: mpsc::Sender<Message>,
    appended: watch::Sender<()>,
    failing: Arc<AtomicBool>,
    files: OpenFiles,
}

impl Writer {
    pub fn start(connection: Connection, files: OpenFiles, clock: Clock) -> Self {
        let (messages, inbox) = mpsc::channel();
        let writer = Self { messages, appended: watch::Sender::new(()), failing: Arc::default(), files: files.clone() };
        let (appended, failing) = (writer.appended.clone(), writer.failing.clone());
        std::thread::spawn(move || write_until_closed(connection, &files, &clock, &inbox, &appended, &failing));
        writer
    }

    pub async fn run(&self, job: Job) -> Result<()> {
        let (reply, answer) = oneshot::channel();
        let _ = self.messages.send(Message::Job(job, reply));
        answer.await.map_err(|_| QueueError::Unavailable("the queue's writer has stopped".into()))?
    }

    /// Commits offsets without waiting for the result, since a lost commit only makes a worker read records again.
    pub fn commit(&self, checkpoints: Vec<Checkpoint>) {
        let _ = self.messages.send(Message::Commit(checkpoints));
    }

    pub fn appended(&self) -> watch::Receiver<()> {
        self.appended.subscribe()
    }

    /// Checks that writes can succeed. After a failure it probes with a no-op write, since a gateway that is not ready
    /// gets no traffic that would clear the failure.
    pub async fn health(&self) -> Result<()> {
        check_files(&self.files)?;
        if self.failing.load(Ordering::Relaxed) { self.run(Job::Trim(Topic::Deliveries, 0)).await } else { Ok(()) }
    }
}

fn check_files(files: &OpenFiles) -> Result<()> {
    files.check().map_err(|problem| QueueError::Misconfigured(format!("{problem}: {}", super::HOW_TO_RECOVER)))
}

fn write_until_closed(
    mut connection: Connection,
    files: &OpenFiles,
    clock: &Clock,
    inbox: &mpsc::Receiver<Message>,
    appended: &watch::Sender<()>,
    failing: &AtomicBool,
) {
    let mut commits = BTreeMap::new();
    loop {
        let first = match inbox.recv_timeout(if commits.is_empty() { Duration::MAX } else { RETRY_INTERVAL }) {
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
            received => received.ok(),
        };
        let (mut jobs, mut replies) = (Vec::new(), Vec::new());
        for message in first.into_iter().chain(inbox.try_iter()) {
            if let Message::Commit(checkpoints) | Message::Job(Job::Commit(checkpoints), _) = &message {
                commits.extend(checkpoints.iter().map(|checkpoint| (checkpoint.partition, checkpoint.clone())));
            }
            if let Message::Job(job, reply) = message {
                jobs.push(job);
                replies.push(reply);
            }
        }
        let written = write(&mut connection, &jobs, &commits, clock.now())
            .map_err(QueueError::from)
            .and_then(|()| check_files(files));
        failing.store(written.is_err(), Ordering::Relaxed);
        if written.is_ok() {
            commits.clear();
        }
        for reply in replies {
            let _ = reply.send(written.clone());
        }
        if !jobs.is_empty() {
            appended.send_replace(());
        }
    }
}

fn write(
    connection: &mut Connection,
    jobs: &[Job],
    commits: &BTreeMap<Partition, Checkpoint>,
    now: Millis,
) -> rusqlite::Result<()> {
    // Jobs are acknowledged once this returns, so they need the fsync. Commits that nobody waits for do not.
    connection.pragma_update(None, "synchronous", if jobs.is_empty() { "NORMAL" } else { "FULL" })?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let mut appends = Vec::new();
    for job in jobs {
        match job {
            Job::Append(records) => appends.extend(records),
            Job::Trim(topic, before) => log::trim(&transaction, *topic, *before)?,
            Job::Rewrite(topic, rows) => rows.iter().try_for_each(|row| log::rewrite(&transaction, *topic, row))?,
            // These checkpoints are already merged into `commits`, which keeps the latest for each partition.
            Job::Commit(_) => {}
        }
    }
    for topic in Topic::ALL {
        log::append(
            &transaction,
            topic,
            appends.iter().filter(|record| record.topic == topic).map(|record| &record.payload),
            now,
        )?;
    }
    for checkpoint in commits.values() {
        log::commit(&transaction, checkpoint)?;
    }
    transaction.commit()
}
