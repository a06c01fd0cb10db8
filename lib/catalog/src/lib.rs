//! Apps, keys, channels and filters, and the snapshot of them that every process keeps in memory.
//!
//! Requests are served from the snapshot, so a gateway goes on accepting while the store is away.

mod app;
mod edit;
mod filter;
mod key;
mod rounds;
mod snapshot;

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
pub use hookmill_store::RefusalCount;
use hookmill_store::{Store, StoreError};
use tokio_util::sync::CancellationToken;

pub use crate::app::App;
pub use crate::edit::Edit;
pub use crate::filter::{Filter, FilterVersion};
pub use crate::key::{AccessKey, Key, Rights, Secret};
pub use crate::rounds::Rounds;
pub use crate::snapshot::Snapshot;

/// How soon a process sees a change or a removal. What is new, it asks for at once.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Strangers' requests cause at most one read of the store in this time.
const MISS_INTERVAL: Duration = Duration::from_millis(20);
const MISS_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum CatalogError {
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The request itself is at fault.
    #[error("{0}")]
    Invalid(String),
}

pub type Result<T> = std::result::Result<T, CatalogError>;

/// Cheap to clone.
#[derive(Clone)]
pub struct Catalog(Arc<Inner>);

struct Inner {
    store: Store,
    snapshot: ArcSwap<Snapshot>,
    refreshes: Rounds<std::result::Result<(), StoreError>>,
    misses: Rounds<std::result::Result<(), StoreError>>,
    last_miss: parking_lot::Mutex<Option<Instant>>,
}

impl Catalog {
    pub async fn load(store: Store) -> std::result::Result<Self, StoreError> {
        let snapshot = ArcSwap::from_pointee(Snapshot::load(&store).await?);
        Ok(Self(Arc::new(Inner {
            store,
            snapshot,
            refreshes: Rounds::default(),
            misses: Rounds::default(),
            last_miss: None.into(),
        })))
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.0.snapshot.load_full()
    }

    /// A snapshot with every edit that ended before this call. It costs one small read unless something has changed.
    pub async fn refresh(&self) -> std::result::Result<Arc<Snapshot>, StoreError> {
        let Inner { store, snapshot, refreshes, .. } = &*self.0;
        let refresh = async {
            if store.catalog_version().await? != snapshot.load().version {
                snapshot.store(Arc::new(Snapshot::load(store).await?));
            }
            Ok(())
        };
        refreshes.join(refresh).await.map(|()| self.snapshot())
    }

    /// `refresh`, for a request that names something which the snapshot lacks: limited in rate and in time.
    pub async fn refresh_after_miss(&self) -> std::result::Result<Arc<Snapshot>, StoreError> {
        let refresh = async {
            let since = self.0.last_miss.lock().map_or(MISS_INTERVAL, |last| last.elapsed());
            if since < MISS_INTERVAL {
                tokio::time::sleep(MISS_INTERVAL - since).await;
            }
            *self.0.last_miss.lock() = Some(Instant::now());
            let refreshed = tokio::time::timeout(MISS_TIMEOUT, self.refresh()).await;
            refreshed.map_err(|_| StoreError::Unavailable("it did not answer in time".into()))?.map(drop)
        };
        self.0.misses.join(refresh).await.map(|()| self.snapshot())
    }

    pub async fn follow_changes(self, shutdown: CancellationToken) {
        let follow = async {
            let mut was_reachable = true;
            loop {
                tokio::time::sleep(POLL_INTERVAL).await;
                let refreshed = self.refresh().await;
                if let (true, Err(error)) = (was_reachable, &refreshed) {
                    tracing::warn!(%error, "cannot read the catalog; the keys known so far stay in use");
                }
                was_reachable = refreshed.is_ok();
            }
        };
        shutdown.run_until_cancelled(follow).await;
    }

    /// Makes the changes of `change` all or not at all, on the latest catalog, while no one else edits it.
    pub async fn edit<T>(&self, change: impl FnOnce(&mut Edit) -> Result<T>) -> Result<T> {
        let store = &self.0.store;
        let lock = store.lock_catalog().await?;
        let mut edit = Edit::new(self.refresh().await?);
        let changed = change(&mut edit);
        store.edit_catalog(lock, if changed.is_ok() { edit.into_entries() } else { Vec::new() }).await?;
        self.refresh().await?;
        changed
    }

    /// See `Store::note_refusals`.
    pub async fn note_refusals(
        &self,
        gateway: u64,
        time: hookmill_proto::Millis,
        counts: &[RefusalCount],
    ) -> std::result::Result<(), StoreError> {
        self.0.store.note_refusals(gateway, time, counts).await
    }
}

fn invalid<T>(problem: impl Into<String>) -> Result<T> {
    Err(CatalogError::Invalid(problem.into()))
}
