//! Changes to access keys and their secrets.

use std::sync::Arc;

use hookmill_model::{AppId, Millis};
use hookmill_proto::CatalogEntry;

use super::{Edit, MAX_NAME_BYTES};
use crate::{AccessKey, Key, KeySpec, Result, Rights, Secret, invalid, key};

impl Edit<'_> {
    pub fn create_key(&mut self, app: AppId, access_key: &AccessKey, spec: KeySpec) -> Result<Key> {
        let (id, hash) = self.new_key_names(access_key)?;
        self.put_key(app, id, hash, None, access_key.ending(), spec)
    }

    /// Creates a key, or replaces the one with this id. If `sender` is None, an existing key keeps its sender, and a
    /// new one gets its own only if it has `Rights::Sender`.
    pub fn put_key(
        &mut self,
        app: AppId,
        id: String,
        hash: String,
        sender: Option<String>,
        ending: String,
        spec: KeySpec,
    ) -> Result<Key> {
        let KeySpec { rights, events, label, secret, options, verify_token } = spec;

        let own_sender = if matches!(rights, Rights::Sender { .. }) { id.clone() } else { String::new() };
        let (created_at, sender) = match self.before.find_key(&id) {
            Ok(old) => (old.created_at, sender.unwrap_or(old.sender.clone())),
            Err(_) => (self.now, sender.unwrap_or(own_sender)),
        };
        let secrets = secret.into_iter().collect();
        let mut key = Key {
            id,
            app,
            rights,
            events,
            created_at,
            expires_at: None,
            sender,
            label,
            ending,
            hash,
            secrets,
            options,
            verify_token,
        };
        self.save_key(&mut key).map(|()| key)
    }

    /// Makes a key that is the same sender as `old`, with its rights and secrets. `old` works for `overlap_ms` more.
    pub fn rotate_key(&mut self, old: &Key, access_key: &AccessKey, overlap_ms: Millis) -> Result<Key> {
        if old.expires_at.is_some_and(|end| end <= self.now) {
            return invalid("that key has been rotated and no longer works: rotate the one that replaced it");
        }
        let (id, hash) = self.new_key_names(access_key)?;
        let mut new =
            Key { id, hash, ending: access_key.ending(), created_at: self.now, expires_at: None, ..old.clone() };
        if overlap_ms > 0 {
            let end = self.now.saturating_add(overlap_ms).min(old.expires_at.unwrap_or(Millis::MAX));
            self.save_key(&mut Key { expires_at: Some(end), ..old.clone() })?;
        } else {
            self.revoke_key(old);
        }
        self.save_key(&mut new).map(|()| new)
    }

    /// Returns a random id and the hash for a new key. Fails if the access key is already in use.
    fn new_key_names(&self, access_key: &AccessKey) -> Result<(String, String)> {
        if self.before.authenticate(access_key.reveal()).is_some() {
            return invalid("that access key is already in use");
        }
        Ok((hex::encode(rand::random::<[u8; 6]>()), key::hash(access_key.reveal()).to_string()))
    }

    pub fn save_key(&mut self, key: &mut Key) -> Result<()> {
        if key.label.len() > MAX_NAME_BYTES || key.label.contains(char::is_control) {
            return invalid(format!("a label is up to {MAX_NAME_BYTES} bytes, without control characters"));
        }
        key.all_secrets().try_for_each(|secret| secret.encrypt(self.keyring)).or_else(invalid)?;
        self.save(format!("key/{}", key.id), key);
        Ok(())
    }

    /// Sets a key's signing secret, and keeps the previous one valid for `overlap_ms`. Returns when the previous one
    /// expires, if it was kept.
    pub fn set_secret(&mut self, key: &Key, secret: Secret, overlap_ms: Millis) -> Result<Option<Millis>> {
        let mut key = key.clone();
        // Setting the present secret again, as a retried script does, must not push out the one before it.
        if key.secrets.first().is_some_and(|present| present.reveal() == secret.reveal()) {
            key.secrets.remove(0);
            key.secrets.retain(|old| old.until.is_some_and(|until| until > self.now));
        }
        key.secrets.truncate(usize::from(overlap_ms > 0));
        let end = self.now.saturating_add(overlap_ms);
        key.secrets.iter_mut().for_each(|old| old.until = Some(old.until.map_or(end, |until| until.min(end))));
        key.secrets.insert(0, secret);
        self.save_key(&mut key).map(|()| key.secrets.get(1).and_then(|old| old.until))
    }

    /// Re-encrypts with the keyring's first key every secret that is not yet encrypted with it. Returns how many access
    /// keys had such secrets.
    pub fn encrypt_secrets_again(&mut self) -> Result<usize> {
        let before = self.before();
        for mut destination in before.destinations.values().map(|destination| crate::Destination::clone(destination)) {
            if destination.all_secrets().any(|secret| secret.needs_encrypting()) {
                self.put_destination(destination)?;
            }
        }
        let mut keys = before.keys();
        keys.retain(|key| key.secrets.iter().chain(&key.verify_token).any(Secret::needs_encrypting));
        keys.iter().try_for_each(|key| self.save_key(&mut Key::clone(key))).map(|()| keys.len())
    }

    /// Deletes a key so that a configuration file which still lists it cannot bring it back.
    pub fn revoke_key(&mut self, key: &Key) {
        self.delete_keys(|other| other.id == key.id);
        self.save(format!("revoked/{}", key.hash), &self.now.clone());
    }

    pub fn delete_keys(&mut self, doomed: impl Fn(&Key) -> bool) {
        let removal = |key: &Arc<Key>| CatalogEntry { name: format!("key/{}", key.id), ..CatalogEntry::default() };
        self.entries.extend(self.before.keys().into_iter().filter(|key| doomed(key)).map(removal));
    }
}
