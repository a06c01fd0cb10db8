//! The format version that every record on a topic carries.

use bytes::Bytes;
use prost::Message;
use prost::encoding::decode_varint;

use crate::{CatalogEdit, DeadLetter, Delivery, Event, Outcomes};

/// The format that this release writes, and the highest that it reads.
pub const FORMAT: u32 = 2;

/// The format to write under a revision of the catalog. That is 0 during an upgrade, when workers that read only
/// format 1 may still be running.
pub fn format_under(revision: i64) -> u32 {
    if revision == 0 { 1 } else { FORMAT }
}

/// The byte that every record opens with: field 1, a varint.
const FORMAT_TAG: u8 = 0x08;

/// The most that one event, or one outcome, may take when made from a body of `body_bytes`.
///
/// The later topics are sized by the same rule, so whatever the gateway accepted can move on.
pub const fn max_derived_bytes(body_bytes: usize) -> usize {
    2 * body_bytes + (1 << 20)
}

/// The largest body for which `max_derived_bytes` is within `derived_bytes`.
pub const fn max_body_bytes(derived_bytes: usize) -> usize {
    derived_bytes.saturating_sub(max_derived_bytes(0)) / 2
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    /// Written by a later release. Skipping it would lose it.
    #[error("a record has format {0}, and this release reads up to {FORMAT}: upgrade this worker")]
    Newer(u64),
    /// Not Hookmill's. Waiting would block the partition for good.
    #[error("a record was not written by Hookmill")]
    Foreign,
}

pub trait Record: Message + Default {
    /// The format is read first, since a later one may give the other fields other types.
    fn read(bytes: Bytes) -> Result<Self, Unreadable> {
        match bytes.strip_prefix(&[FORMAT_TAG]).and_then(|mut rest| decode_varint(&mut rest).ok()) {
            None | Some(0) => Err(Unreadable::Foreign),
            Some(newer) if newer > FORMAT.into() => Err(Unreadable::Newer(newer)),
            Some(_) => Self::decode(bytes).map_err(|_| Unreadable::Foreign),
        }
    }
}

impl Record for Delivery {}
impl Record for Event {}
impl Record for DeadLetter {}
impl Record for Outcomes {}
impl Record for CatalogEdit {}

impl Delivery {
    /// Drops everything that the sender sent, and keeps Hookmill's own tags.
    pub fn without_request(self) -> Self {
        Self { headers: Default::default(), query: String::new(), body: Default::default(), inflated_bytes: 0, ..self }
    }

    /// The size by which limits go: that of the body once inflated.
    pub fn body_bytes(&self) -> usize {
        self.body.len().max(self.inflated_bytes as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_record_is_told_from_a_foreign_one() {
        let read = |format| Delivery::read(Delivery { format, ..Delivery::default() }.encode_to_vec().into());
        assert!(read(FORMAT).is_ok());
        assert!(matches!(read(FORMAT + 1), Err(Unreadable::Newer(_))));
        assert!(matches!(Delivery::read(Bytes::from_static(b"hello")), Err(Unreadable::Foreign)));
    }

    #[test]
    fn a_newer_record_is_known_even_if_its_fields_no_longer_decode() {
        let receipt_as_a_number = Bytes::from_static(&[FORMAT_TAG, 9, 0x10, 7]);
        assert!(matches!(Delivery::read(receipt_as_a_number), Err(Unreadable::Newer(9))));
    }
}
