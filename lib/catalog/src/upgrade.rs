//! The format 1 catalog, which lives in the store. It stays in use until an upgrade ends, since older processes read
//! and edit it, and since its unencrypted secrets must not reach a topic.

use std::sync::Arc;

use hookmill_proto::CatalogEdit;

use crate::{Catalog, Edit, Namespace, Result, Snapshot};

impl Catalog {
    /// Reads the format 1 catalog. Returns None if there is none, or if `current` is up to date.
    pub(crate) async fn read_format_1(&self, current: &Snapshot) -> Result<Option<Snapshot>> {
        let store = &self.0.store;
        let mut version = store.format_1_catalog_version().await?;
        if current.namespace.partitions > 0 && version == current.format_1_version {
            return Ok(None);
        }
        let Some(layout) = store.layout().await?.filter(|layout| layout.holds_format_1()) else { return Ok(None) };
        loop {
            let entries = store.format_1_catalog().await?;
            // The entries are read in pages, so read them again if an edit happened meanwhile.
            if std::mem::replace(&mut version, store.format_1_catalog_version().await?) == version {
                let mut snapshot = Snapshot::of(CatalogEdit { entries, ..CatalogEdit::default() }, &self.0.keyring);
                snapshot.format_1_version = version;
                snapshot.namespace = Namespace {
                    id: 0,
                    partitions: layout.partitions,
                    offset_base: layout.offset_base,
                    upgraded_at: None,
                };
                return Ok(Some(snapshot));
            }
        }
    }

    /// Fails if `end_upgrade` would fail for lack of an encryption key.
    pub fn check_upgrade(&self) -> Result<()> {
        self.upgrade_of(self.snapshot()).map(drop)
    }

    /// Moves the catalog to the log, with its secrets encrypted. From then on, processes write records of format 2.
    pub async fn end_upgrade(&self) -> Result<()> {
        let snapshot = self.refresh().await?;
        if let Some(record) = self.upgrade_of(snapshot)? {
            self.append(record).await?;
        }
        self.reconcile().await?;
        Ok(self.0.store.remove_format_1_catalog().await?)
    }

    fn upgrade_of(&self, snapshot: Arc<Snapshot>) -> Result<Option<CatalogEdit>> {
        if !snapshot.is_upgrading() {
            return Ok(None);
        }
        let now = self.0.clock.now();
        let mut edit = Edit::new(snapshot.clone(), &self.0.keyring, now);
        edit.keep_all_but_keys();
        snapshot.keys().into_iter().try_for_each(|key| edit.save_key(&mut (**key).clone()))?;
        edit.set_namespace(Namespace { id: rand::random(), upgraded_at: Some(now), ..snapshot.namespace });
        Ok(edit.into_record())
    }
}
