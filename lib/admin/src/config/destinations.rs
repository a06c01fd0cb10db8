//! Destinations in the configuration file.

use std::num::{NonZeroU16, NonZeroU32};

use hookmill_catalog::{Destination, Secret};
use hookmill_connectors::{Options, Scheme, check_secret};
use hookmill_model::Scope;
use serde::{Deserialize, Serialize};

use super::reference::Reference;
use crate::destinations::{Choices, new_secret, with_defaults};
use crate::{Error, Limit, Result, Span, Time};

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DestinationConfig {
    pub name: String,
    pub channel: Option<String>,
    /// The scheme, host and port. The rest of the URL may be a secret.
    pub origin: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<String>,
    pub filter: Option<String>,
    pub rate: Option<NonZeroU32>,
    pub concurrency: Option<NonZeroU16>,
    pub give_up_after: Option<Span>,
    pub url_file: Option<String>,
    pub url_env: Option<String>,
    pub secret_file: Option<String>,
    pub secret_env: Option<String>,
    pub header_file: Option<String>,
    pub header_env: Option<String>,
}

impl DestinationConfig {
    pub(super) fn of(destination: &Destination) -> Self {
        let Destination { name, channel, origin, events, filter, rate, concurrency, .. } = destination.clone();
        Self {
            name,
            channel: Some(channel).filter(|name| !name.is_empty()),
            origin: Some(origin),
            events,
            filter,
            rate,
            concurrency: Some(concurrency),
            give_up_after: Some(Span(destination.give_up_after_ms)),
            ..Self::default()
        }
    }

    /// Returns the references to the URL, the signing secret and the headers, in that order.
    pub(super) fn references(&self) -> [Option<Reference>; 3] {
        [(&self.url_file, &self.url_env), (&self.secret_file, &self.secret_env), (&self.header_file, &self.header_env)]
            .map(|(file, variable)| Reference::of(file, variable))
    }

    /// Builds the destination that the file describes, given the values of its references. Returns None if `old`
    /// already matches.
    pub(super) fn changed(
        &self,
        scope: Scope,
        old: Option<&Destination>,
        [url, secret, headers]: [Option<String>; 3],
    ) -> Result<Option<Destination>> {
        let defaults = with_defaults(scope, &self.name, &new_secret());
        let mut new = match old {
            Some(old) if old.channel != scope.channel() => return Err(Error::in_field("channel", "it cannot change")),
            Some(old) => old.clone(),
            // A new destination starts paused if its URL or secret is missing, so nothing is sent with placeholder
            // values.
            None => Destination {
                id: rand::random(),
                since: Some(Time::now().0),
                is_paused: url.is_none() || secret.is_none(),
                secrets: Vec::new(),
                ..defaults.clone()
            },
        };
        let choices = Choices {
            url: url.or_else(|| self.origin.clone().filter(|_| old.is_none())),
            events: Some(self.events.clone()),
            filter: Some(self.filter.clone().unwrap_or(".".into())),
            headers,
            rate: Some(Limit(self.rate)),
            concurrency: self.concurrency.or(Some(defaults.concurrency)),
            give_up_after: self.give_up_after.or(Some(Span(defaults.give_up_after_ms))),
            from: None,
        };
        choices.apply_settings(false, &mut new)?;
        if new.origin.is_empty() || self.origin.as_ref().is_some_and(|origin| *origin != new.origin) {
            return Err(Error::invalid(
                "give its whole URL by `url_file` or `url_env`, and no `origin` that differs from it",
            ));
        }
        match secret.as_deref().map(str::trim) {
            Some(secret) if new.secrets.first().and_then(Secret::reveal) != Some(secret) => {
                check_secret(None, &Scheme::StandardWebhooks, &Options::new(), secret)
                    .map_err(|problem| Error::in_field("secret", problem))?;
                new.rotate_secret(Secret::new(secret.into()), Time::now().0 + Span::one_day().0);
            }
            None if old.is_none() => new.secrets = defaults.secrets,
            _ => {}
        }
        let hidden =
            |it: &Destination| [&it.url, &it.headers, &it.secrets[0]].map(|secret| secret.reveal().map(String::from));
        Ok(old.is_none_or(|old| Self::of(old) != Self::of(&new) || hidden(old) != hidden(&new)).then_some(new))
    }
}
