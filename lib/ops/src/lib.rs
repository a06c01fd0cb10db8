//! The work on data that the Event API and the operators' use cases share: submit, query, replay, audit and backup.
//!
//! It opens the back ends directly and changes stored rows only through the topics, so the sink stays their one
//! writer. The exception is removing what a deleted scope left. It knows nothing of how a result is shown.

mod audit;
mod backup;
mod continuity;
mod conversions;
mod deliveries;
pub mod destinations;
mod erase;
mod feed;
mod fresh;
mod health;
mod import;
mod input;
mod letters;
mod lookup;
mod moment;
mod origin;
mod parquet;
mod plural;
mod properties;
mod query;
mod receipts;
mod removal;

mod stats;
mod status;
mod submit;
mod upgrade;

use std::convert::Infallible;
use std::sync::Arc;

pub use hookmill_catalog::{App, Key, Snapshot};
use hookmill_catalog::{Catalog, CatalogError, Coalescer};
use hookmill_clock::Clock;
pub use hookmill_connectors::inflated;
use hookmill_model::{AppId, EventId, Millis, Receipt};
pub use hookmill_model::{DeliveryState, DeliveryStatus, Group, GroupId, LetterId, LetterState, Scope};
use hookmill_queue::{Queue, QueueError};
use hookmill_store::{Lookup, Store, StoreError};
use parking_lot::Mutex;

pub use crate::audit::{Audit, Gap};
pub use crate::backup::Restored;
pub use crate::deliveries::{ArchiveSize, Body, DeliverySelection, EventDiff, KnownDelivery, Reconverted};
use crate::feed::Waiters;
pub use crate::feed::{Feed, FeedChange, FeedCursor};
pub use crate::fresh::Freshness;
use crate::fresh::SharedWait;
pub use crate::health::Health;
pub use crate::import::{BadLine, Imported};
pub use crate::input::{InputFile, InputFiles};
pub use crate::letters::{
    AsOf, LetterDetail, LetterGroup, LetterStream, OpenLetter, Preview, ReplayProgress, Selection, StillFailing,
};
pub use crate::moment::{in_words, millis, moment};
pub use crate::parquet::ParquetWriter;
pub use crate::plural::{counted, noun_for};
pub use crate::properties::EntityProperties;
pub use crate::query::{EventFilter, EventStream, Found, Page};
pub use crate::receipts::DeliveredEvent;

pub use crate::stats::{Stats, StatsPeriod};
pub use crate::status::{Monitor, StageStatus, Status};
pub use crate::submit::Accepted;

#[derive(Clone, Debug, thiserror::Error)]
pub enum OpsError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Queue(#[from] QueueError),
    /// The request itself is at fault.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    /// The key may not do this.
    #[error("{0}")]
    Forbidden(String),
    /// Something on this machine failed, or the workers are not running.
    #[error("{0}")]
    Failed(String),
}

impl OpsError {
    /// Whether a stored row is damaged. The store itself works, but a retry will not help.
    pub fn is_damaged_row(&self) -> bool {
        matches!(self, Self::Store(StoreError::Corrupt(_) | StoreError::AlteredEvent(_)))
    }
}

impl From<CatalogError> for OpsError {
    fn from(error: CatalogError) -> Self {
        match error {
            CatalogError::Store(error) => error.into(),
            CatalogError::Queue(error) => error.into(),
            CatalogError::Invalid(problem) => Self::Invalid(problem),
            CatalogError::NotFound(problem) => Self::NotFound(problem),
            CatalogError::Conflict(problem) => Self::Conflict(problem),
        }
    }
}

pub type Result<T> = std::result::Result<T, OpsError>;

/// How many shared lookups may be under way. With only one, a slow read would hold up all others.
const READS_AT_ONCE: usize = 3;

/// The handle to the store, queue and catalog through which all of this crate's operations run. It is cheap to clone.
#[derive(Clone)]
pub struct Ops {
    store: Store,
    queue: Queue,
    catalog: Catalog,
    clock: Clock,
    waits: Arc<Coalescer<(), SharedWait, Infallible>>,
    event_reads: Arc<Coalescer<(Scope, EventId), Lookup, OpsError>>,
    receipt_reads: Arc<Coalescer<(Scope, Receipt), DeliveryStatus, OpsError>>,
    waiters: Arc<Waiters>,
    only: Option<Arc<OneApp>>,
}

/// The app that an `Ops` is restricted to, with a cache of the last catalog snapshot and that app's view of it.
struct OneApp {
    app: AppId,
    snapshots: Mutex<(Arc<Snapshot>, Arc<Snapshot>)>,
}

impl Ops {
    pub fn new(store: Store, queue: Queue, catalog: Catalog, clock: Clock) -> Self {
        Self {
            store,
            queue,
            catalog,
            clock,
            waits: Coalescer::new(1).into(),
            event_reads: Coalescer::new(READS_AT_ONCE).into(),
            receipt_reads: Coalescer::new(READS_AT_ONCE).into(),
            waiters: Arc::default(),
            only: None,
        }
    }

    /// The apps, keys and filters as last seen. `fresh` brings them up to date.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        let latest = self.catalog.snapshot();
        let Some(only) = &self.only else { return latest };
        let mut snapshots = only.snapshots.lock();
        if !Arc::ptr_eq(&snapshots.0, &latest) {
            *snapshots = (latest.clone(), latest.only(only.app).into());
        }
        snapshots.1.clone()
    }

    /// Returns a handle whose snapshots show only `app`, or every app if that is None.
    pub fn bound_to(&self, app: Option<AppId>) -> Self {
        Self { only: app.map(|app| OneApp { app, snapshots: Mutex::default() }.into()), ..self.clone() }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// Returns the whole catalog, even if this handle is bound to one app.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub async fn refresh_catalog(&self) -> Result<()> {
        self.catalog.refresh().await?;
        Ok(())
    }

    /// What was received before this time is past the app's retention.
    fn kept_since(&self, app: &App) -> Millis {
        app.retention().kept_since(self.clock.now())
    }

    /// Returns the app's name, or its id if the app has been deleted.
    pub fn app_name(&self, app: AppId) -> String {
        self.snapshot().app(app).map_or_else(|| app.to_string(), |app| app.name.clone())
    }
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| OpsError::Failed(error.to_string()))?
}
