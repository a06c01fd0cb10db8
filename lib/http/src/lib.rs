//! What the routers of the public port share: keys, bodies, refusals, their description, and the server.

mod access;
mod body;
mod content;
mod cors;
mod credentials;
mod key_documents;
mod key_uses;
pub mod openapi;
mod public_keys;
mod query;
mod refusal;
mod refusal_log;
mod refused;
mod reply;
mod server;
mod shares;
mod transmissions;

use std::sync::{Arc, OnceLock};

pub use axum::body::Body;
pub use axum::response::Response;
use axum::routing::MethodRouter;
use hookmill_catalog::Catalog;
use hookmill_store::Collection;
use tokio_util::sync::CancellationToken;

use crate::access::RateLimits;
pub use crate::access::{Access, Need};
pub use crate::body::{Budget, Limits, ReadBody};
pub use crate::content::{Content, Sent};
pub use crate::credentials::KEY_PARAMETERS;
use crate::key_uses::KeyUses;
pub use crate::query::Query;
pub use crate::refusal::{Cause, Refusal};
use crate::refusal_log::RefusalLog;
use crate::refused::RefusedBudget;
pub use crate::refused::{HELD, KeptRequest};
pub use crate::reply::{Created, Message, STALE, json_response, marked_stale, message_response, serialized};
pub use crate::server::serve;
pub use crate::shares::{Pool, Share};

/// The state that every route of the public port needs.
pub struct PublicPort {
    catalog: Catalog,
    /// The port's public base URL, without a trailing slash.
    pub url: String,
    pub budget: Arc<Budget>,
    /// Set to the reason once the port has stopped accepting writes.
    closed: OnceLock<String>,
    rate_limits: RateLimits,
    refusals: RefusalLog,
    key_uses: KeyUses,
    key_deliveries: KeyUses,
    refused_budget: RefusedBudget,
}

impl PublicPort {
    pub fn new(catalog: Catalog, url: String, budget: Arc<Budget>) -> Self {
        let (closed, rate_limits, refusals, key_uses, key_deliveries, refused_budget) = Default::default();
        Self { catalog, url, budget, closed, rate_limits, refusals, key_uses, key_deliveries, refused_budget }
    }

    pub fn note_delivery(&self, access: &Access<'_>) {
        self.key_deliveries.record(&access.key.id);
    }

    /// Refuses every write from now on. It is for when accepted data could no longer be stored.
    pub fn close(&self, reason: String) {
        self.closed.get_or_init(|| reason);
    }

    pub fn is_closed(&self) -> bool {
        self.closed.get().is_some()
    }

    /// Builds the response to a refused request. Every refusal passes through here, so that it is counted and logged.
    pub fn refuse(&self, refusal: Refusal) -> Response {
        self.refusals.record(&refusal);
        refusal.into_response()
    }

    /// Makes `route` answer 405 to methods that it does not handle. `methods` becomes the `Allow` header.
    pub fn only<State: Clone + Send + Sync + 'static>(
        self: &Arc<Self>,
        methods: &'static str,
        route: MethodRouter<State>,
    ) -> MethodRouter<State> {
        let port = self.clone();
        route.fallback(async move || port.refuse(Cause::Method(methods).into()))
    }

    /// Periodically writes refusal counts and the keys' last uses to the store, and updates the bytes-in-flight gauge.
    pub async fn report(&self, shutdown: CancellationToken) {
        let report = async {
            loop {
                tokio::time::sleep(std::time::Duration::from_secs(1)).await;
                metrics::gauge!("hookmill_body_bytes_in_flight").set(self.budget.bytes_in_flight() as f64);
                let store = self.catalog.store();
                tokio::join!(
                    self.refusals.share(store),
                    self.key_uses.share(store, Collection::KeyUses),
                    self.key_deliveries.share(store, Collection::KeyDeliveries)
                );
            }
        };
        shutdown.run_until_cancelled(report).await;
    }
}
