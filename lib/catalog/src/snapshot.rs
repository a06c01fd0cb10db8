//! The catalog at one moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use hookmill_proto::{AppId, Millis, quote};
use hookmill_store::{Scope, Stamp, Store, StoreError};

use crate::{App, Filter, Key, Result, invalid, key};

#[derive(Default)]
pub struct Snapshot {
    pub(crate) version: Option<Stamp>,
    pub(crate) apps: BTreeMap<AppId, Arc<App>>,
    pub(crate) filters: BTreeMap<String, Filter>,
    keys: HashMap<blake3::Hash, Arc<Key>>,
}

impl Snapshot {
    pub(crate) async fn load(store: &Store) -> std::result::Result<Self, StoreError> {
        // The version first: an edit in between then only causes one more load.
        let mut snapshot = Self { version: store.catalog_version().await?, ..Self::default() };
        for (name, value) in store.catalog_entries().await? {
            snapshot.add(&name, &value).ok_or(StoreError::Corrupt("a catalog entry"))?;
        }
        Ok(snapshot)
    }

    fn add(&mut self, name: &str, value: &[u8]) -> Option<()> {
        match name.split_once('/')?.0 {
            "app" => {
                let app: App = serde_json::from_slice(value).ok()?;
                self.apps.insert(app.id, app.into());
            }
            "key" => {
                let key: Key = serde_json::from_slice(value).ok()?;
                self.keys.insert(key.hash.parse().ok()?, key.into());
            }
            "filter" => {
                let filter: Filter = serde_json::from_slice(value).ok()?;
                self.filters.insert(filter.name.clone(), filter);
            }
            _ => return None,
        }
        Some(())
    }

    pub fn apps(&self) -> impl Iterator<Item = &Arc<App>> {
        self.apps.values().filter(|app| app.exists())
    }

    /// Deleted ones too, whose rows may not all be gone.
    pub fn apps_ever(&self) -> impl Iterator<Item = &Arc<App>> {
        self.apps.values()
    }

    pub fn app(&self, id: AppId) -> Option<&Arc<App>> {
        self.apps.get(&id).filter(|app| app.exists())
    }

    /// By name or, failing that, by id.
    pub fn find_app(&self, name: &str) -> Result<&Arc<App>> {
        match self.apps().find(|app| app.name == name).or_else(|| self.app(name.parse().ok()?)) {
            Some(app) => Ok(app),
            None => invalid(format!("there is no app {}: `hookmill app list` shows them", quote(name))),
        }
    }

    /// An app and one of its channels, or its default one.
    pub fn find_scope(&self, app: &str, channel: Option<&str>) -> Result<(&Arc<App>, Scope)> {
        let (app, channel) = (self.find_app(app)?, channel.unwrap_or_default());
        match app.scope(channel) {
            Some(scope) => Ok((app, scope)),
            None => invalid(format!("the app {} has no channel {}", quote(&app.name), quote(channel))),
        }
    }

    /// Where a record belongs. None if its data has been deleted since it was received.
    pub fn scope_at(&self, app: AppId, channel: &str, received_at: Millis) -> Option<Scope> {
        // A store that lost its last writes may lack the app or the channel. Its records are kept for its return.
        let found = self.apps.get(&app).and_then(|app| app.channels.get(channel)).copied().unwrap_or_default();
        (!found.deleted && received_at > found.cutoff).then(|| Scope::new(app, channel, found.cutoff))
    }

    pub fn authenticate(&self, access_key: &str) -> Option<&Arc<Key>> {
        self.keys.get(&key::hash(access_key))
    }

    /// By app, oldest first.
    pub fn keys(&self) -> Vec<&Arc<Key>> {
        let mut keys: Vec<_> = self.keys.values().collect();
        keys.sort_by_key(|key| (key.app, key.created_at, &key.id));
        keys
    }

    pub fn find_key(&self, id: &str) -> Result<&Arc<Key>> {
        match self.keys.values().find(|key| key.id == id) {
            Some(key) => Ok(key),
            // The text is not repeated, since people paste the key itself here.
            None => invalid("there is no key with that id: `hookmill key list` shows the ids"),
        }
    }

    /// Those in use.
    pub fn filters(&self) -> impl Iterator<Item = &Filter> {
        self.filters.values().filter(|filter| filter.in_use().is_some())
    }

    /// The version to stamp on a delivery; 0 for none.
    pub fn filter_in_use(&self, connector: &str) -> u32 {
        self.filters.get(connector).and_then(Filter::in_use).unwrap_or(0)
    }

    pub fn filter_source(&self, connector: &str, version: u32) -> Option<&Arc<str>> {
        Some(&self.filters.get(connector)?.version(version)?.source)
    }
}
