//! The changes that can be made to the catalog, each with its rules.

mod apps;
mod destinations;
mod filters;
mod keys;
mod tokens;

use std::sync::Arc;

use hookmill_model::Millis;
use hookmill_proto::{CatalogEdit, CatalogEntry, HistoryEntry};
use serde::Serialize;

use crate::{CatalogError, Destination, Erasure, Key, Keyring, Namespace, Result, Rewind, Snapshot};

const MAX_NAME_BYTES: usize = 128;
/// A set of catalog changes that is not stored yet. Each change is checked against the catalog as it was when the edit
/// began, or at the last `apply_pending`.
pub struct Edit<'a> {
    before: Arc<Snapshot>,
    keyring: &'a Keyring,
    now: Millis,
    entries: Vec<CatalogEntry>,
    /// How many of `entries` have already been applied to `before`.
    applied: usize,
    history: Option<HistoryEntry>,
    request_id: u64,
}

impl<'a> Edit<'a> {
    pub(crate) fn new(before: Arc<Snapshot>, keyring: &'a Keyring, now: Millis) -> Self {
        Self { before, keyring, now, entries: Vec::new(), applied: 0, history: None, request_id: 0 }
    }

    /// Returns the record to append to the log, or None if nothing changes.
    pub(crate) fn into_record(self) -> Option<CatalogEdit> {
        let (expected_revision, new_revision) = (self.before.revision, self.revision());
        let record = CatalogEdit {
            expected_revision,
            new_revision,
            entries: self.entries,
            history: self.history,
            request_id: self.request_id,
            ..CatalogEdit::default()
        };
        (!record.entries.is_empty()).then_some(record)
    }

    fn revision(&self) -> i64 {
        self.before.revision + 1
    }

    pub fn before(&self) -> Arc<Snapshot> {
        self.before.clone()
    }

    /// Applies the changes so far to `before`, so that later changes can build on them.
    pub fn apply_pending(&mut self) {
        let pending = self.entries[std::mem::replace(&mut self.applied, self.entries.len())..].to_vec();
        Arc::make_mut(&mut self.before).apply_entries(pending, self.keyring);
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn attribute(&mut self, entry: HistoryEntry) {
        self.history = Some(entry);
    }

    /// Tags the edit with a request id, and fails if a recent edit had the same one.
    pub fn only_once(&mut self, request_id: u64) -> Result<()> {
        self.request_id = request_id;
        match self.before.has_handled(request_id) {
            true => Err(CatalogError::Conflict("this request was carried out before, and so not again".into())),
            false => Ok(()),
        }
    }

    /// Copies a backup's entries, except browser sessions and whatever refers to offsets in the old topics.
    pub fn restore(&mut self, saved: &Snapshot) -> Result<()> {
        for (name, value) in &saved.entries {
            if !["app/", "destination/", "erasure/", "key/", "namespace/", "rewind/", "session/"]
                .iter()
                .any(|kind| name.starts_with(kind))
            {
                self.entries.push(CatalogEntry { name: name.clone(), value: value.clone() });
            }
        }
        saved.apps().for_each(|app| self.save(format!("app/{}", app.id), &app.without_deletions()));
        saved.keys().into_iter().try_for_each(|key| self.save_key(&mut Key::clone(key)))?;
        // Destinations lose their cursor, which was for the old topics. They are paused so that a test copy does not
        // call the real service.
        for destination in saved.destinations.values() {
            self.put_destination(Destination { start: None, is_paused: true, ..Destination::clone(destination) })?;
        }
        let upgraded_at = saved.namespace.upgraded_at.max(self.before.namespace.upgraded_at);
        self.set_namespace(Namespace { upgraded_at, ..self.before.namespace });
        Ok(())
    }

    fn remove(&mut self, name: String) {
        self.entries.push(CatalogEntry { name, ..CatalogEntry::default() });
    }

    fn save(&mut self, name: String, entry: &impl Serialize) {
        self.entries.push(CatalogEntry { name, value: serde_json::to_vec(entry).expect("plain data").into() });
    }

    /// Copies every entry but the keys into this edit. An upgrade needs that, since the log starts empty.
    pub(crate) fn keep_all_but_keys(&mut self) {
        self.entries
            .extend(self.before.as_one_edit().entries.into_iter().filter(|entry| !entry.name.starts_with("key/")));
    }

    pub fn set_namespace(&mut self, namespace: Namespace) {
        self.save("namespace/".into(), &namespace);
    }

    pub fn add_erasure(&mut self, name: &str, erasure: &Erasure) {
        self.save(format!("erasure/{name}"), erasure);
    }

    pub fn forget_erasure(&mut self, name: &str) {
        self.remove(format!("erasure/{name}"));
    }

    /// Asks the sinks to read these offsets again. Returns the number of rewinds so far, including this one.
    pub fn rewind(&mut self, from: Vec<i64>, until: Vec<i64>) -> u32 {
        let count = self.before.rewinds.len() as u32 + 1;
        // With leading zeros, names sort as their numbers do.
        self.save(format!("rewind/{count:010}"), &Rewind { from, until, at: self.now });
        count
    }
}
