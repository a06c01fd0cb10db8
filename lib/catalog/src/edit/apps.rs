//! Changes to apps and channels.

use hookmill_model::{AppId, Cut, Scope};
use hookmill_proto::quote;

use super::{Edit, MAX_NAME_BYTES};
use crate::{App, Key, Result, Rights, invalid};

/// Above PredictionIO's sequential ids, and within the signed 32 bits that its clients expect.
const RANDOM_APP_IDS: std::ops::RangeInclusive<AppId> = 1_000_000..=i32::MAX as AppId;

impl Edit<'_> {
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
        // Unlike a sequential id, a random one will not reuse the id of an app that a restored catalog has forgotten.
        let is_free = |id: &AppId| !self.before.apps.contains_key(id) && called(&id.to_string()).is_none();
        let id = id.or_else(|| std::iter::repeat_with(|| rand::random_range(RANDOM_APP_IDS)).find(is_free));
        let id = id.expect("the search ends only with an id");
        let earlier = self.before.apps.get(&id).map(|app| (app.channels.clone(), app.abandoned.clone()));
        let (channels, abandoned) = earlier.unwrap_or_default();
        let (app, revision) =
            (App { id, name: name.to_owned(), channels, abandoned, ..App::default() }, self.revision());
        Ok(self.change_app(&app, |app| app.open_channel("", revision)).0)
    }

    /// Changes an app's settings. `change` should touch only its retention and rate limit.
    pub fn set_app(&mut self, app: &App, change: impl FnOnce(&mut App)) -> App {
        self.change_app(app, change).0
    }

    /// Deletes an app. Like the other deletions, it returns the scopes whose rows are now to be removed.
    pub fn delete_app(&mut self, app: &App) -> Vec<Scope> {
        self.delete_keys(|key| key.app == app.id);
        self.remove_filters_of(app.id);
        self.delete_destinations(|destination| destination.app == app.id);
        // The app's tokens go too, or they would give access to a later app with the same id.
        for token in self.before().tokens.values().filter(|token| token.principal.app == Some(app.id)) {
            self.remove(format!("token/{}", token.principal.name));
        }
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
        let revision = self.revision();
        self.change_app(app, |app| app.open_channel(name, revision));
        Ok(())
    }

    pub fn delete_channel(&mut self, app: &App, scope: Scope) -> Result<Vec<Scope>> {
        if scope.channel().is_empty() {
            return invalid("the default channel cannot be deleted: `hookmill app data-delete` empties it");
        }
        let is_bound =
            |key: &Key| matches!(&key.rights, Rights::Sender { channel: Some(name), .. } if name == scope.channel());
        self.delete_keys(|key| key.app == app.id && is_bound(key));
        self.delete_destinations(|destination| destination.app == app.id && destination.channel == scope.channel());
        Ok(self.abandon(app, vec![scope], true))
    }

    fn abandon(&mut self, app: &App, scopes: Vec<Scope>, deleted: bool) -> Vec<Scope> {
        let now = self.now;
        self.change_app(app, |app| {
            scopes.iter().filter_map(|scope| app.abandon(scope.channel(), deleted, now)).collect()
        })
        .1
    }

    /// Records `cut`, the topics' end offsets after a deletion, for those of `scopes` that do not have one yet.
    pub(crate) fn cut(&mut self, scopes: &[Scope], cut: &Cut) {
        let before = self.before();
        let awaiting = Vec::from_iter(before.awaiting_cut.iter().filter(|scope| scopes.contains(scope)));
        for of_app in awaiting.chunk_by(|a, b| a.app() == b.app()) {
            self.change_app(&before.apps[&of_app[0].app()], |app| {
                let is_meant = |name: &str| of_app.iter().any(|scope| scope.channel() == name);
                for (_, channel) in app.channels.iter_mut().filter(|(name, _)| is_meant(name)) {
                    (channel.cut, channel.awaits_cut) = (Some(cut.clone()), false);
                }
            });
        }
    }

    /// Notes that an abandoned scope's rows are gone.
    pub fn forget_scope(&mut self, scope: Scope) {
        if let Some(app) = self.before.apps.get(&scope.app()).cloned() {
            self.change_app(&app, |app| {
                app.abandoned.retain(|old| (&*old.channel, old.generation) != (scope.channel(), scope.generation()))
            });
        }
    }
}
