//! The operators' pages.

use std::net::SocketAddr;

use hookmill_ops::{Monitor, Ops};

pub struct ConsoleSettings {
    /// Where the admin port is bound.
    pub listen: SocketAddr,
    pub admin_token: Option<String>,
    /// What senders put before a path, without a final slash.
    pub public_url: String,
}

/// Every route of the admin port but the probes and the metrics. It needs `ConnectInfo<SocketAddr>`.
pub fn router(_ops: Ops, _monitor: Monitor, _settings: ConsoleSettings) -> axum::Router {
    axum::Router::new()
}
