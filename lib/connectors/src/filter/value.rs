//! Converts between JSON text and jq values. jq has values that JSON lacks, but cannot hold an unpaired surrogate.

use std::io::Write;

use encoding_rs::{UTF_8, WINDOWS_1252};
use hookmill_model::json::{Json, MAX_DEPTH, replace_half_surrogates, write_text};
use hookmill_proto::{ConnectorError, Headers, Reason};
use indexmap::IndexMap;
use jaq_json::{Map, Num, Val, read};

use crate::body::form;
use crate::items::too_many_bytes;

/// `json` is valid, so all that jq can refuse in it is half a surrogate pair. That becomes U+FFFD.
pub fn parse(json: &[u8]) -> Result<Val, ConnectorError> {
    let repaired = |_| {
        let mut json = json.to_vec();
        replace_half_surrogates(&mut json);
        read::parse_single(&json)
    };
    read::parse_single(json).or_else(repaired).map_err(|error| {
        ConnectorError::new(Reason::MalformedJson, "", format!("the filter cannot read the body: {error}"))
    })
}

/// Parses a query string in the same way as a form.
pub fn of_query(query: &str) -> Result<Val, ConnectorError> {
    parse(form::to_json(query.as_bytes(), UTF_8).or_else(|_| form::to_json(query.as_bytes(), WINDOWS_1252))?.as_bytes())
}

/// The values of a repeated header are joined with commas, as HTTP allows.
pub fn of_headers(headers: Headers<'_>) -> Val {
    let mut joined = IndexMap::<&str, String>::new();
    for (name, value) in headers.iter() {
        let value = String::from_utf8_lossy(value);
        joined.entry(name).and_modify(|before| before.extend([", ", &value])).or_insert_with(|| value.into_owned());
    }
    Val::obj(joined.into_iter().map(|(name, value)| (name.to_owned().into(), value.into())).collect::<Map>())
}

/// An error's value, for a message.
pub fn describe(value: &Val) -> String {
    match value {
        Val::TStr(text) => String::from_utf8_lossy(text).into_owned(),
        other => other.to_string(),
    }
}

/// Appends a value as one line of JSON. Values share their parts, so a small one can print as gigabytes: this stops
/// soon after `out` has passed `max_bytes`.
pub fn write_line(value: &Val, out: &mut Vec<u8>, max_bytes: usize) -> Result<(), ConnectorError> {
    write(value, out, max_bytes, 0)?;
    out.push(b'\n');
    Ok(())
}

fn write(value: &Val, out: &mut Vec<u8>, max_bytes: usize, depth: usize) -> Result<(), ConnectorError> {
    match value {
        Val::Null => out.extend_from_slice(b"null"),
        Val::Bool(truth) => out.extend_from_slice(if *truth { b"true" } else { b"false" }),
        Val::Num(Num::Int(integer)) => out.extend_from_slice(itoa::Buffer::new().format(*integer).as_bytes()),
        Val::Num(number) => {
            let start = out.len();
            write!(out, "{number}").expect("writing to a Vec cannot fail");
            if Json::parse(&String::from_utf8_lossy(&out[start..])).is_err() {
                return Err(not_json(&format!("the number {number}")));
            }
        }
        Val::TStr(text) if out.len() + text.len() > max_bytes => return Err(too_many_bytes(max_bytes)),
        Val::TStr(text) => write_text(out, str::from_utf8(text).map_err(|_| not_json("text that is not UTF-8"))?),
        Val::BStr(_) => return Err(not_json("a byte string")),
        Val::Arr(_) | Val::Obj(_) if depth == MAX_DEPTH => {
            let message = format!("the filter's output nests deeper than {MAX_DEPTH} levels");
            return Err(ConnectorError::new(Reason::TooDeep, "", message));
        }
        Val::Arr(elements) => {
            out.push(b'[');
            for (position, element) in elements.iter().enumerate() {
                out.extend((position > 0).then_some(b','));
                write(element, out, max_bytes, depth + 1)?;
            }
            out.push(b']');
        }
        Val::Obj(members) => {
            out.push(b'{');
            for (position, (name, member)) in members.iter().enumerate() {
                if !matches!(name, Val::TStr(_)) {
                    return Err(not_json("an object key that is not a string"));
                }
                out.extend((position > 0).then_some(b','));
                write(name, out, max_bytes, depth + 1)?;
                out.push(b':');
                write(member, out, max_bytes, depth + 1)?;
            }
            out.push(b'}');
        }
    }
    if out.len() > max_bytes { Err(too_many_bytes(max_bytes)) } else { Ok(()) }
}

fn not_json(what: &str) -> ConnectorError {
    ConnectorError::new(Reason::FilterError, "", format!("the filter's output is not JSON: it holds {what}"))
}
