//! The catalog at one moment.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use hookmill_connectors::{Builtin, Provider, builtin};
use hookmill_model::{AppId, Arrival, Channel, Retention, Scope};
use hookmill_proto::{CatalogEdit, CatalogEntry, Delivery, FORMAT, HistoryEntry, quote};

use crate::{
    App, Destination, Erasure, Filter, FilterVersion, Key, Keyring, Namespace, Result, Rewind, Session, Token, filter,
    key, not_found,
};

/// How many recent edits are kept. It must exceed the number made between an editor's publish and its next refresh.
const REMEMBERED_EDITS: usize = 1024;

#[derive(Clone, Default)]
pub struct Snapshot {
    /// The number of edits so far. It is 0 for a catalog in format 1.
    pub revision: i64,
    pub namespace: Namespace,
    /// Oldest first.
    pub rewinds: Vec<Arc<Rewind>>,
    /// The next offset to read from the log, or 0 if this snapshot came from the store.
    pub(crate) log_offset: i64,
    pub(crate) format_1_version: Option<i64>,
    /// Every entry as it was written, also those of a kind that only a later release knows.
    pub(crate) entries: BTreeMap<String, Bytes>,
    pub(crate) apps: BTreeMap<AppId, Arc<App>>,
    /// By name, and then by the app that it is for, if any.
    pub(crate) filters: BTreeMap<String, BTreeMap<Option<AppId>, Arc<Filter>>>,
    pub(crate) awaiting_cut: Vec<Scope>,
    keys: HashMap<blake3::Hash, Arc<Key>>,
    /// By name.
    pub tokens: BTreeMap<String, Arc<Token>>,
    /// By hash.
    pub sessions: BTreeMap<String, Arc<Session>>,
    /// By their app's id, `/` and their name.
    pub destinations: BTreeMap<String, Arc<Destination>>,
    /// By a random name.
    pub erasures: BTreeMap<String, Arc<Erasure>>,
    /// The most recent edits, newest first and without their entries.
    latest_edits: VecDeque<Arc<CatalogEdit>>,
}

impl Snapshot {
    pub(crate) fn of(edit: CatalogEdit, keyring: &Keyring) -> Self {
        let mut snapshot = Self::default();
        snapshot.apply(edit, keyring);
        snapshot
    }

    pub(crate) fn apply(&mut self, mut edit: CatalogEdit, keyring: &Keyring) {
        if edit.replaces_all {
            *self = Self::default();
        }
        self.revision = edit.new_revision;
        self.latest_edits.truncate(REMEMBERED_EDITS);
        self.apply_entries(std::mem::take(&mut edit.entries), keyring);
        self.latest_edits.push_front(edit.into());
    }

    pub(crate) fn apply_entries(&mut self, entries: Vec<CatalogEntry>, keyring: &Keyring) {
        for CatalogEntry { name, value } in entries {
            let (kind, id) = name.split_once('/').unwrap_or_default();
            match self.entries.remove(&name).map(|_| kind) {
                Some("key") => self.keys.retain(|_, key| key.id != id),
                Some("token") => self.tokens.retain(|name, _| name != id),
                Some("destination") => self.destinations.retain(|name, _| name != id),
                Some("erasure") => self.erasures.retain(|name, _| name != id),
                Some("session") => self.sessions.retain(|hash, _| hash != id),
                _ => {}
            }
            if value.is_empty() {
                continue;
            }
            if self.add(kind, id, &value, keyring).is_none() {
                tracing::error!(entry = name, "passed over a catalog entry that this release cannot read");
            }
            // Copy the value, since a slice would keep a whole batch of records in memory.
            self.entries.insert(name, Bytes::copy_from_slice(&value));
        }
    }

    fn add(&mut self, kind: &str, id: &str, value: &[u8], keyring: &Keyring) -> Option<()> {
        match kind {
            "app" => {
                let app: App = serde_json::from_slice(value).ok()?;
                self.awaiting_cut.retain(|scope| scope.app() != app.id);
                self.awaiting_cut.extend(app.scopes().filter(|scope| app.channels[scope.channel()].awaits_cut));
                self.apps.insert(app.id, app.into());
            }
            "key" => {
                let mut key: Key = serde_json::from_slice(value).ok()?;
                key.all_secrets().for_each(|secret| secret.decrypt(keyring));
                self.keys.insert(key.hash.parse().ok()?, key.into());
            }
            "filter" => {
                let filter: Filter = serde_json::from_slice(value).ok()?;
                self.filters.entry(filter.name.clone()).or_default().insert(filter.app, filter.completed().into());
            }
            "token" => {
                let token: Token = serde_json::from_slice(value).ok()?;
                self.tokens.insert(token.principal.name.clone(), token.into());
            }
            "session" => {
                let session: Session = serde_json::from_slice(value).ok()?;
                self.sessions.insert(session.hash.clone(), session.into());
            }
            "destination" => {
                let mut destination: Destination = serde_json::from_slice(value).ok()?;
                destination.all_secrets().for_each(|secret| secret.decrypt(keyring));
                self.destinations.insert(id.to_owned(), destination.into());
            }
            "erasure" => self.erasures.extend([(id.to_owned(), serde_json::from_slice(value).ok()?)]),
            "namespace" => self.namespace = serde_json::from_slice(value).ok()?,
            "rewind" => self.rewinds.push(serde_json::from_slice(value).ok()?),
            _ => {}
        }
        Some(())
    }

    pub(crate) fn has_applied(&self, edit: u64) -> bool {
        self.latest_edits.iter().any(|latest| latest.id == edit)
    }

    pub(crate) fn has_handled(&self, request: u64) -> bool {
        self.latest_edits.iter().any(|latest| latest.request_id == request)
    }

    pub(crate) fn history_after(&self, revision: i64) -> Vec<HistoryEntry> {
        self.latest_edits
            .iter()
            .take_while(|edit| edit.new_revision > revision)
            .filter_map(|edit| edit.history.clone())
            .collect()
    }

    /// Returns the view for someone who is bound to one app, in which no other app exists.
    pub fn only(&self, app: AppId) -> Self {
        Self {
            revision: self.revision,
            namespace: self.namespace,
            log_offset: self.log_offset,
            apps: self.apps.range(app..=app).map(|(id, app)| (*id, app.clone())).collect(),
            filters: self
                .filters
                .keys()
                .map(|name| {
                    (
                        name.clone(),
                        self.filters_for(name, Some(app)).map(|filter| (filter.app, filter.clone())).collect(),
                    )
                })
                .collect(),
            erasures: self.erasures.clone(),
            destinations: self
                .destinations
                .iter()
                .filter(|(_, it)| it.app == app)
                .map(|(id, it)| (id.clone(), it.clone()))
                .collect(),
            keys: self.keys.iter().filter(|(_, key)| key.app == app).map(|(hash, key)| (*hash, key.clone())).collect(),
            ..Self::default()
        }
    }

    /// Looks up an app that the caller has just seen, so the error says that it has been deleted.
    pub fn app_by_id(&self, id: AppId) -> Result<&Arc<App>> {
        self.app(id).map_or_else(|| not_found("the app has just been deleted"), Ok)
    }

    pub fn is_from_store(&self) -> bool {
        self.log_offset == 0
    }

    pub(crate) fn logged_revision(&self) -> i64 {
        if self.is_from_store() { 0 } else { self.revision }
    }

    pub fn as_one_edit(&self) -> CatalogEdit {
        let entries =
            self.entries.iter().map(|(name, value)| CatalogEntry { name: name.clone(), value: value.clone() });
        CatalogEdit {
            format: FORMAT,
            new_revision: self.revision,
            replaces_all: true,
            entries: entries.collect(),
            ..CatalogEdit::default()
        }
    }

    /// Whether processes of format 1 may be running.
    pub fn is_upgrading(&self) -> bool {
        self.revision == 0
    }

    /// The format in which to write records.
    pub fn record_format(&self) -> u32 {
        hookmill_proto::format_under(self.revision)
    }

    pub fn apps(&self) -> impl Iterator<Item = &Arc<App>> {
        self.apps.values().filter(|app| app.exists())
    }

    pub fn apps_by_name(&self) -> Vec<&Arc<App>> {
        let mut apps = Vec::from_iter(self.apps());
        apps.sort_by_key(|app| &app.name);
        apps
    }

    /// Lists all apps, including deleted ones, whose rows may not all be gone.
    pub fn apps_ever(&self) -> impl Iterator<Item = &Arc<App>> {
        self.apps.values()
    }

    pub fn app(&self, id: AppId) -> Option<&Arc<App>> {
        self.apps.get(&id).filter(|app| app.exists())
    }

    /// Finds an app by name or, failing that, by id.
    pub fn find_app(&self, name: &str) -> Result<&Arc<App>> {
        match self.apps().find(|app| app.name == name).or_else(|| self.app(name.parse().ok()?)) {
            Some(app) => Ok(app),
            None => not_found(format!("there is no app {}: `hookmill app list` shows them", quote(name))),
        }
    }

    /// An app and one of its channels, or its default one.
    pub fn find_scope(&self, app: &str, channel: Option<&str>) -> Result<(&Arc<App>, Scope)> {
        let (app, channel) = (self.find_app(app)?, channel.unwrap_or_default());
        match app.scope(channel) {
            Some(scope) => Ok((app, scope)),
            None => not_found(format!("the app {} has no channel {}", quote(&app.name), quote(channel))),
        }
    }

    /// Returns the scope that a record belongs to, or None if its data has been deleted since it arrived.
    pub fn scope_of(&self, arrival: Arrival<'_>) -> Option<Scope> {
        // A restored catalog may lack the app or the channel. Its records are kept in case it is created again.
        match self.apps.get(&arrival.app()).and_then(|app| app.channels.get(arrival.channel())) {
            Some(channel) => channel.scope_of(arrival),
            None => Channel::default().scope_of(arrival),
        }
    }

    pub fn retention(&self, app: AppId) -> Retention {
        self.apps.get(&app).map(|app| app.retention()).unwrap_or_default()
    }

    pub fn authenticate(&self, access_key: &str) -> Option<&Arc<Key>> {
        self.keys.get(&key::hash(access_key))
    }

    /// The filter of that name, if a version of it is in use.
    pub fn installed_filter(&self, name: &str, app: Option<AppId>) -> Result<&Filter> {
        let whose = if app.is_some() { " for this app alone" } else { "" };
        match self.filter(name, app).filter(|filter| filter.in_use().is_some()) {
            Some(filter) => Ok(filter),
            None => not_found(format!("no filter is installed under {}{whose}", quote(name))),
        }
    }

    /// Lists all keys, sorted by app and then oldest first.
    pub fn keys(&self) -> Vec<&Arc<Key>> {
        let mut keys: Vec<_> = self.keys.values().collect();
        keys.sort_by_key(|key| (key.app, key.created_at, &key.id));
        keys
    }

    pub fn find_key(&self, id: &str) -> Result<&Arc<Key>> {
        match self.keys.values().find(|key| key.id == id) {
            Some(key) => Ok(key),
            // The error does not quote the id, since people paste the key itself here.
            None => not_found("there is no key with that id: `hookmill key list` shows the ids"),
        }
    }

    pub fn find_destination(&self, app: AppId, name: &str) -> Result<&Arc<Destination>> {
        let found = self.destinations.get(&format!("{app}/{name}"));
        found.map_or_else(
            || not_found(format!("the app has no destination {}: `hookmill destination list` shows them", quote(name))),
            Ok,
        )
    }

    /// Lists the filters that have a version in use.
    pub fn filters(&self) -> impl Iterator<Item = &Filter> {
        self.filters
            .values()
            .flat_map(BTreeMap::values)
            .map(|filter| &**filter)
            .filter(|filter| filter.in_use().is_some())
    }

    pub fn has_had_filter(&self, name: &str) -> bool {
        self.filters.contains_key(name)
    }

    /// Whether a key with that hash was deleted or replaced at once, as after a leak.
    pub fn is_revoked(&self, hash: &str) -> bool {
        self.entries.contains_key(&format!("revoked/{hash}"))
    }

    /// Returns the filter for exactly this app, or the shared one if `app` is None. It may have no version in use.
    pub fn filter(&self, connector: &str, app: Option<AppId>) -> Option<&Filter> {
        self.filters.get(connector)?.get(&app).map(|filter| &**filter)
    }

    /// Lists the filters that can apply to an app: its own first, and then the shared one.
    fn filters_for(&self, connector: &str, app: Option<AppId>) -> impl Iterator<Item = &Arc<Filter>> {
        let filters = self.filters.get(connector);
        app.map(Some).into_iter().chain([None]).filter_map(move |owner| filters?.get(&owner))
    }

    /// Returns the filter version that a new delivery would get, with its number.
    pub fn filter_in_use(&self, connector: &str, app: Option<AppId>) -> Option<(u32, &FilterVersion)> {
        self.filters_for(connector, app)
            .find_map(|filter| filter.in_use().and_then(|number| Some((number, filter.version(number)?))))
    }

    /// Whether a filter of that name is a connector of its own, which hides any built-in one.
    pub fn has_own_connector(&self, name: &str, app: Option<AppId>) -> bool {
        self.filter_in_use(name, app).is_some_and(|(_, version)| version.is_connector())
    }

    pub fn has_connector(&self, name: &str, app: Option<AppId>) -> bool {
        builtin(name).is_some() || self.filter_in_use(name, app).is_some()
    }

    /// The built-in connector that takes deliveries under that name.
    pub fn builtin_in_use(&self, name: &str, app: Option<AppId>) -> Option<&'static Builtin> {
        builtin(name).filter(|_| !self.has_own_connector(name, app))
    }

    /// Returns the provider behind a connector's name, or None if the connector is unknown or only a jq filter.
    pub fn provider(&self, name: &str, app: Option<AppId>) -> Option<&Provider> {
        match self.filter_in_use(name, app) {
            Some((_, version)) if version.is_connector() => version.provider(),
            _ => builtin(name).map(Builtin::provider),
        }
    }

    /// The version that a delivery names, by its hash or in format 1 by its number. None if the catalog lacks it.
    pub fn filter_of(&self, delivery: &Delivery) -> Option<(u32, &FilterVersion)> {
        let Delivery { connector, filter_hash, filter_version, app_id, .. } = delivery;
        if filter_hash.is_empty() {
            return Some((*filter_version, self.filter(connector, None)?.version(*filter_version)?));
        }
        self.filter_with_hash(connector, Some(*app_id), filter_hash)
    }

    pub fn filter_with_hash(&self, connector: &str, app: Option<AppId>, hash: &[u8]) -> Option<(u32, &FilterVersion)> {
        self.filters_for(connector, app)
            .find_map(|filter| filter.number_of(hash).and_then(|number| Some((number, filter.version(number)?))))
    }

    /// Tags a delivery with the filter version that its connector uses now, if any.
    pub fn name_filter(&self, delivery: &mut Delivery) {
        let (name, in_use) = (&delivery.connector, self.filter_in_use(&delivery.connector, Some(delivery.app_id)));
        delivery.filter_is_connector = in_use.is_some_and(|(_, version)| version.is_connector());
        (delivery.filter_version, delivery.filter_hash) = match in_use {
            Some((number, version)) => (number, version.hash.clone()),
            None if builtin(name).is_some_and(|builtin| builtin.provider().has_filter()) => {
                (0, filter::hash_of_built_in(name))
            }
            None => Default::default(),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_of_format_1_stays_its_connector_when_a_built_in_one_of_that_name_arrives() {
        let entry = |name: &str| {
            let filter =
                serde_json::json!({"name": name, "versions": [{"source": ".", "installedAt": 1}], "installed": [1]});
            CatalogEntry { name: format!("filter/{name}"), value: filter.to_string().into() }
        };
        let keyring = Keyring::default();
        let before = Snapshot::of(
            CatalogEdit { entries: vec![entry("paddle"), entry("slack")], ..CatalogEdit::default() },
            &keyring,
        );
        let mut edit = crate::Edit::new(before.into(), &keyring, 2);
        assert_eq!(edit.put_filter("paddle", None, "empty").unwrap(), 2);
        edit.apply_pending();
        assert_eq!(["paddle", "slack"].map(|name| edit.before().provider(name, Some(1)).is_some()), [false, true]);
    }
}
