//! Collecting changes, so that a whole batch of records is stored with few requests.

use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use crate::backend::{Change, KeyRange, PartitionChanges, Row};
use crate::packs::{Pack, Slot};
use crate::part::Part;
use crate::table::Table;
use crate::timeline::Listing;
use crate::{Result, Stamp, Store};

/// Changes not yet stored. Their order does not matter: stamps decide.
pub struct Changes {
    pub(crate) shards: u16,
    pub(crate) listings: HashSet<Listing>,
    pub(crate) partitions: HashMap<(Table, Part), Vec<Change>>,
    pub(crate) packs: HashMap<Slot, Pack>,
    pub(crate) count: usize,
}

impl Changes {
    pub(crate) fn push(&mut self, table: Table, part: Part, change: Change) {
        self.partitions.entry((table, part)).or_default().push(change);
        self.count += 1;
    }

    pub(crate) fn put(&mut self, table: Table, part: Part, key: &[u8], value: Bytes, stamp: Stamp) {
        let row = self.split_if_large(table, part, Row { key: Bytes::copy_from_slice(key), value, stamp });
        self.push(table, part, Change::Put(row));
    }

    pub(crate) fn remove(&mut self, table: Table, part: Part, key: &[u8], stamp: Stamp) {
        self.push(table, part, Change::Remove(Bytes::copy_from_slice(key), stamp));
    }

    pub(crate) fn remove_partition(&mut self, table: Table, part: Part) {
        self.push(table, part, Change::RemoveRange(KeyRange::all(), Stamp::now()));
    }

    fn into_partitions(self) -> Vec<PartitionChanges> {
        let named = |((table, part), mut changes): ((Table, Part), Vec<Change>)| {
            changes.sort_by(|a, b| a.write_order().cmp(&b.write_order()));
            PartitionChanges { table, part: part.to_string(), changes }
        };
        self.partitions.into_iter().map(named).collect()
    }
}

impl Store {
    pub fn changes(&self) -> Changes {
        Changes {
            shards: self.layout.shards,
            listings: HashSet::default(),
            partitions: HashMap::default(),
            packs: HashMap::default(),
            count: 0,
        }
    }

    /// On success every change is stored. After an error, apply the same changes again.
    pub async fn apply(&self, mut changes: Changes) -> Result<()> {
        changes.close_packs();
        let listings = self.listed.add_missing(&mut changes);
        if !changes.partitions.is_empty() {
            self.backend.write(changes.into_partitions()).await?;
        }
        self.listed.note(listings);
        Ok(())
    }

    pub(crate) fn rows<'a>(
        &self,
        table: Table,
        keys: impl IntoIterator<Item = (Part, &'a [u8])>,
    ) -> futures::future::BoxFuture<'_, Result<Vec<Option<Row>>>> {
        let keys: Vec<_> =
            keys.into_iter().map(|(part, key)| (part.to_string(), Bytes::copy_from_slice(key))).collect();
        if keys.is_empty() { Box::pin(async { Ok(Vec::new()) }) } else { self.backend.get(table, keys) }
    }
}
