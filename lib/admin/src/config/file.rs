//! Apps, channels, keys, connectors and destinations as a TOML file.

use std::num::NonZeroU32;

use hookmill_catalog::{App, Filter, Key, Rights, Snapshot};
use hookmill_connectors::Options;
use hookmill_model::AppId;
use serde::{Deserialize, Serialize};

use super::destinations::DestinationConfig;
use super::reference::Reference;
use crate::{Error, Result, Span};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub connectors: Vec<ConnectorConfig>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub apps: Vec<AppConfig>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConnectorConfig {
    pub name: String,
    pub source: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AppConfig {
    pub name: String,
    pub id: Option<AppId>,
    pub retention: Option<Span>,
    pub rate_limit: Option<NonZeroU32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub channels: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<KeyConfig>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub destinations: Vec<DestinationConfig>,
    /// The connectors that are installed for this app alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub connectors: Vec<ConnectorConfig>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KeyConfig {
    pub id: Option<String>,
    pub hash: Option<String>,
    pub label: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub read_only: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<String>,
    pub connector: Option<String>,
    pub channel: Option<String>,
    pub signature: Option<String>,
    /// The sender's id, if it differs from the key's own id, as it does after a rotation.
    pub sender: Option<String>,
    pub access_key_file: Option<String>,
    pub access_key_env: Option<String>,
    pub secret_file: Option<String>,
    pub secret_env: Option<String>,
    pub verify_token_file: Option<String>,
    pub verify_token_env: Option<String>,
    #[serde(skip_serializing_if = "Options::is_empty")]
    pub options: Options,
}

impl KeyConfig {
    pub(super) fn of(key: &Key) -> Self {
        let (connector, channel) = match key.rights.clone() {
            Rights::Sender { connector, channel, .. } => (Some(connector), channel),
            Rights::Full | Rights::ReadOnly => (None, None),
        };
        Self {
            id: Some(key.id.clone()),
            hash: Some(key.hash.clone()),
            label: Some(key.label.clone()).filter(|label| !label.is_empty()),
            read_only: key.rights == Rights::ReadOnly,
            events: key.events.clone(),
            sender: Some(key.sender.clone()).filter(|sender| connector.is_some() && *sender != key.id),
            connector,
            channel,
            signature: key.demanded_scheme().map(String::from),
            options: key.options.clone(),
            ..Self::default()
        }
    }

    pub(super) fn access_key(&self) -> Option<Reference> {
        Reference::of(&self.access_key_file, &self.access_key_env)
    }

    pub(super) fn verify_token(&self) -> Option<Reference> {
        Reference::of(&self.verify_token_file, &self.verify_token_env)
    }

    pub(super) fn secret(&self) -> Option<Reference> {
        Reference::of(&self.secret_file, &self.secret_env)
    }
}

impl Config {
    pub fn parse(text: &str) -> Result<Self> {
        toml::from_str(text).map_err(|error| Error::invalid(error.to_string().trim_end()))
    }

    /// Builds the configuration from the catalog. Rotated keys are left out, since they expire by themselves.
    pub(super) fn of(snapshot: &Snapshot) -> Self {
        let mut keys = snapshot.keys();
        keys.retain(|key| key.expires_at.is_none());
        keys.sort_by_key(|key| &key.id);
        let connector = |filter: &Filter| {
            Some(ConnectorConfig {
                name: filter.name.clone(),
                source: filter.version(filter.in_use()?)?.source.to_string(),
            })
        };
        let connectors = |app| snapshot.filters().filter(|filter| filter.app == app).filter_map(connector).collect();
        let app = |app: &App| AppConfig {
            connectors: connectors(Some(app.id)),
            destinations: snapshot
                .destinations
                .values()
                .filter(|it| it.app == app.id)
                .map(|it| DestinationConfig::of(it))
                .collect(),
            name: app.name.clone(),
            id: Some(app.id),
            retention: app.retention_ms.map(Span),
            rate_limit: app.rate_limit,
            channels: app.channels().map(String::from).collect(),
            keys: keys.iter().filter(|key| key.app == app.id).map(|key| KeyConfig::of(key)).collect(),
        };
        Self { connectors: connectors(None), apps: snapshot.apps_by_name().into_iter().map(|each| app(each)).collect() }
    }

    pub(super) fn text(&self) -> String {
        toml::to_string(self).expect("plain data")
    }

    pub fn references(&self) -> impl Iterator<Item = Reference> {
        let of_keys = self
            .apps
            .iter()
            .flat_map(|app| &app.keys)
            .flat_map(|key| [key.access_key(), key.secret(), key.verify_token()]);
        of_keys
            .chain(self.apps.iter().flat_map(|app| &app.destinations).flat_map(DestinationConfig::references))
            .flatten()
    }
}
