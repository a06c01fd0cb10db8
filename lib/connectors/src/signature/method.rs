//! One way in which a sender signs, and the one check that serves every provider's file.

use std::borrow::Cow;

use hookmill_model::json::Json;
use hookmill_model::{EventTime, Millis};
use serde::Deserialize;

use super::algorithm::{Algorithm, KeyFormat};
use super::error::SignatureError;
use super::scheme::Encoding;
use super::{jwt, twilio};
use crate::place::{Place, json_at};
use crate::request::Inbound;
use crate::template::{Piece, Template};

#[derive(Clone, Debug)]
pub struct Method {
    pub algorithm: Algorithm,
    pub key: KeyFormat,
    pub key_prefix: String,
    pub from: Vec<Place>,
    pub split: Option<char>,
    /// The prefixes that a signature may have. There is always at least one, which may be the empty string.
    pub prefixes: Vec<String>,
    /// The signature's encoding, or None if the request carries the secret itself.
    pub encoding: Option<Encoding>,
    pub signed: Template,
    pub timestamp: Option<Timestamp>,
    /// The path of an array in the body whose elements are each signed separately.
    pub each: Option<String>,
    pub mode: Option<String>,
    pub for_secrets: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Timestamp {
    pub from: Place,
    #[serde(default)]
    unit: TimeUnit,
    /// How many seconds the timestamp may differ from now, in either direction. None turns the check off.
    tolerance: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum TimeUnit {
    #[default]
    S,
    Ms,
    Rfc3339,
}

impl Timestamp {
    fn check(&self, text: &[u8], now: Millis) -> Result<(), SignatureError> {
        let Some(window_seconds) = self.tolerance else { return Ok(()) };
        let text = String::from_utf8_lossy(text);
        let (seconds, expected) = match self.unit {
            TimeUnit::S => {
                (EventTime::from_unix_seconds(&text).map(|time| time.millis() / 1000), "a time in Unix seconds")
            }
            TimeUnit::Ms => (text.parse().ok().map(|millis: Millis| millis / 1000), "a time in Unix milliseconds"),
            TimeUnit::Rfc3339 => (text.parse().ok().map(|time: EventTime| time.millis() / 1000), "a time in RFC 3339"),
        };
        match seconds.ok_or_else(|| SignatureError::malformed(&self.from, expected))?.abs_diff(now / 1000) {
            age if age > window_seconds => Err(SignatureError::Stale { window_seconds }),
            _ => Ok(()),
        }
    }
}

impl Method {
    pub fn key<'s>(&self, secret: &'s str) -> Option<Cow<'s, [u8]>> {
        self.key.decode(secret.strip_prefix(&self.key_prefix).unwrap_or(secret))
    }

    pub fn is_offered(&self, inbound: &Inbound<'_>) -> bool {
        self.each.is_some() || self.from.iter().any(|place| place.value(inbound, None).is_some())
    }

    pub fn verify(&self, inbound: &Inbound<'_>, secret: &str) -> Result<(), SignatureError> {
        let key = self.key(secret).ok_or(SignatureError::Mismatch { hint: "" })?;
        match (self.algorithm, &self.each) {
            (Algorithm::Netlify, _) => jwt::verify_netlify(inbound, &key),
            (Algorithm::Twilio, _) => twilio::verify(inbound, &key),
            (_, None) => self.verify_one(inbound, None, &key),
            (_, Some(path)) => {
                let elements = inbound.json().and_then(|json| json_at(json, path)?.elements("").ok());
                let elements = elements
                    .filter(|all| !all.is_empty())
                    .ok_or_else(|| SignatureError::missing(Place::Json(path.clone())))?;
                elements.iter().try_for_each(|element| self.verify_one(inbound, Some(element), &key))
            }
        }
    }

    fn verify_one<'a>(
        &self,
        inbound: &Inbound<'a>,
        element: Option<&Json<'a>>,
        key: &[u8],
    ) -> Result<(), SignatureError> {
        let signatures = self.signatures(inbound, element)?;
        let required = |place: &Place| place.value(inbound, element).ok_or_else(|| SignatureError::missing(place));
        let time = self.timestamp.as_ref().map(|timestamp| required(&timestamp.from)).transpose()?.unwrap_or_default();

        let has_url = self.signed.0.contains(&Piece::Place(Place::Url));
        let urls = if has_url { inbound.signable_urls() } else { vec![String::new()] };
        let mut is_signed = false;
        for (body, url) in inbound.signable_bodies().flat_map(|body| urls.iter().map(move |url| (body, url))) {
            let parts = self.signed.0.iter().map(|piece| match piece {
                Piece::Text(text) => Ok(Cow::from(text.as_bytes())),
                Piece::Timestamp => Ok(time[..].into()),
                Piece::Place(Place::Body) => Ok(body.into()),
                Piece::Place(Place::Url) => Ok(url.as_bytes().into()),
                // A missing JSON field is signed as empty, unless it is the whole template: a signature of empty text
                // would then pass for any such body.
                Piece::Place(place @ Place::Json(_)) if self.signed.0.len() > 1 => {
                    Ok(place.value(inbound, element).unwrap_or_default())
                }
                Piece::Place(place) | Piece::Hmac(place) => required(place),
            });
            is_signed = is_signed || self.algorithm.verifies(key, &parts.collect::<Result<Vec<_>, _>>()?, &signatures);
        }
        if has_url && !is_signed {
            return Err(twilio::WRONG_URL);
        }
        SignatureError::unless(is_signed)?;
        // The time is checked after the signature, so that a "stale" error never hides a wrong secret.
        self.timestamp.as_ref().map_or(Ok(()), |timestamp| timestamp.check(&time, inbound.now))
    }

    fn signatures<'a>(
        &self,
        inbound: &Inbound<'a>,
        element: Option<&Json<'a>>,
    ) -> Result<Vec<Vec<u8>>, SignatureError> {
        let (mut signatures, mut found_in) = (Vec::new(), None);
        for place in &self.from {
            for value in place.values(inbound, element) {
                found_in = Some(place);
                for part in value.split(|byte| self.split == Some(char::from(*byte))).map(<[u8]>::trim_ascii) {
                    let texts = self.prefixes.iter().filter_map(|prefix| part.strip_prefix(prefix.as_bytes()));
                    signatures.extend(
                        texts.filter_map(|text| {
                            self.encoding.map_or(Some(text.into()), |encoding| encoding.decode(text))
                        }),
                    );
                }
            }
        }
        match found_in {
            None => Err(SignatureError::missing(&self.from[0])),
            Some(place) if signatures.is_empty() => {
                let form = self.encoding.map_or("token", Encoding::name).to_uppercase();
                Err(SignatureError::malformed(place, format!("{}{form}", self.prefixes[0])))
            }
            Some(_) => Ok(signatures),
        }
    }
}
