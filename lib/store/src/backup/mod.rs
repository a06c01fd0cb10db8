//! A scope's rows as a backup holds them: independent of sharding, and with large values reassembled.
//!
//! The entity index, the bucket lists and the dead letters are rebuilt from the other rows, so they are not saved.

mod restore;
mod save;

use prost::{Enumeration, Message};

pub use self::restore::Restorer;
use crate::backend::EncodedRow;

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
    rows: Vec<EncodedRow>,
}

impl SavedRows {
    /// How many events are among them.
    pub fn events(&self) -> u64 {
        self.rows.iter().filter(|row| self.kind() == Kind::Events && !row.value.is_empty()).count() as u64
    }
}
