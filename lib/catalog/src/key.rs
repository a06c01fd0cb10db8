//! Access keys, which are stored only as hashes, and the secrets that check a sender's signature.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hookmill_proto::{AppId, Millis};
use serde::{Deserialize, Serialize};

/// A key in the clear. It is shown once, when it is made.
#[derive(Clone)]
pub struct AccessKey(String);

impl AccessKey {
    pub fn random() -> Self {
        // With a prefix, a leaked key can be recognised and none looks like a flag.
        Self(format!("hm_{}", URL_SAFE_NO_PAD.encode(rand::random::<[u8; 24]>())))
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

/// For a key brought over from another system.
impl std::str::FromStr for AccessKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_valid = (1..=256).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic());
        is_valid.then(|| Self(text.to_owned())).ok_or("an access key is 1 to 256 ASCII characters, without spaces")
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Secret {
    text: String,
    /// Set on the old secret during a rotation.
    pub(crate) until: Option<Millis>,
}

impl Secret {
    pub fn new(text: String) -> Self {
        Self { text, until: None }
    }

    pub fn reveal(&self) -> &str {
        &self.text
    }
}

macro_rules! hidden_from_debug {
    ($($secret:ty),*) => {$(
        impl fmt::Debug for $secret {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("<hidden>")
            }
        }
    )*};
}

hidden_from_debug!(AccessKey, Secret);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Rights {
    #[default]
    Full,
    ReadOnly,
    /// Made for a provider: it can only deliver to one connector, and to one channel if that is given.
    Sender {
        connector: String,
        channel: Option<String>,
        /// The signature scheme, by the name that the connectors give it.
        scheme: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Key {
    /// Not derived from the key, so it is safe in logs and metrics.
    pub id: String,
    pub app: AppId,
    pub rights: Rights,
    /// The event names that it may write; empty for all.
    pub events: Vec<String>,
    pub created_at: Millis,
    pub(crate) hash: String,
    pub(crate) secrets: Vec<Secret>,
}

impl Key {
    /// The secrets in force at `time`. If there are any, a delivery must be signed with one.
    pub fn secrets(&self, time: Millis) -> impl Iterator<Item = &Secret> {
        self.secrets.iter().filter(move |secret| secret.until.is_none_or(|until| time < until))
    }
}

pub(crate) fn hash(access_key: &str) -> blake3::Hash {
    blake3::hash(access_key.as_bytes())
}
