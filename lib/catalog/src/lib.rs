//! Apps, keys, channels and filters, and the snapshot of them that every process keeps in memory.
//!
//! The catalog is a log of edits on a topic of its own. That makes an edit as durable as a delivery, puts edits in
//! order without a lock, and lets a gateway start while the store is away. The store keeps a mirror, which stands in
//! while the log is away and makes a backup of the store whole.

mod app;
mod coalescer;
mod destination;
mod edit;
mod erasure;
mod filter;
mod key;
mod keyring;
mod log;
mod namespace;
mod redaction;
mod snapshot;
mod token;
mod upgrade;

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use hookmill_clock::Clock;
use hookmill_model::Cut;
use hookmill_proto::CatalogEdit;
use hookmill_queue::{Position, Queue, QueueError, Topic};

use hookmill_store::{Store, StoreError};
use tokio_util::sync::CancellationToken;

pub use crate::app::App;
pub use crate::coalescer::Coalescer;
pub use crate::destination::Destination;
pub use crate::edit::Edit;
pub use crate::erasure::Erasure;
pub use crate::filter::{Filter, FilterVersion};
pub use crate::key::{AccessKey, Key, KeySpec, Rights, Secret};
pub use crate::keyring::Keyring;
pub use crate::namespace::{Namespace, Rewind};
pub use crate::snapshot::Snapshot;
pub use crate::token::{Principal, Role, Session, Token, hash_credential};

/// How soon a process sees a change or a removal. Additions are seen sooner, through `refresh_after_miss`.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Requests with unknown keys or names cause at most one read of the log in this interval.
const MISS_INTERVAL: Duration = Duration::from_millis(20);
const MISS_TIMEOUT: Duration = Duration::from_secs(2);

/// How long an edit waits to update the store's mirror. After that, a server updates the mirror later.
const MIRROR_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_EDIT_ATTEMPTS: u64 = 100;

#[derive(Clone, Debug, thiserror::Error)]
pub enum CatalogError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Queue(#[from] QueueError),
    /// The request itself is at fault.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    /// A competing change came first, or the same request was already carried out.
    #[error("{0}")]
    Conflict(String),
}

pub type Result<T> = std::result::Result<T, CatalogError>;

/// Cheap to clone.
#[derive(Clone)]
pub struct Catalog(Arc<Inner>);

struct Inner {
    /// The queue that holds the catalog topic, without an offset base.
    log: Queue,
    store: Store,
    keyring: Keyring,
    clock: Clock,
    snapshot: ArcSwap<Snapshot>,
    refreshes: Coalescer<(), (), CatalogError>,
    misses: Coalescer<(), (), CatalogError>,
    last_miss: parking_lot::Mutex<Option<Instant>>,
}

impl Catalog {
    /// Loads the catalog from the log, or from the store's mirror if the log is unreachable.
    pub async fn open(log: Queue, store: Store, keyring: Keyring, clock: Clock) -> Result<Self> {
        let ((snapshot, last_miss), refreshes, misses) = (Default::default(), Coalescer::new(1), Coalescer::new(1));
        let catalog = Self(Arc::new(Inner { log, store, keyring, clock, snapshot, refreshes, misses, last_miss }));
        match catalog.refresh().await {
            Err(CatalogError::Queue(outage @ QueueError::Unavailable(_))) => {
                let stored = catalog.read_store(&Snapshot::default()).await.ok().flatten();
                catalog.0.snapshot.store(stored.ok_or(outage)?.into());
                Ok(catalog)
            }
            refreshed => refreshed.map(|_| catalog),
        }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.0.snapshot.load_full()
    }

    /// A snapshot with every edit that ended before this call. It costs one small request unless something has changed.
    pub async fn refresh(&self) -> Result<Arc<Snapshot>> {
        let refresh = || async {
            if let Some(newer) = self.read_newer(&self.snapshot()).await? {
                self.0.snapshot.store(newer.into());
            }
            Ok(())
        };
        self.0.refreshes.share(refresh).await.map(|()| self.snapshot())
    }

    /// Like `refresh`, but with a rate limit and a timeout. It is for requests that name something the snapshot lacks.
    pub async fn refresh_after_miss(&self) -> Result<Arc<Snapshot>> {
        let refresh = || async {
            let since = self.0.last_miss.lock().map_or(MISS_INTERVAL, |last| last.elapsed());
            if since < MISS_INTERVAL {
                tokio::time::sleep(MISS_INTERVAL - since).await;
            }
            *self.0.last_miss.lock() = Some(Instant::now());
            let refreshed = tokio::time::timeout(MISS_TIMEOUT, self.refresh()).await;
            refreshed.map_err(|_| QueueError::Unavailable("it did not answer in time".into()))?.map(drop)
        };
        self.0.misses.share(refresh).await.map(|()| self.snapshot())
    }

    /// Like `refresh`, but also gives every deletion of data its cut: the end offsets before which records are deleted.
    ///
    /// The offsets are read only after the deletion is in the log, so a sink that has not seen the deletion has handled
    /// only records before the cut. Any process may make the cut, in case the deleting command has died.
    pub async fn refresh_with_cuts(&self, queue: &Queue) -> Result<Arc<Snapshot>> {
        let mut snapshot = self.refresh().await?;
        while !snapshot.awaiting_cut.is_empty() {
            let ends = |topic| async move { queue.offsets(&[topic], Position::End).await };
            let (deliveries, events) = tokio::try_join!(ends(Topic::Deliveries), ends(Topic::Events))?;
            let cut = Cut { deliveries, events };
            self.edit(|edit| {
                edit.cut(&snapshot.awaiting_cut, &cut);
                Ok(())
            })
            .await?;
            snapshot = self.snapshot();
        }
        Ok(snapshot)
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

    /// Applies `change` atomically to the latest catalog. If another edit wins the race, `change` is called again.
    pub async fn edit<T>(&self, mut change: impl FnMut(&mut Edit<'_>) -> Result<T>) -> Result<T> {
        for attempt in 1..=MAX_EDIT_ATTEMPTS {
            let mut before = self.refresh().await?;
            if before.is_from_store() {
                self.reconcile().await?;
                before = self.snapshot();
            }
            if before.is_upgrading() {
                return invalid(
                    "an upgrade is under way, so this cannot be done yet: stop the last process of the older release, \
                     and run `hookmill migrate --finish`",
                );
            }
            let mut edit = Edit::new(before, &self.0.keyring, self.0.clock.now());
            let changed = change(&mut edit)?;
            let Some(record) = edit.into_record() else { return Ok(changed) };
            if self.append(record).await? {
                // The edit is durable whether or not mirroring succeeds.
                let _mirrored = tokio::time::timeout(MIRROR_TIMEOUT, self.reconcile()).await;
                return Ok(changed);
            }
            tokio::time::sleep(Duration::from_millis(rand::random_range(0..=5 * attempt))).await;
        }
        Err(QueueError::Unavailable("other commands keep changing the catalog".into()).into())
    }

    /// A dry run of `edit`: it returns the catalog as it would be after `change`, and stores nothing.
    pub async fn rehearse<T>(&self, change: impl FnOnce(&mut Edit<'_>) -> Result<T>) -> Result<(T, Arc<Snapshot>)> {
        let mut edit = Edit::new(self.refresh().await?, &self.0.keyring, self.0.clock.now());
        let changed = change(&mut edit)?;
        edit.apply_pending();
        Ok((changed, edit.before()))
    }

    /// Reads a backup's catalog. Fails if neither this process's keyring nor `own_keys` decrypts a key's secrets.
    pub fn read_saved(&self, saved: CatalogEdit, own_keys: Keyring) -> Result<Snapshot> {
        let snapshot = Snapshot::of(saved, &self.0.keyring.followed_by(own_keys));
        match snapshot
            .keys()
            .into_iter()
            .find(|key| key.secrets.iter().chain(&key.verify_token).any(|secret| secret.reveal().is_none()))
        {
            Some(key) => invalid(format!(
                "cannot decrypt the signing secret of the key {}: give the --secrets-key-file that the backup was made with",
                key.id
            )),
            None => Ok(snapshot),
        }
    }

    pub fn keyring(&self) -> &Keyring {
        &self.0.keyring
    }

    pub fn store(&self) -> &Store {
        &self.0.store
    }
}

fn not_found<T>(problem: impl Into<String>) -> Result<T> {
    Err(CatalogError::NotFound(problem.into()))
}

fn invalid<T>(problem: impl Into<String>) -> Result<T> {
    Err(CatalogError::Invalid(problem.into()))
}
