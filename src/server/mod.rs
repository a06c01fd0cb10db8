//! A server: some of the stages, the admin port, and their orderly end.

mod admin;
mod first_run;
pub mod metrics;
mod readiness;
pub mod workers;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::FutureExt;
use hookmill_http::PublicPort;
use hookmill_ingest_gateway::{Gateway, Spool};
use hookmill_ops::{Monitor, OpsError, Snapshot};
use hookmill_queue::{FolderLock, Group, Membership, QueueError};
use hookmill_sink::TopicRetention;
use hookmill_store::{Store, StoreError};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::readiness::Readiness;
use self::workers::Workers;
use crate::backends::{Backends, Prepare};
use crate::folder::make_private;
use crate::settings::{Settings, read_secret};

/// How long the start waits for the store, or with a spool for Kafka, before taking deliveries without it.
const START_PATIENCE: Duration = Duration::from_secs(3);
const CONTINUITY_INTERVAL: Duration = Duration::from_secs(5);
/// File descriptors kept for everything but senders' connections.
const RESERVED_FILES: u64 = 768;
const LISTEN_BACKLOG: u32 = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stages {
    All,
    Gateway,
    Converter,
    Sink,
    Forwarder,
}

impl Stages {
    fn groups(self) -> &'static [Group] {
        match self {
            Self::All => &Group::ALL,
            Self::Gateway | Self::Forwarder => &[],
            Self::Converter => &[Group::Converter],
            Self::Sink => &[Group::Sink],
        }
    }

    fn prepare(self) -> Prepare {
        if self == Self::All { Prepare::Everything } else { Prepare::Nothing }
    }
}

pub async fn run(settings: &Settings, stages: Stages) -> anyhow::Result<()> {
    let is_embedded = settings.cluster()?.is_none();
    ensure!(
        stages == Stages::All || !is_embedded,
        "a single stage needs --kafka and --scylla; `hookmill serve` runs without them"
    );
    let (exporter, shutdown) = (metrics::install()?, on_signal()?);
    let backends = Backends::open(settings, stages.prepare()).await?;
    let _lock = is_embedded.then(|| FolderLock::take(&settings.data_dir)).transpose()?;

    let has_gateway = matches!(stages, Stages::All | Stages::Gateway);
    let spool = match settings.spool_dir.as_ref().filter(|_| has_gateway) {
        Some(folder) => {
            ensure!(
                !is_embedded,
                "--spool-dir is for the cluster back end: the embedded queue is on this disk already"
            );
            make_private(folder, &[hookmill_queue::FILE])?;
            Some(Spool::open(folder, settings.spool_max, backends.queue.clone()).await?)
        }
        None => None,
    };
    if has_gateway {
        check_secrets(&backends.catalog.snapshot())?;
    }
    let budget = settings.budget();
    let check_topics = async || {
        let max_body_bytes = backends.check_topics(settings, stages.prepare()).await?;
        if max_body_bytes < settings.max_body_bytes() && has_gateway {
            tracing::warn!(
                max_body_bytes,
                "the topics cannot carry the usual largest body, so the limit is lowered to fit"
            );
        }
        budget.lower_max_body(max_body_bytes);
        Ok(())
    };
    let are_topics_fit =
        if spool.is_some() { passes_in_time(check_topics()).await? } else { check_topics().await.map(|()| true)? };
    let is_checked = are_topics_fit && passes_in_time(backends.ops.check_continuity()).await?;

    // Whatever is in `tasks` ends only if it fails or is told to.
    let (mut tasks, finish) = (JoinSet::<anyhow::Result<()>>::new(), CancellationToken::new());
    let admin_listener = listen(settings.admin_listen, "--admin-listen")?;
    let listener = has_gateway.then(|| listen(settings.listen, "--listen")).transpose()?;
    // With port 0, only the listener knows the address.
    let settings = &settings.listening_on(listener.as_ref().map_or(Ok(settings.listen), TcpListener::local_addr)?);
    let (workers, monitor) = (Workers::new(&backends, stages.groups()), Monitor::new(backends.ops.clone()));
    let admin_token = settings.admin_token_file.as_deref().map(read_secret).transpose()?;
    let admin = backends.admin(settings, monitor.clone(), budget.clone(), admin_token)?;
    if has_gateway {
        first_run::welcome(settings, &backends.ops, &admin, admin_listener.local_addr()?).await?;
    }
    let (port, ops) = (
        Arc::new(PublicPort::new(backends.catalog.clone(), settings.public_url(), budget.clone())),
        backends.ops.clone(),
    );
    let await_outcome = Box::new(move |receipt| ops.clone().await_outcome(receipt).boxed());
    let gateway =
        has_gateway.then(|| Arc::new(Gateway::new(port.clone(), backends.queue.clone(), spool.clone(), await_outcome)));
    let serving = match listener.zip(gateway.clone()) {
        Some((listener, gateway)) => {
            let awaited = if is_embedded { workers.memberships() } else { Vec::new() };
            Some(start_gateway(listener, port, gateway, settings, &backends, awaited, &shutdown)?)
        }
        None => None,
    };
    let readiness =
        Readiness::new(gateway, workers.memberships(), (!is_embedded).then(|| backends.ops.clone()), shutdown.clone());
    tracing::info!(console = format!("http://{}", admin_listener.local_addr()?), "serving the console");
    tokio::spawn(admin::serve(
        admin_listener,
        settings,
        admin.clone(),
        backends.ops.clone(),
        exporter.clone(),
        readiness,
    )?);
    tokio::spawn(admin.take_over_jobs());
    tokio::spawn(backends.catalog.clone().follow_changes(finish.clone()));
    tokio::spawn(metrics::watch(backends.ops.clone(), monitor, exporter));

    let supervise = async {
        if !are_topics_fit {
            until_passed(&check_topics).await?;
        }
        if let Some(spool) = spool {
            let drain = spool.drain(finish.clone());
            tasks.spawn(async { Ok(drain.await?) });
        }
        if !is_checked {
            until_passed(async || backends.ops.check_continuity().await).await?;
        }
        workers.start(
            &mut tasks,
            Some(TopicRetention {
                processed: settings.keep_processed,
                deliveries: settings.keep_deliveries,
                unconsumed: settings.keep_unconsumed,
            }),
            &finish,
        );
        if matches!(stages, Stages::All | Stages::Forwarder) {
            tasks.spawn(hookmill_forwarder::run(backends.ops.clone(), finish.clone()).map(Ok));
        }
        let watch_continuity = async {
            loop {
                tokio::time::sleep(CONTINUITY_INTERVAL).await;
                // A damaged store does not end the server: the gateway refuses requests and keeps reporting why.
                if backends.store.damage().is_none() {
                    passes(backends.ops.check_continuity().await)
                        .or_else(|unfit| backends.store.damage().map(|_| false).ok_or(unfit))?;
                }
            }
        };
        tokio::select! {
            Some(ended) = tasks.join_next() => ended?,
            failed = watch_continuity => failed,
        }
    };
    let ended = shutdown.run_until_cancelled(supervise).await.unwrap_or(Ok(()));

    tracing::info!("draining");
    shutdown.cancel();
    if let Some(serving) = serving {
        serving.await?;
        if stages == Stages::All && ended.is_ok() {
            backends.ops.fresh(None).await;
        }
    }
    finish.cancel();
    let drained = tokio::time::timeout(Duration::from_secs(10), tasks.join_all()).await;
    if is_embedded && ended.is_ok() && backends.store.damage().is_none() {
        // The final end offsets are recorded, so that even a copy of queue.db from just before the stop is detected as
        // outdated.
        passes(backends.ops.check_continuity().await)?;
    }
    ended.and(drained.unwrap_or_default().into_iter().collect())
}

/// Catches a wrong secrets key file, with which a gateway would refuse every signed delivery. A single unreadable
/// secret affects only its own key.
fn check_secrets(snapshot: &Snapshot) -> anyhow::Result<()> {
    let now = hookmill_clock::now();
    let secrets = snapshot
        .keys()
        .into_iter()
        .filter(|key| key.expires_at.is_none_or(|end| end > now))
        .filter_map(|key| Some((key, key.secrets(now).next()?)));
    let (readable, unreadable): (Vec<_>, Vec<_>) = secrets.partition(|(_, secret)| secret.reveal().is_some());
    if unreadable.is_empty() {
        return Ok(());
    }
    let problem = format!(
        "cannot decrypt the signing secrets of the keys {}: give the --secrets-key-file (or put back the folder's secrets.key) that they were stored with, or \
         set them again with `hookmill key set-secret ID --overlap 0s`",
        Vec::from_iter(unreadable.iter().map(|(key, _)| &*key.id)).join(", ")
    );
    ensure!(!readable.is_empty(), problem);
    tracing::error!("{problem}");
    Ok(())
}

async fn passes_in_time(check: impl Future<Output = Result<(), OpsError>>) -> anyhow::Result<bool> {
    passes(tokio::time::timeout(START_PATIENCE, check).await.unwrap_or(Err(OpsError::Failed("no answer".into()))))
}

async fn until_passed(check: impl AsyncFn() -> Result<(), OpsError>) -> anyhow::Result<()> {
    while !passes(check().await)? {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}

/// Returns false if a check failed because of an outage, and an error if the back ends are unfit to run on.
fn passes(checked: Result<(), OpsError>) -> anyhow::Result<bool> {
    match checked {
        Ok(()) => Ok(true),
        Err(OpsError::Queue(unfit @ QueueError::Misconfigured(_))) => Err(unfit.into()),
        Err(OpsError::Store(
            unfit @ (StoreError::NewerSchema(_) | StoreError::Damaged(_) | StoreError::Misconfigured(_)),
        )) => Err(unfit.into()),
        Err(error) => {
            tracing::warn!(%error, "could not check the topics and the store");
            Ok(false)
        }
    }
}

fn on_signal() -> anyhow::Result<CancellationToken> {
    let shutdown = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signal, shutdown) = (signal(kind)?, shutdown.clone());
        tokio::spawn(async move {
            signal.recv().await;
            shutdown.cancel();
        });
    }
    Ok(shutdown)
}

fn listen(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(LISTEN_BACKLOG)
    };
    bind().with_context(|| format!("could not listen on {address} ({flag})"))
}

/// Starts the gateway, which accepts requests only once the `awaited` workers have joined their groups.
fn start_gateway(
    listener: TcpListener,
    port: Arc<PublicPort>,
    gateway: Arc<Gateway>,
    settings: &Settings,
    backends: &Backends,
    awaited: Vec<Arc<Membership>>,
    shutdown: &CancellationToken,
) -> anyhow::Result<tokio::task::JoinHandle<()>> {
    let files = rlimit::increase_nofile_limit(settings.max_connections as u64 + 2 * RESERVED_FILES)?;
    let max_connections = settings.max_connections.min(files.saturating_sub(RESERVED_FILES).max(files / 4) as usize);
    if backends.kafka.is_none() {
        tokio::spawn(close_when_damaged(port.clone(), backends.store.clone()));
    }
    tracing::info!(url = format!("http://{}", settings.listen), max_connections, "taking webhooks");

    let mut description = hookmill_event_api::new_description();
    hookmill_ingest_gateway::describe(&mut description);
    hookmill_event_api::describe(&mut description);
    let event_api = hookmill_event_api::router(port.clone(), backends.ops.clone(), description.finish());
    let router = hookmill_ingest_gateway::router(gateway.clone()).merge(event_api);
    let serve = hookmill_http::serve(listener, port.clone(), router, max_connections, shutdown.clone());
    let shutdown = shutdown.clone();
    tokio::spawn(async move { tokio::join!(gateway.is_ready(), port.report(shutdown)) });
    Ok(tokio::spawn(async move {
        let _joined = tokio::time::timeout(START_PATIENCE, workers::until_joined(&awaited)).await;
        serve.await;
    }))
}

async fn close_when_damaged(port: Arc<PublicPort>, store: Store) {
    loop {
        if let Some(damage) = store.damage() {
            tracing::error!("accepting nothing more, since {damage}");
            return port.close(damage.to_string());
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
