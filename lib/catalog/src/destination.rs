//! A service that gets a channel's changes.

use std::num::{NonZeroU16, NonZeroU32};

use hookmill_model::{AppId, Millis};
use serde::{Deserialize, Serialize};

use crate::Secret;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Destination {
    /// Keys the destination's progress and retries in the store. Moving its start position gives it a new id.
    pub id: u64,
    pub app: AppId,
    pub name: String,
    pub channel: String,
    /// Stored as a secret, since its path or query may contain one.
    pub url: Secret,
    /// The scheme, host and port of `url`.
    pub origin: String,
    /// Lines of `name: value`.
    pub headers: Secret,
    /// The signing secrets, current one first. A request is signed with each that has not expired.
    pub secrets: Vec<Secret>,
    /// The event names that it gets; empty for all.
    pub events: Vec<String>,
    pub filter: Option<String>,
    pub rate: Option<NonZeroU32>,
    pub concurrency: NonZeroU16,
    pub give_up_after_ms: Millis,
    /// The feed cursor at which forwarding began, or None for the start of the feed.
    pub start: Option<String>,
    /// It gets no change that was stored before this time.
    pub since: Option<Millis>,
    pub is_paused: bool,
    /// Set if the URL came from someone who is bound to one app. It then must not reach the operator's private network.
    pub is_public_only: bool,
}

impl Destination {
    pub fn signing_secrets(&self, time: Millis) -> impl Iterator<Item = &Secret> {
        self.secrets.iter().filter(move |secret| secret.until.is_none_or(|until| time < until))
    }

    /// Makes `secret` the current one. The previous secret keeps signing alongside it until `old_until`.
    pub fn rotate_secret(&mut self, secret: Secret, old_until: Millis) {
        self.secrets.truncate(1);
        self.secrets.iter_mut().for_each(|old| old.until = Some(old_until));
        self.secrets.insert(0, secret);
    }

    pub(crate) fn all_secrets(&mut self) -> impl Iterator<Item = &mut Secret> {
        [&mut self.url, &mut self.headers].into_iter().chain(&mut self.secrets)
    }
}
