//! JSON that is parsed lazily, one level at a time, and otherwise passed through as written.
//!
//! No tree is built, so integers of any size and decimals survive exactly.

mod object;
mod scan;

use std::borrow::Cow;

use hookmill_proto::{ConnectorError, Reason, quote};
pub use object::Object;
pub use scan::{indented, replace_half_surrogates, string_length};
use serde::de::{Deserializer, Error, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::EventTime;

/// How deeply arrays and objects may nest.
pub const MAX_DEPTH: usize = 100;

/// Checks that a body is UTF-8 and nests no deeper than `MAX_DEPTH`, and strips a byte order mark. It does not check
/// the syntax.
pub fn text_of(body: &[u8]) -> Result<&str, ConnectorError> {
    text_within(body, MAX_DEPTH)
}

/// Like `text_of`, but allows more depth, since an exported event wraps a webhook's payload in a few more levels.
pub fn text_of_export(line: &[u8]) -> Result<&str, ConnectorError> {
    text_within(line, MAX_DEPTH + 10)
}

fn text_within(body: &[u8], max_depth: usize) -> Result<&str, ConnectorError> {
    let text = str::from_utf8(body).map_err(|error| {
        let message = format!("the body is not UTF-8: byte {} starts an invalid sequence", error.valid_up_to());
        ConnectorError::new(Reason::BadEncoding, "", message).at_byte(error.valid_up_to())
    })?;
    check_depth_within(text, max_depth)?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

/// Enforces `MAX_DEPTH`. serde_json sets no depth limit on raw values, and code that reads them later may recurse.
pub fn check_depth(text: &str) -> Result<(), ConnectorError> {
    check_depth_within(text, MAX_DEPTH)
}

fn check_depth_within(text: &str, max_depth: usize) -> Result<(), ConnectorError> {
    if scan::nests_deeper_than(text.as_bytes(), max_depth) {
        return Err(ConnectorError::new(Reason::TooDeep, "", format!("the JSON nests deeper than {max_depth} levels")));
    }
    Ok(())
}

fn malformed(text: &str, error: &serde_json::Error) -> ConnectorError {
    let line_start: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let byte = if error.is_eof() { text.len() } else { (line_start + error.column()).saturating_sub(1) };
    ConnectorError::new(Reason::MalformedJson, "", format!("the body is not valid JSON: {error}")).at_byte(byte)
}

/// Appends `text` as a JSON string.
pub fn write_text(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect("writing to a Vec cannot fail");
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

impl Kind {
    /// The kind as an error message words it, such as "a string".
    pub fn described(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "a boolean",
            Self::Number => "a number",
            Self::String => "a string",
            Self::Array => "an array",
            Self::Object => "an object",
        }
    }
}

/// One value whose syntax has been checked, without space around it.
///
/// Methods that can fail take `field`, the value's dotted path, for their error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Json<'a>(Cow<'a, str>);

impl<'a> Json<'a> {
    pub fn parse(text: &'a str) -> Result<Self, ConnectorError> {
        serde_json::from_str::<&RawValue>(text).map(Self::from).map_err(|error| malformed(text, &error))
    }

    /// The elements of the array that `text` holds, in one pass.
    pub fn parse_array(text: &'a str) -> Result<Vec<Self>, ConnectorError> {
        match serde_json::from_str::<Vec<&RawValue>>(text) {
            Ok(elements) => Ok(elements.into_iter().map(Self::from).collect()),
            Err(_) => Err(Self::parse(text)?.mismatch("", Kind::Array)),
        }
    }

    /// Calls `visit` on each element of the array in `text`, until it fails. A syntax error is found only once the
    /// elements before it have been visited.
    pub fn each_element(
        text: &'a str,
        visit: impl FnMut(Self) -> Result<(), ConnectorError>,
    ) -> Result<(), ConnectorError> {
        let mut elements = Elements { visit, refusal: None };
        let mut deserializer = serde_json::Deserializer::from_str(text);
        deserializer.deserialize_seq(&mut elements).and_then(|()| deserializer.end()).or_else(|_| {
            match elements.refusal {
                Some(refusal) => Err(refusal),
                None => Err(Self::parse(text)?.mismatch("", Kind::Array)),
            }
        })
    }

    /// The JSON form of a string, a number or any other plain value.
    pub fn of(value: &(impl serde::Serialize + ?Sized)) -> Json<'static> {
        Json(serde_json::to_string(value).expect("plain values serialize").into())
    }

    pub fn array(elements: impl IntoIterator<Item = Self>) -> Json<'static> {
        let elements: Vec<_> = elements.into_iter().map(|element| element.0).collect();
        Json(format!("[{}]", elements.join(",")).into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn into_owned(self) -> Json<'static> {
        Json(self.0.into_owned().into())
    }

    pub fn kind(&self) -> Kind {
        match self.0.as_bytes()[0] {
            b'n' => Kind::Null,
            b't' | b'f' => Kind::Boolean,
            b'"' => Kind::String,
            b'[' => Kind::Array,
            b'{' => Kind::Object,
            _ => Kind::Number,
        }
    }

    pub fn mismatch(&self, field: &str, expected: Kind) -> ConnectorError {
        ConnectorError::wrong_type(field, expected.described(), self.kind().described())
    }

    /// A string's content, or a number's digits. Half a surrogate pair becomes U+FFFD.
    pub fn text(&self, field: &str) -> Result<Cow<'a, str>, ConnectorError> {
        match (self.kind(), &self.0) {
            (Kind::Number, digits) => Ok(digits.clone()),
            (Kind::String, Cow::Borrowed(quoted)) => Ok(object::unquote(quoted)),
            (Kind::String, Cow::Owned(quoted)) => Ok(object::unquote(quoted).into_owned().into()),
            _ => Err(self.mismatch(field, Kind::String)),
        }
    }

    /// A time in any spelling that `EventTime` reads.
    pub fn time(&self, field: &str) -> Result<EventTime, ConnectorError> {
        self.text(field)?.parse().map_err(|problem| ConnectorError::invalid(field, problem))
    }

    pub fn object(&self, field: &str) -> Result<Object<'a>, ConnectorError> {
        match (self.kind(), &self.0) {
            (Kind::Object, Cow::Borrowed(text)) => Object::parse(text),
            (Kind::Object, Cow::Owned(text)) => Object::parse(text).map(Object::into_owned),
            _ => Err(self.mismatch(field, Kind::Object)),
        }
    }

    /// One member of an object. Where its name repeats, this is the last.
    pub fn member(&self, name: &str) -> Option<Self> {
        match (self.kind(), &self.0) {
            (Kind::Object, Cow::Borrowed(text)) => object::member(text, name),
            (Kind::Object, Cow::Owned(text)) => object::member(text, name).map(Json::into_owned),
            _ => None,
        }
    }

    pub fn element(&self, position: usize) -> Option<Self> {
        self.elements("").ok()?.into_iter().nth(position)
    }

    pub fn elements(&self, field: &str) -> Result<Vec<Self>, ConnectorError> {
        match (self.kind(), &self.0) {
            (Kind::Array, Cow::Borrowed(text)) => Self::parse_array(text),
            (Kind::Array, Cow::Owned(text)) => Ok(Json::parse_array(text)?.into_iter().map(Json::into_owned).collect()),
            _ => Err(self.mismatch(field, Kind::Array)),
        }
    }

    /// The elements of each array that this value is, or holds within two levels of objects.
    pub fn arrays(&self) -> impl Iterator<Item = Vec<Self>> {
        let members = |value: &Self| Vec::from_iter(value.object("").into_iter().flatten().map(|(_, member)| member));
        let children = members(self);
        let grandchildren = Vec::from_iter(children.iter().flat_map(members));
        [self.clone()].into_iter().chain(children).chain(grandchildren).filter_map(|value| value.elements("").ok())
    }

    /// Returns the one among `arrays` that has `count` elements, or None if there are none or several.
    pub fn sole_array_of(&self, count: usize) -> Option<Vec<Self>> {
        let mut arrays = self.arrays().filter(|array| array.len() == count);
        arrays.next().filter(|_| arrays.next().is_none())
    }

    /// Appends the value on one line.
    pub fn write(&self, out: &mut Vec<u8>) {
        scan::write_on_one_line(self.0.as_bytes(), out);
    }

    /// The start of the value, for a message.
    pub fn quoted(&self) -> String {
        quote(&self.text("").unwrap_or(Cow::Borrowed(&self.0)))
    }
}

struct Elements<Visit> {
    visit: Visit,
    refusal: Option<ConnectorError>,
}

impl<'a, Visit: FnMut(Json<'a>) -> Result<(), ConnectorError>> Visitor<'a> for &mut Elements<Visit> {
    type Value = ();

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("an array")
    }

    fn visit_seq<Seq: SeqAccess<'a>>(self, mut array: Seq) -> Result<(), Seq::Error> {
        while let Some(element) = array.next_element::<&RawValue>()? {
            if let Err(refusal) = (self.visit)(element.into()) {
                self.refusal = Some(refusal);
                return Err(Seq::Error::custom("refused"));
            }
        }
        Ok(())
    }
}

impl<'a> From<&'a RawValue> for Json<'a> {
    fn from(raw: &'a RawValue) -> Self {
        Self(raw.get().into())
    }
}

impl From<&Object<'_>> for Json<'static> {
    fn from(object: &Object<'_>) -> Self {
        Self(String::from_utf8(object.to_bytes()).expect("made of text").into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(body: &str) -> String {
        Json::from(&Object::parse(text_of(body.as_bytes()).unwrap()).unwrap()).as_str().to_owned()
    }

    #[test]
    fn values_pass_through_as_written() {
        let body = r#"{"big":18446744073709551617,"price":1.10,"tiny":1e-400,"text":"a\u0000\ud83d €"}"#;
        assert_eq!(rewritten(body), body);
    }

    #[test]
    fn a_pretty_body_with_a_byte_order_mark_becomes_one_line() {
        let body = "\u{feff}{\r\n \"a\": {\r\n  \"b \\\" c\": [1, \"x y\\\\\"]\r\n }\r\n}\r\n";
        assert_eq!(rewritten(body), r#"{"a":{"b \" c":[1,"x y\\"]}}"#);
    }

    #[test]
    fn half_a_surrogate_pair_is_readable_in_a_name_and_in_text() {
        let object = Object::parse(r#"{"\ud83d":1,"id":"a\ud83d"}"#).unwrap();
        assert_eq!(object.text("id").unwrap().unwrap(), "a\u{fffd}");
    }

    #[test]
    fn a_member_is_found_at_its_own_level_only() {
        let json = Json::parse(r#"{"owner":{"id":1,"login":"a"},"id":2,"name":"b"}"#).unwrap();
        let found = ["id", "name", "login"].map(|name| json.member(name).map(|value| value.as_str().to_owned()));
        assert_eq!(found, [Some("2".to_owned()), Some("\"b\"".to_owned()), None]);
    }

    #[test]
    fn only_real_nesting_counts_towards_the_limit() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        assert!(text_of(nested(MAX_DEPTH).as_bytes()).is_ok());
        assert_eq!(text_of(nested(MAX_DEPTH + 1).as_bytes()).unwrap_err().reason(), Reason::TooDeep);
        assert!(text_of(format!(r#"["\"{}",{}0]"#, "[".repeat(500), "[],".repeat(500)).as_bytes()).is_ok());
    }

    #[test]
    fn broken_syntax_is_told_from_the_wrong_type() {
        assert_eq!(Object::parse("{ cut").unwrap_err().reason(), Reason::MalformedJson);
        assert_eq!(Object::parse("[1]").unwrap_err().reason(), Reason::WrongType);
    }
}
