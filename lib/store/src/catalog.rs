//! The catalog in the store: a mirror of its log, and the entries in which format 1 kept it.

use bytes::Bytes;
use hookmill_proto::{CatalogEdit, CatalogEntry};
use prost::Message;

use crate::backend::{KeyRange, Row};
use crate::part::{Part, sortable};
use crate::stamp::Stamp;
use crate::table::Table;
use crate::{Result, Store, decode};

const MIRROR: Part = Part::Named("mirror");
const MIRROR_KEY: &str = "catalog";

const FORMAT_1_ENTRIES: Part = Part::Named("catalog");
const FORMAT_1_VERSION_KEY: &str = "version";
const FORMAT_1_LOCKS: Part = Part::Named("locks");

impl Store {
    /// The revision that the mirror holds.
    pub async fn mirrored_revision(&self) -> Result<Option<i64>> {
        Ok(self.row(Table::Mirror, MIRROR, MIRROR_KEY).await?.map(|row| row.stamp.0))
    }

    /// The whole catalog, as one edit that replaces all. It is one value, so that no read can see half of a change.
    pub async fn mirrored_catalog(&self) -> Result<Option<CatalogEdit>> {
        let Some(row) = self.row(Table::Mirror, MIRROR, MIRROR_KEY).await? else { return Ok(None) };
        decode("a catalog", self.whole(Table::Mirror, MIRROR, row).await?).map(Some)
    }

    /// Writes the catalog to the mirror, unless that already holds a later revision.
    pub async fn mirror_catalog(&self, catalog: &CatalogEdit) -> Result<()> {
        let (mut changes, stamp) = (self.changes(), Stamp(catalog.new_revision));
        changes.put(Table::Mirror, MIRROR, MIRROR_KEY.as_bytes(), catalog.encode_to_vec().into(), stamp);
        changes.remove_chunks(Table::Mirror, MIRROR, MIRROR_KEY.as_bytes(), stamp.previous());
        self.apply(changes).await
    }

    /// Returns a number that changes with every edit that a command of format 1 makes.
    pub async fn format_1_catalog_version(&self) -> Result<Option<i64>> {
        Ok(self.row(Table::Catalog, FORMAT_1_ENTRIES, FORMAT_1_VERSION_KEY).await?.map(|row| row.stamp.0))
    }

    pub async fn format_1_catalog(&self) -> Result<Vec<CatalogEntry>> {
        let mut entries = Vec::new();
        for row in self.format_1_rows().await? {
            let name = String::from_utf8_lossy(&row.key).into_owned();
            entries.push(CatalogEntry { name, value: self.whole(Table::Catalog, FORMAT_1_ENTRIES, row).await? });
        }
        Ok(entries)
    }

    /// Takes format 1's lock for good, so that no edit is made there once the entries have been read.
    pub async fn lock_format_1_catalog(&self) -> Result<()> {
        let mut changes = self.changes();
        changes.put(Table::Catalog, FORMAT_1_LOCKS, &sortable(i64::MAX - 1), Bytes::new(), Stamp(1));
        self.apply(changes).await
    }

    /// Removes the entries, which hold secrets in the clear. The version stays, so that a forgotten gateway of format 1
    /// goes on with the keys that it knows.
    pub async fn remove_format_1_catalog(&self) -> Result<()> {
        let mut changes = self.changes();
        self.format_1_rows().await?.iter().for_each(|row| changes.remove_row(Table::Catalog, FORMAT_1_ENTRIES, row));
        changes.remove_partition(Table::Chunks, FORMAT_1_ENTRIES, Stamp::FINAL);
        self.apply(changes).await?;
        self.backend.scrub().await
    }

    async fn format_1_rows(&self) -> Result<Vec<Row>> {
        let mut rows = self.scan_partition(Table::Catalog, FORMAT_1_ENTRIES, KeyRange::all()).all().await?;
        rows.retain(|row| row.key != FORMAT_1_VERSION_KEY);
        Ok(rows)
    }
}
