//! The embedded back end: one SQLite file, which commands may open while a server runs.

mod blocks;
mod plain_rows;
mod sorted_map;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use bytes::Bytes;
use hookmill_sqlite::OpenFiles;
use parking_lot::Mutex;
use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::Semaphore;

use self::sorted_map::SortedMap;
use super::{Backend, KeyRange, Limit, PartitionChanges, Row};

use crate::table::Table;
use crate::{Result, StoreError};

const MAX_READERS: usize = 8;
const WRITER_CACHE_KIB: i64 = 48 * 1024;
const READER_CACHE_KIB: i64 = 2 * 1024;

pub struct Sqlite {
    path: PathBuf,
    writer: Arc<tokio::sync::Mutex<Connection>>,
    readers: Arc<Mutex<Vec<Connection>>>,
    reading: Arc<Semaphore>,
    files: OpenFiles,
    damage: Arc<OnceLock<String>>,
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        if hookmill_sqlite::is_damage(&error) {
            Self::Damaged(format!("{} is damaged: {error}", crate::FILE))
        } else {
            Self::Unavailable(error.to_string())
        }
    }
}

impl Sqlite {
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(crate::FILE);
        let mut writer = connect(&path, WRITER_CACHE_KIB)?;
        hookmill_sqlite::prepare_for_shrinking(&writer)?;
        hookmill_sqlite::use_write_ahead_log(&mut writer)?;
        // `synchronous` is FULL because the offset is committed once a write returns. A long write-ahead log lets one
        // checkpoint cover many rewrites of the same index page.
        writer.execute_batch(
            "PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 50000; PRAGMA journal_size_limit = 268435456;",
        )?;
        missing_schema(&writer)?;
        Ok(Self {
            files: OpenFiles::of(&path),
            damage: Arc::default(),
            path,
            writer: Arc::new(writer.into()),
            readers: Arc::default(),
            reading: Arc::new(Semaphore::new(MAX_READERS)),
        })
    }

    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = self.reading.clone().acquire_owned().await.expect("never closed");
        let idle = self.readers.lock().pop();
        let mut reader = idle.map_or_else(|| connect(&self.path, READER_CACHE_KIB), Ok)?;
        let readers = self.readers.clone();
        self.blocking(move || {
            let found = work(&*reader.transaction()?)?;
            readers.lock().push(reader);
            drop(turn);
            Ok(found)
        })
        .await
    }

    async fn transact(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<()> + Send + 'static) -> Result<()> {
        let mut writer = self.writer.clone().lock_owned().await;
        self.blocking(move || {
            let transaction = writer.transaction_with_behavior(TransactionBehavior::Immediate)?;
            work(&transaction)?;
            transaction.commit()
        })
        .await?;
        self.files.check().map_err(StoreError::Damaged)
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let done =
            tokio::task::spawn_blocking(work).await.map_err(|error| StoreError::Unavailable(error.to_string()))?;
        done.map_err(StoreError::from).inspect_err(|error| {
            if let StoreError::Damaged(damage) = error {
                self.damage.get_or_init(|| damage.clone());
            }
        })
    }
}

fn connect(path: &Path, cache_kib: i64) -> rusqlite::Result<Connection> {
    let connection = hookmill_sqlite::connect(path)?;
    connection.set_prepared_statement_cache_capacity(128);
    connection.pragma_update(None, "cache_size", -cache_kib)?;
    Ok(connection)
}

/// Returns the statements that create the missing tables and columns.
fn missing_schema(connection: &Connection) -> rusqlite::Result<Vec<String>> {
    // This must be a query, since only that makes a connection notice another connection's schema changes.
    let mut find = connection.prepare_cached("SELECT 1 FROM pragma_table_info(?) WHERE name = ?")?;
    let mut statements = Vec::new();
    for table in Table::ALL {
        let name = table.name();
        if !find.exists([name, "value"])? {
            // WITHOUT ROWID keeps values in the primary key's B-tree, which long values would bloat.
            let form = if table.holds_long_values() { "" } else { " WITHOUT ROWID" };
            statements.push(format!(
                "CREATE TABLE {name} (part TEXT NOT NULL, key BLOB NOT NULL, stamp INTEGER NOT NULL, \
                 value BLOB NOT NULL, PRIMARY KEY (part, key)){form};"
            ));
        }
        if table.has_notes() && !find.exists([name, "note"])? {
            statements.push(format!("ALTER TABLE {name} ADD note BLOB NOT NULL DEFAULT x'';"));
        }
    }
    if !find.exists(["blocks", "rows"])? {
        statements.push(blocks::SCHEMA.into());
    }
    Ok(statements)
}

#[async_trait]
impl Backend for Sqlite {
    async fn schema(&self, _replication: Option<u16>) -> Result<Vec<String>> {
        self.read(missing_schema).await
    }

    async fn create_tables(&self, _replication: Option<u16>) -> Result<()> {
        self.transact(|connection| connection.execute_batch(&missing_schema(connection)?.concat())).await
    }

    async fn has_tables(&self) -> Result<bool> {
        Ok(self.read(missing_schema).await?.is_empty())
    }

    fn damage(&self) -> Option<String> {
        self.damage.get().cloned().or_else(|| self.files.check().err())
    }

    async fn scrub(&self) -> Result<()> {
        // The lock is released after each step, so that the sink can write in between.
        loop {
            let writer = self.writer.clone().lock_owned().await;
            if self.blocking(move || hookmill_sqlite::release_free_pages(&writer)).await? {
                return Ok(());
            }
        }
    }

    async fn write(&self, mut partitions: Vec<PartitionChanges>) -> Result<()> {
        self.transact(move |connection| {
            // In key order, neighbouring rows share the pages that they touch.
            partitions.sort_unstable_by(|a, b| (a.table, &a.part, a.phase).cmp(&(b.table, &b.part, b.phase)));
            partitions.chunk_by(|a, b| a.table == b.table).try_for_each(|partitions| {
                let map = SortedMap::open(connection, partitions[0].table);
                partitions.iter().try_for_each(|partition| map.write(&partition.part, &partition.changes))
            })
        })
        .await
    }

    async fn get(&self, table: Table, keys: Vec<(String, Bytes)>) -> Result<Vec<Option<Row>>> {
        self.read(move |connection| SortedMap::open(connection, table).get(&keys)).await
    }

    async fn scan(
        &self,
        table: Table,
        ranges: Vec<(String, KeyRange)>,
        reversed: bool,
        limit: Limit,
    ) -> Result<Vec<Vec<Row>>> {
        self.read(move |connection| {
            let map = SortedMap::open(connection, table);
            ranges.iter().map(|(part, range)| map.scan(part, range, reversed, limit)).collect()
        })
        .await
    }
}
