//! Where in a request a value is, as a provider's file names it.

use std::borrow::Cow;
use std::fmt;

use hookmill_model::json::{Json, Kind};
use hookmill_proto::quote;
use http::HeaderName;
use serde::Deserialize;

use crate::body::form::{raw_fields, sorted_fields, unescape};
use crate::request::Inbound;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub enum Place {
    Header(HeaderName),
    /// The headers whose names are this prefix followed by a number.
    NumberedHeaders(String),
    HeaderPart(HeaderName, String),
    Query(String),
    /// A dotted path, which is empty for the whole body.
    Json(String),
    KeyOption(String),
    Body,
    Method,
    Url,
    SortedForm,
}

impl Place {
    /// Returns the value at this place. If `element` is given, `json:` paths start from it instead of the body.
    pub fn value<'a>(&self, inbound: &Inbound<'a>, element: Option<&Json<'a>>) -> Option<Cow<'a, [u8]>> {
        match self {
            Self::Header(name) => inbound.headers.get(name).map(|value| value.as_bytes().trim_ascii().into()),
            Self::NumberedHeaders(_) | Self::HeaderPart(..) => self.values(inbound, element).into_iter().next(),
            Self::Query(name) => raw_fields(inbound.senders_query.as_bytes())
                .find(|(found, _)| unescape(found) == name.as_bytes())
                .map(|(_, value)| unescape(value)),
            Self::Json(path) => {
                let found = json_at(element.or_else(|| inbound.json())?, path)?;
                Some(found.text("").map_or_else(|_| found.as_str().to_owned(), Cow::into_owned).into_bytes().into())
            }
            Self::KeyOption(name) => inbound.options.get(name).map(|value| value.as_bytes().into()),
            Self::Body => Some(inbound.body[..].into()),
            Self::Method => Some(inbound.method.as_str().as_bytes().into()),
            Self::Url => Some(inbound.url().into_bytes().into()),
            Self::SortedForm => sorted_fields(inbound.body).map(Cow::Owned),
        }
    }

    /// Every value, for a place that may hold several.
    pub fn values<'a>(&self, inbound: &Inbound<'a>, element: Option<&Json<'a>>) -> Vec<Cow<'a, [u8]>> {
        let headers = |name| inbound.headers.get_all(name).into_iter().map(|value| value.as_bytes().trim_ascii());
        match self {
            Self::Header(name) => headers(name).map(Cow::from).collect(),
            Self::HeaderPart(name, part) => {
                let parts = headers(name).flat_map(|value| value.split(|byte| b",; ".contains(byte)));
                parts
                    .filter_map(|found| found.strip_prefix(part.as_bytes())?.strip_prefix(b"="))
                    .map(Cow::from)
                    .collect()
            }
            Self::NumberedHeaders(start) => {
                let is_numbered = |name: &str| name.strip_prefix(start).is_some_and(|end| end.parse::<u16>().is_ok());
                inbound
                    .headers
                    .iter()
                    .filter(|(name, _)| is_numbered(name.as_str()))
                    .map(|(_, value)| value.as_bytes().into())
                    .collect()
            }
            _ => self.value(inbound, element).into_iter().collect(),
        }
    }
}

/// Returns the value at a dotted path, in which a number is an array index. `null` counts as missing.
pub fn json_at<'a>(json: &Json<'a>, path: &str) -> Option<Json<'a>> {
    let step = |json: &Json<'a>, name: &str| match name.parse::<usize>() {
        Ok(position) => json.element(position),
        Err(_) => json.member(name),
    };
    let mut names = path.split('.').filter(|name| !name.is_empty());
    let first = names.next().map_or_else(|| Some(json.clone()), |name| step(json, name))?;
    names.try_fold(first, |json, name| step(&json, name)).filter(|found| found.kind() != Kind::Null)
}

impl TryFrom<String> for Place {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let header =
            |name: &str| name.parse::<HeaderName>().map_err(|_| format!("{} is not the name of a header", quote(name)));
        Ok(match text.split_once(':').unwrap_or((&text, "")) {
            ("header", name) => match (name.split_once(':'), name.strip_suffix('*')) {
                (Some((name, part)), _) => Self::HeaderPart(header(name)?, part.into()),
                (None, Some(start)) => Self::NumberedHeaders(header(start)?.to_string()),
                (None, None) => Self::Header(header(name)?),
            },
            ("query", name) if !name.is_empty() => Self::Query(name.into()),
            ("json", path) => Self::Json(path.into()),
            ("option", name) if !name.is_empty() => Self::KeyOption(name.into()),
            ("body", "") => Self::Body,
            ("method", "") => Self::Method,
            ("url", "") => Self::Url,
            ("sorted_form", "") => Self::SortedForm,
            _ => {
                let known = "header:NAME, header:NAME:PART, query:NAME, json:PATH, option:NAME, body, method, url or sorted_form";
                return Err(format!("{} is not a place: expected {known}", quote(&text)));
            }
        })
    }
}

/// Formats the place for an error message, to follow "the" or "no".
impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Header(name) => write!(formatter, "{name} header"),
            Self::NumberedHeaders(start) => write!(formatter, "{start}N header"),
            Self::HeaderPart(name, part) => write!(formatter, "`{part}=` in the {name} header"),
            Self::Query(name) => write!(formatter, "{name} parameter"),
            Self::Json(path) => write!(formatter, "`{path}` in the body"),
            Self::KeyOption(name) => write!(formatter, "option {name} on its key"),
            Self::Body | Self::SortedForm => formatter.write_str("body"),
            Self::Method => formatter.write_str("method"),
            Self::Url => formatter.write_str("URL"),
        }
    }
}
