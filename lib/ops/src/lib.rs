//! What HTTP, the command line and the console share: submit, query, delete, replay, audit and status.
//!
//! It opens the back ends directly and changes stored rows only through the topics, so the sink stays their one
//! writer. The exception is removing what a deleted scope left. It knows nothing of how a result is shown.

mod admin;
mod audit;
mod continuity;
mod fresh;
mod import;
mod letters;
mod lookup;
mod moment;
mod properties;
mod query;
mod receipts;
mod rewind;
mod shared_reads;
mod stats;
mod status;
mod submit;

use std::sync::Arc;

pub use hookmill_catalog::{AccessKey, App, Filter, Key, RefusalCount, Rights, Snapshot};
use hookmill_catalog::{Catalog, CatalogError, Rounds};
use hookmill_proto::{EventId, Receipt};
use hookmill_queue::{Queue, QueueError};
pub use hookmill_store::{Account, DeliveryState, Group, GroupId, LetterId, Scope};
use hookmill_store::{Store, StoreError};

pub use crate::admin::{ConnectorInfo, NewKey, NewKeyRequest, connectors};
pub use crate::audit::{Audit, Gap};
pub use crate::fresh::Freshness;
use crate::fresh::SharedWait;
pub use crate::import::{BadLine, ImportProgress};
pub use crate::letters::{
    LetterDetail, LetterGroup, LetterStream, OpenLetter, Preview, ReplayProgress, Selection, StillFailing,
};
use crate::lookup::Location;
pub use crate::moment::{millis, moment};
pub use crate::properties::EntityProperties;
pub use crate::query::{EventFilter, EventStream, Found, Page};
use crate::shared_reads::SharedReads;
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
    /// Something on this machine failed, or the workers are not running.
    #[error("{0}")]
    Failed(String),
}

impl From<CatalogError> for OpsError {
    fn from(error: CatalogError) -> Self {
        match error {
            CatalogError::Store(error) => error.into(),
            CatalogError::Invalid(problem) => Self::Invalid(problem),
        }
    }
}

pub type Result<T> = std::result::Result<T, OpsError>;

/// Cheap to clone.
#[derive(Clone)]
pub struct Ops {
    store: Store,
    queue: Queue,
    catalog: Catalog,
    waits: Arc<Rounds<SharedWait>>,
    event_reads: Arc<SharedReads<(Scope, EventId), Location>>,
    receipt_reads: Arc<SharedReads<(Scope, Receipt), Account>>,
}

impl Ops {
    pub fn new(store: Store, queue: Queue, catalog: Catalog) -> Self {
        Self {
            store,
            queue,
            catalog,
            waits: Arc::default(),
            event_reads: Arc::default(),
            receipt_reads: Arc::default(),
        }
    }

    /// The apps, keys and filters as last seen. `fresh` brings them up to date.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.catalog.snapshot()
    }

    /// Its id, if it has been deleted.
    pub fn app_name(&self, app: hookmill_proto::AppId) -> String {
        self.snapshot().app(app).map_or_else(|| app.to_string(), |app| app.name.clone())
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| OpsError::Failed(error.to_string()))?
}
