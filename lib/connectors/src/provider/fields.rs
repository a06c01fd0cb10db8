//! The fields of a provider's file, as TOML has them.

use std::collections::BTreeMap;

use http::{HeaderName, HeaderValue, Method, StatusCode};
use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::{Deserializer, Error, SeqAccess, Visitor, value};
use toml::Spanned;

use super::definition::{About, Get, ReceiptInReply};
use super::handshake::{Expected, Guard};
use crate::ids::IdRules;
use crate::place::Place;
use crate::signature::algorithm::{Algorithm, KeyFormat};
use crate::signature::method::Timestamp;
use crate::signature::scheme::Encoding;
use crate::template::Template;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub description: String,
    pub format: Format,
    pub about: About,
    // These repeat the fields of `Alternative`, because `#[serde(flatten)]` would lose their line numbers.
    pub algorithm: Option<Spanned<Algorithm>>,
    pub key: Option<KeyFormat>,
    pub key_prefix: Option<String>,
    pub signature: Option<Spanned<Signature>>,
    pub signed: Option<Spanned<Template>>,
    pub timestamp: Option<Spanned<Timestamp>>,
    pub each: Option<Spanned<String>>,
    pub alternative: Vec<Spanned<Alternative>>,
    pub signed_like: Option<Spanned<String>>,
    pub wrong_secrets: BTreeMap<String, String>,
    pub answers_webhook_challenge: bool,
    pub handshake: Vec<Spanned<Handshake>>,
    pub reply: Replies,
    pub blank: Vec<Spanned<Place>>,
    pub get: Get,
    pub filter: Option<Spanned<String>>,
    pub converter: Option<Spanned<String>>,
    pub ids: IdRules,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Json,
    Form,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Alternative {
    pub algorithm: Option<Spanned<Algorithm>>,
    pub key: Option<KeyFormat>,
    pub key_prefix: Option<String>,
    pub signature: Option<Spanned<Signature>>,
    pub signed: Option<Spanned<Template>>,
    pub timestamp: Option<Spanned<Timestamp>>,
    pub each: Option<Spanned<String>>,
    pub mode: Option<String>,
    pub for_secrets: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Signature {
    #[serde(deserialize_with = "one_or_more")]
    pub from: Vec<Place>,
    pub split: Option<char>,
    #[serde(deserialize_with = "one_or_more")]
    pub prefix: Vec<String>,
    pub encoding: Option<Encoding>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Handshake {
    pub method: Option<Checked<Method>>,
    #[serde(rename = "match")]
    pub conditions: IndexMap<Place, Expected>,
    pub guard: Guard,
    pub status: Option<Status>,
    pub content_type: Option<Checked<HeaderValue>>,
    pub body: Template,
    pub headers: IndexMap<Checked<HeaderName>, Template>,
    pub hold: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Replies {
    pub status: Option<Spanned<Status>>,
    pub content_type: Option<Checked<HeaderValue>>,
    pub body: String,
    pub receipt: ReceiptInReply,
    pub refusal: Option<Refusal>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Refusal {
    pub status: Option<Status>,
    pub content_type: Option<Checked<HeaderValue>>,
    pub body: String,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "u16")]
pub struct Status(pub StatusCode);

impl TryFrom<u16> for Status {
    type Error = &'static str;

    fn try_from(code: u16) -> Result<Self, Self::Error> {
        StatusCode::from_u16(code)
            .ok()
            .filter(|_| (200..600).contains(&code))
            .map(Self)
            .ok_or("expected a status from 200 to 599")
    }
}

/// A value parsed from a string during deserialization, so that a parse error gets a line number.
#[derive(PartialEq, Eq, Hash)]
pub struct Checked<T>(pub T);

impl<'de, T: std::str::FromStr<Err: std::fmt::Display>> Deserialize<'de> for Checked<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(Error::custom)
    }
}

/// Deserializes one string or a list of them. An untagged enum would hide why an element is invalid.
fn one_or_more<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    struct OneOrMore<T>(std::marker::PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for OneOrMore<T> {
        type Value = Vec<T>;

        fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            formatter.write_str("text, or a list of texts")
        }

        fn visit_str<E: Error>(self, text: &str) -> Result<Vec<T>, E> {
            T::deserialize(value::StrDeserializer::new(text)).map(|one| vec![one])
        }

        fn visit_seq<Seq: SeqAccess<'de>>(self, list: Seq) -> Result<Vec<T>, Seq::Error> {
            Vec::deserialize(value::SeqAccessDeserializer::new(list))
        }
    }

    deserializer.deserialize_any(OneOrMore(std::marker::PhantomData))
}
