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
        // With a prefix, a leaked key can be recognised and none looks like a flag.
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
    /// Never written. Format 1 stored it in place of `encrypted`.
    #[serde(default, skip_serializing)]
    text: Option<SecretString>,
    #[serde(default)]
    encrypted: String,
    /// Whether `encrypted` was made with the keyring's first key.
    #[serde(skip)]
    is_current: bool,
    /// Set on the old secret during a rotation.
    pub(crate) until: Option<Millis>,
}

impl Secret {
    pub fn new(text: String) -> Self {
        Self { text: Some(text.into()), encrypted: String::new(), is_current: false, until: None }
    }

    /// None if this process lacks the key that encrypted it.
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
        /// A scheme was asked for, so nothing unsigned passes even before there is a secret.
        #[serde(default)]
        is_scheme_chosen: bool,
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
    /// Set once the key has been rotated.
    #[serde(default)]
    pub expires_at: Option<Millis>,
    /// Whose ids it delivers, where senders choose their own. Empty for the sender that an app's other keys share.
    #[serde(default)]
    pub sender: String,
    #[serde(default)]
    pub label: String,
    /// Its last characters, by which people tell it from others. Empty if they are not known, or would say too much.
    #[serde(default)]
    pub ending: String,
    pub hash: String,
    pub(crate) secrets: Vec<Secret>,
    /// What its provider needs beside a secret.
    #[serde(default, skip_serializing_if = "Options::is_empty")]
    pub options: Options,
    /// What its provider presents in a handshake.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verify_token: Option<Secret>,
}

/// What is chosen about a key.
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
        // Format 1 shows a choice only by its differing from the default.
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
