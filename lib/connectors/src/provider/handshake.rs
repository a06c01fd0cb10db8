//! Handshakes: the requests by which a provider verifies a webhook URL, and the answers that it expects.

use std::borrow::Cow;

use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderName, HeaderValue, Method, StatusCode};
use ring::hmac::{self, HMAC_SHA256};
use serde::Deserialize;

use crate::place::Place;
use crate::request::{Inbound, Reply};
use crate::signature::error::SignatureError;
use crate::template::{Piece, Template};

const MAX_ECHO_BYTES: usize = 4096;

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "expected text, true or false")]
pub enum Expected {
    Presence(bool),
    Text(String),
}

/// How a handshake is authenticated before it is answered.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Guard {
    None,
    #[default]
    Signature,
    VerifyToken(Place),
}

impl TryFrom<String> for Guard {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match &*text {
            "none" => Ok(Self::None),
            "signature" => Ok(Self::Signature),
            _ => text
                .try_into()
                .map(Self::VerifyToken)
                .map_err(|_| "expected none, signature, or the place that holds the verify token".into()),
        }
    }
}

#[derive(Debug)]
pub struct Handshake {
    pub method: Method,
    pub conditions: Vec<(Place, Expected)>,
    pub guard: Guard,
    pub status: StatusCode,
    pub content_type: Option<HeaderValue>,
    pub body: Template,
    pub headers: Vec<(HeaderName, Template)>,
    pub hold: bool,
}

impl Handshake {
    pub fn matches(&self, inbound: &Inbound<'_>) -> bool {
        // Every delivery passes here, and looking for a word is much cheaper than parsing the body.
        let may_hold = |(place, expected): &(Place, Expected)| match (place, expected) {
            (Place::Json(_), Expected::Text(word)) if is_word(word) => contains(inbound.body, word),
            (Place::Json(path), _) if !matches!(expected, Expected::Presence(false)) => {
                path.split('.').all(|name| !is_word(name) || contains(inbound.body, name))
            }
            _ => true,
        };
        let holds = |(place, expected): &(Place, Expected)| match (place.value(inbound, None), expected) {
            (found, Expected::Presence(is_present)) => found.is_some() == *is_present,
            (found, Expected::Text(text)) => found.is_some_and(|found| found == text.as_bytes()),
        };
        self.method == inbound.method && self.conditions.iter().all(may_hold) && self.conditions.iter().all(holds)
    }

    /// Builds the reply. `key` is the signing key that verified the request, if any.
    pub fn answer(&self, inbound: &Inbound<'_>, key: Option<&[u8]>) -> Result<Reply, SignatureError> {
        let is_json = self.content_type.as_ref().is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
        let mut reply =
            Reply { status: self.status, body: fill(&self.body, inbound, key, is_json)?.into(), ..Reply::empty() };
        reply.headers.extend(self.content_type.clone().map(|kind| (CONTENT_TYPE, kind)));
        for (name, template) in &self.headers {
            let value = HeaderValue::try_from(fill(template, inbound, key, false)?);
            reply
                .headers
                .push((name.clone(), value.map_err(|_| SignatureError::malformed("challenge", "one line of text"))?));
        }
        Ok(reply.with(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")))
    }
}

/// Whether the text must appear literally in a body: neither JSON nor a form escapes it, and it is not an array index.
fn is_word(text: &str) -> bool {
    text.starts_with(char::is_alphabetic)
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

fn contains(body: &[u8], word: &str) -> bool {
    memchr::memmem::find(body, word.as_bytes()).is_some()
}

fn fill(
    template: &Template,
    inbound: &Inbound<'_>,
    key: Option<&[u8]>,
    is_json: bool,
) -> Result<Vec<u8>, SignatureError> {
    let echo = |place: &Place| match place.value(inbound, None) {
        Some(value) if value.len() <= MAX_ECHO_BYTES => Ok(value),
        _ => Err(SignatureError::malformed("handshake", format!("the {place}, of at most {MAX_ECHO_BYTES} bytes"))),
    };
    let filled = template.0.iter().map(|piece| match piece {
        Piece::Text(text) => Ok(Cow::from(text.as_bytes())),
        Piece::Place(place) if is_json => {
            let quoted = serde_json::Value::from(String::from_utf8_lossy(&echo(place)?)).to_string();
            Ok(quoted.as_bytes()[1..quoted.len() - 1].to_vec().into())
        }
        Piece::Place(place) => echo(place),
        Piece::Hmac(place) => {
            let key = hmac::Key::new(HMAC_SHA256, key.ok_or(SignatureError::NoSecret)?);
            Ok(hex::encode(hmac::sign(&key, &echo(place)?)).into_bytes().into())
        }
        Piece::Timestamp => Ok(Cow::default()),
    });
    Ok(filled.collect::<Result<Vec<_>, _>>()?.concat())
}
