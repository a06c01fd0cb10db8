//! One level of a JSON object.

use std::borrow::Cow;
use std::fmt;

use hookmill_proto::ConnectorError;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Json, Kind, write_text};
use crate::EventTime;

/// An object's members in the order sent. Where a name repeats, the last one counts.
///
/// The getters treat `null` as absent. They take the member's dotted path, which names it in an error, and look up
/// its last part.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Object<'a>(Vec<(Cow<'a, str>, Json<'a>)>);

impl<'a> Object<'a> {
    pub fn parse(text: &'a str) -> Result<Self, ConnectorError> {
        serde_json::from_str(text).or_else(|_| Err(Json::parse(text)?.mismatch("", Kind::Object)))
    }

    pub fn get(&self, path: &str) -> Option<&Json<'a>> {
        let name = path.rsplit_once('.').map_or(path, |(_, name)| name);
        let (_, value) = self.0.iter().rfind(|(found, _)| found == name)?;
        (value.kind() != Kind::Null).then_some(value)
    }

    pub fn required(&self, path: &str) -> Result<&Json<'a>, ConnectorError> {
        self.get(path).ok_or_else(|| ConnectorError::missing(path))
    }

    pub fn text(&self, path: &str) -> Result<Option<Cow<'a, str>>, ConnectorError> {
        self.get(path).map(|value| value.text(path)).transpose()
    }

    /// Like `text`, but a missing or empty value is an error.
    pub fn required_text(&self, path: &str) -> Result<Cow<'a, str>, ConnectorError> {
        let text = self.required(path)?.text(path)?;
        if text.is_empty() { Err(ConnectorError::invalid(path, "must not be empty")) } else { Ok(text) }
    }

    pub fn time(&self, path: &str) -> Result<Option<EventTime>, ConnectorError> {
        self.get(path).map(|value| value.time(path)).transpose()
    }

    pub fn object(&self, path: &str) -> Result<Option<Self>, ConnectorError> {
        self.get(path).map(|value| value.object(path)).transpose()
    }

    pub fn push(&mut self, name: impl Into<Cow<'a, str>>, value: Json<'a>) {
        self.0.push((name.into(), value));
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        self.0.retain(|(name, _)| keep(name));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Json<'a>)> {
        self.0.iter().map(|(name, value)| (name.as_ref(), value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn into_owned(self) -> Object<'static> {
        self.into_iter().map(|(name, value)| (name.into_owned().into(), value.into_owned())).collect()
    }

    /// The object as JSON on one line.
    pub fn to_bytes(&self) -> Vec<u8> {
        let size: usize = self.iter().map(|(name, value)| name.len() + value.as_str().len() + 4).sum();
        let mut out = Vec::with_capacity(size + 2);
        out.push(b'{');
        for (name, value) in self.iter() {
            if out.len() > 1 {
                out.push(b',');
            }
            write_text(&mut out, name);
            out.push(b':');
            value.write(&mut out);
        }
        out.push(b'}');
        out
    }
}

impl<'a> IntoIterator for Object<'a> {
    type Item = (Cow<'a, str>, Json<'a>);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a> FromIterator<(Cow<'a, str>, Json<'a>)> for Object<'a> {
    fn from_iter<Members: IntoIterator<Item = (Cow<'a, str>, Json<'a>)>>(members: Members) -> Self {
        Self(members.into_iter().collect())
    }
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members;

        impl<'de> Visitor<'de> for Members {
            type Value = Object<'de>;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("an object")
            }

            fn visit_map<Map: MapAccess<'de>>(self, mut map: Map) -> Result<Self::Value, Map::Error> {
                let mut members = Vec::with_capacity(12);
                while let Some((name, value)) = map.next_entry::<&RawValue, &RawValue>()? {
                    members.push((unquote(name.get()), value.into()));
                }
                Ok(Object(members))
            }
        }

        deserializer.deserialize_map(Members)
    }
}

/// The last member of that name in a valid JSON object.
pub(super) fn member<'a>(object: &'a str, name: &str) -> Option<Json<'a>> {
    struct Search<'s>(&'s str);

    impl<'a> Visitor<'a> for Search<'_> {
        type Value = Option<Json<'a>>;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<Map: MapAccess<'a>>(self, mut map: Map) -> Result<Self::Value, Map::Error> {
            let mut found = None;
            while let Some((name, value)) = map.next_entry::<&RawValue, &RawValue>()? {
                if unquote(name.get()) == self.0 {
                    found = Some(value.into());
                }
            }
            Ok(found)
        }
    }

    serde_json::Deserializer::from_str(object).deserialize_map(Search(name)).ok()?
}

/// The content of a valid JSON string.
pub(super) fn unquote(quoted: &str) -> Cow<'_, str> {
    /// Reads a string as bytes, since only then does serde_json accept an unpaired surrogate.
    struct Lossy;

    impl Visitor<'_> for Lossy {
        type Value = String;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
            // An unpaired surrogate comes as three invalid bytes, of which the first is 0xED.
            let replacement = |invalid: &[u8]| if invalid == [0xED] { "\u{fffd}" } else { "" };
            Ok(bytes.utf8_chunks().flat_map(|chunk| [chunk.valid(), replacement(chunk.invalid())]).collect())
        }
    }

    if quoted.as_bytes().contains(&b'\\') {
        serde_json::Deserializer::from_str(quoted).deserialize_bytes(Lossy).expect("a valid JSON string").into()
    } else {
        quoted[1..quoted.len() - 1].into()
    }
}
