//! The gateway: it authenticates a delivery, checks its signature, tags it and publishes it. It converts nothing.
//!
//! A 2xx follows the queue's acknowledgement, never a local enqueue.

mod routes;
mod segment_api;
mod spool;
mod webhooks;

use std::sync::Arc;

use futures::future::BoxFuture;
use hookmill_http::PublicPort;
use hookmill_model::{DeliveryStatus, Receipt};
use hookmill_queue::{PublishMode, Queue};

pub use crate::routes::{describe, router};
pub use crate::spool::Spool;

/// A callback that waits a few seconds for a delivery's outcome, so that the gateway need not read the store itself.
pub type AwaitOutcome = Box<dyn Fn(Receipt) -> BoxFuture<'static, Option<DeliveryStatus>> + Send + Sync>;

pub struct Gateway {
    port: Arc<PublicPort>,
    queue: Queue,
    spool: Option<Spool>,
    await_outcome: AwaitOutcome,
    intake: webhooks::Intake,
}

impl Gateway {
    pub fn new(port: Arc<PublicPort>, queue: Queue, spool: Option<Spool>, await_outcome: AwaitOutcome) -> Self {
        Self { port, queue, spool, await_outcome, intake: webhooks::Intake::default() }
    }

    /// Whether a delivery would be accepted now.
    pub async fn is_ready(&self) -> bool {
        !self.port.is_closed()
            && match &self.spool {
                Some(spool) => spool.has_room() || self.queue.check_publishing(PublishMode::Patient).await.is_ok(),
                None => self.queue.check_publishing(PublishMode::Prompt).await.is_ok(),
            }
    }
}
