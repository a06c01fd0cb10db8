//! Encodes JSON Lines for the filter process and back. A failed line keeps its position, written as `!` followed by its
//! error in hex.

use std::borrow::Cow;

use hookmill_proto::ConnectorError;
use prost::Message;

pub fn failed(error: &ConnectorError) -> String {
    format!("!{}", hex::encode(error.encode_to_vec()))
}

pub fn join<'a>(lines: impl Iterator<Item = Result<Cow<'a, str>, ConnectorError>>) -> String {
    Vec::from_iter(lines.map(|line| line.unwrap_or_else(|error| failed(&error).into()))).join("\n")
}

pub fn read(line: &[u8]) -> Result<&[u8], ConnectorError> {
    let Some(error) = line.strip_prefix(b"!") else { return Ok(line) };
    Err(ConnectorError::decode(&*hex::decode(error).unwrap_or_default()).unwrap_or_default())
}
