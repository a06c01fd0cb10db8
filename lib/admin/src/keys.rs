//! Access keys, and their signing secrets.

use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use hookmill_catalog::{AccessKey, App, Key, KeySpec, Rights, Secret, Snapshot};
use hookmill_connectors::{Options, Scheme, check_secret};
use hookmill_model::{AppId, Millis};
use hookmill_proto::quote;
use hookmill_store::Collection;
use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::caller::Action;
use crate::key_options::ProviderExtras;

use crate::{Caller, Error, Result, Role, Route, Span, Time, UseCase};

const ESCAPED_IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// The timeout for reading when keys were last used. After it, they are listed without that time.
const STORE_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeyInfo {
    pub id: String,
    pub app: String,
    pub label: String,
    /// The key's last 4 characters, if they are known.
    pub ending: String,
    /// `full`, `read-only` or `write-only`.
    pub rights: String,
    pub connector: Option<String>,
    pub channel: Option<String>,
    /// The scheme that deliveries have to be signed in.
    pub signature: Option<String>,
    pub has_secret: bool,
    /// What its provider needs beside a secret.
    pub options: Options,
    pub has_verify_token: bool,
    /// Its provider signs with a secret that the key does not have yet.
    pub awaits_secret: bool,
    /// The event names that it may write; empty for all.
    pub events: Vec<String>,
    pub created: Time,
    /// Set once it has been rotated.
    pub expires: Option<Time>,
    /// To within 30 seconds.
    pub last_used: Option<Time>,
    /// When a webhook was last accepted with it, likewise.
    pub last_delivery: Option<Time>,
}

impl KeyInfo {
    /// It has delivered before, but not in the last day.
    pub fn is_quiet(&self) -> bool {
        self.expires.is_none() && self.last_delivery.is_some_and(|last| Time::now().0 - last.0 > Span::one_day().0)
    }

    fn of(caller: &Caller, key: &Key) -> Self {
        let (rights, connector, channel) = match key.rights.clone() {
            Rights::Full => ("full", None, None),
            Rights::ReadOnly => ("read-only", None, None),
            Rights::Sender { connector, channel, .. } => ("write-only", Some(connector), channel),
        };
        let has_no_use_for_one = |name: &String| {
            caller
                .snapshot()
                .provider(name, Some(key.app))
                .is_some_and(|provider| !provider.options_for_signature().is_empty())
        };
        let awaits_secret = !key.has_secret() && connector.as_ref().is_some_and(|name| !has_no_use_for_one(name));
        Self {
            id: key.id.clone(),
            app: caller.ops.app_name(key.app),
            label: key.label.clone(),
            ending: key.ending.clone(),
            rights: rights.into(),
            connector,
            channel,
            signature: key.demanded_scheme().map(String::from),
            has_secret: key.has_secret(),
            options: key.options.clone(),
            has_verify_token: key.verify_token.is_some(),
            awaits_secret,
            events: key.events.clone(),
            created: Time(key.created_at),
            expires: key.expires_at.map(Time),
            last_used: None,
            last_delivery: None,
        }
    }
}

/// The only time that a key is in the clear.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NewKey {
    pub id: String,
    pub access_key: String,
    /// To paste at the provider, or that of the Event API.
    pub url: String,
    pub key: KeyInfo,
    /// After a rotation: until when the old key works, if it still does.
    pub old_key_valid_until: Option<Time>,
}

impl NewKey {
    fn of(caller: &Caller, key: &Key, access_key: &AccessKey) -> Self {
        let url = match &key.rights {
            Rights::Sender { connector, channel, .. } => {
                let channel = channel.as_ref().map(|channel| format!("&channel={channel}")).unwrap_or_default();
                url_with_key(caller, &format!("/webhooks/{connector}"), access_key) + &channel
            }
            Rights::Full | Rights::ReadOnly => event_api_url(caller, access_key),
        };
        Self {
            id: key.id.clone(),
            access_key: access_key.reveal().into(),
            url,
            key: KeyInfo::of(caller, key),
            old_key_valid_until: None,
        }
    }
}

fn url_with_key(caller: &Caller, path: &str, key: &AccessKey) -> String {
    format!("{}{path}?accessKey={}", caller.admin.public_url(), utf8_percent_encode(key.reveal(), ESCAPED_IN_QUERY))
}

pub(crate) fn event_api_url(caller: &Caller, key: &AccessKey) -> String {
    url_with_key(caller, "/events.json", key)
}

/// Parses the access key that was given, or else generates a random one.
pub(crate) fn access_key(given: Option<&str>) -> Result<AccessKey> {
    given.map_or(Ok(AccessKey::random()), str::parse).map_err(|problem| Error::in_field("accessKey", problem))
}

fn find(caller: &Caller, id: &str) -> Result<(Arc<Key>, Arc<App>)> {
    let snapshot = caller.snapshot();
    let key = snapshot.find_key(id)?;
    Ok((key.clone(), snapshot.app_by_id(key.app)?.clone()))
}

/// Space around a secret comes from pasting it, and is left out.
fn checked_secret(snapshot: &Snapshot, app: AppId, rights: &Rights, options: &Options, secret: &str) -> Result<Secret> {
    let Rights::Sender { connector, scheme, .. } = rights else {
        return Err(Error::invalid("only a key for one connector can have a secret"));
    };
    let scheme: Scheme = scheme.parse().map_err(Error::invalid)?;
    check_secret(snapshot.provider(connector, Some(app)), &scheme, options, secret.trim())
        .map_err(|problem| Error::in_field("secret", problem))?;
    Ok(Secret::new(secret.trim().to_owned()))
}

/// List the keys of an app, or of all
#[derive(Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ListKeys {
    pub app: Option<String>,
}

impl UseCase for ListKeys {
    type Response = Vec<KeyInfo>;
    const ROUTE: Route = Route::read("/keys");

    async fn run(self, caller: &Caller) -> Result<Vec<KeyInfo>> {
        let app = caller.app_or_own(self.app.as_deref())?;
        let times = async |collection| {
            let read = tokio::time::timeout(STORE_PATIENCE, caller.ops.store().documents::<Millis>(collection)).await;
            read.ok().and_then(|times| times.ok()).unwrap_or_default()
        };
        let ((uses, deliveries), snapshot) =
            (tokio::join!(times(Collection::KeyUses), times(Collection::KeyDeliveries)), caller.snapshot());
        let info = |key: &Arc<Key>| KeyInfo {
            last_used: uses.get(&key.id).copied().map(Time),
            last_delivery: deliveries.get(&key.id).copied().map(Time),
            ..KeyInfo::of(caller, key)
        };
        Ok(snapshot
            .keys()
            .into_iter()
            .filter(|key| app.as_ref().is_none_or(|app| app.id == key.app))
            .map(info)
            .collect())
    }
}

/// Make a key, and show it this once
#[derive(Default, Args, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CreateKey {
    pub app: String,
    /// What it is for, to tell it from the app's other keys
    #[arg(long, value_name = "TEXT")]
    pub label: Option<String>,
    /// A key to bring over; by default a random one
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    #[schemars(extend("format" = "password"))]
    pub access_key: Option<String>,
    /// The only event names that it may write
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    #[serde(default)]
    pub events: Vec<String>,
    /// It may only read
    #[arg(long, conflicts_with_all = ["connector", "events"])]
    #[serde(default)]
    pub read_only: bool,
    /// It may only deliver to this connector; the URL to paste at the provider is printed
    #[arg(long)]
    pub connector: Option<String>,
    /// The one channel that it writes to
    #[arg(long, requires = "connector")]
    pub channel: Option<String>,
    /// For a filter's connector: `standardwebhooks`, or an HMAC-SHA256 as `hmac:HEADER:hex` or `hmac:HEADER:base64`
    #[arg(long, value_name = "SCHEME", requires = "connector")]
    pub signature: Option<String>,
    /// The signing secret; unsigned deliveries then get 401
    #[arg(skip)]
    #[schemars(extend("format" = "password"))]
    pub secret: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    pub extras: ProviderExtras,
}

impl CreateKey {
    pub(crate) fn spec(&self, snapshot: &Snapshot, app: AppId, needs_connector: bool) -> Result<KeySpec> {
        let mut rights = match &self.connector {
            Some(_) if self.read_only => {
                return Err(Error::in_field("readOnly", "a key for a connector can only write"));
            }
            Some(connector) if needs_connector && !snapshot.has_connector(connector, Some(app)) => {
                return Err(Error::invalid(format!(
                    "there is no connector {}: `hookmill connector list` shows them",
                    quote(connector)
                )));
            }
            Some(connector) => {
                let scheme = self
                    .signature
                    .as_deref()
                    .map_or(Ok(Scheme::Provider), str::parse)
                    .map_err(|problem| Error::in_field("signature", problem))?;
                Rights::Sender {
                    connector: connector.clone(),
                    channel: self.channel.clone(),
                    scheme: scheme.to_string(),
                    is_scheme_chosen: self.signature.is_some(),
                }
            }
            None if self.channel.is_some() || self.signature.is_some() || self.secret.is_some() => {
                return Err(Error::in_field(
                    "connector",
                    "a channel, a signature and a secret belong to a key for one connector",
                ));
            }
            None if self.read_only => Rights::ReadOnly,
            None => Rights::Full,
        };
        let events = Vec::from_iter(self.events.iter().map(|name| name.trim().to_owned()));
        if events.iter().any(String::is_empty) {
            return Err(Error::in_field(
                "events",
                "the list has an empty name; leave the list out to allow every event",
            ));
        }
        let (options, verify_token) = self.extras.checked(snapshot, app, &mut rights)?;
        let secret = self
            .secret
            .as_deref()
            .map(|secret| checked_secret(snapshot, app, &rights, &options, secret))
            .transpose()?;
        Ok(KeySpec {
            rights,
            events,
            label: self.label.as_deref().unwrap_or_default().trim().into(),
            secret,
            options,
            verify_token,
        })
    }
}

impl UseCase for CreateKey {
    type Response = NewKey;
    const ROUTE: Route = Route::create("/apps/{app}/keys", Role::Admin);

    async fn run(self, caller: &Caller) -> Result<NewKey> {
        let (app, _) = caller.scope(&self.app, self.channel.as_deref())?;
        let (spec, access_key) =
            (self.spec(&caller.snapshot(), app.id, true)?, access_key(self.access_key.as_deref())?);
        let key = caller
            .edit(|edit| {
                edit.before().find_scope(&edit.before().app_by_id(app.id)?.name, self.channel.as_deref())?;
                let key = edit.create_key(app.id, &access_key, spec.clone())?;
                let action = Action::new("key new", format!("{} {}", key.id, key.label).trim_end()).of(&*app);
                Ok((key, action))
            })
            .await?;
        Ok(NewKey::of(caller, &key, &access_key))
    }
}

/// Set or rotate the signing secret of a connector's key
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[group(skip)]
pub struct SetSecret {
    pub id: String,
    /// The signing secret
    #[arg(skip)]
    #[schemars(extend("format" = "password"))]
    pub secret: String,
    /// How long the secret that it replaces stays valid
    #[arg(long, value_name = "DURATION", default_value = "24h")]
    #[serde(default = "Span::one_day")]
    pub overlap: Span,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretSet {
    pub id: String,
    pub old_secret_valid_until: Option<Time>,
}

impl UseCase for SetSecret {
    type Response = SecretSet;
    const ROUTE: Route = Route::new(Method::PUT, "/keys/{id}/secret", Role::Admin);

    async fn run(self, caller: &Caller) -> Result<SecretSet> {
        let (key, app) = find(caller, &self.id)?;
        let secret = checked_secret(&caller.snapshot(), key.app, &key.rights, &key.options, &self.secret)?;
        let old_until = caller
            .edit(|edit| {
                Ok((
                    edit.set_secret(edit.before().find_key(&key.id)?, secret.clone(), self.overlap.0)?,
                    Action::new("key set-secret", &key.id).of(&*app),
                ))
            })
            .await?;
        Ok(SecretSet { id: self.id, old_secret_valid_until: old_until.map(Time) })
    }
}

/// Make a new key for the same sender, with the old one's rights and signing secret, and show it this once
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RotateKey {
    pub id: String,
    /// How long the old key stays valid
    #[arg(long, value_name = "DURATION", default_value = "24h")]
    #[serde(default = "Span::one_day")]
    pub overlap: Span,
}

impl UseCase for RotateKey {
    type Response = NewKey;
    const ROUTE: Route = Route::create("/keys/{id}/rotate", Role::Admin);

    async fn run(self, caller: &Caller) -> Result<NewKey> {
        let ((old, app), access_key) = (find(caller, &self.id)?, AccessKey::random());
        let new = caller
            .edit(|edit| {
                let new = edit.rotate_key(edit.before().find_key(&old.id)?, &access_key, self.overlap.0)?;
                let action = Action::new("key rotate", format!("{} to {}", old.id, new.id)).of(&*app);
                Ok((new, action))
            })
            .await?;
        let old_key_valid_until = caller.snapshot().find_key(&old.id).ok().and_then(|old| old.expires_at).map(Time);
        Ok(NewKey { old_key_valid_until, ..NewKey::of(caller, &new, &access_key) })
    }
}

/// Replace the options or the verify token of a connector's key
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[group(skip)]
pub struct SetKey {
    pub id: String,
    #[command(flatten)]
    #[serde(flatten)]
    pub extras: ProviderExtras,
}

impl UseCase for SetKey {
    type Response = KeyInfo;
    const ROUTE: Route = Route::new(Method::PUT, "/keys/{id}/options", Role::Admin);

    async fn run(self, caller: &Caller) -> Result<KeyInfo> {
        let (old, app) = find(caller, &self.id)?;
        let mut rights = old.rights.clone();
        let (options, verify_token) = self.extras.checked(&caller.snapshot(), app.id, &mut rights)?;
        if options.is_empty() && verify_token.is_none() {
            return Err(Error::invalid("give an option or a verify token"));
        }
        let key = caller
            .edit(|edit| {
                let mut key = Key::clone(edit.before().find_key(&old.id)?);
                if !options.is_empty() {
                    (key.options, key.rights) = (options.clone(), rights.clone());
                }
                key.verify_token = verify_token.clone().or(key.verify_token);
                edit.save_key(&mut key)?;
                Ok((key, Action::new("key set", &old.id).of(&*app)))
            })
            .await?;
        Ok(KeyInfo::of(caller, &key))
    }
}

/// Change a key's label
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LabelKey {
    pub id: String,
    pub label: String,
}

impl UseCase for LabelKey {
    type Response = KeyInfo;
    const ROUTE: Route = Route::new(Method::PATCH, "/keys/{id}", Role::Admin);

    async fn run(self, caller: &Caller) -> Result<KeyInfo> {
        let (key, app) = find(caller, &self.id)?;
        let key = caller
            .edit(|edit| {
                let mut key = Key::clone(edit.before().find_key(&key.id)?);
                key.label = self.label.trim().into();
                edit.save_key(&mut key)?;
                Ok((key, Action::new("key label", format!("{} {}", self.id, self.label)).of(&*app)))
            })
            .await?;
        Ok(KeyInfo::of(caller, &key))
    }
}

/// Delete a key
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeleteKey {
    pub id: String,
}

impl UseCase for DeleteKey {
    type Response = KeyInfo;
    const ROUTE: Route = Route::new(Method::DELETE, "/keys/{id}", Role::Admin);

    async fn run(self, caller: &Caller) -> Result<KeyInfo> {
        let (key, app) = find(caller, &self.id)?;
        let label = if key.label.is_empty() { String::new() } else { format!(" ({})", key.label) };
        caller.confirm(format!("Delete the key {}{label} of {}? Whoever uses it will get 401.", key.id, app.name))?;
        caller
            .edit(|edit| {
                edit.revoke_key(&key);
                Ok(((), Action::new("key delete", format!("{}{label}", key.id)).of(&*app)))
            })
            .await?;
        Ok(KeyInfo::of(caller, &key))
    }
}
