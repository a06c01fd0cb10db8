//! What the catalog says about the namespace as a whole.

use hookmill_model::Millis;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Namespace {
    /// A random id, by which a feed cursor from another namespace is recognised.
    #[serde(default)]
    pub id: u32,
    /// A copy of the partition count in the store's layout, for a process that starts while the store is down.
    pub partitions: u16,
    /// Added to the topics' offsets, so that a recreated topic's offsets continue after those already in the store.
    pub offset_base: i64,
    /// When the namespace was upgraded from format 1, or None if it never had that format.
    pub upgraded_at: Option<Millis>,
}

/// A request that the sinks read their topics again. Both lists have one offset per partition of each of those topics.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rewind {
    pub from: Vec<i64>,
    pub until: Vec<i64>,
    pub at: Millis,
}
