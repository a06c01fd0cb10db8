//! The changes that can be made to the catalog, each with its rules.

use std::sync::Arc;

use bytes::Bytes;
use hookmill_proto::{AppId, Millis, now, quote};
use hookmill_store::Scope;
use serde::Serialize;

use crate::app::Channel;
use crate::{AccessKey, App, Filter, FilterVersion, Key, Result, Rights, Secret, Snapshot, invalid, key};

const MAX_NAME_BYTES: usize = 128;

/// Changes not yet stored. Each one is checked against the catalog as it was before any of them.
pub struct Edit {
    before: Arc<Snapshot>,
    entries: Vec<(String, Option<Bytes>)>,
}

impl Edit {
    pub(crate) fn new(before: Arc<Snapshot>) -> Self {
        Self { before, entries: Vec::new() }
    }

    pub(crate) fn into_entries(self) -> Vec<(String, Option<Bytes>)> {
        self.entries
    }

    pub fn before(&self) -> Arc<Snapshot> {
        self.before.clone()
    }

    fn save(&mut self, name: String, entry: &impl Serialize) {
        self.entries.push((name, Some(serde_json::to_vec(entry).expect("plain data").into())));
    }

    fn change_app<T>(&mut self, app: &App, change: impl FnOnce(&mut App) -> T) -> (App, T) {
        let mut app = app.clone();
        let changed = change(&mut app);
        self.save(format!("app/{}", app.id), &app);
        (app, changed)
    }

    pub fn create_app(&mut self, name: &str, id: Option<AppId>) -> Result<App> {
        if name.is_empty() || name.len() > MAX_NAME_BYTES || name.trim() != name || name.contains(char::is_control) {
            return invalid(format!(
                "an app's name is 1 to {MAX_NAME_BYTES} bytes, without control characters or space around it"
            ));
        }
        // Commands take a name or an id, so the two must not be mistaken for one another.
        let called = |text: &str| self.before.find_app(text).ok();
        if let Some(other) = called(name).or_else(|| called(&id?.to_string())) {
            return invalid(format!("the app {} already exists, with id {}", quote(&other.name), other.id));
        }
        let highest = self.before.apps.last_key_value().map_or(0, |(last, _)| *last);
        let next = || (highest..=AppId::MAX).skip(1).find(|id| called(&id.to_string()).is_none());
        let Some(id) = id.or_else(next) else { return invalid("the highest app id is taken: give one with --id") };
        let earlier = self.before.apps.get(&id).map(|app| (app.channels.clone(), app.abandoned.clone()));
        let (channels, abandoned) = earlier.unwrap_or_default();
        let app = App { id, name: name.to_owned(), channels, abandoned, ..App::default() };
        Ok(self.change_app(&app, |app| app.channels.entry(String::new()).or_default().deleted = false).0)
    }

    /// For `retention_ms` and `rate_limit`.
    pub fn set_app(&mut self, app: &App, change: impl FnOnce(&mut App)) -> App {
        let change = |app: &mut App| {
            change(app);
            app.shortest_retention_ms = app.retention_ms.into_iter().chain(app.shortest_retention_ms).min();
        };
        self.change_app(app, change).0
    }

    /// Like the other deletions, it returns the scopes whose rows are now to be removed.
    pub fn delete_app(&mut self, app: &App) -> Vec<Scope> {
        self.delete_keys(|key| key.app == app.id);
        self.abandon(app, app.scopes().collect(), true)
    }

    pub fn delete_data(&mut self, app: &App, scopes: Vec<Scope>) -> Vec<Scope> {
        self.abandon(app, scopes, false)
    }

    pub fn create_channel(&mut self, app: &App, name: &str) -> Result<()> {
        if !(1..=Scope::MAX_CHANNEL_BYTES).contains(&name.len())
            || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        {
            return invalid(format!(
                "{} is not a channel's name: use 1 to 16 letters, digits and hyphens",
                quote(name)
            ));
        }
        if app.scope(name).is_some() {
            return invalid(format!("the app {} already has the channel {}", quote(&app.name), quote(name)));
        }
        self.change_app(app, |app| {
            app.channels.entry(name.to_owned()).or_insert_with(Channel::default).deleted = false
        });
        Ok(())
    }

    pub fn delete_channel(&mut self, app: &App, scope: Scope) -> Result<Vec<Scope>> {
        if scope.channel().is_empty() {
            return invalid("the default channel cannot be deleted: `hookmill app data-delete` empties it");
        }
        let is_bound =
            |key: &Key| matches!(&key.rights, Rights::Sender { channel: Some(name), .. } if name == scope.channel());
        self.delete_keys(|key| key.app == app.id && is_bound(key));
        Ok(self.abandon(app, vec![scope], true))
    }

    fn abandon(&mut self, app: &App, scopes: Vec<Scope>, deleted: bool) -> Vec<Scope> {
        self.change_app(app, |app| scopes.iter().filter_map(|scope| app.abandon(scope.channel(), deleted)).collect()).1
    }

    /// Notes that an abandoned scope's rows are gone.
    pub fn forget_scope(&mut self, scope: Scope) {
        if let Some(app) = self.before.apps.get(&scope.app()).cloned() {
            self.change_app(&app, |app| {
                app.abandoned.retain(|old| (&*old.channel, old.generation) != (scope.channel(), scope.generation()))
            });
        }
    }

    pub fn create_key(
        &mut self,
        app: AppId,
        access_key: &AccessKey,
        rights: Rights,
        events: Vec<String>,
        secret: Option<Secret>,
    ) -> Result<Key> {
        if self.before.authenticate(access_key.reveal()).is_some() {
            return invalid("that access key is already in use");
        }
        let key = Key {
            id: hex::encode(rand::random::<[u8; 6]>()),
            app,
            rights,
            events,
            created_at: now(),
            hash: key::hash(access_key.reveal()).to_string(),
            secrets: secret.into_iter().collect(),
        };
        self.save(format!("key/{}", key.id), &key);
        Ok(key)
    }

    /// The secret that was in force stays valid for `overlap_ms` more.
    pub fn set_secret(&mut self, key: &Key, secret: Secret, overlap_ms: Millis) {
        let mut key = key.clone();
        // Setting the present secret again, as a retried script does, must not push out the one before it.
        if key.secrets.first().is_some_and(|present| present.reveal() == secret.reveal()) {
            key.secrets.remove(0);
            key.secrets.retain(|old| old.until.is_some_and(|until| until > now()));
        }
        key.secrets.truncate(usize::from(overlap_ms > 0));
        let end = now().saturating_add(overlap_ms);
        key.secrets.iter_mut().for_each(|old| old.until = Some(old.until.map_or(end, |until| until.min(end))));
        key.secrets.insert(0, secret);
        self.save(format!("key/{}", key.id), &key);
    }

    pub fn delete_keys(&mut self, doomed: impl Fn(&Key) -> bool) {
        self.entries.extend(
            self.before.keys().into_iter().filter(|key| doomed(key)).map(|key| (format!("key/{}", key.id), None)),
        );
    }

    /// Returns the version now in use. Installing the present source again changes nothing.
    pub fn put_filter(&mut self, name: &str, source: &str) -> Result<u32> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
        if !(1..=64).contains(&name.len()) || !name.bytes().all(is_plain) {
            return invalid(format!(
                "{} is not a connector's name: use 1 to 64 letters, digits, `-` and `_`",
                quote(name)
            ));
        }
        let in_use = self.before.filter_in_use(name);
        if self.before.filter_source(name, in_use).is_some_and(|present| **present == *source) {
            return Ok(in_use);
        }
        let mut filter = self
            .before
            .filters
            .get(name)
            .cloned()
            .unwrap_or_else(|| Filter { name: name.to_owned(), ..Filter::default() });
        filter.versions.push(FilterVersion { source: source.into(), installed_at: now() });
        filter.installed.push(filter.versions.len() as u32);
        self.save(format!("filter/{name}"), &filter);
        Ok(filter.versions.len() as u32)
    }

    /// Returns the version now in use, if one is left.
    pub fn roll_back_filter(&mut self, name: &str) -> Result<Option<u32>> {
        self.uninstall(name, 1)
    }

    pub fn remove_filter(&mut self, name: &str) -> Result<()> {
        self.uninstall(name, usize::MAX).map(drop)
    }

    fn uninstall(&mut self, name: &str, versions: usize) -> Result<Option<u32>> {
        let Some(mut filter) = self.before.filters().find(|filter| filter.name == name).cloned() else {
            return invalid(format!("no filter is installed under {}", quote(name)));
        };
        filter.installed.truncate(filter.installed.len().saturating_sub(versions));
        self.save(format!("filter/{name}"), &filter);
        Ok(filter.in_use())
    }
}
