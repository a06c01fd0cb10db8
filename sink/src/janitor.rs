//! The chores that keep disks from filling. One sink does them; it does no harm if two do.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use hookmill_catalog::Catalog;
use hookmill_proto::{AppId, Millis, now};
use hookmill_queue::{Group, Membership, Outage, Queue};
use hookmill_store::Store;
use tokio_util::sync::CancellationToken;

const TICK: Duration = Duration::from_secs(1);
const MAX_TRIM_INTERVAL: Duration = Duration::from_secs(60);
const MAX_EXPIRY_INTERVAL: Duration = Duration::from_secs(3600);

/// By then no batch that began before a deletion is still being written.
const PURGE_AFTER_MS: Millis = 120_000;

pub struct Janitor {
    pub store: Store,
    pub queue: Queue,
    pub catalog: Catalog,
    pub keep_processed: Duration,
}

impl Janitor {
    pub async fn run(self, membership: Arc<Membership>, shutdown: CancellationToken) {
        let trims = async {
            loop {
                wait_for_turn((self.keep_processed / 10).clamp(TICK, MAX_TRIM_INTERVAL), &membership).await;
                report("trim the topics", self.trim().await).await;
            }
        };
        let sweeps = async {
            let mut expired = HashMap::default();
            loop {
                wait_for_turn(TICK, &membership).await;
                report("remove old rows", self.sweep(&mut expired).await).await;
            }
        };
        shutdown.run_until_cancelled(futures::future::join(trims, sweeps)).await;
    }

    async fn trim(&self) -> Result<(), Outage> {
        for group in Group::ALL {
            self.queue.trim(group, now().saturating_sub_unsigned(self.keep_processed.as_millis() as u64)).await?;
        }
        Ok(())
    }

    async fn sweep(&self, expired: &mut HashMap<AppId, Instant>) -> Result<(), Outage> {
        for app in self.catalog.snapshot().apps_ever() {
            for (scope, _) in app.abandoned_scopes().filter(|(_, at)| at + PURGE_AFTER_MS < now()) {
                self.store.purge(scope).await?;
                self.catalog
                    .edit(|edit| {
                        edit.forget_scope(scope);
                        Ok(())
                    })
                    .await?;
            }
            let Some(retention_ms) = app.retention_ms else { continue };
            let interval = Duration::from_millis(retention_ms.unsigned_abs() / 10).min(MAX_EXPIRY_INTERVAL);
            if expired.get(&app.id).is_none_or(|last| last.elapsed() > interval) {
                // The latest setting, since a long sweep of other apps may have outlasted a change.
                if let Some(app) = self.catalog.refresh().await?.app(app.id) {
                    for scope in app.scopes() {
                        self.store.expire(scope, app.kept_since()).await?;
                    }
                }
                expired.insert(app.id, Instant::now());
            }
        }
        Ok(())
    }
}

async fn wait_for_turn(interval: Duration, membership: &Membership) {
    tokio::time::sleep(interval).await;
    while !membership.leads() {
        tokio::time::sleep(TICK).await;
    }
}

async fn report(chore: &'static str, done: Result<(), Outage>) {
    if let Err(error) = done {
        tracing::warn!(%error, "could not {chore}");
        tokio::time::sleep(10 * TICK).await;
    }
}
