//! The conditions by which dead letters and deliveries are chosen.

use std::fmt;
use std::sync::Arc;

use clap::Args;
use hookmill_catalog::App;
use hookmill_model::{DeliveryState, GroupId, LetterId};
use hookmill_ops::AsOf;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Caller, Error, Result, Time};

#[derive(Debug, Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[command(next_help_heading = "Selection", about = None, long_about = None)]
pub struct Selection {
    /// Only these receipts or dead letters
    #[arg(value_name = "ID")]
    #[serde(rename = "id")]
    pub ids: Vec<LetterId>,
    /// Only this app's
    #[arg(long)]
    pub app: Option<String>,
    /// Only this connector's
    #[arg(long)]
    pub connector: Option<String>,
    /// Received at or after this time, or this long ago
    #[arg(long, value_name = "TIME")]
    pub since: Option<Time>,
    /// Received before this time, or this long ago
    #[arg(long, value_name = "TIME")]
    pub until: Option<Time>,
    /// With this text in the body, or in their item of a batch, in any case
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub contains: Option<String>,
}

#[derive(Debug, Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[command(about = None, long_about = None)]
pub struct LetterSelection {
    #[command(flatten)]
    #[serde(flatten)]
    pub common: Selection,
    /// Only this group's
    #[arg(long, help_heading = "Selection")]
    pub group: Option<GroupId>,
    /// From a count: it leaves out the letters that have died since
    #[arg(skip)]
    pub as_of: Option<AsOf>,
}

#[derive(Debug, Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[command(about = None, long_about = None)]
pub struct DeliverySelection {
    #[command(flatten)]
    #[serde(flatten)]
    pub common: Selection,
    /// Only those that are `pending`, `stored`, `ignored`, `dead`, `partial` or `discarded`
    #[arg(long, help_heading = "Selection")]
    pub state: Option<DeliveryState>,
    /// Only those that this version of the connector's filter converted; 0 for no filter
    #[arg(id = "number", long = "version", value_name = "N", help_heading = "Selection")]
    pub version: Option<u32>,
}

impl Selection {
    /// Returns the one app that the whole selection belongs to, if that can be determined.
    pub(crate) fn app(&self, caller: &Caller) -> Result<Option<Arc<App>>> {
        let of_ids = self
            .ids
            .first()
            .map(|id| id.receipt.app())
            .filter(|app| self.ids.iter().all(|id| id.receipt.app() == *app));
        Ok(caller.app_or_own(self.app.as_deref())?.or_else(|| caller.snapshot().app(of_ids?).cloned()))
    }

    /// Checks the app's name, and waits for the pipeline.
    pub(crate) async fn check_and_wait(&self, caller: &Caller) -> Result<Option<Arc<App>>> {
        // An unset variable or a typing error must not pass for "all", or for "none".
        if self.contains.as_deref().is_some_and(|text| text.trim().is_empty()) {
            return Err(Error::in_field("contains", "it is empty: leave it out to select all"));
        }
        let is_known = |name: &str| {
            name.starts_with(hookmill_model::DESTINATION_PREFIX)
                || hookmill_connectors::builtin(name).is_some()
                || caller.snapshot().has_had_filter(name)
        };
        if let Some(name) = self.connector.as_deref().filter(|name| caller.principal.app.is_none() && !is_known(name)) {
            return Err(Error::in_field("connector", format!("there is no connector {}", hookmill_proto::quote(name))));
        }
        let app = self.app(caller)?;
        caller.fresh(app.as_ref().map(|app| app.id)).await;
        Ok(app)
    }
}

impl From<&Selection> for hookmill_ops::Selection {
    fn from(selection: &Selection) -> Self {
        let Selection { ids, app, connector, since, until, contains } = selection.clone();
        Self {
            app,
            connector,
            since: since.map(|time| time.0),
            until: until.map(|time| time.0),
            contains,
            ids,
            ..Self::default()
        }
    }
}

impl From<&LetterSelection> for hookmill_ops::Selection {
    fn from(LetterSelection { common, group, as_of }: &LetterSelection) -> Self {
        Self { group: *group, as_of: as_of.clone(), ..common.into() }
    }
}

impl From<&DeliverySelection> for hookmill_ops::DeliverySelection {
    fn from(DeliverySelection { common, state, version }: &DeliverySelection) -> Self {
        Self { common: common.into(), state: *state, version: *version, or_reconverted: false }
    }
}

/// The conditions that a selection has, each with its name in a query.
pub fn conditions(selection: &impl Serialize) -> Vec<(String, String)> {
    let serde_json::Value::Object(fields) = serde_json::to_value(selection).expect("plain data") else {
        return Vec::new();
    };
    let values = |(name, value): (String, serde_json::Value)| {
        let values = value
            .as_array()
            .cloned()
            .unwrap_or(vec![value])
            .into_iter()
            .filter(|value| !value.is_null() && *value != false);
        values.map(move |value| (name.clone(), value.as_str().map_or(value.to_string(), String::from)))
    };
    fields.into_iter().flat_map(values).collect()
}

/// The conditions as they may be kept for good: without the values that could name a person.
pub(crate) fn recorded_conditions(selection: &impl Serialize) -> Vec<(String, String)> {
    let is_personal = |name: &str| ["contains", "entityId", "targetEntityId", "involving"].contains(&name);
    let shown = conditions(selection).into_iter().filter(|(name, _)| name != "asOf");
    shown.map(|(name, value)| if is_personal(&name) { (name, "…".into()) } else { (name, value) }).collect()
}

/// Formats a selection for the history.
pub(crate) struct Described<'a, T>(pub &'a T);

impl<T: Serialize> fmt::Display for Described<'_, T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let conditions = recorded_conditions(self.0).into_iter().map(|(name, value)| format!("{name}={value}"));
        let text = Vec::from_iter(conditions).join(" ");
        formatter.write_str(if text.is_empty() { "all" } else { &text })
    }
}
