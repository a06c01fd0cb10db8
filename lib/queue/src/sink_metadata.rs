//! The metadata that a sink stores with each offset commit.

use std::fmt;

use crate::Checkpoint;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SinkMetadata {
    /// The store has synced to disk all rows written for the records before this offset.
    pub synced: i64,
    /// How many of the catalog's rewinds this partition has begun.
    pub rewinds: u32,
}

impl SinkMetadata {
    /// Parses a commit's metadata. A commit without any, as in format 1, counts as fully synced.
    pub fn of(checkpoint: &Checkpoint) -> Self {
        let parsed = || {
            let (synced, rewinds) = checkpoint.metadata.strip_prefix("synced=")?.split_once(" rewinds=")?;
            Some(Self { synced: checkpoint.offset.min(synced.parse().ok()?), rewinds: rewinds.parse().ok()? })
        };
        parsed().unwrap_or(Self { synced: checkpoint.offset, rewinds: 0 })
    }
}

impl fmt::Display for SinkMetadata {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "synced={} rewinds={}", self.synced, self.rewinds)
    }
}
