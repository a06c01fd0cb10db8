//! The fields of a query or a form, and links that carry some.

use std::fmt::Display;

use hookmill_admin::fields::{Form, Kind};
use hookmill_admin::{Error, UseCase};
use serde_json::{Map, Value};

use crate::problem::Result;

/// A GET's query, or a POST's form.
#[derive(Clone, Default)]
pub struct Params(Vec<(String, String)>);

impl Params {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn push(&mut self, name: String, value: String) {
        self.0.push((name, value));
    }

    /// The fields that `form` has, as people type them: blank for none, and a list with commas.
    pub fn for_form(&self, form: &Form) -> Result<Map<String, Value>> {
        let mut fields = Map::new();
        for (field, text) in self.pairs().filter_map(|(name, text)| Some((form.field(name).ok()?, text))) {
            let text = text.replace("\r\n", "\n");
            let values = match field.kind {
                Kind::List => text.split([',', '\n']).map(str::trim).collect(),
                Kind::LongText => vec![&*text],
                _ if field.name == "contains" => vec![&*text],
                _ => vec![text.trim()],
            };
            values
                .into_iter()
                .filter(|text| !text.is_empty())
                .try_for_each(|text| form.add_text(&mut fields, &field.name, text))?;
        }
        Ok(fields)
    }

    pub fn request<Request: UseCase>(&self) -> Result<Request> {
        let form = Form::of::<Request>();
        Ok(form.decode(self.for_form(&form)?)?)
    }

    /// Returns a field's value untrimmed, or an empty string if it is absent.
    pub fn exact(&self, name: &str) -> &str {
        self.0.iter().find(|(found, _)| found == name).map_or("", |(_, value)| value)
    }

    /// Returns a field's trimmed value, or None if it is blank or absent.
    pub fn text(&self, name: &str) -> Option<&str> {
        Some(self.exact(name).trim()).filter(|text| !text.is_empty())
    }

    pub fn parsed<T, E: Display>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> std::result::Result<T, E>,
    ) -> Result<Option<T>> {
        let invalid = |problem| Error::in_field(name, problem).into();
        self.text(name).map(parse).transpose().map_err(invalid)
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Params {
    fn from_iter<Fields: IntoIterator<Item = (&'a str, &'a str)>>(fields: Fields) -> Self {
        Self(fields.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }
}

/// Builds a URL from a path and query fields, leaving out those with empty values.
pub fn link<'a>(path: &str, fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let filled = fields.into_iter().filter(|(_, value)| !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(filled).finish();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}
