//! The admin port: probes and metrics, which anyone who reaches it may read, and behind them the console.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use hookmill_console::ConsoleSettings;
use hookmill_ingest_gateway::Gateway;
use hookmill_ops::{Monitor, Ops};
use hookmill_queue::Membership;
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::settings::{Settings, read_secret};

#[derive(Clone)]
pub struct Readiness {
    pub gateway: Option<Arc<Gateway>>,
    pub memberships: Vec<Arc<Membership>>,
    pub shutdown: CancellationToken,
}

impl Readiness {
    async fn answer(self) -> (StatusCode, &'static str) {
        let problem = if self.shutdown.is_cancelled() {
            "draining\n"
        } else if !self.memberships.iter().all(|membership| membership.has_joined()) {
            "a worker has not joined its group\n"
        } else if let Some(gateway) = &self.gateway
            && !gateway.is_ready().await
        {
            "the gateway cannot publish\n"
        } else {
            return (StatusCode::OK, "ready\n");
        };
        (StatusCode::SERVICE_UNAVAILABLE, problem)
    }
}

pub fn serve(
    listener: TcpListener,
    settings: &Settings,
    ops: &Ops,
    monitor: Monitor,
    exporter: PrometheusHandle,
    readiness: Readiness,
) -> anyhow::Result<impl Future<Output = std::io::Result<()>> + use<>> {
    let admin_token = settings.admin_token_file.as_deref().map(read_secret).transpose()?;
    let console = ConsoleSettings { listen: listener.local_addr()?, admin_token, public_url: settings.public_url() };
    let router = Router::new()
        .route("/healthz", get(async || "alive\n"))
        .route("/readyz", get(move || readiness.answer()))
        .route("/metrics", get(async move || ([(CONTENT_TYPE, "text/plain; version=0.0.4")], exporter.render())))
        .fallback_service(hookmill_console::router(ops.clone(), monitor, console));
    Ok(axum::serve(listener, router.into_make_service_with_connect_info::<SocketAddr>()).into_future())
}
