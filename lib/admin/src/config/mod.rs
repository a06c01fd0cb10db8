//! Configuration as a file that can be reviewed, and applied again and again.

mod destinations;
mod file;
mod plan;
mod reference;

use std::collections::BTreeMap;

use hookmill_catalog::{App, CatalogError, Destination, Edit, Snapshot};
use hookmill_model::{Millis, Scope};
use http::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use similar::{ChangeTag, TextDiff};

pub use self::file::Config;
use self::plan::Plan;
pub use self::reference::Reference;
use crate::caller::Action;
use crate::{Caller, Download, Result, Role, Route, UseCase};

/// Write the apps, channels, keys, connectors and destinations as TOML, with no secret
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Dump {}

impl UseCase for Dump {
    type Response = Download;
    const ROUTE: Route = Route::read("/config").spanning_apps();

    async fn run(self, caller: &Caller) -> Result<Download> {
        Ok(Download::whole("hookmill.toml".into(), Config::of(&caller.snapshot()).text().into()))
    }
}

/// Make the apps, channels, keys, connectors and destinations agree with a file
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Apply {
    /// The file's text
    #[schemars(extend("format" = "multiline"))]
    pub config: String,
    /// The values of the secrets that the file names, by `file:PATH` or `env:NAME`
    #[serde(default)]
    pub secrets: BTreeMap<String, String>,
    /// Also delete what the file does not list
    #[serde(default)]
    pub prune: bool,
    /// Only say what would change
    #[serde(default)]
    pub dry_run: bool,
    /// From a dry run: it is refused if the configuration has changed since
    pub expected: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Applied {
    pub changed: bool,
    /// Between the dumps before and after.
    pub diff: String,
    /// What it destroys. If there is any, it has to be confirmed.
    pub losses: Vec<String>,
    pub remarks: Vec<String>,
    /// Stands for the configuration before.
    pub expected: String,
}

/// The planned result of applying a file.
struct Planned {
    applied: Applied,
    abandoned: Vec<Scope>,
    removed_destinations: Vec<Destination>,
    /// A history entry for each app that changes.
    actions: Vec<Action>,
}

fn changed_lines(before: &str, after: &str) -> String {
    let diff = TextDiff::from_lines(before, after);
    let changes = diff.iter_all_changes().filter(|line| line.tag() != ChangeTag::Equal && line.value().contains('='));
    Vec::from_iter(changes.map(|line| format!("{}{}", line.tag(), line.value().trim_end()))).join(", ")
}

fn actions_by_app(before: &Snapshot, after: &Snapshot) -> Vec<Action> {
    let texts = |snapshot| {
        BTreeMap::from_iter(
            Config::of(snapshot).apps.into_iter().map(|app| (app.id, toml::to_string(&app).expect("plain data"))),
        )
    };
    let (old, new) = (texts(before), texts(after));
    let action = |app: &App| match (old.get(&Some(app.id)), new.get(&Some(app.id))) {
        (Some(old), Some(new)) => (old != new).then(|| changed_lines(old, new)),
        (Some(_), None) => Some("deleted, with its keys and all of its data".into()),
        (None, new) => new.map(|_| "made".into()),
    };
    after.apps_ever().filter_map(|app| Some(Action::new("apply", action(app)?).of(&**app))).collect()
}

impl Apply {
    fn plan(&self, config: &Config, swept_at: Millis, edit: &mut Edit<'_>) -> hookmill_catalog::Result<Planned> {
        let snapshot = edit.before();
        let before = Config::of(&snapshot).text();
        let expected = blake3::hash(before.as_bytes()).to_string();
        if self.expected.as_ref().is_some_and(|given| *given != expected) {
            return Err(CatalogError::Conflict(
                "the configuration has changed since the diff was made: look again".into(),
            ));
        }
        let plan = Plan { edit, secrets: &self.secrets, prunes: self.prune, swept_at, effects: Default::default() };
        let effects = plan.apply(config).map_err(|error| CatalogError::Invalid(error.to_string()))?;
        edit.apply_pending();
        let mut after = Config::of(&edit.before());
        // New apps' random ids are left out of the diff, since they would differ when the file is really applied.
        for app in &mut after.apps {
            app.id.take_if(|id| snapshot.app(*id).is_none() && config.apps.iter().all(|listed| listed.id != Some(*id)));
        }
        let diff = TextDiff::from_lines(&before, after.text()).unified_diff().to_string();
        let applied =
            Applied { changed: !edit.is_empty(), diff, losses: effects.losses, remarks: effects.remarks, expected };
        Ok(Planned {
            applied,
            abandoned: effects.abandoned,
            removed_destinations: effects.removed_destinations,
            actions: actions_by_app(&snapshot, &edit.before()),
        })
    }
}

impl UseCase for Apply {
    type Response = Applied;
    const ROUTE: Route = Route::new(Method::PUT, "/config", Role::Admin).spanning_apps();

    async fn run(self, caller: &Caller) -> Result<Applied> {
        let (config, swept_at) = (Config::parse(&self.config)?, caller.ops.swept_at().await);
        let rehearsed = caller.ops.catalog().rehearse(|edit| self.plan(&config, swept_at, edit)).await?.0.applied;
        if self.dry_run || !rehearsed.changed {
            return Ok(rehearsed);
        }
        if !rehearsed.losses.is_empty() {
            caller.confirm(format!("{} Go on?", rehearsed.losses.join(" ")))?;
        }
        let request = Self { expected: Some(rehearsed.expected), ..self };
        let Planned { applied, abandoned, removed_destinations, actions } = caller
            .edit(|edit| {
                let planned = request.plan(&config, swept_at, edit)?;
                let Applied { losses, remarks, diff, .. } = &planned.applied;
                let lines = diff.lines().filter(|line| line.starts_with(['+', '-']) && line.contains('='));
                let subject = Vec::from_iter(losses.iter().chain(remarks).map(String::as_str).chain(lines)).join(" ");
                Ok((planned, Action::new("apply", subject)))
            })
            .await?;
        caller.ops.store().add_history(&Vec::from_iter(actions.into_iter().map(|action| caller.entry(action)))).await?;
        caller.ops.remove_abandoned(abandoned).await?;
        for destination in removed_destinations {
            crate::destinations::forget(caller, caller.snapshot().app_by_id(destination.app)?, &destination).await?;
        }
        Ok(applied)
    }
}
