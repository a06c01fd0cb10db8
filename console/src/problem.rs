//! Why a page, or a part of one, cannot be given.

use axum::response::{IntoResponse, Response};
use hookmill_admin::{Error, ErrorKind};
use http::StatusCode;
use maud::{Markup, Render, html};

use crate::view::page::{Page, Section};
use crate::view::parts::{Tone, notice};
use crate::view::text::{label_of, sentence};

pub type Result<T> = std::result::Result<T, Problem>;

#[derive(Debug)]
pub struct Problem(pub Error);

impl Problem {
    pub fn invalid(message: impl ToString) -> Self {
        Self(Error::invalid(message))
    }

    pub fn forbidden(message: &str) -> Self {
        Self(ErrorKind::Forbidden.because(message))
    }

    pub fn not_found(message: impl ToString) -> Self {
        Self(ErrorKind::NotFound.because(message))
    }

    pub fn status(&self) -> StatusCode {
        self.0.kind.status()
    }

    fn title(&self) -> &'static str {
        match self.0.kind {
            ErrorKind::Invalid | ErrorKind::TooLarge | ErrorKind::Unconfirmed => "That did not work",
            ErrorKind::Unauthorized | ErrorKind::Forbidden => "Refused",
            ErrorKind::NotFound => "Not found",
            ErrorKind::Conflict => "Not done",
            ErrorKind::TooMany => "Too much at once",
            ErrorKind::Unavailable => "A back end is not answering",
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

/// Renders the problem as a notice, which replaces the part of the page that failed.
impl Render for Problem {
    fn render(&self) -> Markup {
        let title = self.0.field.as_deref().map_or(self.title().into(), label_of);
        notice(Tone::Bad, html! { strong { (title) ": " } span.lines { (sentence(&self.0.message)) } })
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let content = html! { (self) p { a href="/" { "Go to the overview" } } };
        Page::new(Section::None, self.title(), content).status(self.status()).into_response()
    }
}
