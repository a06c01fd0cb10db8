//! The catalog's rows: named JSON texts under one version, and a lock for whoever edits them.

use std::time::Duration;

use bytes::Bytes;
use hookmill_proto::now;

use crate::backend::KeyRange;
use crate::part::{Part, sortable};
use crate::table::Table;
use crate::{Result, Stamp, Store, StoreError};

const ENTRIES: Part = Part::Named("catalog");
const LOCKS: Part = Part::Named("locks");
const VERSION_KEY: &str = "version";

/// A lock this old was left by a process that died.
const LOCK_LIFETIME_MS: i64 = 15_000;

/// The right to edit the catalog.
pub struct CatalogLock(Vec<u8>);

impl Store {
    /// Changes with every edit.
    pub async fn catalog_version(&self) -> Result<Option<Stamp>> {
        Ok(self.rows(Table::Catalog, [(ENTRIES, VERSION_KEY.as_bytes())]).await?.pop().flatten().map(|row| row.stamp))
    }

    /// Every entry, by name.
    pub async fn catalog_entries(&self) -> Result<Vec<(String, Bytes)>> {
        let mut entries = Vec::new();
        for row in self.scan_partition(Table::Catalog, ENTRIES, KeyRange::all()).all().await? {
            let name = String::from_utf8_lossy(&row.key).into_owned();
            if name != VERSION_KEY {
                entries.push((name, self.whole(Table::Catalog, ENTRIES, row).await?));
            }
        }
        Ok(entries)
    }

    /// Mutual exclusion without lightweight transactions: each editor writes a row and then reads the others'. Of two
    /// that overlap, at least one sees the other and steps back.
    pub async fn lock_catalog(&self) -> Result<CatalogLock> {
        let deadline = now() + 4 * LOCK_LIFETIME_MS;
        while now() < deadline {
            let lock = CatalogLock([sortable(now()), rand::random()].concat());
            let mut changes = self.changes();
            changes.put(Table::Catalog, LOCKS, &lock.0, Bytes::new(), Stamp(1));
            self.apply(changes).await?;
            let recent = KeyRange::new(&sortable(now() - LOCK_LIFETIME_MS), &sortable(i64::MAX));
            if self.scan_partition(Table::Catalog, LOCKS, recent).all().await?.iter().all(|row| row.key == lock.0) {
                return Ok(lock);
            }
            self.edit_catalog(lock, Vec::new()).await?;
            tokio::time::sleep(Duration::from_millis(rand::random_range(5..100))).await;
        }
        Err(StoreError::Unavailable("another command keeps the catalog locked".into()))
    }

    /// Sets entries, or removes those given as None, and gives the lock back.
    pub async fn edit_catalog(&self, lock: CatalogLock, entries: Vec<(String, Option<Bytes>)>) -> Result<()> {
        if !entries.is_empty() {
            let stamp = self.catalog_version().await?.map_or(Stamp::now(), |version| Stamp::now().after(version));
            let mut changes = self.changes();
            for (name, value) in entries {
                match value {
                    Some(value) => changes.put(Table::Catalog, ENTRIES, name.as_bytes(), value, stamp),
                    None => changes.remove(Table::Catalog, ENTRIES, name.as_bytes(), stamp),
                }
            }
            changes.put(Table::Catalog, ENTRIES, VERSION_KEY.as_bytes(), Bytes::new(), stamp);
            self.apply(changes).await?;
        }
        let mut release = self.changes();
        release.remove(Table::Catalog, LOCKS, &lock.0, Stamp(1));
        self.apply(release).await
    }
}
