//! `application/x-www-form-urlencoded` as JSON: bracket keys nest, numbered ones make arrays, and a repeated name
//! gives an array in the order sent. No field is ever dropped.

use std::borrow::Cow;

use encoding_rs::Encoding;
use hookmill_model::json::write_text;
use hookmill_proto::{ConnectorError, Reason, quote};
use indexmap::IndexMap;
use serde_json::Value;

/// One level of brackets can become two levels of JSON, so this keeps the result within the JSON depth limit.
const MAX_BRACKETS: usize = 32;
/// The limit on fields plus brackets. Each costs a few hundred bytes of memory, however few it took to send.
pub const MAX_PARTS: usize = 500_000;
/// Numbered keys with more gaps than this are ids, not positions, and an array would lose them.
const MAX_GAPS: usize = 20;

/// The fields as sent: name and value, still percent-encoded.
pub fn raw_fields(form: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    form.split(|byte| *byte == b'&').filter(|field| !field.is_empty()).map(|field| match memchr::memchr(b'=', field) {
        Some(at) => (&field[..at], &field[at + 1..]),
        None => (field, &[][..]),
    })
}

/// Gives bytes, unlike `form_urlencoded`, because the charset need not be UTF-8.
pub fn unescape(encoded: &[u8]) -> Cow<'_, [u8]> {
    if memchr::memchr(b'+', encoded).is_none() {
        return percent_encoding::percent_decode(encoded).into();
    }
    let spaced: Vec<u8> = encoded.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }).collect();
    percent_encoding::percent_decode(&spaced).collect()
}

/// Converts a form to JSON. If it is not valid in `charset`, it is decoded again in the charset that its own `charset`
/// or `_charset_` field names.
pub fn to_json(form: &[u8], charset: &'static Encoding) -> Result<String, ConnectorError> {
    decoded_to_json(form, charset).or_else(|error| {
        let mut labels = raw_fields(form).filter(|(name, _)| matches!(*name, b"charset" | b"_charset_"));
        let own = labels.find_map(|(_, label)| Encoding::for_label_no_replacement(&unescape(label)));
        own.filter(|_| error.reason() == Reason::BadEncoding).map_or(Err(error), |own| decoded_to_json(form, own))
    })
}

fn decoded_to_json(form: &[u8], charset: &'static Encoding) -> Result<String, ConnectorError> {
    let charset = charset.output_encoding();
    let decode =
        |encoded| charset.decode_without_bom_handling_and_without_replacement(&unescape(encoded)).map(Cow::into_owned);
    let mut fields = Fields::default();
    for (raw_name, raw_value) in raw_fields(form) {
        let (Some(name), Some(value)) = (decode(raw_name), decode(raw_value)) else {
            let (name, charset) = (quote(&String::from_utf8_lossy(&unescape(raw_name))), charset.name());
            let message = format!("the form field {name} is not valid {charset}: declare its charset in Content-Type");
            return Err(ConnectorError::new(Reason::BadEncoding, "", message));
        };
        fields.add(&name, value.into())?;
    }
    Ok(fields.into_json())
}

/// Concatenates the decoded names and values in sorted order, which is the text that some providers sign. Returns None
/// if there are too many fields.
pub fn sorted_fields(form: &[u8]) -> Option<Vec<u8>> {
    let mut fields =
        Vec::from_iter(raw_fields(form).take(MAX_PARTS + 1).map(|(name, value)| [unescape(name), unescape(value)]));
    (fields.len() <= MAX_PARTS).then(|| {
        fields.sort_unstable();
        fields.dedup();
        fields.as_flattened().concat()
    })
}

#[derive(Default)]
pub struct Fields {
    root: Node,
    parts: usize,
}

impl Fields {
    pub fn add(&mut self, name: &str, value: Value) -> Result<(), ConnectorError> {
        let (base, keys) = split_name(name);
        self.parts += 1 + keys.len();
        if self.parts > MAX_PARTS {
            let message = format!("the form has more than {MAX_PARTS} fields and brackets");
            return Err(ConnectorError::new(Reason::TooLarge, "", message));
        }
        self.root.member(base).insert(&keys, value);
        Ok(())
    }

    pub fn into_json(self) -> String {
        let mut out = Vec::with_capacity(self.parts * 32);
        self.root.write_object(&mut out);
        String::from_utf8(out).expect("made of text")
    }
}

/// `a[b][]` is `a` with the keys `b` and the empty one. A name with stray brackets, or too many, is taken as it is.
fn split_name(name: &str) -> (&str, Vec<&str>) {
    let split = name.strip_suffix(']').and_then(|open| open.split_once('['));
    let Some((base, keys)) = split.filter(|(base, _)| !base.is_empty()) else { return (name, Vec::new()) };
    let keys: Vec<_> = keys.split("][").take(MAX_BRACKETS + 1).collect();
    if keys.len() > MAX_BRACKETS || keys.iter().any(|key| key.contains(['[', ']'])) {
        (name, Vec::new())
    } else {
        (base, keys)
    }
}

/// All that was sent under one name.
#[derive(Default)]
struct Node {
    /// From `a=` and `a[]=`, in the order sent.
    listed: Vec<Listed>,
    /// From `a[key]=`.
    members: IndexMap<String, Node>,
}

enum Listed {
    Value(Value),
    Element(Box<Node>),
}

impl Node {
    fn member(&mut self, key: &str) -> &mut Self {
        let at = self.members.get_index_of(key);
        let at = at.unwrap_or_else(|| self.members.insert_full(key.to_owned(), Self::default()).0);
        &mut self.members[at]
    }

    fn insert(&mut self, keys: &[&str], value: Value) {
        match keys {
            [] => {
                // Most names come once, and `push` alone would make room for four.
                self.listed.reserve_exact(usize::from(self.listed.is_empty()));
                self.listed.push(Listed::Value(value));
            }
            ["", rest @ ..] => match self.listed.last_mut() {
                Some(Listed::Element(last)) if last.is_continued_by(rest) => last.insert(rest, value),
                _ => {
                    let mut element = Box::<Self>::default();
                    element.insert(rest, value);
                    self.listed.push(Listed::Element(element));
                }
            },
            [key, rest @ ..] => self.member(key).insert(rest, value),
        }
    }

    /// `a[][x]=1&a[][y]=2` is one element, and a key that it already has starts the next.
    fn is_continued_by(&self, keys: &[&str]) -> bool {
        match keys {
            [] => false,
            ["", ..] => self.members.is_empty() && matches!(self.listed.last(), Some(Listed::Element(_))),
            [key, rest @ ..] => {
                self.listed.is_empty() && self.members.get(*key).is_none_or(|member| member.is_continued_by(rest))
            }
        }
    }

    /// The members by position, if all their keys are positions.
    fn numbered(&self) -> Option<Vec<(usize, &Self)>> {
        let position = |key: &str| {
            let plain = key == "0" || !key.starts_with(['0', '+']);
            key.parse().ok().filter(|position| plain && *position < self.members.len() + MAX_GAPS)
        };
        let mut numbered: Vec<_> =
            self.members.iter().map(|(key, member)| Some((position(key)?, member))).collect::<Option<_>>()?;
        numbered.sort_unstable_by_key(|(position, _)| *position);
        Some(numbered)
    }

    fn write(&self, out: &mut Vec<u8>) {
        if let ([Listed::Value(value)], true) = (&self.listed[..], self.members.is_empty()) {
            return write_value(out, value);
        }
        let numbered = self.numbered();
        if numbered.is_none() && self.listed.is_empty() {
            return self.write_object(out);
        }
        out.push(b'[');
        for listed in &self.listed {
            separate(out);
            match listed {
                Listed::Value(value) => write_value(out, value),
                Listed::Element(element) => element.write(out),
            }
        }
        if let Some(numbered) = numbered {
            for (_, member) in numbered {
                separate(out);
                member.write(out);
            }
        } else {
            separate(out);
            self.write_object(out);
        }
        out.push(b']');
    }

    fn write_object(&self, out: &mut Vec<u8>) {
        out.push(b'{');
        for (key, member) in &self.members {
            separate(out);
            write_text(out, key);
            out.push(b':');
            member.write(out);
        }
        out.push(b'}');
    }
}

fn write_value(out: &mut Vec<u8>, value: &Value) {
    serde_json::to_writer(out, value).expect("writing to a Vec cannot fail");
}

fn separate(out: &mut Vec<u8>) {
    if !matches!(out.last(), Some(b'[' | b'{')) {
        out.push(b',');
    }
}

#[cfg(test)]
mod tests {
    use encoding_rs::{SHIFT_JIS, UTF_8, WINDOWS_1252};
    use hookmill_model::json::check_depth;

    use super::*;

    #[test]
    fn names_nest_and_no_field_is_lost() {
        for (form, json) in [
            ("", "{}"),
            ("a=x+y%2Bz&&b&c=1=2&d=100%", r#"{"a":"x y+z","b":"","c":"1=2","d":"100%"}"#),
            ("a%5Bb%5D%5Bc%5D=1&z=2&a[d]=3", r#"{"a":{"b":{"c":"1"},"d":"3"},"z":"2"}"#),
            ("a=2&b=0&a=1&a=2", r#"{"a":["2","1","2"],"b":"0"}"#),
            ("a[]=1", r#"{"a":["1"]}"#),
            ("a=&a[]=1&a[]=2", r#"{"a":["","1","2"]}"#),
            ("a[10]=z&a[1][k]=x&a[2]=y", r#"{"a":[{"k":"x"},"y","z"]}"#),
            ("a[4000000000]=x&b[01]=y", r#"{"a":{"4000000000":"x"},"b":{"01":"y"}}"#),
            ("a[0]=x&a[k]=y", r#"{"a":{"0":"x","k":"y"}}"#),
            ("0=x&1=y", r#"{"0":"x","1":"y"}"#),
            ("a=1&a[k]=2", r#"{"a":["1",{"k":"2"}]}"#),
            ("a[][n]=1&a[][t][]=x&a[][t][]=y&a[][n]=2", r#"{"a":[{"n":"1","t":["x","y"]},{"n":"2"}]}"#),
            ("a[b=1&[c]=2&d[e]f]=3", r#"{"a[b":"1","[c]":"2","d[e]f]":"3"}"#),
        ] {
            assert_eq!(to_json(form.as_bytes(), UTF_8).unwrap(), json, "{form}");
        }
    }

    #[test]
    fn the_declared_charset_is_used_and_none_is_guessed() {
        assert_eq!(to_json(b"n=caf%E9+%80", WINDOWS_1252).unwrap(), r#"{"n":"café €"}"#);
        // The second byte of this character is an ASCII `[`.
        assert_eq!(to_json(b"%81%5B[k]=1", SHIFT_JIS).unwrap(), r#"{"ー":{"k":"1"}}"#);
        assert_eq!(to_json(b"n=caf%E9", UTF_8).unwrap_err().reason(), Reason::BadEncoding);
    }

    #[test]
    fn the_deepest_form_is_shallow_enough_as_json() {
        let every_level = |depth| (0..=depth).map(|level| format!("a{}=1&", "[k]".repeat(level))).collect::<String>();
        assert!(check_depth(&to_json(every_level(MAX_BRACKETS).as_bytes(), UTF_8).unwrap()).is_ok());
        let name = format!("a{}", "[k]".repeat(MAX_BRACKETS + 1));
        assert_eq!(to_json(format!("{name}=1").as_bytes(), UTF_8).unwrap(), format!(r#"{{"{name}":"1"}}"#));
    }

    #[test]
    fn too_many_fields_are_refused() {
        assert_eq!(to_json("a&".repeat(MAX_PARTS + 1).as_bytes(), UTF_8).unwrap_err().reason(), Reason::TooLarge);
    }
}
