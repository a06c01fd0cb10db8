//! A cache that tells that an id is new, as nearly all are, without reading the store.
//!
//! Located and timed ids share a partition with the others of their minute. If that partition was small enough to
//! prefetch whole, and this writer has cached every id that it wrote there since, an id that is not cached is new.

use foldhash::{HashMap, HashSet};
use hookmill_model::{EventId, Scope};

use crate::backend::{KeyRange, Limit};
use crate::claims::Address;
use crate::part::{Bucket, Part};
use crate::table::Table;
use crate::{Result, Store};

/// With fewer ids of one partition in a batch, reading each costs no more than a prefetch. Partitions within a minute
/// of now are always prefetched, since more of their ids will follow.
const MIN_IDS_FOR_A_LOOK: usize = 8;
/// The limit of one prefetch. A partition that reaches it is not cached.
const LOOK: Limit = Limit { rows: 128, bytes: 1 << 20 };
/// These bound the memory, at about 25 MB.
const MAX_IDS: usize = 3_000_000;
const MAX_PARTITIONS: usize = 20_000;

struct Known {
    /// The fingerprints of the partition's ids, or None if it was too large to prefetch.
    fingerprints: Option<HashSet<u32>>,
    last_batch: u64,
}

impl Known {
    fn len(&self) -> usize {
        self.fingerprints.as_ref().map_or(0, HashSet::len)
    }
}

/// A 32-bit hash of a key. A collision only costs an extra read.
fn fingerprint(key: &[u8]) -> u32 {
    key.as_rchunks().1.iter().fold(0, |mixed, bytes| mixed ^ u32::from_le_bytes(*bytes))
}

#[derive(Default)]
pub struct KnownIds {
    partitions: HashMap<Bucket, Known>,
    batch: u64,
}

impl KnownIds {
    /// Drops the ids that certainly have no claim. The ids must be from this writer's own partitions of the events
    /// topic.
    pub async fn keep_possibly_stored<'a>(
        &mut self,
        store: &Store,
        ids: Vec<(Scope, &'a EventId)>,
    ) -> Result<Vec<(Scope, &'a EventId)>> {
        self.batch += 1;
        self.forget_the_oldest();
        let addresses = Vec::from_iter(ids.iter().map(|(scope, id)| Address::of(*scope, id, store.shards)));
        let mut counts: HashMap<Bucket, usize> = HashMap::default();
        for bucket in addresses.iter().filter_map(|address| address.part.bucket()) {
            *counts.entry(bucket).or_default() += 1;
        }
        counts.retain(|bucket, count| match self.partitions.get_mut(bucket) {
            Some(known) => {
                known.last_batch = self.batch;
                false
            }
            None => {
                *count >= MIN_IDS_FOR_A_LOOK || bucket.number.abs_diff(bucket.series.bucket_of(store.clock.now())) <= 1
            }
        });
        for table in [Table::Events, Table::Claims] {
            self.look(store, table, counts.keys().copied().filter(|bucket| bucket.series.table() == table).collect())
                .await?;
        }

        let may_be_stored = |address: &Address| {
            let known = address.part.bucket().and_then(|bucket| self.partitions.get(&bucket)?.fingerprints.as_ref());
            known.is_none_or(|known| known.contains(&fingerprint(address.key())))
        };
        Ok(ids.into_iter().zip(&addresses).filter(|(_, address)| may_be_stored(address)).map(|(id, _)| id).collect())
    }

    /// To be called for every claim that is written.
    pub fn add(&mut self, address: &Address) {
        let known = address.part.bucket().and_then(|bucket| self.partitions.get_mut(&bucket)?.fingerprints.as_mut());
        known.into_iter().for_each(|known| known.extend([fingerprint(address.key())]));
    }

    async fn look(&mut self, store: &Store, table: Table, buckets: Vec<Bucket>) -> Result<()> {
        /// This is low because the rows of events are read together with their JSON.
        const LOOKS_AT_ONCE: usize = 16;
        for buckets in buckets.chunks(LOOKS_AT_ONCE) {
            let ranges = buckets.iter().map(|bucket| (Part::Bucket(*bucket).to_string(), KeyRange::all())).collect();
            for (bucket, rows) in buckets.iter().zip(store.backend.scan(table, ranges, false, LOOK).await?) {
                let fingerprints =
                    (!LOOK.is_reached_by(&rows)).then(|| rows.iter().map(|row| fingerprint(&row.key)).collect());
                self.partitions.insert(*bucket, Known { fingerprints, last_batch: self.batch });
            }
        }
        Ok(())
    }

    fn forget_the_oldest(&mut self) {
        while self.partitions.len() > MAX_PARTITIONS
            || self.partitions.values().map(Known::len).sum::<usize>() > MAX_IDS
        {
            let oldest = self.partitions.values().map(|known| known.last_batch).min().unwrap_or(self.batch);
            self.partitions.retain(|_, known| known.last_batch > oldest.midpoint(self.batch));
        }
    }
}
