//! A record of erased entities, kept for as long as the deliveries topic may still hold their data.

use hookmill_model::{AppId, Millis, Receipt};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Erasure {
    pub app: AppId,
    pub entity_type: String,
    pub at: Millis,
    /// The end offsets of the deliveries topic at the time of the erasure. Later deliveries are not affected.
    pub ends: Vec<i64>,
    /// The sorted hashes of the erased entity ids.
    hashes: Vec<u64>,
}

impl Erasure {
    pub fn new(app: AppId, entity_type: String, ids: &[String], at: Millis, ends: Vec<i64>) -> Self {
        let mut hashes = Vec::from_iter(ids.iter().map(|id| Self::hash(app, id)));
        hashes.sort_unstable();
        Self { app, entity_type, at, ends, hashes }
    }

    pub fn hash(app: AppId, id: &str) -> u64 {
        let hash = blake3::Hasher::new().update(&app.to_be_bytes()).update(id.as_bytes()).finalize();
        u64::from_le_bytes(std::array::from_fn(|at| hash.as_bytes()[at]))
    }

    pub fn has_hash(&self, hash: u64) -> bool {
        self.hashes.binary_search(&hash).is_ok()
    }

    pub fn has_entity(&self, entity_type: &str, id: &str) -> bool {
        entity_type == self.entity_type && self.has(id)
    }

    /// Whether the erasure came after the delivery at `offset`, and so applies to it.
    pub fn came_after(&self, receipt: Receipt, offset: i64) -> bool {
        self.ends.get(usize::from(receipt.partition())).is_none_or(|end| offset < *end)
    }

    pub fn has(&self, id: &str) -> bool {
        self.has_hash(Self::hash(self.app, id))
    }
}
