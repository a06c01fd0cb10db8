//! The fields of a query or a form, and links that carry some.

use std::fmt::Display;

use crate::problem::{Problem, Result};

/// A GET's query, or a POST's form.
#[derive(Clone, Default)]
pub struct Params(Vec<(String, String)>);

impl Params {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    /// As typed; empty if it is absent.
    pub fn exact(&self, name: &str) -> &str {
        self.0.iter().find(|(found, _)| found == name).map_or("", |(_, value)| value)
    }

    /// Without space around it; None if it is blank.
    pub fn text(&self, name: &str) -> Option<&str> {
        Some(self.exact(name).trim()).filter(|text| !text.is_empty())
    }

    pub fn parsed<T, E: Display>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> std::result::Result<T, E>,
    ) -> Result<Option<T>> {
        let invalid = |problem| Problem::invalid(format!("`{name}` is not valid: {problem}"));
        self.text(name).map(parse).transpose().map_err(invalid)
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Params {
    fn from_iter<Fields: IntoIterator<Item = (&'a str, &'a str)>>(fields: Fields) -> Self {
        Self(fields.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }
}

/// Empty values are left out.
pub fn link<'a>(path: &str, fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let filled = fields.into_iter().filter(|(_, value)| !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(filled).finish();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}
