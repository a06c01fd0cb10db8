//! A connector's jq filters.

use std::sync::Arc;

use hookmill_proto::Millis;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Filter {
    pub name: String,
    /// Every version ever installed, since a delivery on the topic may name any of them. The first is version 1.
    pub versions: Vec<FilterVersion>,
    /// The version in use comes last; a rollback goes to the one before it.
    pub(crate) installed: Vec<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FilterVersion {
    pub source: Arc<str>,
    pub installed_at: Millis,
}

impl Filter {
    /// None once the filter is removed.
    pub fn in_use(&self) -> Option<u32> {
        self.installed.last().copied()
    }

    pub fn version(&self, version: u32) -> Option<&FilterVersion> {
        self.versions.get(version.checked_sub(1)? as usize)
    }
}
