//! What is installed under a connector's name: jq filters and providers' files.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use hookmill_connectors::{Provider, is_provider_file, parse_provider_file};
use hookmill_model::{AppId, Millis};
use serde::{Deserialize, Serialize};

/// Enough that no two sources share a hash by chance.
const HASH_BYTES: usize = 12;
const BUILT_INTO_FORMAT_1: [&str; 12] = [
    "cloudevents",
    "exampleform",
    "examplejson",
    "github",
    "mailchimp",
    "segmentio",
    "sendgrid",
    "shopify",
    "slack",
    "standardwebhooks",
    "stripe",
    "twilio",
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Filter {
    pub name: String,
    /// The app that this filter is for, or None if all apps share it. An app's own filter overrides the shared one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub app: Option<AppId>,
    /// Every version ever installed, since a delivery on the topic may name any of them. The first is version 1.
    pub versions: Vec<FilterVersion>,
    /// A stack of installed version numbers. The last is in use, and a rollback pops it.
    pub(crate) installed: Vec<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FilterVersion {
    pub source: Arc<str>,
    pub installed_at: Millis,
    /// Whether this is a connector of its own, and not a preprocessor for a built-in one. Format 1 did not store it.
    #[serde(default)]
    pub(crate) is_connector: Option<bool>,
    /// The hash of `source`, by which records name this version. Unlike a number, it can never mean another source.
    #[serde(skip)]
    pub hash: Bytes,
    #[serde(skip)]
    provider: Arc<OnceLock<Option<Provider>>>,
}

impl FilterVersion {
    pub(crate) fn new(source: &str, installed_at: Millis) -> Self {
        Self { source: source.into(), installed_at, is_connector: None, hash: Bytes::new(), provider: Arc::default() }
    }

    /// Returns the parsed provider, or None if the source is not a valid provider's file.
    pub fn provider(&self) -> Option<&Provider> {
        self.provider
            .get_or_init(|| is_provider_file(&self.source).then(|| parse_provider_file(&self.source).ok())?)
            .as_ref()
    }

    /// Whether this is a connector of its own. It stays one even if a later release has a built-in of the same name.
    pub fn is_connector(&self) -> bool {
        self.is_connector == Some(true)
    }
}

impl Filter {
    /// Returns the number of the version in use, or None if the filter has been removed.
    pub fn in_use(&self) -> Option<u32> {
        self.installed.last().copied()
    }

    pub fn version(&self, number: u32) -> Option<&FilterVersion> {
        self.versions.get(number.checked_sub(1)? as usize)
    }

    pub fn number_of(&self, hash: &[u8]) -> Option<u32> {
        (1..).zip(&self.versions).find(|(_, version)| version.hash == hash).map(|(number, _)| number)
    }

    pub(crate) fn entry_name(&self) -> String {
        self.app.map_or_else(|| format!("filter/{}", self.name), |app| format!("filter/{}/{app}", self.name))
    }

    /// Fills in what a stored entry lacks: each version's hash and, for format 1, `is_connector`.
    pub(crate) fn completed(mut self) -> Self {
        for version in &mut self.versions {
            version.is_connector.get_or_insert(!BUILT_INTO_FORMAT_1.contains(&&*self.name));
            version.hash = Bytes::copy_from_slice(&blake3::hash(version.source.as_bytes()).as_bytes()[..HASH_BYTES]);
        }
        self
    }
}

/// A stand-in hash for a built-in provider's filter, so that its deliveries can be deferred like any slow filter's.
pub(crate) fn hash_of_built_in(name: &str) -> Bytes {
    Bytes::copy_from_slice(&blake3::hash(name.as_bytes()).as_bytes()[..4])
}
