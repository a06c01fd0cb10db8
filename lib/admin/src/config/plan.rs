//! The edit that makes the catalog agree with a file.

use std::collections::{BTreeMap, HashSet};

use hookmill_catalog::{AccessKey, App, Destination, Edit, Key, hash_credential};
use hookmill_connectors::check_connector;
use hookmill_model::Scope;
use hookmill_proto::quote;

use super::file::{AppConfig, Config, ConnectorConfig, KeyConfig};
use super::reference::Reference;
use crate::apps::retention_question;
use crate::key_options::ProviderExtras;
use crate::keys::CreateKey;
use crate::{Error, Result, Span};

/// The effects of applying a file that a diff of the configuration does not show.
#[derive(Default)]
pub struct Effects {
    /// What would be destroyed, or opened to anyone.
    pub losses: Vec<String>,
    pub remarks: Vec<String>,
    pub abandoned: Vec<Scope>,
    pub removed_destinations: Vec<Destination>,
}

pub struct Plan<'a, 'e> {
    pub edit: &'a mut Edit<'e>,
    pub secrets: &'a BTreeMap<String, String>,
    pub prunes: bool,
    pub swept_at: hookmill_model::Millis,
    pub effects: Effects,
}

fn within(place: String) -> impl FnOnce(Error) -> Error {
    move |error| Error { message: format!("{place}: {error}"), field: None, ..error }
}

fn distinct<'a>(what: &str, names: impl Iterator<Item = &'a String>) -> Result<HashSet<&'a str>> {
    let mut seen = HashSet::new();
    for name in names {
        if !seen.insert(name.as_str()) {
            return Err(Error::invalid(format!("the {what} {} is given twice", quote(name))));
        }
    }
    Ok(seen)
}

impl Plan<'_, '_> {
    pub fn apply(mut self, config: &Config) -> Result<Effects> {
        let apps = distinct("app", config.apps.iter().map(|app| &app.name))?;
        for app in &config.apps {
            if let Some(old) =
                app.id.and_then(|id| self.edit.before().app(id).cloned()).filter(|old| old.name != app.name)
            {
                return Err(Error::invalid(format!(
                    "the app {} has the id of {}, and an app cannot be renamed",
                    quote(&app.name),
                    quote(&old.name)
                )));
            }
        }
        self.apply_connectors(&config.connectors, None)?;
        if self.prunes {
            let before = self.edit.before();
            for app in before.apps().filter(|app| !apps.contains(&*app.name)) {
                self.effects.abandoned.extend(self.edit.delete_app(app));
                self.effects
                    .losses
                    .push(format!("The app {} is deleted, with its keys and all of its data.", quote(&app.name)));
            }
        }
        self.edit.apply_pending();
        for app in &config.apps {
            self.apply_app(app).map_err(within(format!("the app {}", quote(&app.name))))?;
        }
        Ok(self.effects)
    }

    fn apply_connectors(&mut self, connectors: &[ConnectorConfig], app: Option<&App>) -> Result<()> {
        let (names, id) =
            (distinct("connector", connectors.iter().map(|connector| &connector.name))?, app.map(|app| app.id));
        for ConnectorConfig { name, source } in connectors {
            let put = check_connector(source)
                .map_err(Error::invalid)
                .and_then(|()| Ok(self.edit.put_filter(name, id, source)?));
            put.map_err(within(format!("the connector {}", quote(name))))?;
        }
        let (before, whose) =
            (self.edit.before(), app.map(|app| format!(" of {}", quote(&app.name))).unwrap_or_default());
        for filter in
            before.filters().filter(|filter| self.prunes && filter.app == id && !names.contains(&*filter.name))
        {
            self.edit.remove_filter(&filter.name, id)?;
            self.effects.losses.push(format!("The filter {}{whose} is removed.", filter.name));
        }
        Ok(())
    }

    /// Returns the app with this edit's changes so far applied.
    fn latest(&mut self, app: &App) -> Result<App> {
        self.edit.apply_pending();
        Ok(App::clone(self.edit.before().app_by_id(app.id)?))
    }

    fn apply_app(&mut self, config: &AppConfig) -> Result<()> {
        let existing = self.edit.before().apps().find(|app| app.name == config.name).map(|app| App::clone(app));
        let is_new = existing.is_none();
        let mut app = existing.map_or_else(|| self.edit.create_app(&config.name, config.id), Ok)?;
        if config.id.is_some_and(|id| id != app.id) {
            return Err(Error::invalid(format!("it has the id {} here, which cannot change", app.id)));
        }
        let question =
            retention_question(&app, config.retention).map_err(|problem| Error::in_field("retention", problem))?;
        self.effects.losses.extend(question.filter(|_| !is_new));
        let limits = (config.retention.map(|span| span.0), config.rate_limit);
        if limits != (app.retention_ms, app.rate_limit) {
            app = self.edit.set_app(&app, |app| {
                app.set_retention(limits.0, self.swept_at);
                app.rate_limit = limits.1;
            });
        }
        for channel in &config.channels {
            app = self.latest(&app)?;
            if channel.is_empty() || app.scope(channel).is_none() {
                self.edit.create_channel(&app, channel)?;
            }
        }
        self.apply_connectors(&config.connectors, Some(&app))?;
        app = self.latest(&app)?;
        let mut hashes = HashSet::new();
        for (key, number) in config.keys.iter().zip(1..) {
            let place = format!(
                "the key {}",
                key.id.as_ref().or(key.label.as_ref()).map_or(number.to_string(), |name| quote(name))
            );
            if !hashes.insert(self.apply_key(&app, key).map_err(within(place.clone()))?) {
                return Err(Error::invalid(format!("{place} is given twice")));
            }
            self.edit.apply_pending();
        }
        self.apply_destinations(&app, config)?;
        if self.prunes { self.prune(app, config, &hashes) } else { Ok(()) }
    }

    fn apply_destinations(&mut self, app: &App, config: &AppConfig) -> Result<()> {
        let (names, before) =
            (distinct("destination", config.destinations.iter().map(|it| &it.name))?, self.edit.before());
        for wanted in &config.destinations {
            let ((_, scope), name) = (before.find_scope(&app.name, wanted.channel.as_deref())?, &wanted.name);
            let (old, [url, secret, headers]) = (
                before.find_destination(app.id, name).ok(),
                wanted.references().map(|reference| self.resolve(reference)),
            );
            let changed = wanted.changed(scope, old.map(|old| &**old), [url?, secret?, headers?]);
            if let Some(new) = changed.map_err(within(format!("the destination {}", quote(name))))? {
                self.effects.remarks.push(match old {
None if new.is_paused => format!("The destination {name} is paused, since it lacks its URL or its secret: give it both, and resume it."),
None => format!("The destination {name} gets every change from now on."),
Some(_) => format!("The destination {name} is changed."),
});
                self.edit.put_destination(new)?;
            }
        }
        let is_unlisted = |it: &Destination| self.prunes && it.app == app.id && !names.contains(&*it.name);
        for destination in before.destinations.values().filter(|it| is_unlisted(it)) {
            self.effects.losses.push(format!(
                "The destination {} of {} is deleted, with its backlog.",
                destination.name,
                quote(&app.name)
            ));
            self.effects.removed_destinations.push(Destination::clone(destination));
        }
        self.edit.delete_destinations(is_unlisted);
        self.edit.apply_pending();
        Ok(())
    }

    fn prune(&mut self, mut app: App, config: &AppConfig, hashes: &HashSet<String>) -> Result<()> {
        let is_unlisted = |key: &Key| key.app == app.id && key.expires_at.is_none() && !hashes.contains(&key.hash);
        let before = self.edit.before();
        self.effects.losses.extend(
            before
                .keys()
                .into_iter()
                .filter(|key| is_unlisted(key))
                .map(|key| format!("The key {} of {} is deleted.", key.id, quote(&app.name))),
        );
        self.edit.delete_keys(is_unlisted);
        for scope in
            Vec::from_iter(app.scopes().filter(|scope| {
                !scope.channel().is_empty() && !config.channels.iter().any(|name| name == scope.channel())
            }))
        {
            app = self.latest(&app)?;
            self.effects.abandoned.extend(self.edit.delete_channel(&app, scope)?);
            self.effects.losses.push(format!(
                "The channel {} of {} is deleted, with its data.",
                scope.channel(),
                quote(&app.name)
            ));
        }
        Ok(())
    }

    fn resolve(&self, reference: Option<Reference>) -> Result<Option<String>> {
        let value = |name: String| {
            self.secrets.get(&name).cloned().ok_or_else(|| {
                Error::invalid(format!("`secrets` lacks {}, which `hookmill apply` would read", quote(&name)))
            })
        };
        reference.map(|reference| value(reference.name())).transpose()
    }

    /// Returns the key's hash.
    fn apply_key(&mut self, app: &App, config: &KeyConfig) -> Result<String> {
        let access_key = self
            .resolve(config.access_key())?
            .map(|text| text.trim().parse::<AccessKey>())
            .transpose()
            .map_err(Error::invalid)?;
        let hash = access_key.as_ref().map(|key| hash_credential(key.reveal())).or(config.hash.clone());
        let hash = hash.ok_or_else(|| {
            Error::invalid("give its `hash`, or the key itself by `access_key_file` or `access_key_env`")
        })?;
        let hash = hash
            .parse::<blake3::Hash>()
            .map_err(|_| Error::in_field("hash", "expected 64 hex digits, as `dump` writes them"))?
            .to_string();
        let before = self.edit.before();
        let old = before.keys().into_iter().find(|key| key.hash == hash).cloned();
        let id = config
            .id
            .clone()
            .or(old.as_ref().map(|old| old.id.clone()))
            .unwrap_or_else(|| hex::encode(&blake3::hash(hash.as_bytes()).as_bytes()[..6]));
        if !(1..=32).contains(&id.len()) || !id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Err(Error::in_field("id", "expected 1 to 32 letters and digits"));
        }
        match &old {
            Some(old) if old.app != app.id || old.id != id => {
                return Err(Error::invalid(format!("that access key is in use as the key {}", old.id)));
            }
            Some(old) if old.expires_at.is_some() => {
                return Err(Error::invalid("it has been rotated: dump again, and list the new key"));
            }
            None if before.is_revoked(&hash) => {
                return Err(Error::invalid("it has been deleted: take it out of the file"));
            }
            None if before.find_key(&id).is_ok() => return Err(Error::invalid("another key has that id")),
            _ => {}
        }
        before.find_scope(&app.name, config.channel.as_deref())?;
        let secret = self.resolve(config.secret())?;
        let scheme_so_far = old.as_ref().filter(|_| config.connector.is_some()).and_then(|old| old.demanded_scheme());
        let signature =
            config.signature.as_deref().or(scheme_so_far).or(secret.as_ref().map(|_| "provider")).map(String::from);
        let request = CreateKey {
            label: config.label.clone(),
            events: config.events.clone(),
            read_only: config.read_only,
            connector: config.connector.clone(),
            channel: config.channel.clone(),
            signature: signature.filter(|scheme| scheme != "none"),
            secret,
            extras: ProviderExtras {
                options: config.options.iter().map(|(name, value)| format!("{name}={value}")).collect(),
                verify_token: self.resolve(config.verify_token())?,
            },
            ..CreateKey::default()
        };
        // A key outlives the removal of its connector, and is then in a dump without it.
        let is_as_it_was = old.as_ref().is_some_and(|old| KeyConfig::of(old).connector == config.connector);
        let spec = request.spec(&before, app.id, !is_as_it_was)?;
        drop(before);
        let Some(old) = old else {
            if request.signature.is_some() && spec.secret.is_none() && spec.options.is_empty() {
                self.effects.remarks.push(format!(
                    "The key {id} refuses every delivery until it has a secret: give it `secret_file` or `secret_env`."
                ));
            }
            self.edit.put_key(
                app.id,
                id,
                hash.clone(),
                config.sender.clone(),
                access_key.map(|key| key.ending()).unwrap_or_default(),
                spec,
            )?;
            return Ok(hash);
        };

        let mut key = Key::clone(&old);
        (key.rights, key.events, key.label, key.options) = (spec.rights, spec.events, spec.label, spec.options);
        let new_token = spec
            .verify_token
            .filter(|token| old.verify_token.as_ref().is_none_or(|present| present.reveal() != token.reveal()));
        self.effects.remarks.extend(new_token.as_ref().map(|_| format!("The key {id} gets a new verify token.")));
        key.verify_token = new_token.clone().or(key.verify_token);
        key.sender = config.sender.clone().unwrap_or(key.sender);
        if request.signature.is_none() && old.demanded_scheme().is_some() {
            key.remove_secrets();
            self.effects.losses.push(format!("The key {id} loses its secret, and accepts unsigned deliveries."));
        }
        match spec
            .secret
            .filter(|secret| old.secrets(0).next().is_none_or(|present| present.reveal() != secret.reveal()))
        {
            Some(secret) => {
                let overlap = self
                    .edit
                    .set_secret(&key, secret, Span::one_day().0)?
                    .map(|_| " The old one works for a day more.");
                self.effects.remarks.push(format!("The key {id} gets a new secret.{}", overlap.unwrap_or_default()));
            }
            None if new_token.is_some() || KeyConfig::of(&key) != KeyConfig::of(&old) => {
                self.edit.save_key(&mut key)?
            }
            None => {}
        }
        Ok(hash)
    }
}
