//! Opening a store, and the choices that are fixed when it is made.

use std::path::Path;
use std::sync::Arc;

use hookmill_clock::Clock;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::backend::Backend;
use crate::backend::cql::Cql;
use crate::backend::sqlite::Sqlite;
use crate::part::Part;
use crate::stamp::Stamp;
use crate::table::Table;
use crate::{CqlSettings, Result, Store, StoreError};

/// The version of the tables and of what their rows hold.
pub const SCHEMA: u32 = 2;

const PART: Part = Part::Named("meta");
const LAYOUT_KEY: &str = "layout";
const END_OFFSETS_KEY: &str = "end-offsets";

/// A time bucket has one shard for every this many partitions of a topic.
const PARTITIONS_PER_SHARD: u16 = 8;

/// The store's schema version, and the settings that are fixed when it is created.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub schema: u32,
    /// The partition count of every topic but the catalog. Ids are mapped to partitions by it, so it cannot change.
    pub partitions: u16,
    /// The amount added to the topics' offsets. Format 1 kept it here, and the upgrade moves it to the catalog.
    #[serde(default, skip_serializing)]
    pub offset_base: i64,
    /// Set from when format 1's processes are shut out until its rows and its catalog have been converted.
    #[serde(default)]
    is_converting: bool,
}

impl Layout {
    pub fn holds_format_1(&self) -> bool {
        self.schema < SCHEMA || self.is_converting
    }
}

/// A store whose schema has not been checked. It connects on first use.
#[derive(Clone)]
pub struct Connection {
    backend: Arc<dyn Backend>,
    clock: Clock,
    written: Arc<tokio::sync::Notify>,
}

impl Connection {
    pub fn embedded(folder: &Path, clock: Clock) -> Result<Self> {
        Ok(Self { backend: Arc::new(Sqlite::open(folder)?), clock, written: Arc::default() })
    }

    pub fn cluster(settings: CqlSettings, clock: Clock) -> Result<Self> {
        Ok(Self { backend: Arc::new(Cql::new(settings)?), clock, written: Arc::default() })
    }

    /// The statements that make or complete the tables, for whoever has the right to run them.
    pub async fn schema(&self, replication: Option<u16>) -> Result<Vec<String>> {
        self.backend.schema(replication).await
    }

    /// Adds the missing tables and columns. If none is missing, it needs no permission to change the schema.
    pub async fn create_tables(&self, replication: Option<u16>) -> Result<()> {
        if self.backend.has_tables().await? { Ok(()) } else { self.backend.create_tables(replication).await }
    }

    /// Returns the store's layout, or None until one has been pinned.
    pub async fn layout(&self) -> Result<Option<Layout>> {
        if self.backend.has_tables().await? { self.store(1).layout().await } else { Err(StoreError::NoSchema) }
    }

    /// Records the layout of a new store. A race is harmless, since every process takes `partitions` from the same
    /// topics.
    pub async fn pin(&self, partitions: u16) -> Result<Layout> {
        let layout = Layout { schema: SCHEMA, partitions, offset_base: 0, is_converting: false };
        self.store(partitions).put_meta(LAYOUT_KEY, &layout, None).await.map(|()| layout)
    }

    /// Returns a handle to the store. `partitions` must be the layout's partition count.
    pub fn store(&self, partitions: u16) -> Store {
        let shards = partitions.div_ceil(PARTITIONS_PER_SHARD);
        Store { backend: self.backend.clone(), clock: self.clock.clone(), shards, written: self.written.clone() }
    }
}

impl Store {
    /// Returns the layout, or None until one has been pinned. A later release's schema is an error.
    pub async fn layout(&self) -> Result<Option<Layout>> {
        #[derive(Deserialize)]
        struct Version {
            schema: u32,
        }
        let Some(row) = self.row(Table::Catalog, PART, LAYOUT_KEY).await? else { return Ok(None) };
        match serde_json::from_slice(&row.value) {
            Ok(Version { schema }) if schema > SCHEMA => Err(StoreError::NewerSchema(schema)),
            _ => parse(&row.value).map(Some),
        }
    }

    /// Raises the schema's version, after which no process of format 1 can start.
    pub async fn set_converting(&self, layout: Layout, is_converting: bool) -> Result<()> {
        let layout = Layout { schema: SCHEMA, is_converting, ..layout };
        self.replace_meta(LAYOUT_KEY, &layout).await
    }

    /// The end offsets last noted, by topic and partition. A topic that ends before them was recreated.
    pub async fn noted_end_offsets(&self) -> Result<Vec<Vec<i64>>> {
        self.meta(END_OFFSETS_KEY).await
    }

    pub async fn note_end_offsets(&self, offsets: &[Vec<i64>]) -> Result<()> {
        self.replace_meta(END_OFFSETS_KEY, &offsets).await
    }

    pub(crate) async fn meta<T: DeserializeOwned + Default>(&self, key: &str) -> Result<T> {
        match self.row(Table::Catalog, PART, key).await? {
            Some(row) => parse(&self.whole(Table::Catalog, PART, row).await?),
            None => Ok(T::default()),
        }
    }

    pub(crate) async fn replace_meta(&self, key: &str, value: &impl Serialize) -> Result<()> {
        let earlier = self.row(Table::Catalog, PART, key).await?;
        self.put_meta(key, value, earlier.map(|row| row.stamp)).await
    }

    async fn put_meta(&self, key: &str, value: &impl Serialize, earlier: Option<Stamp>) -> Result<()> {
        let mut changes = self.changes();
        let value = serde_json::to_vec(value).expect("plain data");
        changes.put(Table::Catalog, PART, key.as_bytes(), value.into(), earlier.map_or(changes.now, Stamp::next));
        self.apply(changes).await
    }
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|_| StoreError::Corrupt("a row about the store itself"))
}
