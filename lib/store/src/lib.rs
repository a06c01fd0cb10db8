//! Hookmill's tables, on ScyllaDB and on SQLite. It takes and returns the model's types.
//!
//! A back end is only a sorted map in which the higher write timestamp wins. Everything else (buckets, cursors, large
//! values, expiry) is written once, above it. No other crate holds CQL, or knows a row's key or timestamp.

mod backend;
mod backup;
mod catalog;
mod changes;
mod chores;
mod claims;
mod documents;
mod events;
mod expiry;
mod format_1;
mod history;
mod journal;
mod large;
mod layout;
mod letters;
mod listing;
mod lookup;
mod packs;
mod part;
mod progress;
mod receipt_scan;
mod receipts;
mod refusals;
mod refused;
mod removal;
mod retries;
mod scan;
mod stamp;
mod table;
mod tallies;
mod timeline;
mod writer;

use std::sync::Arc;
use std::time::Duration;

pub use backend::cql::CqlSettings;
pub use backup::{Restorer, SavedRows};
pub use chores::ChoreReport;
pub use documents::Collection;
pub use events::{EventRange, EventRow, EventScan};
pub use history::HistoryScan;
use hookmill_clock::Clock;
use hookmill_proto::Replication;
pub use journal::{Entries, JournalEntry, Journaled, News};
pub use layout::{Connection, Layout, SCHEMA};
pub use letters::LetterScan;
pub use lookup::Lookup;
pub use progress::Progress;
pub use receipt_scan::{ReceiptScan, ScannedReceipt};
pub use receipts::{BodyRow, BodyScan};
pub use refusals::RefusalCount;
pub use refused::KEEP_REFUSED_MS;
pub use retries::Retry;
pub use writer::{Batch, EventChange, EventRun, OutcomeRun, Writer};

/// The embedded store's file in its folder.
pub const FILE: &str = "store.db";

const HOW_TO_RECOVER: &str = "stop the server, remove store.db*, put back a backup of it if there is one, and start again; \
    the queue then gives back what it still holds";

/// The store could not do what was asked. Nothing about the data is implied: a write may or may not have landed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// Trying again will not help.
    #[error("the store cannot be used with these settings: {0}")]
    Misconfigured(String),
    /// The embedded back end's file is damaged or gone, and cannot be relied on any more.
    #[error("{0}: {HOW_TO_RECOVER}")]
    Damaged(String),
    #[error("the store lacks tables that this release needs: run `hookmill migrate`")]
    NoSchema,
    #[error("the store has schema version {0}, and this release knows up to {SCHEMA}: upgrade hookmill")]
    NewerSchema(u32),
    #[error("the store holds {0} that cannot be read")]
    Corrupt(&'static str),
    #[error("the stored event whose eventTime is {0} fails its checksum: `hookmill rewind` or a backup restores it")]
    AlteredEvent(hookmill_model::EventTime),
}

pub type Result<T> = std::result::Result<T, StoreError>;

/// A handle to the store. It is cheap to clone.
#[derive(Clone)]
pub struct Store {
    backend: Arc<dyn backend::Backend>,
    clock: Clock,
    /// How many partitions of a table share one bucket of time.
    shards: u16,
    written: Arc<tokio::sync::Notify>,
}

impl Store {
    /// Returns a channel that is notified when a request finds the servers gone. They may come back without the writes
    /// of the last `sync_window`.
    pub fn disconnections(&self) -> tokio::sync::watch::Receiver<()> {
        self.backend.disconnections()
    }

    /// What is wrong with the embedded store's file, if a request has met damage or the file is gone.
    pub fn damage(&self) -> Option<StoreError> {
        self.backend.damage().map(StoreError::Damaged)
    }

    /// Returns the replication in the local datacenter, or None for the embedded store.
    pub async fn replication(&self) -> Result<Option<Replication>> {
        self.backend.replication().await
    }

    /// Shrinks the embedded store's files, so that they hold nothing that was removed.
    pub async fn scrub(&self) -> Result<()> {
        self.backend.scrub().await
    }

    /// Waits until what has been written is on disk. Fails if the store has disconnected since `since` was obtained
    /// from `disconnections`.
    pub async fn await_sync(&self, since: &tokio::sync::watch::Receiver<()>) -> Result<()> {
        tokio::time::sleep(self.sync_window()).await;
        self.layout().await?;
        match since.has_changed() {
            Ok(true) => Err(StoreError::Unavailable("it was away, and may have lost writes: try again".into())),
            _ => Ok(()),
        }
    }

    /// How long an acknowledged write may stay off the disk.
    pub fn sync_window(&self) -> Duration {
        self.backend.sync_window()
    }
}

fn decode<Message: prost::Message + Default>(what: &'static str, value: bytes::Bytes) -> Result<Message> {
    Message::decode(value).map_err(|_| StoreError::Corrupt(what))
}
