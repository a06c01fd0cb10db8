//! Whether a load balancer should send this server requests.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use hookmill_ingest_gateway::Gateway;
use hookmill_model::Millis;
use hookmill_ops::Ops;
use hookmill_queue::Membership;
use tokio_util::sync::CancellationToken;

/// Exceeds the interval at which a server that can reach the queue records that in the store.
const SILENCE: Duration = Duration::from_secs(15);
const STORE_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Readiness {
    gateway: Option<Arc<Gateway>>,
    memberships: Vec<Arc<Membership>>,
    /// This is None for the embedded back end.
    ops: Option<Ops>,
    shutdown: CancellationToken,
    others: Arc<Mutex<Others>>,
}

/// What is known of the other servers since this one last reached the queue.
#[derive(Default)]
struct Others {
    reached_at: Option<Millis>,
    heard_from: Option<Instant>,
}

impl Others {
    fn reach_the_queue(&mut self, reached_at: Millis, now: Instant) -> bool {
        if self.reached_at.replace(reached_at).is_some_and(|before| before != reached_at) {
            self.heard_from = Some(now);
        }
        self.heard_from.is_some_and(|heard| now - heard < SILENCE)
    }
}

impl Readiness {
    pub fn new(
        gateway: Option<Arc<Gateway>>,
        memberships: Vec<Arc<Membership>>,
        ops: Option<Ops>,
        shutdown: CancellationToken,
    ) -> Self {
        Self { gateway, memberships, ops, shutdown, others: Arc::default() }
    }

    pub async fn answer(self) -> (StatusCode, &'static str) {
        let problem = if self.shutdown.is_cancelled() {
            "draining\n"
        } else if let Some(gateway) = &self.gateway
            && !gateway.is_ready().await
        {
            if self.is_as_good_as_any().await {
                return (StatusCode::OK, "ready for reads only: no server reaches the queue\n");
            }
            "the gateway cannot publish\n"
        } else if !self.memberships.iter().all(|membership| membership.has_joined()) {
            "a worker has not joined its group\n"
        } else {
            *self.others.lock().expect("no panic while it is held") = Others::default();
            return (StatusCode::OK, "ready\n");
        };
        (StatusCode::SERVICE_UNAVAILABLE, problem)
    }

    /// Whether the other servers cannot reach the queue either. Taking them all out of the load balancer would then
    /// only stop reads too.
    async fn is_as_good_as_any(&self) -> bool {
        let Some(ops) = &self.ops else { return false };
        let Ok(Ok(reached_at)) = tokio::time::timeout(STORE_PATIENCE, ops.queue_reached_at()).await else {
            return false;
        };
        !self.others.lock().expect("no panic while it is held").reach_the_queue(reached_at, Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn others_reach_the_queue_only_while_their_note_keeps_changing() {
        let (mut others, start) = (Others::default(), Instant::now());
        let seen = [(0, 7), (5, 7), (10, 8), (20, 8), (30, 8)]
            .map(|(second, note)| others.reach_the_queue(note, start + Duration::from_secs(second)));
        assert_eq!(seen, [false, false, true, true, false]);
    }
}
