//! Apps and their channels.

use std::num::NonZeroU32;

use clap::Args;
use hookmill_catalog::{AccessKey, App, Edit, KeySpec};
use hookmill_model::{AppId, Scope};
use hookmill_ops::in_words;
use hookmill_proto::quote;
use http::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::caller::Action;
use crate::keys::{KeyInfo, ListKeys, access_key, event_api_url};
use crate::{Caller, Error, Limit, Result, Role, Route, Span, Time, UseCase};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AppInfo {
    pub id: AppId,
    pub name: String,
    pub channels: Vec<String>,
    pub retention: Option<Span>,
    pub rate_limit: Option<NonZeroU32>,
}

impl From<&App> for AppInfo {
    fn from(app: &App) -> Self {
        Self {
            id: app.id,
            name: app.name.clone(),
            channels: app.channels().map(String::from).collect(),
            retention: app.retention_ms.map(Span),
            rate_limit: app.rate_limit,
        }
    }
}

/// List the apps
#[derive(Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ListApps {}

impl UseCase for ListApps {
    type Response = Vec<AppInfo>;
    const ROUTE: Route = Route::read("/apps");

    async fn run(self, caller: &Caller) -> Result<Vec<AppInfo>> {
        Ok(caller.snapshot().apps_by_name().into_iter().map(|app| AppInfo::from(&**app)).collect())
    }
}

/// Make an app, with a first key that may do everything
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CreateApp {
    pub name: String,
    /// An id to bring over; by default a random one
    #[arg(long)]
    pub id: Option<AppId>,
    /// A key to bring over; by default a random one
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    #[schemars(extend("format" = "password"))]
    pub access_key: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NewApp {
    pub id: AppId,
    pub name: String,
    /// Shown only this once.
    pub access_key: String,
    pub key_id: String,
    pub url: String,
}

impl UseCase for CreateApp {
    type Response = NewApp;
    const ROUTE: Route = Route::create("/apps", Role::Admin).spanning_apps();

    async fn run(self, caller: &Caller) -> Result<NewApp> {
        let access_key: AccessKey = access_key(self.access_key.as_deref())?;
        let (app, key) = caller
            .edit(|edit| {
                let app = edit.create_app(&self.name, self.id)?;
                let (key, action) = (
                    edit.create_key(app.id, &access_key, KeySpec::default())?,
                    Action::new("app new", &app.name).of(&app),
                );
                Ok(((app, key), action))
            })
            .await?;
        Ok(NewApp {
            id: app.id,
            name: app.name,
            url: event_api_url(caller, &access_key),
            access_key: access_key.reveal().into(),
            key_id: key.id,
        })
    }
}

/// Show an app, its channels and its keys
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShowApp {
    pub app: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AppDetail {
    #[serde(flatten)]
    pub app: AppInfo,
    pub keys: Vec<KeyInfo>,
}

impl UseCase for ShowApp {
    type Response = AppDetail;
    const ROUTE: Route = Route::read("/apps/{app}");

    async fn run(self, caller: &Caller) -> Result<AppDetail> {
        Ok(AppDetail {
            app: AppInfo::from(&*caller.app(&self.app)?),
            keys: caller.call(ListKeys { app: Some(self.app) }).await?,
        })
    }
}

/// Change an app's retention or rate limit
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[command(group(clap::ArgGroup::new("change").required(true).multiple(true)))]
pub struct SetApp {
    pub app: String,
    /// How long after their receipt to keep events, receipts and closed dead letters, such as 90d; or `forever`
    #[arg(long, group = "change", value_name = "DURATION")]
    pub retention: Option<Limit<Span>>,
    /// Writes a second that each gateway takes for this app; or `none`
    #[arg(long, group = "change", value_name = "N")]
    pub rate_limit: Option<Limit<NonZeroU32>>,
}

/// Returns the question to confirm before setting this retention, if it is shorter and so would delete data.
pub(crate) fn retention_question(
    app: &App,
    retention: Option<Span>,
) -> std::result::Result<Option<String>, &'static str> {
    match retention {
        Some(Span(..1000)) => Err("that would keep nothing; `forever` keeps everything"),
        Some(Span(kept)) if app.retention_ms.is_none_or(|before| kept < before) => Ok(Some(format!(
            "Keep the data of {} for only {}? Its events, receipts and closed dead letters from before {} go now and for good, \
 and later ones as they reach that age.",
            quote(&app.name),
            in_words(kept),
            Time(Time::now().0.saturating_sub(kept))
        ))),
        _ => Ok(None),
    }
}

impl UseCase for SetApp {
    type Response = AppInfo;
    const ROUTE: Route = Route::new(Method::PATCH, "/apps/{app}", Role::Admin);

    async fn run(self, caller: &Caller) -> Result<AppInfo> {
        let (app, Self { retention, rate_limit, .. }) = (caller.app(&self.app)?, self);
        let question = retention_question(&app, retention.and_then(|limit| limit.0))
            .map_err(|problem| Error::in_field("retention", problem))?;
        question.map_or(Ok(()), |question| caller.confirm(question))?;
        let changes = retention
            .iter()
            .map(|kept| format!("retention {kept}"))
            .chain(rate_limit.map(|rate| format!("rate limit {rate}")));
        let subject = Vec::from_iter(changes).join(", ");
        let swept_at = caller.ops.swept_at().await;
        let change = |app: &mut App| {
            app.set_retention(retention.map_or(app.retention_ms, |limit| limit.0.map(|span| span.0)), swept_at);
            app.rate_limit = rate_limit.map_or(app.rate_limit, |limit| limit.0);
        };
        caller
            .edit(|edit| {
                Ok((
                    AppInfo::from(&edit.set_app(edit.before().app_by_id(app.id)?, change)),
                    Action::new("app set", &subject).of(&*app),
                ))
            })
            .await
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Deleted {
    pub id: AppId,
    pub name: String,
    pub channel: Option<String>,
}

/// The deletion takes effect at once. It returns once the rows are removed too.
async fn delete(
    caller: &Caller,
    action: &'static str,
    app: &App,
    channel: Option<String>,
    deletion: impl Fn(&mut Edit<'_>, &App, Scope) -> hookmill_catalog::Result<Vec<Scope>> + Send + Sync,
) -> Result<Deleted> {
    let abandoned = caller
        .edit(|edit| {
            let before = edit.before();
            let (app, scope) = before.find_scope(&before.app_by_id(app.id)?.name, channel.as_deref())?;
            Ok((deletion(edit, app, scope)?, Action::new(action, channel.as_ref().unwrap_or(&app.name)).of(&**app)))
        })
        .await?;
    caller.admin.ops.remove_abandoned(abandoned).await?;
    Ok(Deleted { id: app.id, name: app.name.clone(), channel })
}

/// Delete an app, its keys and all of its data
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeleteApp {
    pub app: String,
}

impl UseCase for DeleteApp {
    type Response = Deleted;
    const ROUTE: Route = Route::new(Method::DELETE, "/apps/{app}", Role::Admin);

    async fn run(self, caller: &Caller) -> Result<Deleted> {
        let app = caller.app(&self.app)?;
        caller.confirm(format!("Delete the app {}, its keys and all of its data?", quote(&app.name)))?;
        delete(caller, "app delete", &app, None, |edit, app, _| Ok(edit.delete_app(app))).await
    }
}

/// Delete an app's events, receipts, dead letters and stats, and keep its keys
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeleteData {
    pub app: String,
    /// Only this channel's; by default those of every channel
    #[arg(long)]
    pub channel: Option<String>,
}

impl UseCase for DeleteData {
    type Response = Deleted;
    const ROUTE: Route = Route::new(Method::DELETE, "/apps/{app}/data", Role::Admin);

    async fn run(self, caller: &Caller) -> Result<Deleted> {
        let (app, _) = caller.scope(&self.app, self.channel.as_deref())?;
        let part =
            self.channel.as_deref().map_or("every channel".into(), |channel| format!("the channel {}", quote(channel)));
        caller.confirm(format!(
            "Delete the events, receipts, dead letters and stats in {part} of {}?",
            quote(&app.name)
        ))?;
        let is_one = self.channel.is_some();
        delete(caller, "app data-delete", &app, self.channel, |edit, app, scope| {
            Ok(edit.delete_data(app, if is_one { vec![scope] } else { app.scopes().collect() }))
        })
        .await
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Channel {
    pub app: String,
    pub name: String,
}

/// List the channels of an app, or of all
#[derive(Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ListChannels {
    pub app: Option<String>,
}

impl UseCase for ListChannels {
    type Response = Vec<Channel>;
    const ROUTE: Route = Route::read("/channels");

    async fn run(self, caller: &Caller) -> Result<Vec<Channel>> {
        let (wanted, snapshot) = (caller.app_or_own(self.app.as_deref())?, caller.snapshot());
        let apps = snapshot.apps().filter(|app| wanted.as_ref().is_none_or(|wanted| wanted.id == app.id));
        Ok(apps
            .flat_map(|app| app.channels().map(|name| Channel { app: app.name.clone(), name: name.into() }))
            .collect())
    }
}

/// Make a channel: 1 to 16 letters, digits and hyphens
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CreateChannel {
    pub app: String,
    pub name: String,
}

impl UseCase for CreateChannel {
    type Response = Channel;
    const ROUTE: Route = Route::create("/apps/{app}/channels", Role::Admin);

    async fn run(self, caller: &Caller) -> Result<Channel> {
        let app = caller.app(&self.app)?;
        caller
            .edit(|edit| {
                Ok((
                    edit.create_channel(edit.before().app_by_id(app.id)?, &self.name)?,
                    Action::new("channel new", &self.name).of(&*app),
                ))
            })
            .await?;
        Ok(Channel { app: app.name.clone(), name: self.name })
    }
}

/// Delete a channel, its data, and the keys made for it
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeleteChannel {
    pub app: String,
    pub name: String,
}

impl UseCase for DeleteChannel {
    type Response = Deleted;
    const ROUTE: Route = Route::new(Method::DELETE, "/apps/{app}/channels/{name}", Role::Admin);

    async fn run(self, caller: &Caller) -> Result<Deleted> {
        let (app, _) = caller.scope(&self.app, Some(&self.name))?;
        caller.confirm(format!(
            "Delete the channel {} of {}, its data and the keys made for it?",
            quote(&self.name),
            quote(&app.name)
        ))?;
        delete(caller, "channel delete", &app, Some(self.name), |edit, app, scope| edit.delete_channel(app, scope))
            .await
    }
}
