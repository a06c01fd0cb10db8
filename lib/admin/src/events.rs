//! Stored events, and what became of a delivery.

use std::time::{Duration, Instant};

use clap::Args;
use hookmill_model::{DeliveryState, ErrorJson, LetterId, OriginJson, Receipt, RowKey};
pub use hookmill_ops::{BadLine, Imported};
use hookmill_ops::{EventFilter, Found, ParquetWriter};
use hookmill_proto::{max_derived_bytes, quote};
use http::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::caller::Action;
use crate::selection::Described;
use crate::{Caller, Download, ErrorKind, InputFiles, Result, Role, Route, Time, UseCase};

const MAX_PAGE: usize = 1000;
const MAX_PAGE_BYTES: usize = 4 << 20;
const SEARCH_TIME: Duration = Duration::from_millis(1500);
/// The allowance for clock skew between servers, when a time of receipt is compared with the local clock.
pub(crate) const CLOCK_SKEW_MS: i64 = 5000;

#[derive(Debug, Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[command(about = None, long_about = None)]
pub struct EventConditions {
    /// By default the app's default channel
    #[arg(long)]
    pub channel: Option<String>,
    /// Events at or after this time, or this long ago
    #[arg(long, visible_alias = "since", value_name = "TIME")]
    pub start_time: Option<Time>,
    /// Events before this time, or this long ago
    #[arg(long, visible_alias = "until", value_name = "TIME")]
    pub until_time: Option<Time>,
    /// Only entities of this type
    #[arg(long, value_name = "TYPE")]
    pub entity_type: Option<String>,
    /// Only entities with this id
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    pub entity_id: Option<String>,
    /// Only these event names; may be repeated
    #[arg(long = "event", visible_alias = "events", value_name = "A,B", value_delimiter = ',')]
    pub events: Vec<String>,
    /// Only targets of this type
    #[arg(long, value_name = "TYPE")]
    pub target_entity_type: Option<String>,
    /// Only targets with this id
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    pub target_entity_id: Option<String>,
    /// Only where this id is the entity or the target, of any type
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    pub involving: Option<String>,
    /// Newest first
    #[arg(long)]
    pub reversed: bool,
}

impl From<EventConditions> for EventFilter {
    fn from(conditions: EventConditions) -> Self {
        let EventConditions {
            start_time,
            until_time,
            entity_type,
            entity_id,
            events,
            target_entity_type,
            target_entity_id,
            involving,
            reversed,
            channel: _,
        } = conditions;
        let (start, until) = (start_time.map(|time| time.0), until_time.map(|time| time.0));
        Self {
            start,
            until,
            entity_type,
            entity_id,
            events,
            target_entity_type,
            target_entity_id,
            involving,
            reversed,
            after: None,
            with_origin: false,
        }
    }
}

fn raw(event: &Found) -> Result<Box<RawValue>> {
    serde_json::from_slice(&event.json).map_err(|_| hookmill_store::StoreError::Corrupt("an event").into())
}

/// List a page of events. A search that takes long ends early, and says where to go on
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ListEvents {
    pub app: String,
    #[serde(flatten)]
    pub conditions: EventConditions,
    /// Up to 1,000
    pub limit: Option<usize>,
    /// From the page before
    pub after: Option<RowKey>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Events {
    pub events: Vec<Box<RawValue>>,
    /// Set if there may be more: give it as `after`.
    pub next: Option<RowKey>,
}

impl UseCase for ListEvents {
    type Response = Events;
    const ROUTE: Route = Route::read("/apps/{app}/events");

    async fn run(self, caller: &Caller) -> Result<Events> {
        let (app, scope) = caller.scope(&self.app, self.conditions.channel.as_deref())?;
        let (limit, filter) = (
            self.limit.unwrap_or(MAX_PAGE).clamp(1, MAX_PAGE),
            EventFilter { after: self.after, ..self.conditions.into() },
        );
        let mut stream = caller.fresh(Some(app.id)).await.events(app.id, scope.channel(), filter, limit + 1).await?;
        stream.deadline = Some(Instant::now() + SEARCH_TIME);
        let (mut events, mut bytes, mut last) = (Vec::new(), 0, None);
        while let Some(chunk) = stream.next().await? {
            for event in chunk {
                if events.len() == limit || bytes > MAX_PAGE_BYTES {
                    return Ok(Events { events, next: last });
                }
                events.push(raw(&event)?);
                (bytes, last) = (bytes + event.json.len(), Some(event.row_key));
            }
        }
        Ok(Events { events, next: stream.reached.filter(|_| !stream.has_ended()) })
    }
}

/// Get an event, and where it came from
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShowEvent {
    pub app: String,
    pub channel: Option<String>,
    pub id: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShownEvent {
    pub event: Box<RawValue>,
    pub origin: OriginJson,
    /// One for each destination of its channel.
    pub forwardings: Vec<hookmill_ops::destinations::Forwarding>,
}

impl UseCase for ShowEvent {
    type Response = ShownEvent;
    const ROUTE: Route = Route::read("/apps/{app}/event");

    async fn run(self, caller: &Caller) -> Result<ShownEvent> {
        let (app, scope) = caller.scope(&self.app, self.channel.as_deref())?;
        let found = caller.fresh(Some(app.id)).await.event(app.id, scope.channel(), &self.id).await?;
        let found = found.ok_or_else(|| {
            ErrorKind::NotFound
                .because(format!("there is no event {}: it may have been deleted, or have expired", quote(&self.id)))
        })?;
        Ok(ShownEvent {
            event: raw(&found)?,
            origin: caller.ops.origin_of(&found)?,
            forwardings: caller.ops.forwardings(scope, &found).await?,
        })
    }
}

/// Get what became of a delivery
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShowReceipt {
    pub receipt: Receipt,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub state: DeliveryState,
    pub received: Time,
    pub app: String,
    pub channel: String,
    pub connector: String,
    pub event_ids: Vec<String>,
    /// Those of `eventIds` that another delivery had stored first.
    pub duplicate_ids: Vec<String>,
    pub dead: Vec<ErrorJson>,
    pub discarded: Vec<ErrorJson>,
}

impl UseCase for ShowReceipt {
    type Response = Outcome;
    const ROUTE: Route = Route::read("/receipts/{receipt}");

    async fn run(self, caller: &Caller) -> Result<Outcome> {
        let (receipt, asked) = (self.receipt, Time::now());
        let found = caller.fresh(Some(receipt.app())).await.delivery_status(receipt).await?;
        let may_be_on_its_way = caller.is_stale() || (asked.0 - receipt.received_at()).abs() < CLOCK_SKEW_MS;
        let unknown = || {
            ErrorKind::NotFound
                .because("no delivery has this receipt: it is mistyped, or its data was deleted or has expired")
        };
        let (scope, delivery_status) = found
            .filter(|(_, delivery_status)| delivery_status.state() != DeliveryState::Pending || may_be_on_its_way)
            .ok_or_else(unknown)?;
        let events = caller.ops.delivered_events(scope, receipt, &delivery_status).await?;
        Ok(Outcome {
            state: delivery_status.state(),
            received: Time(receipt.received_at()),
            app: caller.ops.app_name(scope.app()),
            channel: scope.channel().into(),
            event_ids: events.iter().map(|event| event.id.as_str().into()).collect(),
            duplicate_ids: events
                .iter()
                .filter(|event| event.is_duplicate)
                .map(|event| event.id.as_str().into())
                .collect(),
            dead: delivery_status.dead.values().map(|dead| ErrorJson::from(&dead.error)).collect(),
            discarded: delivery_status.discarded.values().map(ErrorJson::from).collect(),
            connector: delivery_status.connector,
        })
    }
}

/// Say what an id belongs to
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Find {
    pub id: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Match {
    App { app: String },
    Key { app: String, id: String },
    Job { id: String },
    Letter { id: LetterId },
    Delivery { receipt: Receipt },
    Event { app: String, channel: String, id: String },
}

impl UseCase for Find {
    type Response = Vec<Match>;
    const ROUTE: Route = Route::read("/find");

    async fn run(self, caller: &Caller) -> Result<Vec<Match>> {
        let (id, snapshot) = (self.id.trim().trim_matches('"'), caller.snapshot());
        let mut matches = Vec::from_iter(snapshot.find_app(id).map(|app| Match::App { app: app.name.clone() }));
        matches.extend(
            snapshot.find_key(id).map(|key| Match::Key { app: caller.ops.app_name(key.app), id: key.id.clone() }),
        );
        matches.extend(
            caller.call(crate::jobs::ShowJob { id: id.into(), wait: None }).await.map(|job| Match::Job { id: job.id }),
        );
        if let Ok(letter @ LetterId { receipt, item }) = id.to_lowercase().parse() {
            match caller.call(ShowReceipt { receipt }).await {
                Ok(_) if item.is_some() => return Ok(vec![Match::Letter { id: letter }]),
                Ok(_) => return Ok(vec![Match::Delivery { receipt }]),
                Err(error) if error.kind != ErrorKind::NotFound => return Err(error),
                Err(_) => {}
            }
        }
        let scopes =
            Vec::from_iter(snapshot.apps().flat_map(|app| app.scopes()).map(|scope| (scope, id.to_owned().into())));
        for ((scope, _), found) in scopes.iter().zip(caller.fresh(None).await.store().look_up(&scopes).await?) {
            matches.extend(found.event.map(|_| Match::Event {
                app: caller.ops.app_name(scope.app()),
                channel: scope.channel().into(),
                id: id.into(),
            }));
        }
        Ok(matches)
    }
}

/// Write events as JSON Lines or Parquet
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[group(skip)]
pub struct Export {
    pub app: String,
    #[command(flatten)]
    #[serde(flatten)]
    pub conditions: EventConditions,
    /// Add to each event the receipt, connector and key that it came from
    #[arg(long)]
    #[serde(default)]
    pub origin: bool,
    /// At most this many events
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// In place of events, each entity of this type with its `$set`, `$unset` and `$delete` events folded
    #[arg(long, value_name = "ENTITY_TYPE", conflicts_with_all = ["entity_type", "events", "target_entity_type", "target_entity_id", "reversed", "limit", "origin", "format"])]
    pub properties: Option<String>,
    /// `jsonl`, or `parquet` with a column of text for each member
    #[arg(long, default_value = "jsonl", hide_possible_values = true)]
    #[serde(default)]
    pub format: Format,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum Format {
    #[default]
    Jsonl,
    Parquet,
}

impl UseCase for Export {
    type Response = Download;
    const ROUTE: Route = Route::read("/apps/{app}/export");

    async fn run(self, caller: &Caller) -> Result<Download> {
        let (app, scope) = caller.scope(&self.app, self.conditions.channel.as_deref())?;
        caller.record(Action::new("export", Described(&self.conditions)).of(&*app)).await?;
        let (ops, filter) = (
            caller.fresh(Some(app.id)).await.clone(),
            EventFilter { with_origin: self.origin, ..self.conditions.into() },
        );
        let lines = |lines: &mut dyn Iterator<Item = &[u8]>| {
            Ok(Vec::from_iter(lines.flat_map(|line| [line, b"\n"])).concat().into())
        };
        let is_parquet = self.format == Format::Parquet && self.properties.is_none();
        Ok(Download::produced(
            format!("events-{}.{}", app.id, if is_parquet { "parquet" } else { "jsonl" }),
            |file| async move {
                if let Some(entity_type) = self.properties {
                    for (id, entity) in ops.properties(scope.app(), scope.channel(), entity_type, filter).await? {
                        let line = lines(&mut [&entity.to_json(&id)[..]].into_iter());
                        if file.send(line).await.is_err() {
                            break;
                        }
                    }
                    return Ok(());
                }
                let mut left = self.limit.unwrap_or(usize::MAX);
                let failed = |error| hookmill_ops::OpsError::Failed(format!("could not write Parquet: {error}"));
                let mut parquet = is_parquet.then(ParquetWriter::new).transpose().map_err(failed)?;
                let mut events = ops.events(scope.app(), scope.channel(), filter, left).await?;
                while left > 0
                    && let Some(chunk) = events.next().await?
                {
                    let mut wanted = chunk.iter().take(left).map(|event| &event.json[..]);
                    let text = match &mut parquet {
                        Some(parquet) => Ok(wanted
                            .map(|json| parquet.add(json))
                            .collect::<std::result::Result<Vec<_>, _>>()
                            .map_err(failed)?
                            .concat()
                            .into()),
                        None => lines(&mut wanted),
                    };
                    left = if file.send(text).await.is_ok() { left.saturating_sub(chunk.len()) } else { 0 };
                }
                if let Some(parquet) = parquet {
                    let _unless_closed = file.send(Ok(parquet.finish().map_err(failed)?.into())).await;
                }
                Ok(())
            },
        ))
    }
}

/// Import events from PredictionIO's JSON Lines or Parquet
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[group(skip)]
pub struct Import {
    pub app: String,
    /// By default the app's default channel
    #[arg(long)]
    pub channel: Option<String>,
    #[arg(skip)]
    #[serde(skip)]
    pub files: InputFiles,
}

impl UseCase for Import {
    type Response = Imported;
    const ROUTE: Route = Route::new(Method::POST, "/apps/{app}/import", Role::Admin).taking_files();

    async fn run(self, caller: &Caller) -> Result<Imported> {
        let (app, scope) = caller.scope(&self.app, self.channel.as_deref())?;
        caller.record(Action::new("import", scope.channel()).of(&*app)).await?;
        // Whatever a webhook could store can be exported and imported again.
        Ok(caller
            .ops
            .import(scope, self.files, max_derived_bytes(caller.admin.settings.budget.max_body_bytes()))
            .await?)
    }

    fn files(&mut self) -> Option<&mut InputFiles> {
        Some(&mut self.files)
    }
}
