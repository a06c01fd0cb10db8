//! The operators' pages: rendered here, with nothing loaded from elsewhere, and usable without JavaScript.
//!
//! All data comes through `Ops`. Every request passes `gate`, so a page never decides who may see it.

mod chosen;
mod fault;
mod gate;
mod guard;
mod jobs;
mod pages;
mod params;
mod problem;
mod session;
mod view;
mod visit;

use std::net::SocketAddr;
use std::sync::Arc;

use hookmill_ops::{Monitor, Ops};

use crate::jobs::Jobs;
use crate::session::Sessions;

pub struct ConsoleSettings {
    /// Where the admin port is bound.
    pub listen: SocketAddr,
    pub admin_token: Option<String>,
    /// What senders put before a path, without a final slash.
    pub public_url: String,
}

struct Console {
    ops: Ops,
    monitor: Monitor,
    jobs: Jobs,
    sessions: Sessions,
    public_url: String,
}

/// Every route of the admin port but the probes and the metrics. It needs `ConnectInfo<SocketAddr>`.
pub fn router(ops: Ops, monitor: Monitor, settings: ConsoleSettings) -> axum::Router {
    let ConsoleSettings { listen, admin_token, public_url } = settings;
    if admin_token.is_none() && !listen.ip().is_loopback() {
        tracing::info!("with no --admin-token-file, the console answers on loopback only");
    }
    let sessions = Sessions::new(admin_token.as_deref());
    let console = Arc::new(Console { ops, monitor, jobs: Jobs::default(), sessions, public_url });
    pages::routes().layer(axum::middleware::from_fn_with_state(console, gate::pass))
}
