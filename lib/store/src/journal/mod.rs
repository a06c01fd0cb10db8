//! The journal: for each scope and partition of the events topic, the writes that won, in order.
//!
//! A row covers a range of offsets, and the next row begins where it ends, so a reader can tell when one is missing.
//! Reading a topic again writes rows that overlap the earlier ones. A row's entries all lie in one window, an aligned
//! range of `WINDOW` offsets, so the rows of a window together have all of its entries.

mod news;
mod read;
mod write;

use bytes::Bytes;
use hookmill_model::Millis;
use prost::Message;

pub use self::news::News;
pub use self::read::{Entries, Journaled};
pub(crate) use self::write::JournalWriter;
use crate::part::sortable;

const WINDOW: i64 = 256;
/// How many offsets share a partition of the journal table. It is a multiple of `WINDOW`.
const SPAN: i64 = 1 << 18;
const HEAD_PREFIX: u8 = b'h';
const SPAN_PREFIX: u8 = b's';

#[derive(Clone, PartialEq, Message)]
pub struct JournalEntry {
    #[prost(int64, tag = "1")]
    pub offset: i64,
    /// The row key at which the write stored the event, or empty for a deletion.
    #[prost(bytes = "bytes", tag = "2")]
    row_key: Bytes,
    /// The write timestamp of the event's rows, which no other version of the event has.
    #[prost(int64, tag = "3")]
    pub version: i64,
    #[prost(string, tag = "4")]
    pub deleted_id: String,
    #[prost(bool, tag = "5")]
    pub is_replacement: bool,
    /// When the entry was written. It is not stored, but filled in on reading from the row's write timestamp.
    #[prost(int64, tag = "6")]
    pub written_at: Millis,
}

#[derive(Clone, PartialEq, Message)]
struct JournalRow {
    /// The row has every entry from this offset up to its last entry.
    #[prost(int64, tag = "1")]
    from: i64,
    #[prost(message, repeated, tag = "2")]
    entries: Vec<JournalEntry>,
}

fn head_key(partition: u16) -> Vec<u8> {
    [&[HEAD_PREFIX][..], &partition.to_be_bytes()].concat()
}

fn span_key(partition: u16, span: i64) -> Vec<u8> {
    [&[SPAN_PREFIX][..], &partition.to_be_bytes(), &sortable(span)].concat()
}
