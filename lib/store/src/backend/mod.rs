//! What a back end must do: keep sorted maps in which the higher write timestamp wins.

pub mod cql;
mod cql_batches;
mod cql_reads;
mod cql_schema;
mod cql_topology;
pub mod sqlite;

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::watch;

use crate::stamp::Stamp;
use crate::table::Table;
use crate::{Replication, Result};

#[derive(Clone, Debug)]
pub struct Row {
    pub key: Bytes,
    pub value: Bytes,
    /// An event's encoded `Note`. It is empty except in a table that `has_notes`.
    pub note: Bytes,
    pub stamp: Stamp,
}

/// A row as a protobuf message, for blocks and backups.
#[derive(Clone, PartialEq, prost::Message)]
pub struct EncodedRow {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    pub note: Bytes,
    #[prost(int64, tag = "4")]
    pub stamp: i64,
}

impl From<Row> for EncodedRow {
    fn from(Row { key, value, note, stamp }: Row) -> Self {
        Self { key, value, note, stamp: stamp.0 }
    }
}

impl From<EncodedRow> for Row {
    fn from(EncodedRow { key, value, note, stamp }: EncodedRow) -> Self {
        Self { key, value, note, stamp: Stamp(stamp) }
    }
}

impl Row {
    pub fn bytes(&self) -> usize {
        self.key.len() + self.value.len() + self.note.len()
    }

    /// A copy that does not keep a larger buffer alive, as a clone would.
    pub fn copied(&self) -> Self {
        Self {
            note: Bytes::copy_from_slice(&self.note),
            ..Self::new(&self.key, Bytes::copy_from_slice(&self.value), self.stamp)
        }
    }

    pub fn new(key: &[u8], value: Bytes, stamp: Stamp) -> Self {
        Self { key: Bytes::copy_from_slice(key), value, note: Bytes::new(), stamp }
    }
}

/// From `from`, up to but not including `until`.
#[derive(Clone, Debug)]
pub struct KeyRange {
    pub from: Bytes,
    pub until: Bytes,
}

impl KeyRange {
    /// An upper bound for keys, since none starts with this many 0xff bytes.
    const END: &[u8] = &[0xff; 16];
    /// The greatest length of a key in a table that is scanned.
    const MAX_KEY_BYTES: usize = 32;

    pub fn new(from: &[u8], until: &[u8]) -> Self {
        Self { from: Bytes::copy_from_slice(from), until: Bytes::copy_from_slice(until) }
    }

    /// From `first` to `last`, both included.
    pub fn between(first: &[u8], last: &[u8]) -> Self {
        Self::new(first, &[last, &[0]].concat())
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        *self.from <= *key && *key < *self.until
    }

    pub fn all() -> Self {
        Self::starting_with(&[])
    }

    pub fn starting_with(prefix: &[u8]) -> Self {
        Self::new(prefix, &[prefix, Self::END].concat())
    }

    /// Two ranges that make up this one, unless it is too narrow.
    pub fn halves(&self) -> Option<[Self; 2]> {
        const DIGITS: usize = 15;
        let shared = self.from.iter().zip(&self.until).take_while(|(from, until)| from == until).count();
        let number = |key: &[u8]| {
            (0..DIGITS).fold(0, |number, at| number << 8 | u128::from(*key.get(shared + at).unwrap_or(&0)))
        };
        let middle =
            [&self.from[..shared], &number(&self.from).midpoint(number(&self.until)).to_be_bytes()[1..]].concat();
        let is_between = shared < Self::MAX_KEY_BYTES && self.from < middle && middle < self.until;
        is_between.then(|| [Self::new(&self.from, &middle), Self::new(&middle, &self.until)])
    }

    /// What is left once a scan has passed `key`.
    pub fn past(&self, key: &[u8], reversed: bool) -> Self {
        let mut rest = self.clone();
        if reversed {
            rest.until = rest.until.min(Bytes::copy_from_slice(key));
        } else {
            rest.from = rest.from.max([key, &[0]].concat().into());
        }
        rest
    }
}

/// A write or a deletion. A deletion removes the rows whose timestamp is at most its own. Whether it also hides such
/// rows that are written later depends on the back end.
#[derive(Clone, Debug)]
pub enum Change {
    Put(Row),
    Remove(Bytes, Stamp),
    RemoveRange(KeyRange, Stamp),
    /// The whole partition.
    RemoveAll(Stamp),
}

impl Change {
    pub fn put(&self) -> Option<&Row> {
        if let Self::Put(row) = self { Some(row) } else { None }
    }

    /// The sort key for writing. Both back ends write adjacent keys faster than scattered ones. Deletions sort last, so
    /// that they also apply to the rows of the same write.
    pub fn write_order(&self) -> (bool, &[u8]) {
        match self {
            Self::Put(row) => (false, &row.key),
            Self::Remove(key, _) | Self::RemoveRange(KeyRange { from: key, .. }, _) => (true, key),
            Self::RemoveAll(_) => (true, &[]),
        }
    }
}

/// Where a scan of one range may stop.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub rows: usize,
    pub bytes: usize,
}

impl Limit {
    pub fn rows(rows: usize) -> Self {
        Self { rows, bytes: usize::MAX }
    }

    /// Collects rows until the limit is reached.
    pub fn take<Error>(
        self,
        mut rows: impl Iterator<Item = std::result::Result<Row, Error>>,
    ) -> std::result::Result<Vec<Row>, Error> {
        let (mut taken, mut bytes) = (Vec::new(), 0);
        while taken.len() < self.rows
            && bytes < self.bytes
            && let Some(row) = rows.next().transpose()?
        {
            bytes += row.value.len();
            taken.push(row);
        }
        Ok(taken)
    }

    pub fn is_reached_by(self, rows: &[Row]) -> bool {
        rows.len() >= self.rows || rows.iter().map(|row| row.value.len()).sum::<usize>() >= self.bytes
    }
}

/// Orders the changes within one write: each phase is stored completely before the next begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Phase {
    Before,
    Main,
    After,
    /// The phase for rows that tell readers that everything else has been written.
    Last,
}

#[derive(Clone, Debug)]
pub struct PartitionChanges {
    pub phase: Phase,
    pub table: Table,
    pub part: String,
    pub changes: Vec<Change>,
}

#[async_trait]
pub trait Backend: Send + Sync {
    /// The statements that `create_tables` runs.
    async fn schema(&self, replication: Option<u16>) -> Result<Vec<String>>;

    async fn create_tables(&self, replication: Option<u16>) -> Result<()>;

    /// Whether every table and column exists.
    async fn has_tables(&self) -> Result<bool>;

    /// See `Store::disconnections`.
    fn disconnections(&self) -> watch::Receiver<()> {
        watch::channel(()).1
    }

    /// See `Store::sync_window`.
    fn sync_window(&self) -> Duration {
        Duration::ZERO
    }

    /// See `Store::damage`.
    fn damage(&self) -> Option<String> {
        None
    }

    /// See `Store::replication`.
    async fn replication(&self) -> Result<Option<Replication>> {
        Ok(None)
    }

    /// Erases deleted rows from the disk, if the back end lets a client do so.
    async fn scrub(&self) -> Result<()> {
        Ok(())
    }

    /// On success all of it is stored. Otherwise any part may be, within the order of the phases.
    async fn write(&self, partitions: Vec<PartitionChanges>) -> Result<()>;

    /// Returns the row, if any, for each pair of partition and key, in the order given.
    async fn get(&self, table: Table, keys: Vec<(String, Bytes)>) -> Result<Vec<Option<Row>>>;

    /// Returns the first rows of each range, in order. A result that does not reach `limit` is the whole range.
    async fn scan(
        &self,
        table: Table,
        ranges: Vec<(String, KeyRange)>,
        reversed: bool,
        limit: Limit,
    ) -> Result<Vec<Vec<Row>>>;
}
