//! A scope's rows as a backup holds them: independent of sharding, and with large values reassembled.
//!
//! The entity index, the bucket lists and the dead letters are rebuilt from the other rows, so they are not saved.

mod restore;
mod save;

use bytes::Bytes;
use prost::{Enumeration, Message};

pub use self::restore::Restorer;
use crate::backend::Row;
use crate::stamp::Stamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
enum Kind {
    Events = 0,
    /// The key is the row key that a timed id encodes, or the hash of any other id.
    Claims = 1,
    /// Receipts' histories, and packs.
    Receipts = 2,
    Bodies = 3,
    /// The key is the stored key, prefixed with the hour for an hourly tally.
    Tallies = 4,
}

/// Some rows of one kind.
#[derive(Clone, PartialEq, Message)]
pub struct SavedRows {
    #[prost(enumeration = "Kind", tag = "1")]
    kind: i32,
    #[prost(message, repeated, tag = "2")]
    rows: Vec<SavedRow>,
}

impl SavedRows {
    /// How many events are among them.
    pub fn events(&self) -> u64 {
        self.rows.iter().filter(|row| self.kind() == Kind::Events && !row.value.is_empty()).count() as u64
    }
}

#[derive(Clone, PartialEq, Message)]
struct SavedRow {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    note: Bytes,
    #[prost(int64, tag = "4")]
    stamp: i64,
}

impl From<Row> for SavedRow {
    fn from(Row { key, value, note, stamp }: Row) -> Self {
        Self { key, value, note, stamp: stamp.0 }
    }
}

impl From<SavedRow> for Row {
    fn from(SavedRow { key, value, note, stamp }: SavedRow) -> Self {
        Self { key, value, note, stamp: Stamp(stamp) }
    }
}
