//! Destinations: the services to which changes are forwarded.

use std::num::{NonZeroU16, NonZeroU32};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::Args;
use futures::{StreamExt, TryStreamExt};
use hookmill_catalog::{App, CatalogError, Destination, Secret};
use hookmill_connectors::check_filter;
use hookmill_model::Scope;
use hookmill_ops::destinations::{Endpoint, parse_headers, parse_url};
use hookmill_store::Collection;
use http::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::caller::Action;
use crate::{Caller, Error, ErrorKind, Limit, Result, Role, Route, Span, Time, UseCase};

const DEFAULT_CONCURRENCY: NonZeroU16 = NonZeroU16::new(16).expect("above 0");
const MAX_CONCURRENCY: u16 = 512;
const DEFAULT_GIVE_UP: Span = Span(3 * Span::one_day().0);
const MAX_COUNTED_BACKLOG: usize = 1_000_000;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DestinationInfo {
    pub app: String,
    pub name: String,
    pub channel: String,
    /// Its scheme, host and port. The rest may hold a credential, and is never shown.
    pub url: String,
    /// `active`, `down` or `paused`.
    pub state: String,
    /// The changes that it has yet to come to, counted up to a million.
    pub backlog: usize,
    /// Those that have failed and will be sent again.
    pub retrying: u64,
    pub sent: u64,
    pub last_success: Option<Time>,
    pub last_failure: Option<Time>,
    pub last_error: Option<String>,
    pub events: Vec<String>,
    pub filter: Option<String>,
    pub rate: Option<NonZeroU32>,
    pub concurrency: NonZeroU16,
    pub give_up_after: Span,
}

impl DestinationInfo {
    async fn of(caller: &Caller, destination: &Destination) -> Result<Self> {
        let progress = caller.ops.forwarded(destination).await?;
        let backlog = caller.ops.feed_for(destination, &progress).await?.backlog(MAX_COUNTED_BACKLOG).await?;
        let (last_failure, last_error) = progress.last_failure.clone().map(|(time, error)| (Time(time), error)).unzip();
        let Destination { name, channel, origin, events, filter, rate, concurrency, .. } = destination.clone();
        Ok(Self {
            app: caller.ops.app_name(destination.app),
            name,
            channel,
            url: origin,
            state: progress.state(destination).into(),
            backlog,
            retrying: progress.retrying,
            sent: progress.sent,
            last_success: progress.last_success.map(Time),
            last_failure,
            last_error,
            events,
            filter,
            rate,
            concurrency,
            give_up_after: Span(destination.give_up_after_ms),
        })
    }
}

/// What is not given stays as it is.
#[derive(Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[command(about = None, long_about = None)]
pub struct Choices {
    /// Where to POST each change
    #[arg(long)]
    #[schemars(extend("format" = "password"))]
    pub url: Option<String>,
    /// Only these event names, and deletions; an empty name for all
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub events: Option<Vec<String>>,
    /// A jq filter that makes the body from a change, or gives nothing to skip it; `.` for none
    #[arg(skip)]
    #[schemars(extend("format" = "multiline"))]
    pub filter: Option<String>,
    /// Lines of `name: value` for the receiver's own authentication; they are stored encrypted
    #[arg(skip)]
    #[schemars(extend("format" = "password"))]
    pub headers: Option<String>,
    /// At most this many requests a second; or `none`, the default
    #[arg(long, value_name = "N")]
    pub rate: Option<Limit<NonZeroU32>>,
    /// At most this many requests at once, up to 512; by default 16
    #[arg(long, value_name = "N")]
    pub concurrency: Option<NonZeroU16>,
    /// Where to begin: `start`, `now` (the default), or a time of storing
    #[arg(long, value_name = "WHEN")]
    pub from: Option<String>,
    /// How long after its first failure a change becomes a dead letter; by default 3d
    #[arg(long, value_name = "DURATION")]
    pub give_up_after: Option<Span>,
}

impl Choices {
    /// Applies every given choice to the destination, except `from`.
    pub(crate) fn apply_settings(self, is_public_only: bool, destination: &mut Destination) -> Result<()> {
        if let Some(url) = self.url {
            destination.is_public_only = is_public_only;
            let url = parse_url(&url, destination.is_public_only).map_err(|problem| Error::in_field("url", problem))?;
            (destination.origin, destination.url) = (url.origin().ascii_serialization(), Secret::new(url.into()));
        }
        if let Some(headers) = self.headers {
            parse_headers(&headers).map_err(|problem| Error::in_field("headers", problem))?;
            destination.headers = Secret::new(headers);
        }
        if let Some(filter) = self.filter {
            check_filter(&filter).map_err(|problem| Error::in_field("filter", problem))?;
            destination.filter = Some(filter).filter(|filter| filter.trim() != ".");
        }
        if let Some(events) = self.events {
            destination.events =
                events.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect();
        }
        if self.concurrency.is_some_and(|count| count.get() > MAX_CONCURRENCY) {
            return Err(Error::in_field("concurrency", "expected 1 to 512"));
        }
        destination.rate = self.rate.map_or(destination.rate, |limit| limit.0);
        destination.concurrency = self.concurrency.unwrap_or(destination.concurrency);
        destination.give_up_after_ms = self.give_up_after.map_or(destination.give_up_after_ms, |span| span.0);
        Ok(())
    }

    async fn apply(mut self, caller: &Caller, destination: &mut Destination) -> Result<()> {
        let from = self.from.take();
        self.apply_settings(caller.principal.app.is_some(), destination)?;
        let Some(from) = from else { return Ok(()) };
        destination.id = rand::random();
        (destination.start, destination.since) = match &*from {
            "start" => (None, None),
            "now" => (
                Some(
                    caller
                        .fresh(Some(destination.app))
                        .await
                        .feed(destination.app, &destination.channel, Some("now"))
                        .await?
                        .cursor()
                        .to_string(),
                ),
                None,
            ),
            time => (
                None,
                Some(
                    time.parse::<Time>()
                        .map_err(|problem| Error::in_field("from", format!("{problem}, or `start` or `now`")))?
                        .0,
                ),
            ),
        };
        Ok(())
    }
}

/// Builds a destination with the default settings. The caller must still set its id and URL.
pub(crate) fn with_defaults(scope: Scope, name: &str, secret: &str) -> Destination {
    let empty = || Secret::new(String::new());
    Destination {
        id: 0,
        app: scope.app(),
        name: name.into(),
        channel: scope.channel().into(),
        url: empty(),
        origin: String::new(),
        headers: empty(),
        secrets: vec![Secret::new(secret.into())],
        events: Vec::new(),
        filter: None,
        rate: None,
        concurrency: DEFAULT_CONCURRENCY,
        give_up_after_ms: DEFAULT_GIVE_UP.0,
        start: None,
        since: None,
        is_paused: false,
        is_public_only: true,
    }
}

pub(crate) fn new_secret() -> String {
    format!("whsec_{}", STANDARD.encode(rand::random::<[u8; 32]>()))
}

fn find(caller: &Caller, app: &str, name: &str) -> Result<(Arc<App>, Destination)> {
    let app = caller.app(app)?;
    let destination = Destination::clone(caller.snapshot().find_destination(app.id, name)?);
    Ok((app, destination))
}

/// `change` gets the destination as it is at the time of the edit.
async fn change(
    caller: &Caller,
    action: &'static str,
    app: &str,
    name: &str,
    change: impl Fn(&mut Destination) + Send + Sync,
) -> Result<DestinationInfo> {
    let (app, _) = find(caller, app, name)?;
    let changed = caller
        .edit(|edit| {
            let mut destination = Destination::clone(edit.before().find_destination(app.id, name)?);
            change(&mut destination);
            edit.put_destination(destination.clone())?;
            Ok((destination, Action::new(action, name).of(&*app)))
        })
        .await?;
    DestinationInfo::of(caller, &changed).await
}

/// Removes the stored retries and progress of a destination id that is no longer in use.
pub(crate) async fn forget(caller: &Caller, app: &App, old: &Destination) -> Result<()> {
    if let Some(scope) = app.scope(&old.channel) {
        caller.ops.store().remove_retries(scope, old.id).await?;
    }
    Ok(caller.ops.store().remove_document(Collection::Destinations, &old.id.to_string()).await?)
}

/// Make a destination, and show its signing secret this once
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CreateDestination {
    pub app: String,
    pub name: String,
    /// By default the app's default channel
    #[arg(long)]
    pub channel: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    pub choices: Choices,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SigningSecret {
    pub name: String,
    /// Shown only this once.
    pub secret: String,
}

impl UseCase for CreateDestination {
    type Response = SigningSecret;
    const ROUTE: Route = Route::create("/apps/{app}/destinations", Role::Admin);

    async fn run(self, caller: &Caller) -> Result<SigningSecret> {
        let ((app, scope), secret, name) = (caller.scope(&self.app, self.channel.as_deref())?, new_secret(), self.name);
        if self.choices.url.is_none() {
            return Err(Error::in_field("url", "it is required"));
        }
        let mut destination = with_defaults(scope, &name, &secret);
        Choices { from: self.choices.from.or(Some("now".into())), ..self.choices }
            .apply(caller, &mut destination)
            .await?;
        caller
            .edit(|edit| {
                if edit.before().find_destination(app.id, &name).is_ok() {
                    return Err(CatalogError::Invalid(format!("the app already has the destination {name}")));
                }
                edit.before().find_scope(&edit.before().app_by_id(app.id)?.name, self.channel.as_deref())?;
                edit.put_destination(destination.clone())?;
                Ok(((), Action::new("destination new", format!("{name} to {}", destination.origin)).of(&*app)))
            })
            .await?;
        Ok(SigningSecret { name, secret })
    }
}

/// Change a destination. With a new start, it forgets how far it had come and what it was retrying
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SetDestination {
    pub app: String,
    pub name: String,
    #[command(flatten)]
    #[serde(flatten)]
    pub choices: Choices,
}

impl UseCase for SetDestination {
    type Response = DestinationInfo;
    const ROUTE: Route = Route::new(Method::PATCH, "/apps/{app}/destinations/{name}", Role::Admin);

    async fn run(self, caller: &Caller) -> Result<DestinationInfo> {
        let (app, old) = find(caller, &self.app, &self.name)?;
        let mut new = old.clone();
        self.choices.apply(caller, &mut new).await?;
        if new.id != old.id {
            caller.confirm(format!(
                "Let {} begin anew? What lies before its new start is not sent, even if it has yet to be.",
                self.name
            ))?;
        }
        let set = |latest: &mut Destination| {
            *latest = Destination { secrets: latest.secrets.clone(), is_paused: latest.is_paused, ..new.clone() }
        };
        let info = change(caller, "destination set", &self.app, &self.name, set).await?;
        if new.id != old.id {
            forget(caller, &app, &old).await?;
        }
        Ok(info)
    }
}

/// List the destinations of an app, or of all, with their backlogs
#[derive(Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ListDestinations {
    pub app: Option<String>,
}

impl UseCase for ListDestinations {
    type Response = Vec<DestinationInfo>;
    const ROUTE: Route = Route::read("/destinations");

    async fn run(self, caller: &Caller) -> Result<Vec<DestinationInfo>> {
        let (app, snapshot) = (caller.app_or_own(self.app.as_deref())?, caller.snapshot());
        let wanted = snapshot.destinations.values().filter(|it| app.as_ref().is_none_or(|app| app.id == it.app));
        futures::stream::iter(Vec::from_iter(wanted.map(|it| DestinationInfo::of(caller, it))))
            .buffered(16)
            .try_collect()
            .await
    }
}

/// Show a destination's settings and progress
#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct ShowDestination {
    pub app: String,
    pub name: String,
}

impl UseCase for ShowDestination {
    type Response = DestinationInfo;
    const ROUTE: Route = Route::read("/apps/{app}/destinations/{name}");

    async fn run(self, caller: &Caller) -> Result<DestinationInfo> {
        let (app, destination) = find(caller, &self.app, &self.name)?;
        caller.fresh(Some(app.id)).await;
        DestinationInfo::of(caller, &destination).await
    }
}

/// Stop sending to a destination; its backlog is kept
#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct PauseDestination {
    pub app: String,
    pub name: String,
}

impl UseCase for PauseDestination {
    type Response = DestinationInfo;
    const ROUTE: Route = Route::new(Method::POST, "/apps/{app}/destinations/{name}/pause", Role::Operator);

    async fn run(self, caller: &Caller) -> Result<DestinationInfo> {
        change(caller, "destination pause", &self.app, &self.name, |destination| destination.is_paused = true).await
    }
}

/// Go on sending to a destination
#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct ResumeDestination {
    pub app: String,
    pub name: String,
}

impl UseCase for ResumeDestination {
    type Response = DestinationInfo;
    const ROUTE: Route = Route::new(Method::POST, "/apps/{app}/destinations/{name}/resume", Role::Operator);

    async fn run(self, caller: &Caller) -> Result<DestinationInfo> {
        change(caller, "destination resume", &self.app, &self.name, |destination| destination.is_paused = false).await
    }
}

/// Give a destination a new signing secret, and show it this once
#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct RotateDestinationSecret {
    pub app: String,
    pub name: String,
    /// How long requests are also signed with the old one
    #[arg(long, value_name = "DURATION", default_value = "24h")]
    #[serde(default = "Span::one_day")]
    pub overlap: Span,
}

impl UseCase for RotateDestinationSecret {
    type Response = SigningSecret;
    const ROUTE: Route = Route::create("/apps/{app}/destinations/{name}/secret", Role::Admin);

    async fn run(self, caller: &Caller) -> Result<SigningSecret> {
        let (secret, old_until) = (new_secret(), Time::now().0.saturating_add(self.overlap.0));
        change(caller, "destination rotate-secret", &self.app, &self.name, |it| {
            it.rotate_secret(Secret::new(secret.clone()), old_until)
        })
        .await?;
        Ok(SigningSecret { name: self.name, secret })
    }
}

/// Send a destination one signed request whose `change` is `test`
#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct TestDestination {
    pub app: String,
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tested {
    pub status: u16,
}

impl UseCase for TestDestination {
    type Response = Tested;
    const ROUTE: Route = Route::new(Method::POST, "/apps/{app}/destinations/{name}/test", Role::Operator);

    async fn run(self, caller: &Caller) -> Result<Tested> {
        let (app, destination) = find(caller, &self.app, &self.name)?;
        caller.record(Action::new("destination test", &self.name).of(&*app)).await?;
        let (endpoint, id) =
            (Endpoint::of(destination.into()).map_err(Error::invalid)?, format!("msg_{:032x}", rand::random::<u128>()));
        let sent = endpoint.send(&id, format!(r#"{{"change":"test","eventId":"{id}"}}"#).into()).await;
        Ok(Tested { status: sent.map_err(|failure| ErrorKind::Unavailable.because(failure.message))? })
    }
}

/// Delete a destination. What it has yet to get is not sent
#[derive(Args, Serialize, Deserialize, JsonSchema)]
pub struct DeleteDestination {
    pub app: String,
    pub name: String,
}

impl UseCase for DeleteDestination {
    type Response = DestinationInfo;
    const ROUTE: Route = Route::new(Method::DELETE, "/apps/{app}/destinations/{name}", Role::Admin);

    async fn run(self, caller: &Caller) -> Result<DestinationInfo> {
        let (app, destination) = find(caller, &self.app, &self.name)?;
        let info = DestinationInfo::of(caller, &destination).await?;
        caller.confirm(format!(
            "Delete the destination {}? {} changes that it has yet to get are not sent.",
            self.name,
            info.backlog as u64 + info.retrying
        ))?;
        caller
            .edit(|edit| {
                edit.delete_destinations(|other| other.id == destination.id);
                Ok(((), Action::new("destination delete", &self.name).of(&*app)))
            })
            .await?;
        forget(caller, &app, &destination).await.map(|()| info)
    }
}
