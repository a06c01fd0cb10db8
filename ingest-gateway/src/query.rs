//! A request's query parameters.

use std::borrow::Cow;

use hookmill_proto::quote;

use crate::{Cause, Refusal};

#[derive(Clone, Copy)]
pub struct Query<'a>(pub &'a str);

impl<'a> Query<'a> {
    pub fn of(uri: &'a http::Uri) -> Self {
        Self(uri.query().unwrap_or_default())
    }

    pub fn pairs(self) -> form_urlencoded::Parse<'a> {
        form_urlencoded::parse(self.0.as_bytes())
    }

    pub fn get(self, name: &str) -> Option<Cow<'a, str>> {
        self.pairs().find(|(found, _)| found == name).map(|(_, value)| value)
    }

    /// The error of `read` continues a sentence that starts with the parameter's name.
    pub fn parsed<T>(self, name: &str, read: impl FnOnce(&str) -> Result<T, String>) -> Result<Option<T>, Cause> {
        self.get(name)
            .map(|value| read(&value).map_err(|problem| Cause::Invalid(format!("`{name}` {problem}"))))
            .transpose()
    }

    pub fn flag(self, name: &str, default: bool) -> Result<bool, Refusal> {
        let read = |text: &str| {
            text.to_ascii_lowercase().parse().map_err(|_| format!("is {}, expected true or false", quote(text)))
        };
        Ok(self.parsed(name, read)?.unwrap_or(default))
    }
}
