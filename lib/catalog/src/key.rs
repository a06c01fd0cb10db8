//! Access keys, which are stored only as hashes, and the secrets that check a sender's signature.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hookmill_connectors::Options;
use hookmill_model::{AppId, Millis};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use crate::Keyring;

/// A key in the clear. It is shown once, when it is made.
#[derive(Clone)]
pub struct AccessKey(String);

impl AccessKey {
    pub fn random() -> Self {
        // The prefix makes a leaked key recognisable, and keeps a key from looking like a command-line flag.
        Self(format!("hm_{}", URL_SAFE_NO_PAD.encode(rand::random::<[u8; 24]>())))
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    pub fn ending(&self) -> String {
        const MIN_BYTES: usize = 16;
        if self.0.len() < MIN_BYTES { String::new() } else { self.0[self.0.len() - 4..].to_owned() }
    }
}

/// Parses a key that was brought over from another system.
impl std::str::FromStr for AccessKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_valid = (1..=256).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic());
        is_valid.then(|| Self(text.to_owned())).ok_or("an access key is 1 to 256 ASCII characters, without spaces")
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Secret {
    /// The plain text, which is never serialized. It is deserialized because format 1 stored secrets unencrypted.
    #[serde(default, skip_serializing)]
    text: Option<SecretString>,
    #[serde(default)]
    encrypted: String,
    /// Whether `encrypted` was made with the keyring's first key.
    #[serde(skip)]
    is_current: bool,
    /// When the secret expires. It is set on the old secret during a rotation.
    pub(crate) until: Option<Millis>,
}

impl Secret {
    pub fn new(text: String) -> Self {
        Self { text: Some(text.into()), encrypted: String::new(), is_current: false, until: None }
    }

    /// Returns the plain text, or None if this process lacks the key that encrypted it.
    pub fn reveal(&self) -> Option<&str> {
        self.text.as_ref().map(ExposeSecret::expose_secret)
    }

    pub(crate) fn decrypt(&mut self, keyring: &Keyring) {
        if let Some((text, is_current)) = keyring.decrypt(&self.encrypted) {
            (self.text, self.is_current) = (Some(text.into()), is_current);
        }
    }

    pub(crate) fn needs_encrypting(&self) -> bool {
        self.text.is_some() && !self.is_current
    }

    pub(crate) fn encrypt(&mut self, keyring: &Keyring) -> Result<(), String> {
        if let Some(text) = self.reveal().filter(|_| !self.is_current) {
            (self.encrypted, self.is_current) = (keyring.encrypt(text)?, true);
        }
        Ok(())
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
        /// Whether a scheme was chosen explicitly. If so, unsigned requests are refused even before a secret is set.
        #[serde(default)]
        is_scheme_chosen: bool,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Key {
    /// The id is not derived from the access key, so it is safe in logs and metrics.
    pub id: String,
    pub app: AppId,
    pub rights: Rights,
    /// The event names that it may write; empty for all.
    pub events: Vec<String>,
    pub created_at: Millis,
    /// When the key stops working. It is set once the key has been rotated.
    #[serde(default)]
    pub expires_at: Option<Millis>,
    /// The namespace of the event ids that this key's sender chooses. Empty for keys that share the app's default.
    #[serde(default)]
    pub sender: String,
    #[serde(default)]
    pub label: String,
    /// The key's last characters, to help people identify it. Empty if unknown, or if the key is too short to show any.
    #[serde(default)]
    pub ending: String,
    pub hash: String,
    pub(crate) secrets: Vec<Secret>,
    /// The settings that the key's provider needs besides a secret.
    #[serde(default, skip_serializing_if = "Options::is_empty")]
    pub options: Options,
    /// The token that the key's provider presents in a handshake.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verify_token: Option<Secret>,
}

/// The settings that an operator chooses for a key.
#[derive(Clone, Debug, Default)]
pub struct KeySpec {
    pub rights: Rights,
    pub events: Vec<String>,
    pub label: String,
    pub secret: Option<Secret>,
    pub options: Options,
    pub verify_token: Option<Secret>,
}

impl Key {
    pub(crate) fn all_secrets(&mut self) -> impl Iterator<Item = &mut Secret> {
        self.secrets.iter_mut().chain(&mut self.verify_token)
    }

    pub fn remove_secrets(&mut self) {
        self.secrets.clear();
    }

    pub fn has_secret(&self) -> bool {
        !self.secrets.is_empty()
    }

    /// The scheme that its deliveries have to be signed in, if any.
    pub fn demanded_scheme(&self) -> Option<&str> {
        let Rights::Sender { scheme, is_scheme_chosen, .. } = &self.rights else { return None };
        // Format 1 has no `is_scheme_chosen`, so any scheme but the default counts as chosen.
        (*is_scheme_chosen || scheme != "provider" || !self.secrets.is_empty()).then_some(scheme)
    }

    pub fn may_write(&self, event: &str) -> bool {
        self.events.is_empty() || self.events.iter().any(|allowed| allowed == event)
    }

    /// The secrets in force at `time`. If there are any, a delivery must be signed with one.
    pub fn secrets(&self, time: Millis) -> impl Iterator<Item = &Secret> {
        self.secrets.iter().filter(move |secret| secret.until.is_none_or(|until| time < until))
    }
}

pub(crate) fn hash(access_key: &str) -> blake3::Hash {
    blake3::hash(access_key.as_bytes())
}
