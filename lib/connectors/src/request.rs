//! A request to a webhook route, and an answer to one.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::BTreeMap;

use bytes::Bytes;
use hookmill_model::Millis;
use hookmill_model::json::Json;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};

use crate::body::Input;

/// What a key was given with `--option`.
pub type Options = BTreeMap<String, String>;

/// A request whose access key has been accepted.
pub struct Inbound<'a> {
    pub method: &'a Method,
    pub headers: &'a HeaderMap,
    /// `scheme://host[:port][/prefix]` as senders use it, with no final slash.
    pub public_url: &'a str,
    pub path_and_query: &'a str,
    /// The query's parameters that are the sender's own, and not meant for Hookmill.
    pub senders_query: &'a str,
    /// The body once de-chunked, still compressed if it was.
    pub received: &'a Bytes,
    /// The body once inflated.
    pub body: &'a Bytes,
    pub now: Millis,
    pub options: &'a Options,
    /// Caches the body parsed as JSON. It starts empty and is filled on first use.
    pub json: OnceCell<Option<Json<'a>>>,
}

impl<'a> Inbound<'a> {
    pub(crate) fn header(&self, name: &str) -> Option<&'a str> {
        self.headers.get(name).and_then(|value| str::from_utf8(value.as_bytes()).ok())
    }

    pub(crate) fn input(&self) -> Input<'a> {
        Input::new(self.header("content-type").unwrap_or_default(), self.body)
    }

    /// Parses the body exactly as a filter will, so that the values that are verified are the ones that are converted.
    pub(crate) fn json(&self) -> Option<&Json<'a>> {
        let read = || match self.input().as_json().ok()? {
            Cow::Borrowed(text) => Json::parse(text).ok(),
            Cow::Owned(text) => Json::parse(&text).ok().map(Json::into_owned),
        };
        self.json.get_or_init(read).as_ref()
    }

    /// Returns the body as received and, if different, decompressed. A sender may sign either.
    pub(crate) fn signable_bodies(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let inflated = !std::ptr::eq(&self.received[..], &self.body[..]) && self.received != self.body;
        std::iter::once(&self.received[..]).chain(inflated.then_some(&self.body[..]))
    }

    pub(crate) fn url(&self) -> String {
        [self.public_url, self.path_and_query].concat()
    }

    /// Returns the spellings of the URL that a sender may have signed: with or without the port, and escaped or not.
    pub(crate) fn signable_urls(&self) -> Vec<String> {
        let target = self.path_and_query;
        let unescaped = ":/?@!$'()*,;".chars().fold(target.to_owned(), |target, character| {
            target.replace(&format!("%{:02X}", character as u8), &character.to_string())
        });
        let mut targets = vec![unescaped, target.to_owned(), target.replace('\'', "%27")];
        targets.dedup();
        let bases = [self.public_url.to_owned(), with_port_toggled(self.public_url)];
        bases.iter().flat_map(|base| targets.iter().map(move |target| format!("{base}{target}"))).collect()
    }
}

fn with_port_toggled(url: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or(("https", url));
    let (authority, prefix) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    match authority.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()) {
        Some((host, _)) => format!("{scheme}://{host}{prefix}"),
        None => format!("{scheme}://{authority}:{}{prefix}", if scheme == "http" { 80 } else { 443 }),
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    pub status: StatusCode,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub body: Bytes,
}

impl Reply {
    pub fn empty() -> Self {
        Self { status: StatusCode::OK, headers: Vec::new(), body: Bytes::new() }
    }

    pub fn json(status: StatusCode, body: &'static str) -> Self {
        Self { status, body: body.into(), headers: vec![(CONTENT_TYPE, HeaderValue::from_static("application/json"))] }
    }

    /// PredictionIO's answer to a GET.
    pub(crate) fn ok() -> Self {
        Self::json(StatusCode::OK, r#"{"message":"Ok"}"#)
    }

    pub(crate) fn with(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.headers.push((name, value));
        self
    }
}
