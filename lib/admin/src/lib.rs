//! What operators can do. Each use case is one type: its fields are the request, and it names its response, its route
//! and the role that it needs.
//!
//! The command line, `/api/v1` and the console all go through [`Caller::call`], so none of them decides who may do
//! what.

pub mod apps;
mod auth;
pub mod backup;
mod caller;
pub mod config;
pub mod connectors;
pub mod deliveries;
pub mod destinations;
pub mod drafts;
mod endpoints;
mod error;
pub mod events;
pub mod fault;
pub mod feed;
pub mod fields;
pub mod history;
pub mod jobs;
pub mod key_options;
pub mod keys;
pub mod letters;
mod openapi;
pub mod refused;
mod selection;
pub mod status;
pub mod tokens;
mod use_case;
mod values;

use std::sync::Arc;

pub use hookmill_catalog::{Principal, Role};
use hookmill_http::Budget;
pub use hookmill_ops::{InputFile, InputFiles, noun_for};
use hookmill_ops::{Monitor, Ops};

pub use crate::auth::SESSION_SECONDS;
pub use crate::caller::{Caller, Via};
pub use crate::endpoints::{ENDPOINTS, Endpoint};
pub use crate::error::{Error, ErrorKind, Result};
pub use crate::openapi::openapi;
pub use crate::selection::{DeliverySelection, LetterSelection, Selection, conditions};
pub use crate::use_case::{Download, Reply, Response, Route, UseCase};
pub use crate::values::{Limit, Span, Time};

pub struct Settings {
    /// The base URL that senders call, without a trailing slash.
    pub public_url: String,
    /// Has the limit on a body's size.
    pub budget: Arc<Budget>,
    /// The token from `--admin-token-file`.
    pub admin_token: Option<String>,
    /// The text of the embedded back end's own `secrets.key`, if it has one. A backup takes it along.
    pub own_secrets_keys: String,
}

pub struct Admin {
    ops: Ops,
    monitor: Monitor,
    settings: Settings,
    auth: auth::State,
    jobs: jobs::LocalJobs,
}

impl Admin {
    pub fn new(ops: Ops, monitor: Monitor, settings: Settings) -> Arc<Self> {
        Arc::new(Self { ops, monitor, settings, auth: auth::State::default(), jobs: jobs::LocalJobs::default() })
    }

    pub fn public_url(&self) -> &str {
        &self.settings.public_url
    }
}
