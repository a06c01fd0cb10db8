//! The embedded back end: one SQLite file, which commands may open while a server runs.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use tokio::sync::Semaphore;

use super::{Backend, Change, KeyRange, PartitionChanges, Row};
use crate::table::Table;
use crate::{Result, Stamp, StoreError};

const MAX_READERS: usize = 8;
const WRITER_CACHE_KIB: i64 = 48 * 1024;
const READER_CACHE_KIB: i64 = 2 * 1024;

pub struct Sqlite {
    path: PathBuf,
    writer: Arc<tokio::sync::Mutex<Connection>>,
    readers: Arc<Mutex<Vec<Connection>>>,
    reading: Arc<Semaphore>,
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl Sqlite {
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(crate::FILE);
        let mut writer = connect(&path, WRITER_CACHE_KIB)?;
        hookmill_sqlite::use_write_ahead_log(&mut writer)?;
        // FULL, because the queue's offset moves on once a write has returned. `secure_delete` overwrites what a
        // user removed. A long log lets one checkpoint cover many rewrites of the same index page.
        writer.execute_batch(
            "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
             PRAGMA wal_autocheckpoint = 50000; PRAGMA journal_size_limit = 268435456;",
        )?;
        Ok(Self {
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
        blocking(move || {
            let found = work(&*reader.transaction()?)?;
            readers.lock().push(reader);
            drop(turn);
            Ok(found)
        })
        .await
    }

    async fn transact(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<()> + Send + 'static) -> Result<()> {
        let mut writer = self.writer.clone().lock_owned().await;
        blocking(move || {
            let transaction = writer.transaction_with_behavior(TransactionBehavior::Immediate)?;
            work(&transaction)?;
            transaction.commit()
        })
        .await
    }
}

fn connect(path: &Path, cache_kib: i64) -> rusqlite::Result<Connection> {
    let connection = hookmill_sqlite::connect(path)?;
    connection.set_prepared_statement_cache_capacity(64);
    connection.pragma_update(None, "cache_size", -cache_kib)?;
    Ok(connection)
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> rusqlite::Result<T> + Send + 'static) -> Result<T> {
    Ok(tokio::task::spawn_blocking(work).await.map_err(|error| StoreError::Unavailable(error.to_string()))??)
}

fn row(found: &rusqlite::Row<'_>) -> rusqlite::Result<Row> {
    Ok(Row {
        key: found.get::<_, Vec<u8>>(0)?.into(),
        value: found.get::<_, Vec<u8>>(1)?.into(),
        stamp: Stamp(found.get(2)?),
    })
}

fn write_table(connection: &Connection, partitions: &[PartitionChanges]) -> rusqlite::Result<()> {
    let name = partitions[0].table.name();
    let mut put = connection.prepare_cached(&format!(
        "INSERT INTO {name} VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE
         SET stamp = excluded.stamp, value = excluded.value WHERE excluded.stamp > stamp"
    ))?;
    let mut remove = connection
        .prepare_cached(&format!("DELETE FROM {name} WHERE part = ? AND key >= ? AND key < ? AND stamp <= ?"))?;
    for PartitionChanges { part, changes, .. } in partitions {
        for change in changes {
            match change {
                Change::Put(row) => put.execute(params![part, &*row.key, row.stamp.0, &*row.value]),
                Change::Remove(key, stamp) => remove.execute(params![part, &**key, [&**key, &[0]].concat(), stamp.0]),
                Change::RemoveRange(range, stamp) => {
                    remove.execute(params![part, &*range.from, &*range.until, stamp.0])
                }
            }?;
        }
    }
    Ok(())
}

#[async_trait]
impl Backend for Sqlite {
    async fn schema(&self, _replication: Option<u16>) -> Result<Vec<String>> {
        let create = |table: Table| {
            // Long values would crowd the keys' own tree.
            let form = if table.holds_long_values() { "" } else { " WITHOUT ROWID" };
            format!(
                "CREATE TABLE IF NOT EXISTS {} (part TEXT NOT NULL, key BLOB NOT NULL, stamp INTEGER NOT NULL, \
                 value BLOB NOT NULL, PRIMARY KEY (part, key)){form};",
                table.name()
            )
        };
        Ok(Table::ALL.map(create).into())
    }

    async fn create_tables(&self, replication: Option<u16>) -> Result<()> {
        let statements = self.schema(replication).await?.concat();
        self.transact(move |connection| connection.execute_batch(&statements)).await
    }

    async fn has_tables(&self) -> Result<bool> {
        let query = "SELECT count(*) > 0 FROM sqlite_schema WHERE name = ?";
        self.read(|connection| connection.query_row(query, [Table::Catalog.name()], |row| row.get(0))).await
    }

    async fn write(&self, mut partitions: Vec<PartitionChanges>) -> Result<()> {
        self.transact(move |connection| {
            // In key order, neighbouring rows share the pages that they touch.
            partitions.sort_unstable_by(|a, b| (a.table, &a.part).cmp(&(b.table, &b.part)));
            partitions.chunk_by(|a, b| a.table == b.table).try_for_each(|table| write_table(connection, table))
        })
        .await
    }

    async fn get(&self, table: Table, keys: Vec<(String, Bytes)>) -> Result<Vec<Option<Row>>> {
        self.read(move |connection| {
            let query = format!("SELECT key, value, stamp FROM {} WHERE part = ? AND key = ?", table.name());
            let mut select = connection.prepare_cached(&query)?;
            keys.iter().map(|(part, key)| select.query_row(params![part, &**key], row).optional()).collect()
        })
        .await
    }

    async fn scan(
        &self,
        table: Table,
        ranges: Vec<(String, KeyRange)>,
        reversed: bool,
        limit: usize,
    ) -> Result<Vec<Vec<Row>>> {
        self.read(move |connection| {
            let mut select = connection.prepare_cached(&format!(
                "SELECT key, value, stamp FROM {} WHERE part = ? AND key >= ? AND key < ? ORDER BY key {}",
                table.name(),
                if reversed { "DESC" } else { "ASC" }
            ))?;
            let scan = |(part, range): &(String, KeyRange)| {
                select.query_map(params![part, &*range.from, &*range.until], row)?.take(limit).collect()
            };
            ranges.iter().map(scan).collect()
        })
        .await
    }
}
