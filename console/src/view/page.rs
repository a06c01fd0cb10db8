//! A page's own content, before the frame is put around it.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use maud::Markup;

use super::text::plain;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Section {
    None,
    Overview,
    Letters,
    Deliveries,
    Jobs,
    Events,
    Destinations,
    Connectors,
    Apps,
    History,
    Settings,
}

/// A page's content. `frame::around` renders it later, once the visitor is known.
#[derive(Clone)]
pub struct Page {
    pub(super) section: Section,
    pub(super) title: String,
    pub(super) lead: Option<Markup>,
    pub(super) actions: Option<Markup>,
    pub(super) content: Markup,
    pub(super) status: StatusCode,
    pub(super) reloads: bool,
}

impl Page {
    pub fn new(section: Section, title: impl AsRef<str>, content: Markup) -> Self {
        let title = plain(title.as_ref());
        Self { section, title, lead: None, actions: None, content, status: StatusCode::OK, reloads: false }
    }

    /// The line under the heading.
    pub fn lead(self, lead: impl maud::Render) -> Self {
        Self { lead: Some(lead.render()), ..self }
    }

    pub fn actions(self, actions: Markup) -> Self {
        Self { actions: Some(actions), ..self }
    }

    pub fn status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    /// Whether it reloads itself in a browser without JavaScript.
    pub fn reloads(self, reloads: bool) -> Self {
        Self { reloads, ..self }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self)).into_response()
    }
}
