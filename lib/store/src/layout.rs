//! Opening a store, and the choices that are fixed when it is made.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::backend::cql::Cql;
use crate::backend::sqlite::Sqlite;
use crate::backend::{Backend, Change, PartitionChanges, Row};
use crate::table::Table;
use crate::timeline::RecentlyListed;
use crate::{CqlSettings, Result, Stamp, Store, StoreError};

/// The version of the tables and of what their rows hold.
pub(crate) const SCHEMA: u32 = 1;

const PART: &str = "meta";
const LAYOUT_KEY: &str = "layout";
const END_OFFSETS_KEY: &str = "end-offsets";

/// One shard takes about this many partitions' worth of one app's traffic.
const PARTITIONS_PER_SHARD: u16 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub schema: u32,
    /// Of every topic. Ids choose their partition by it, so it cannot change.
    pub partitions: u16,
    /// How many partitions of a table share one bucket of time.
    pub shards: u16,
    /// Added to the topics' offsets, so that those of a recreated topic follow the ones already stored.
    pub offset_base: i64,
}

/// A store that has been reached, but whose schema has not been checked.
pub struct Connection(Arc<dyn Backend>);

impl Connection {
    pub fn embedded(folder: &Path) -> Result<Self> {
        Ok(Self(Arc::new(Sqlite::open(folder)?)))
    }

    pub async fn cluster(settings: CqlSettings) -> Result<Self> {
        Ok(Self(Arc::new(Cql::connect(settings).await?)))
    }

    /// The statements that make the tables, for whoever has the right to run them.
    pub async fn schema(&self, replication: Option<u16>) -> Result<Vec<String>> {
        self.0.schema(replication).await
    }

    /// Makes the tables unless they exist, and so needs no admin right where they do.
    pub async fn create_tables(&self, replication: Option<u16>) -> Result<()> {
        if self.0.has_tables().await? { Ok(()) } else { self.0.create_tables(replication).await }
    }

    /// None until a layout has been pinned.
    pub async fn open(&self) -> Result<Option<Store>> {
        #[derive(Deserialize)]
        struct Version {
            schema: u32,
        }
        if !self.0.has_tables().await? {
            return Err(StoreError::NoSchema);
        }
        let Some(value) = read(&*self.0, LAYOUT_KEY).await? else { return Ok(None) };
        let layout = match serde_json::from_slice(&value) {
            Ok(Version { schema }) if schema > SCHEMA => return Err(StoreError::NewerSchema(schema)),
            _ => serde_json::from_slice(&value).map_err(|_| StoreError::Corrupt("a layout"))?,
        };
        let listed = Arc::new(RecentlyListed::new(self.0.setbacks()));
        Ok(Some(Store { backend: self.0.clone(), layout, listed }))
    }

    /// Fixes the layout of a new store and opens it. Where two processes race, the first one's stays.
    pub async fn pin(&self, partitions: u16) -> Result<Store> {
        let layout =
            Layout { schema: SCHEMA, partitions, shards: partitions.div_ceil(PARTITIONS_PER_SHARD), offset_base: 0 };
        write(&*self.0, LAYOUT_KEY, &layout, Stamp::first_copy(hookmill_proto::now())).await?;
        self.open().await?.ok_or(StoreError::NoSchema)
    }
}

impl Store {
    /// The end offsets last noted, by topic and partition. A topic that ends before them was recreated.
    pub async fn noted_end_offsets(&self) -> Result<Vec<Vec<i64>>> {
        let value = read(&*self.backend, END_OFFSETS_KEY).await?;
        value.map_or(Ok(Vec::new()), |value| serde_json::from_slice(&value)).map_err(|_| StoreError::Corrupt("offsets"))
    }

    pub async fn note_end_offsets(&self, offsets: &[Vec<i64>]) -> Result<()> {
        write(&*self.backend, END_OFFSETS_KEY, &offsets, Stamp::now()).await
    }

    /// Accepts that topics were recreated. Only processes started afterwards see the new base.
    pub async fn rebase_offsets(&mut self) -> Result<()> {
        /// More than a partition takes between two notes of its end.
        const MARGIN: i64 = 1 << 36;
        let highest = self.noted_end_offsets().await?.into_iter().flatten().max().unwrap_or(0);
        self.layout.offset_base = highest.max(self.layout.offset_base) + MARGIN;
        write(&*self.backend, LAYOUT_KEY, &self.layout, Stamp::now()).await
    }
}

async fn read(backend: &dyn Backend, key: &'static str) -> Result<Option<bytes::Bytes>> {
    Ok(backend.get(Table::Catalog, vec![(PART.into(), key.into())]).await?.pop().flatten().map(|row| row.value))
}

async fn write(backend: &dyn Backend, key: &'static str, value: &impl Serialize, stamp: Stamp) -> Result<()> {
    let row = Row { key: key.into(), value: serde_json::to_vec(value).expect("plain data").into(), stamp };
    backend
        .write(vec![PartitionChanges { table: Table::Catalog, part: PART.into(), changes: vec![Change::Put(row)] }])
        .await
}
