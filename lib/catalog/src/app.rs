//! An app, its channels, and which of their data still counts.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use hookmill_proto::{AppId, Millis, now};
use hookmill_store::Scope;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct App {
    pub id: AppId,
    pub name: String,
    /// How long after their receipt events are kept; for ever if there is none.
    pub retention_ms: Option<Millis>,
    /// Of all that it has had. Rows that are older may have been removed.
    pub shortest_retention_ms: Option<Millis>,
    /// Requests a second that each gateway takes.
    pub rate_limit: Option<NonZeroU32>,
    /// The default channel has the empty name. A deleted app keeps its entry, with every channel deleted, so that its
    /// id can be used again without bringing back what is still on the topics.
    pub(crate) channels: BTreeMap<String, Channel>,
    /// The channels and generations whose rows are still to be removed.
    pub(crate) abandoned: Vec<Abandoned>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Channel {
    /// What was received up to this time has been deleted. It also names the present generation.
    pub cutoff: Millis,
    pub deleted: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Abandoned {
    pub channel: String,
    pub generation: Millis,
    pub at: Millis,
}

impl App {
    pub fn exists(&self) -> bool {
        self.scope("").is_some()
    }

    /// The channels that have a name.
    pub fn channels(&self) -> impl Iterator<Item = &str> {
        self.channels.iter().filter(|(name, channel)| !name.is_empty() && !channel.deleted).map(|(name, _)| &**name)
    }

    /// Where a channel's data is now. None if there is no such channel.
    pub fn scope(&self, channel: &str) -> Option<Scope> {
        self.channels
            .get(channel)
            .filter(|found| !found.deleted)
            .map(|found| Scope::new(self.id, channel, found.cutoff))
    }

    pub fn scopes(&self) -> impl Iterator<Item = Scope> {
        self.channels.keys().filter_map(|channel| self.scope(channel))
    }

    /// Scopes whose data was deleted, and when.
    pub fn abandoned_scopes(&self) -> impl Iterator<Item = (Scope, Millis)> {
        self.abandoned.iter().map(|old| (Scope::new(self.id, &old.channel, old.generation), old.at))
    }

    /// What was received before this time is past the app's retention.
    pub fn kept_since(&self) -> Millis {
        self.retention_ms.map_or(Millis::MIN, |retention| now().saturating_sub(retention))
    }

    /// Starts a new generation of a channel, and returns the old one.
    pub(crate) fn abandon(&mut self, name: &str, deleted: bool) -> Option<Scope> {
        let old = self.scope(name)?;
        let at = now().max(old.generation() + 1);
        self.channels.insert(name.to_owned(), Channel { cutoff: at, deleted });
        self.abandoned.push(Abandoned { channel: name.to_owned(), generation: old.generation(), at });
        Some(old)
    }
}
