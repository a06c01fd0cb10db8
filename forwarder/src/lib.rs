//! The forwarder: it reads the feed for each destination, and sends every change at least once.
//!
//! Each destination belongs to one forwarder at a time, so its rate and concurrency limits hold across the cluster. If
//! two forwarders overlap briefly, the destination only gets some changes twice.

mod backoff;
mod members;
mod source;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use hookmill_catalog::Destination;
use hookmill_model::Scope;
use hookmill_ops::Ops;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::members::Members;

const TICK: Duration = Duration::from_millis(250);
const OUTAGE_PAUSE: Duration = Duration::from_secs(2);

struct Running {
    destination: Arc<Destination>,
    scope: Scope,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

async fn forward(ops: Ops, destination: Arc<Destination>, scope: Scope, stop: CancellationToken) {
    while !stop.is_cancelled()
        && let Err(error) = worker::run(&ops, destination.clone(), scope, &stop).await
    {
        tracing::warn!(app = destination.app, destination = destination.name, %error, "could not forward, and will try again");
        stop.run_until_cancelled(tokio::time::sleep(OUTAGE_PAUSE)).await;
    }
}

/// Forwards to this process's share of the destinations until `shutdown`.
///
/// Boxed so that it is compiled here, and not with the binary, which is optimised for size.
pub fn run(ops: Ops, shutdown: CancellationToken) -> futures::future::BoxFuture<'static, ()> {
    Box::pin(supervise(ops, shutdown))
}

async fn supervise(ops: Ops, shutdown: CancellationToken) {
    let (mut members, mut running) =
        (Members::new(ops.store().clone(), ops.queue().is_embedded()), HashMap::<u64, Running>::default());
    while shutdown.run_until_cancelled(members.keep_up()).await.is_some() {
        let snapshot = ops.snapshot();
        let own = snapshot.destinations.values().filter(|it| !it.is_paused && members.is_own(it.id));
        let wanted =
            HashMap::from_iter(own.filter_map(|it| Some((it.id, (it, snapshot.app(it.app)?.scope(&it.channel)?)))));
        running.retain(|id, old| {
            if wanted
                .get(id)
                .is_none_or(|(destination, scope)| !Arc::ptr_eq(destination, &old.destination) || *scope != old.scope)
            {
                old.stop.cancel();
            }
            !old.task.is_finished()
        });
        for (id, (destination, scope)) in wanted {
            running.entry(id).or_insert_with(|| {
                let stop = shutdown.child_token();
                let task = tokio::spawn(forward(ops.clone(), destination.clone(), scope, stop.clone()));
                Running { destination: destination.clone(), scope, stop, task }
            });
        }
        metrics::gauge!("hookmill_assigned_destinations").set(running.len() as f64);
        shutdown.run_until_cancelled(tokio::time::sleep(TICK)).await;
    }
    futures::future::join_all(running.into_values().map(|running| running.task)).await;
    members.leave().await;
}
