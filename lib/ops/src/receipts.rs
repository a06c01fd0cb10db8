//! What became of a delivery.

use std::time::{Duration, Instant};

use futures::future::try_join_all;
use hookmill_model::{DeliveryState, DeliveryStatus, EventId, Receipt, Scope};

use crate::{App, Ops, Result};

const IDS_PER_READ: usize = 1024;

/// An event that a delivery gave.
pub struct DeliveredEvent {
    pub id: EventId,
    /// Whether another delivery or write had already stored an event with this id.
    pub is_duplicate: bool,
}

impl Ops {
    pub(crate) async fn delivery_status_in(&self, scope: Scope, receipt: Receipt) -> Result<DeliveryStatus> {
        let read = |receipts: Vec<_>| async move { Ok(self.store.delivery_statuses(&receipts).await?) };
        self.receipt_reads.get((scope, receipt), read).await
    }

    /// Finds a delivery's status in any channel of its app. Returns None if its data was deleted or has expired.
    pub async fn delivery_status(&self, receipt: Receipt) -> Result<Option<(Scope, DeliveryStatus)>> {
        let Some(app) = self.snapshot().app(receipt.app()).cloned() else { return Ok(None) };
        let delivery_statuses = try_join_all(app.scopes().map(|scope| self.delivery_status_in(scope, receipt))).await?;
        let found = app
            .scopes()
            .zip(delivery_statuses)
            .max_by_key(|(_, delivery_status)| delivery_status.state() != DeliveryState::Pending);
        Ok(found.filter(|(_, delivery_status)| self.is_kept(&app, receipt, delivery_status)))
    }

    pub(crate) fn is_kept(&self, app: &App, receipt: Receipt, delivery_status: &DeliveryStatus) -> bool {
        match delivery_status.state() {
            DeliveryState::Dead | DeliveryState::Partial => true,
            // Without an outcome, only the time of receipt distinguishes a pending delivery from a deleted one.
            DeliveryState::Pending if receipt.received_at() <= app.emptied_at() => false,
            _ => receipt.received_at().max(delivery_status.replayed_at) >= self.kept_since(app),
        }
    }

    /// Waits up to 8 s for a delivery that was just accepted to have an outcome.
    pub async fn await_outcome(self, receipt: Receipt) -> Option<DeliveryStatus> {
        const MAX_WAIT: Duration = Duration::from_secs(8);
        const RETRY_INTERVAL: Duration = Duration::from_millis(100);
        let started = Instant::now();
        let wait = async {
            loop {
                self.fresh(Some(receipt.app())).await;
                match self.delivery_status(receipt).await {
                    Ok(Some((_, delivery_status))) if delivery_status.state() != DeliveryState::Pending => {
                        return delivery_status;
                    }
                    _ => tokio::time::sleep(RETRY_INTERVAL.min(started.elapsed())).await,
                }
            }
        };
        tokio::time::timeout(MAX_WAIT, wait).await.ok()
    }

    /// Returns the delivery's events in the order of its items.
    pub async fn delivered_events(
        &self,
        scope: Scope,
        receipt: Receipt,
        delivery_status: &DeliveryStatus,
    ) -> Result<Vec<DeliveredEvent>> {
        let ids = Vec::from_iter(delivery_status.stored.values().map(|id| (scope, EventId::from(id.clone()))));
        let mut events = Vec::with_capacity(ids.len());
        for ids in ids.chunks(IDS_PER_READ) {
            events.extend(self.store.look_up_claims(ids).await?.into_iter().map(|found| DeliveredEvent {
                id: found.id,
                is_duplicate: found.claim.is_some_and(|claim| claim.was_taken_before(receipt)),
            }));
        }
        Ok(events)
    }
}
