//! What a back end must do: keep sorted maps in which the higher stamp wins.

pub mod cql;
mod cql_batches;
pub mod sqlite;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::watch;

use crate::table::Table;
use crate::{Result, Stamp};

#[derive(Clone, Debug)]
pub struct Row {
    pub key: Bytes,
    pub value: Bytes,
    pub stamp: Stamp,
}

/// From `from`, up to but not including `until`.
#[derive(Clone, Debug)]
pub struct KeyRange {
    pub from: Bytes,
    pub until: Bytes,
}

impl KeyRange {
    /// No key starts with this many.
    const END: &[u8] = &[0xff; 16];

    pub fn new(from: &[u8], until: &[u8]) -> Self {
        Self { from: Bytes::copy_from_slice(from), until: Bytes::copy_from_slice(until) }
    }

    pub fn all() -> Self {
        Self::starting_with(&[])
    }

    pub fn starting_with(prefix: &[u8]) -> Self {
        Self::new(prefix, &[prefix, Self::END].concat())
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

/// A removal takes what has its stamp or a lower one. It may or may not also hide such writes that come later.
#[derive(Clone, Debug)]
pub enum Change {
    Put(Row),
    Remove(Bytes, Stamp),
    RemoveRange(KeyRange, Stamp),
}

impl Change {
    /// Neighbouring keys cost either back end less than scattered ones. Removals come last, and so miss no row.
    pub fn write_order(&self) -> (bool, &[u8]) {
        match self {
            Self::Put(row) => (false, &row.key),
            Self::Remove(key, _) | Self::RemoveRange(KeyRange { from: key, .. }, _) => (true, key),
        }
    }
}

#[derive(Clone, Debug)]
pub struct PartitionChanges {
    pub table: Table,
    pub part: String,
    pub changes: Vec<Change>,
}

#[async_trait]
pub trait Backend: Send + Sync {
    /// The statements that `create_tables` runs.
    async fn schema(&self, replication: Option<u16>) -> Result<Vec<String>>;

    async fn create_tables(&self, replication: Option<u16>) -> Result<()>;

    async fn has_tables(&self) -> Result<bool>;

    /// See `Store::setbacks`. A back end that syncs each write has none.
    fn setbacks(&self) -> watch::Receiver<()> {
        watch::channel(()).1
    }

    /// On success all of it is stored. Otherwise any part may be, within the order of `Table::phase`.
    async fn write(&self, partitions: Vec<PartitionChanges>) -> Result<()>;

    /// One answer for each partition and key, in order.
    async fn get(&self, table: Table, keys: Vec<(String, Bytes)>) -> Result<Vec<Option<Row>>>;

    /// The first `limit` rows of each range, in order. Fewer than that means that the range has no more.
    async fn scan(
        &self,
        table: Table,
        ranges: Vec<(String, KeyRange)>,
        reversed: bool,
        limit: usize,
    ) -> Result<Vec<Vec<Row>>>;
}
