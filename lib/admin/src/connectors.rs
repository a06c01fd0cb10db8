//! Connectors, and the filters that make or repair them.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::Args;
use hookmill_catalog::{App, CatalogError, Filter, Rights, Snapshot};
use hookmill_connectors::{
    Builtin, Converter, builtin, builtins, check_connector, is_provider_file, parse_provider_file,
};
use hookmill_http::{Budget, Sent};
use hookmill_model::{AppId, ErrorJson, Receipt, event};
use hookmill_proto::{Delivery, quote};
use http::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::caller::Action;
use crate::{Caller, Error, ErrorKind, Result, Role, Route, Time, UseCase};

/// The one app that a request is about, or None for what all apps share.
fn owner(caller: &Caller, app: Option<&str>) -> Result<Option<Arc<App>>> {
    if app.is_none() && caller.principal.app.is_some() {
        return Err(
            ErrorKind::Forbidden.because("this concerns all apps, and your token is bound to one: name your app")
        );
    }
    caller.app_or_own(app)
}

/// Returns the version of the shared filter, which `app` uses if it has none of its own.
fn shared_version(snapshot: &Snapshot, name: &str, app: Option<AppId>) -> Option<u32> {
    app.and(snapshot.filter(name, None)?.in_use())
}

fn id_of(app: &Option<Arc<App>>) -> Option<AppId> {
    app.as_ref().map(|app| app.id)
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConnectorInfo {
    pub name: String,
    /// The one app that this is for; none for all.
    pub app: Option<String>,
    /// `built-in`, `filter`, or `provider` for a provider's file.
    pub kind: String,
    pub format: String,
    /// The version of the filter in use under this name.
    pub filter_version: Option<u32>,
    pub description: String,
}

impl ConnectorInfo {
    pub fn is_builtin(&self) -> bool {
        self.kind == "built-in"
    }
}

/// List the built-in connectors and the installed filters
#[derive(Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ListConnectors {}

impl ListConnectors {
    /// This needs no back end.
    pub fn in_catalog(snapshot: &Snapshot) -> Vec<ConnectorInfo> {
        let built_in = |builtin: &Builtin, filter: Option<&Filter>| ConnectorInfo {
            name: builtin.name.into(),
            app: filter.and_then(|filter| Some(snapshot.app(filter.app?)?.name.clone())),
            kind: "built-in".into(),
            format: builtin.provider().format.into(),
            filter_version: filter.and_then(Filter::in_use),
            description: builtin.provider().description.clone(),
        };
        let installed = |filter: &Filter| match snapshot.builtin_in_use(&filter.name, filter.app) {
            Some(builtin) => filter.app.map(|_| built_in(builtin, Some(filter))),
            None => {
                let provider = snapshot.provider(&filter.name, filter.app);
                Some(ConnectorInfo {
                    name: filter.name.clone(),
                    app: filter.app.and_then(|app| Some(snapshot.app(app)?.name.clone())),
                    kind: provider.map_or("filter", |_| "provider").into(),
                    format: provider.map_or("json or form", |provider| provider.format).into(),
                    filter_version: filter.in_use(),
                    description: provider.map_or("a jq filter", |provider| &provider.description).into(),
                })
            }
        };
        let shared = builtins().iter().filter(|each| !snapshot.has_own_connector(each.name, None));
        shared
            .map(|each| built_in(each, snapshot.filter(each.name, None)))
            .chain(snapshot.filters().filter_map(installed))
            .collect()
    }
}

impl UseCase for ListConnectors {
    type Response = Vec<ConnectorInfo>;
    const ROUTE: Route = Route::read("/connectors");

    async fn run(self, caller: &Caller) -> Result<Vec<ConnectorInfo>> {
        let snapshot = caller.snapshot();
        // A caller bound to an app sees only the shared filters that its keys use, since the other names could reveal
        // other apps.
        let has_key = |name: &str| {
            snapshot
                .keys()
                .iter()
                .any(|key| matches!(&key.rights, Rights::Sender { connector, .. } if connector == name))
        };
        let mut connectors = Self::in_catalog(&snapshot);
        connectors.retain(|each| {
            caller.principal.app.is_none() || each.is_builtin() || each.app.is_some() || has_key(&each.name)
        });
        Ok(connectors)
    }
}

/// Print what is installed under a name, or else the built-in provider's file
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShowConnector {
    pub name: String,
    /// By default the one in use
    #[arg(id = "number", long = "version", value_name = "N")]
    pub version: Option<u32>,
    /// For this app alone
    #[arg(long)]
    pub app: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FilterSource {
    pub name: String,
    /// 0 for a built-in provider's file.
    pub version: u32,
    pub installed: Option<Time>,
    pub source: String,
    /// When each version was first installed, from version 1 on.
    pub versions: Vec<Time>,
}

fn numbered(filter: &Filter, number: u32) -> hookmill_catalog::Result<&hookmill_catalog::FilterVersion> {
    filter
        .version(number)
        .ok_or_else(|| CatalogError::NotFound(format!("{} has versions 1 to {}", filter.name, filter.versions.len())))
}

impl ShowConnector {
    /// This needs no back end.
    pub fn in_catalog(self, snapshot: &Snapshot, app: Option<AppId>) -> Result<FilterSource> {
        let filter = match (snapshot.installed_filter(&self.name, app), snapshot.builtin_in_use(&self.name, app)) {
            (Err(_), _) if let Some(shared) = shared_version(snapshot, &self.name, app) => {
                return Err(ErrorKind::NotFound.because(format!(
                    "the app has no filter of its own under that name, and uses the shared version {shared}"
                )));
            }
            (Err(_), Some(builtin)) if self.version.is_none() => {
                return Ok(FilterSource {
                    name: self.name,
                    version: 0,
                    installed: None,
                    source: builtin.source.into(),
                    versions: Vec::new(),
                });
            }
            (filter, _) => filter?,
        };
        let number = self.version.or(filter.in_use()).unwrap_or_default();
        let version = numbered(filter, number)?;
        let versions = filter.versions.iter().map(|version| Time(version.installed_at)).collect();
        Ok(FilterSource {
            name: self.name,
            version: number,
            installed: Some(Time(version.installed_at)),
            source: version.source.to_string(),
            versions,
        })
    }
}

impl UseCase for ShowConnector {
    type Response = FilterSource;
    const ROUTE: Route = Route::read("/connectors/{name}");

    async fn run(self, caller: &Caller) -> Result<FilterSource> {
        let app = owner(caller, self.app.as_deref())?;
        self.in_catalog(&caller.snapshot(), id_of(&app))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InUse {
    pub name: String,
    /// None if there is now no filter.
    pub version: Option<u32>,
    /// For an app that now has none of its own: the version of the shared one that it gets.
    pub shared_version: Option<u32>,
}

fn changed(
    before: &Snapshot,
    action: &'static str,
    name: &str,
    app: &Option<Arc<App>>,
    version: Option<u32>,
) -> (InUse, Action) {
    let subject = version.map_or(name.into(), |version| format!("{name} version {version}"));
    (
        InUse {
            name: name.into(),
            version,
            shared_version: shared_version(before, name, id_of(app)).filter(|_| version.is_none()),
        },
        Action::new(action, subject).of(app.as_deref()),
    )
}

/// Install a provider's file or a jq filter. Under a built-in connector's name, a filter repairs its input
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PutConnector {
    pub name: String,
    #[schemars(extend("format" = "multiline"))]
    pub source: String,
    /// It is refused unless this version is still the one in use; 0 for none
    pub replaces: Option<u32>,
    /// For this app alone
    pub app: Option<String>,
}

impl UseCase for PutConnector {
    type Response = InUse;
    const ROUTE: Route = Route::new(Method::PUT, "/connectors/{name}", Role::Operator);

    async fn run(self, caller: &Caller) -> Result<InUse> {
        let app = owner(caller, self.app.as_deref())?;
        check_connector(&self.source).map_err(Error::invalid)?;
        caller
            .edit(|edit| {
                let in_use = edit.before().filter(&self.name, id_of(&app)).and_then(Filter::in_use).unwrap_or(0);
                let version = edit.put_filter(&self.name, id_of(&app), &self.source)?;
                if version != in_use && self.replaces.is_some_and(|expected| expected != in_use) {
                    return Err(CatalogError::Conflict(format!(
                        "someone else has changed {} meanwhile, so this was not installed",
                        self.name
                    )));
                }
                Ok(changed(&edit.before(), "connector put", &self.name, &app, Some(version)))
            })
            .await
    }
}

/// Go back to the version that was in use before this one
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RollBackConnector {
    pub name: String,
    /// Go to this version
    #[arg(long, value_name = "N")]
    pub to: Option<u32>,
    /// For this app alone
    #[arg(long)]
    pub app: Option<String>,
}

impl UseCase for RollBackConnector {
    type Response = InUse;
    const ROUTE: Route = Route::new(Method::POST, "/connectors/{name}/rollback", Role::Operator);

    async fn run(self, caller: &Caller) -> Result<InUse> {
        let (name, app) = (&self.name, owner(caller, self.app.as_deref())?);
        let id = id_of(&app);
        let roll_back = |edit: &mut hookmill_catalog::Edit<'_>| {
            let before = edit.before();
            let version = match self.to {
                Some(number) => {
                    Some(edit.put_filter(name, id, &numbered(before.installed_filter(name, id)?, number)?.source)?)
                }
                None => edit.roll_back_filter(name, id)?,
            };
            if version.is_none() && is_last_connector(&before, name, id) {
                let problem = format!(
                    "{name} has no earlier version, and without one its senders would get 404: `connector remove` does that"
                );
                return Err(CatalogError::Invalid(problem));
            }
            Ok(changed(&before, "connector rollback", name, &app, version))
        };
        caller.edit(roll_back).await
    }
}

/// Whether no other connector would answer under that name once this filter is removed.
fn is_last_connector(snapshot: &Snapshot, name: &str, app: Option<AppId>) -> bool {
    snapshot.installed_filter(name, app).is_ok()
        && builtin(name).is_none()
        && (app.is_none() || !snapshot.has_connector(name, None))
}

/// Stop using a filter
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RemoveConnector {
    pub name: String,
    /// For this app alone
    #[arg(long)]
    pub app: Option<String>,
}

impl UseCase for RemoveConnector {
    type Response = InUse;
    const ROUTE: Route = Route::new(Method::DELETE, "/connectors/{name}", Role::Operator);

    async fn run(self, caller: &Caller) -> Result<InUse> {
        let app = owner(caller, self.app.as_deref())?;
        if is_last_connector(&caller.snapshot(), &self.name, id_of(&app)) {
            caller.confirm(format!("Remove {}? Its senders will get 404.", quote(&self.name)))?;
        }
        caller
            .edit(|edit| {
                edit.remove_filter(&self.name, id_of(&app))
                    .map(|()| changed(&edit.before(), "connector remove", &self.name, &app, None))
            })
            .await
    }
}

/// Convert a body as a delivery would be, and give the events or the errors; nothing is stored
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TryConnector {
    pub name: String,
    #[serde(default)]
    #[schemars(extend("format" = "multiline"))]
    pub body: String,
    /// The body is in base64
    #[serde(default)]
    pub is_base64: bool,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// The sender's own parameters, as in `a=b&c=d`
    pub query: Option<String>,
    /// As this app has the connector
    pub app: Option<String>,
    /// A provider's file or a jq filter to run in place of the installed one
    #[schemars(extend("format" = "multiline"))]
    pub filter: Option<String>,
}

#[derive(Default, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tried {
    /// The gateway would answer it itself, and keep nothing.
    pub is_handshake: bool,
    pub events: Vec<Box<RawValue>>,
    pub errors: Vec<ErrorJson>,
}

impl TryConnector {
    /// This needs no back end.
    pub async fn in_catalog(self, snapshot: &Snapshot, app: Option<AppId>, budget: &Budget) -> Result<Tried> {
        self.filter.as_deref().map_or(Ok(()), check_connector).map_err(Error::invalid)?;
        let installed = snapshot.filter_in_use(&self.name, app).map(|(_, version)| version.source.to_string());
        let (filter, builtin) = (self.filter.or(installed), snapshot.builtin_in_use(&self.name, app));
        let file = filter
            .as_deref()
            .filter(|source| is_provider_file(source))
            .map(parse_provider_file)
            .transpose()
            .map_err(Error::invalid)?;
        if filter.is_none() && builtin.is_none() {
            let problem = format!(
                "there is no connector {}: `hookmill connector list` shows them, and a filter may be given",
                quote(&self.name)
            );
            return Err(ErrorKind::NotFound.because(problem));
        }
        let target = format!("/?{}", self.query.unwrap_or_default())
            .parse::<http::Uri>()
            .map_err(|error| Error::in_field("query", error))?;
        let request =
            self.headers.iter().fold(http::Request::post(target), |request, (name, value)| request.header(name, value));
        let (request, ()) = request.body(()).map_err(|error| Error::in_field("headers", error))?.into_parts();
        let body = if self.is_base64 {
            STANDARD.decode(&self.body).map_err(|error| Error::in_field("body", error))?
        } else {
            self.body.into()
        };
        let body = budget.read(0, &request.headers, http_body_util::Full::from(body)).await.map_err(Error::invalid)?;
        let sent =
            Sent { request: &request, body: &body, public_url: "", access_key: None, received_at: Time::now().0 };
        let Some(delivery) = sent.unchecked(file.as_ref().or(builtin.map(Builtin::provider)), false) else {
            return Ok(Tried { is_handshake: true, ..Tried::default() });
        };
        let receipt = Receipt::new(delivery.received_at, 0, 0).as_bytes().to_vec().into();
        let delivery = Delivery { receipt, connector: self.name, filter_is_connector: builtin.is_none(), ..delivery };
        let conversion =
            tokio::task::spawn_blocking(move || Converter::default().convert_one(&delivery, filter.as_deref())).await?;
        let conversion =
            conversion.map_err(|error| ErrorKind::Unavailable.because(format!("could not run the filter: {error}")))?;
        let events = conversion
            .events
            .iter()
            .filter_map(|converted| serde_json::from_slice(&event::to_json(&converted.event)).ok());
        Ok(Tried {
            is_handshake: false,
            events: events.collect(),
            errors: conversion.errors.iter().map(ErrorJson::from).collect(),
        })
    }
}

impl UseCase for TryConnector {
    type Response = Tried;
    const ROUTE: Route = Route::new(Method::POST, "/connectors/{name}/try", Role::Operator);

    async fn run(self, caller: &Caller) -> Result<Tried> {
        let app = owner(caller, self.app.as_deref())?;
        self.in_catalog(&caller.snapshot(), id_of(&app), &caller.admin.settings.budget).await
    }
}
