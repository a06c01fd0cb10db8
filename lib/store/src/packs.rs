//! A pack is one row with the outcomes of many successful deliveries. Nearly all succeed, so this saves most of the
//! per-row overhead.
//!
//! A pack holds deliveries of one partition and one short slot of time, so a receipt says where to look. Reading a
//! topic again may put an outcome in a second pack, which does no harm.

use bytes::Bytes;
use foldhash::HashMap;
use hookmill_model::{Millis, Receipt, Scope};
use hookmill_proto::{Outcome, Purpose};
use prost::Message;

use crate::backend::{KeyRange, Limit};
use crate::changes::{Changes, Pack, Slot};
use crate::part::{Bucket, Part, Series, from_sortable, sortable};
use crate::table::Table;
use crate::{Result, Store, StoreError, decode};

/// The length of a time slot. A lookup reads every pack of its slot. It must divide a receipt bucket's length evenly.
pub const SLOT_MS: Millis = 16;
/// A larger outcome is worth a row of its own.
const MAX_PACKED_EVENTS: usize = 16;
/// The first byte of a pack's key. No receipt starts with it.
pub const PREFIX: u8 = b'p';

impl Slot {
    fn of(scope: Scope, receipt: Receipt, shards: u16) -> Self {
        Self {
            bucket: Bucket::of_receipt(scope, Series::Receipts, receipt, shards),
            start: receipt.received_at() / SLOT_MS * SLOT_MS,
            partition: receipt.partition(),
        }
    }

    fn key_prefix(self) -> Vec<u8> {
        [&[PREFIX][..], &sortable(self.start), &self.partition.to_be_bytes()].concat()
    }
}

/// Returns the bucket of a row from its key, which is either a receipt or a pack's key.
pub fn bucket_of_key(scope: Scope, key: &[u8], shards: u16) -> Result<Bucket> {
    let receipt = match key {
        [PREFIX, slot @ ..] => {
            slot.get(8..10).map(|bytes| Receipt::new(from_sortable(slot), 0, u16::from_be_bytes([bytes[0], bytes[1]])))
        }
        _ => Receipt::from_bytes(key),
    };
    Ok(Bucket::of_receipt(scope, Series::Receipts, receipt.ok_or(StoreError::Corrupt("a receipt's key"))?, shards))
}

pub fn unpack(value: Bytes) -> Result<Vec<(Receipt, Outcome)>> {
    let pack: Pack = decode("a pack", value)?;
    let receipts = pack.receipts.chunks(size_of::<Receipt>()).filter_map(Receipt::from_bytes);
    receipts.zip(pack.outcomes).map(|(receipt, outcome)| Ok((receipt, decode("a receipt", outcome)?))).collect()
}

pub fn keys() -> KeyRange {
    KeyRange::starting_with(&[PREFIX])
}

/// The key range of the packs that may hold receipts from `times`.
pub fn keys_within(times: &std::ops::Range<Millis>) -> KeyRange {
    let key = |time| [&[PREFIX][..], &sortable(time)].concat();
    KeyRange::new(&key(times.start / SLOT_MS * SLOT_MS), &key(times.end))
}

/// Every key that starts with a receipt.
pub fn other_keys() -> KeyRange {
    KeyRange::new(&[], &[PREFIX])
}

/// Whether an outcome opens no dead letter, follows no other, and is small.
pub fn can_be_packed(outcome: &Outcome) -> bool {
    outcome.purpose() == Purpose::First
        && !outcome.is_deferred
        && outcome.errors.is_empty()
        && outcome.converted.len() <= MAX_PACKED_EVENTS
}

impl Changes {
    pub fn pack_outcome(&mut self, scope: Scope, receipt: Receipt, outcome: &Outcome) {
        let pack = self.packs.entry(Slot::of(scope, receipt, self.shards)).or_default();
        pack.receipts.extend_from_slice(receipt.as_bytes());
        pack.outcomes.push(outcome.encode_to_vec().into());
    }

    /// Turns the collected packs into rows. The key includes a hash of the content, so different packs never collide.
    pub(crate) fn close_packs(&mut self) {
        for (slot, pack) in std::mem::take(&mut self.packs) {
            let value = pack.encode_to_vec();
            let key = [&slot.key_prefix(), &blake3::hash(&value).as_bytes()[..12]].concat();
            self.put(Table::Receipts, Part::Bucket(slot.bucket), &key, value.into(), self.now);
            self.list(slot.bucket, slot.start, self.now);
        }
    }
}

impl Store {
    /// The outcomes of those of `receipts` that are in a pack.
    pub(crate) async fn packed_outcomes(
        &self,
        receipts: Vec<(Scope, Receipt)>,
    ) -> Result<HashMap<(Scope, Receipt), Outcome>> {
        let mut wanted: HashMap<Slot, foldhash::HashSet<Receipt>> = HashMap::default();
        for (scope, receipt) in receipts {
            wanted.entry(Slot::of(scope, receipt, self.shards)).or_default().insert(receipt);
        }
        let mut found = HashMap::default();
        if wanted.is_empty() {
            return Ok(found);
        }
        let range = |slot: &Slot| (Part::Bucket(slot.bucket).to_string(), KeyRange::starting_with(&slot.key_prefix()));
        let rows = self.backend.scan(
            Table::Receipts,
            wanted.keys().map(range).collect(),
            false,
            Limit::rows(i32::MAX as usize),
        );
        for ((Slot { bucket, .. }, receipts), rows) in wanted.iter().zip(rows.await?) {
            for row in rows {
                let pack: Pack = decode("a pack", self.whole(Table::Receipts, Part::Bucket(*bucket), row).await?)?;
                for (receipt, outcome) in pack.receipts.chunks(size_of::<Receipt>()).zip(pack.outcomes) {
                    if let Some(receipt) = Receipt::from_bytes(receipt).filter(|receipt| receipts.contains(receipt)) {
                        found.insert((bucket.scope, receipt), decode("a receipt", outcome)?);
                    }
                }
            }
        }
        Ok(found)
    }
}
