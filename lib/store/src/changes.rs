//! Collecting changes to rows, so that a whole batch of records is stored with few requests.

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use hookmill_model::Millis;
use prost::Message;

use crate::backend::{Change, PartitionChanges, Phase, Row};
use crate::stamp::ExpiryPeriod;

use crate::listing::Listing;
use crate::part::{Bucket, Part};
use crate::stamp::Stamp;
use crate::table::Table;
use crate::{Result, Store};

/// Changes not yet stored. Within a phase their order does not matter, since write timestamps decide.
pub struct Changes {
    pub shards: u16,
    /// The time at which the changes are made. No row is entered in the expiry index for an earlier period.
    pub now: Stamp,
    pub listings: HashSet<(Listing, ExpiryPeriod)>,
    pub partitions: HashMap<(Phase, Table, Part), Vec<Change>>,
    pub packs: HashMap<Slot, Pack>,
    /// Partitions to enter in the expiry index although nothing is written to them.
    pub also_expiring: Vec<(Table, Part, ExpiryPeriod)>,
}

impl Changes {
    pub fn push(&mut self, phase: Phase, table: Table, part: Part, change: Change) {
        self.partitions.entry((phase, table, part)).or_default().push(change);
    }

    pub fn put_row(&mut self, phase: Phase, table: Table, part: Part, row: Row) {
        let row = self.split_if_large(table, part, row);
        self.push(phase, table, part, Change::Put(row));
    }

    pub fn put(&mut self, table: Table, part: Part, key: &[u8], value: Bytes, stamp: Stamp) {
        self.put_row(Phase::Main, table, part, Row::new(key, value, stamp));
    }

    pub fn remove(&mut self, table: Table, part: Part, key: &[u8], stamp: Stamp) {
        self.push(Phase::Main, table, part, Change::Remove(Bytes::copy_from_slice(key), stamp));
    }

    pub fn remove_partition(&mut self, table: Table, part: Part, stamp: Stamp) {
        self.push(Phase::Main, table, part, Change::RemoveAll(stamp));
    }

    fn into_partitions(self) -> Vec<PartitionChanges> {
        let named = |((phase, table, part), mut changes): ((Phase, Table, Part), Vec<Change>)| {
            changes.sort_by(|a, b| a.write_order().cmp(&b.write_order()));
            PartitionChanges { phase, table, part: part.to_string(), changes }
        };
        self.partitions.into_iter().map(named).collect()
    }
}

impl Store {
    pub(crate) fn changes(&self) -> Changes {
        Changes {
            shards: self.shards,
            now: Stamp::at(self.clock.now()),
            listings: HashSet::default(),
            partitions: HashMap::default(),
            packs: HashMap::default(),
            also_expiring: Vec::new(),
        }
    }

    /// On success every change is stored. After an error, apply the same changes again.
    pub(crate) async fn apply(&self, changes: Changes) -> Result<()> {
        self.apply_unless_listed(changes, &mut HashSet::default()).await
    }

    /// Like `apply`, but skips the listings in the cache `listed` and adds the others to it. After an error, the caller
    /// must discard `listed`.
    pub(crate) async fn apply_unless_listed(
        &self,
        mut changes: Changes,
        listed: &mut HashSet<(Listing, ExpiryPeriod)>,
    ) -> Result<()> {
        changes.close_packs();
        changes.put_listings(listed);
        changes.index_for_expiry();
        // The expiry index's own buckets need listings too.
        changes.put_listings(listed);
        if changes.partitions.is_empty() { Ok(()) } else { self.backend.write(changes.into_partitions()).await }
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

    pub(crate) async fn row(&self, table: Table, part: Part, key: &str) -> Result<Option<Row>> {
        Ok(self.rows(table, [(part, key.as_bytes())]).await?.pop().flatten())
    }
}

/// The outcomes that share one row.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Pack {
    /// The receipts, concatenated in the order of `outcomes`.
    #[prost(bytes = "vec", tag = "1")]
    pub receipts: Vec<u8>,
    /// Each outcome stays encoded, since a reader usually needs only a few.
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub outcomes: Vec<Bytes>,
}

/// The bucket, time slot and topic partition that the deliveries of a pack share.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Slot {
    pub bucket: Bucket,
    pub start: Millis,
    pub partition: u16,
}
