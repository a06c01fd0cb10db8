//! An app and its channels.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use hookmill_model::{AppId, Channel, Millis, Retention, Scope};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct App {
    pub id: AppId,
    pub name: String,
    /// How long events are kept after they were received. None keeps them for ever.
    pub retention_ms: Option<Millis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) expired_before: Option<Millis>,
    /// How many requests per second each gateway accepts for this app.
    pub rate_limit: Option<NonZeroU32>,
    /// The default channel has the empty name. A deleted app keeps its entry, with every channel deleted, so that its
    /// id can be given again without bringing back what is still on the topics.
    pub(crate) channels: BTreeMap<String, Channel>,
    /// The channels and generations whose rows are still to be removed.
    pub(crate) abandoned: Vec<Abandoned>,
}

/// A generation of a channel whose data was deleted, but whose rows may still be in the store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Abandoned {
    pub channel: String,
    pub generation: i64,
}

impl App {
    pub fn exists(&self) -> bool {
        self.scope("").is_some()
    }

    /// Lists the names of the app's channels, without the default one.
    pub fn channels(&self) -> impl Iterator<Item = &str> {
        self.channels.iter().filter(|(name, channel)| !name.is_empty() && !channel.deleted).map(|(name, _)| &**name)
    }

    /// Returns the scope that holds a channel's current data, or None if there is no such channel.
    pub fn scope(&self, channel: &str) -> Option<Scope> {
        let found = self.channels.get(channel).filter(|found| !found.deleted)?;
        Some(Scope::new(self.id, channel, found.generation))
    }

    pub fn scopes(&self) -> impl Iterator<Item = Scope> {
        self.channels.keys().filter_map(|channel| self.scope(channel))
    }

    /// Scopes whose data was deleted, and whose rows may not all be gone.
    pub fn abandoned_scopes(&self) -> impl Iterator<Item = Scope> {
        self.abandoned.iter().map(|old| Scope::new(self.id, &old.channel, old.generation))
    }

    pub fn retention(&self) -> Retention {
        Retention { limit: self.retention_ms, expired_before: self.expired_before }
    }

    /// Changes the retention. `swept_at` is the latest time at which a sink may have removed expired events, which stay
    /// expired under a longer limit.
    pub fn set_retention(&mut self, limit: Option<Millis>, swept_at: Millis) {
        if self.retention_ms.is_some_and(|old| limit.is_none_or(|new| new > old)) {
            self.expired_before = Some(self.retention().kept_since(swept_at));
        }
        self.retention_ms = limit;
    }

    /// Returns the time by which every channel had last been emptied, on the deleter's clock, or 0 if one never was.
    pub fn emptied_at(&self) -> Millis {
        let channels = self.channels.values().filter(|channel| !channel.deleted);
        channels.map(|channel| channel.emptied_at.max(channel.generation)).min().unwrap_or(0)
    }

    /// Returns a copy without its deletion history, for a restore onto new topics, where the old offsets mean nothing.
    pub(crate) fn without_deletions(&self) -> Self {
        let mut app = Self { abandoned: Vec::new(), ..self.clone() };
        app.channels.retain(|_, channel| !channel.deleted);
        app.channels
            .values_mut()
            .for_each(|channel| (channel.cut, channel.awaits_cut, channel.recreated_in) = (None, false, 0));
        app
    }

    /// Creates a channel. If it had been deleted, this records the catalog revision that recreated it.
    pub(crate) fn open_channel(&mut self, name: &str, revision: i64) {
        let channel = self.channels.entry(name.to_owned()).or_default();
        if std::mem::take(&mut channel.deleted) {
            channel.recreated_in = revision;
        }
    }

    /// Starts a new generation of a channel, and returns the old scope, whose rows are now to be removed.
    pub(crate) fn abandon(&mut self, name: &str, deleted: bool, now: Millis) -> Option<Scope> {
        let old = self.scope(name)?;
        let channel = self.channels.get_mut(name)?;
        let (generation, recreated_in) = (old.generation() + 1, channel.recreated_in);
        *channel = Channel { generation, deleted, recreated_in, cut: None, awaits_cut: !deleted, emptied_at: now };
        self.abandoned.push(Abandoned { channel: name.to_owned(), generation: old.generation() });
        Some(old)
    }
}
