//! A request's query parameters.

use std::borrow::Cow;

use hookmill_proto::quote;

use crate::openapi::Parameter;
use crate::{Cause, KEY_PARAMETERS, Refusal};

const MAX_NAME_BYTES: usize = 32;

#[derive(Clone, Copy)]
pub struct Query<'a>(pub &'a str);

impl<'a> Query<'a> {
    pub fn of(uri: &'a http::Uri) -> Self {
        Self(uri.query().unwrap_or_default())
    }

    /// Splits the query into fields. It tolerates `&amp;` in a URL copied from HTML, and a second `?` from senders that
    /// append `?a=b` to a URL that already has a query.
    fn fields(self) -> impl Iterator<Item = &'a str> {
        self.0.split('&').flat_map(|field| {
            let field = field.trim_start_matches("amp;").trim_start_matches("amp%3B");
            field.splitn(if field.contains('?') && is_for_hookmill(field) { 2 } else { 1 }, '?')
        })
    }

    pub fn pairs(self) -> impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)> {
        self.fields().flat_map(|field| form_urlencoded::parse(field.as_bytes()))
    }

    /// Returns a webhook's query without the parameters that are meant for Hookmill.
    pub fn senders_own(self) -> String {
        Vec::from_iter(self.fields().filter(|field| !field.is_empty() && !is_for_hookmill(field))).join("&")
    }

    pub fn get(self, name: &str) -> Option<Cow<'a, str>> {
        self.pairs().find(|(found, _)| found == name).map(|(_, value)| value)
    }

    /// Refuses a likely misspelling of one of `parameters`, since ignoring it could widen a query or switch channels.
    pub fn check_spelling(self, parameters: &[Parameter]) -> Result<(), Cause> {
        let names = || parameters.iter().map(|parameter| parameter.name);
        for (found, _) in
            self.pairs().filter(|(found, _)| names().all(|name| name != found) && found.len() <= MAX_NAME_BYTES)
        {
            let plain = found.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "");
            if let Some(name) = names().find(|name| strsim::osa_distance(&plain, &name.to_ascii_lowercase()) <= 1) {
                return Err(Cause::Invalid(format!("there is no parameter {}: did you mean `{name}`?", quote(&found))));
            }
        }
        Ok(())
    }

    /// Parses a parameter, if present. An error from `read` must continue a sentence that starts with its name.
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

fn is_for_hookmill(field: &str) -> bool {
    let name =
        percent_encoding::percent_decode_str(field.split_once('=').map_or(field, |(name, _)| name)).decode_utf8_lossy();
    KEY_PARAMETERS.contains(&&*name) || matches!(&*name, "channel" | "wait")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mangled_query_reads_as_it_was_meant() {
        let query = Query("accessKey=k?from=a?b&amp;amp;channel=web&n=1");
        assert_eq!(["accessKey", "channel"].map(|name| query.get(name).unwrap()), ["k", "web"]);
        assert_eq!(query.senders_own(), "from=a?b&n=1");
    }
}
