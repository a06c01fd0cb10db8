//! Reading dead letters. Replaying and discarding them are jobs.

use std::time::{Duration, Instant};

use clap::Args;
use hookmill_model::{GroupId, LetterId, LetterState, Receipt};
use hookmill_ops::{AsOf, LetterDetail, LetterGroup, OpenLetter};
pub use hookmill_ops::{Preview, StillFailing};
use hookmill_proto::{Delivery, Headers};
use http::Method;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::caller::Action;

use crate::selection::Described;
use crate::{Caller, Download, ErrorKind, LetterSelection, Result, Role, Route, Span, Time, UseCase, fault};

const MAX_PAGE: usize = 5000;

pub(crate) fn patience(within: Option<Span>) -> Duration {
    within.map_or(Duration::MAX, |span| Duration::from_millis(span.0.unsigned_abs()))
}

/// Count the open letters by connector, reason and field
#[derive(Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupLetters {
    #[command(flatten)]
    #[serde(flatten)]
    pub selection: LetterSelection,
    /// Stop counting after this long
    #[arg(skip)]
    pub within: Option<Span>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    pub group: GroupId,
    pub app: String,
    pub connector: String,
    pub reason: String,
    pub field: String,
    pub count: u64,
    pub first_seen: Time,
    pub last_seen: Time,
    /// The newest letter, and its message.
    pub example: Option<LetterId>,
    pub message: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Groups {
    /// Largest first.
    pub groups: Vec<Group>,
    /// False if the time ran out, so that only the newest letters are counted.
    pub is_complete: bool,
}

impl UseCase for GroupLetters {
    type Response = Groups;
    const ROUTE: Route = Route::read("/dead-letters/groups");

    async fn run(self, caller: &Caller) -> Result<Groups> {
        self.selection.common.check_and_wait(caller).await?;
        let (groups, is_complete) =
            caller.ops.letter_groups_within(&(&self.selection).into(), patience(self.within)).await?;
        let described = |LetterGroup { id, app, group, count, first_seen, last_seen, example }| Group {
            group: id,
            app: caller.ops.app_name(app),
            connector: group.connector.clone(),
            reason: group.reason().name().into(),
            field: group.field.clone(),
            count,
            first_seen: Time(first_seen),
            last_seen: Time(last_seen),
            example: example.as_ref().map(|letter| letter.id),
            message: example.map(|letter| letter.message),
        };
        Ok(Groups { groups: groups.into_iter().map(described).collect(), is_complete })
    }
}

/// List open letters, newest first
#[derive(Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ListLetters {
    /// At most this many; by default 50 in a table, and all with --json
    #[arg(long, value_name = "N")]
    #[schemars(description = "At most this many, up to 5,000")]
    pub limit: Option<usize>,
    /// Start after this letter, for the next page
    #[arg(long, value_name = "ID")]
    pub before: Option<LetterId>,
    #[command(flatten)]
    #[serde(flatten)]
    pub selection: LetterSelection,
    /// Stop searching after this long
    #[arg(skip)]
    pub within: Option<Span>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Letter {
    pub id: LetterId,
    pub receipt: Receipt,
    pub item: Option<u32>,
    pub received: Time,
    pub app: String,
    pub channel: String,
    pub connector: String,
    pub group: GroupId,
    pub reason: String,
    pub field: String,
    pub attempts: u32,
    pub message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Letters {
    pub letters: Vec<Letter>,
    /// Set if there may be more: give it as `before`.
    pub next: Option<LetterId>,
}

impl UseCase for ListLetters {
    type Response = Letters;
    const ROUTE: Route = Route::read("/dead-letters");

    async fn run(self, caller: &Caller) -> Result<Letters> {
        if self.before.is_some() {
            caller.skip_waiting();
        }
        self.selection.common.check_and_wait(caller).await?;
        let described = |letter: OpenLetter| Letter {
            id: letter.id,
            receipt: letter.id.receipt,
            item: letter.id.item,
            received: Time(letter.id.receipt.received_at()),
            app: caller.ops.app_name(letter.scope.app()),
            channel: letter.scope.channel().into(),
            connector: letter.group.connector.clone(),
            group: letter.group_id(),
            reason: letter.reason().name().into(),
            field: letter.group.field.clone(),
            attempts: letter.attempts,
            message: letter.message,
        };
        let (limit, started) = (self.limit.unwrap_or(MAX_PAGE).min(MAX_PAGE), Instant::now());
        let selection = hookmill_ops::Selection { before: self.before, ..(&self.selection).into() };
        let (mut stream, mut letters) = (caller.ops.letters(&selection, limit + 1).await?, Vec::new());
        while let Some((more, reached)) = stream.step().await? {
            letters.extend(more.into_iter().map(described));
            if letters.len() > limit {
                letters.truncate(limit);
                return Ok(Letters { next: letters.last().map(|letter| letter.id), letters });
            } else if started.elapsed() > patience(self.within) {
                return Ok(Letters { letters, next: Some(reached) });
            }
        }
        Ok(Letters { letters, next: None })
    }
}

/// Count open letters, before replaying or discarding just those
#[derive(Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CountLetters {
    #[command(flatten)]
    #[serde(flatten)]
    pub selection: LetterSelection,
    /// Stop counting after this long
    #[arg(skip)]
    pub within: Option<Span>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LetterCount {
    pub count: u64,
    /// False if the time ran out, so that only the newest letters are counted.
    pub is_complete: bool,
    /// With these two, the same selection has no letter that was not counted.
    pub as_of: Option<AsOf>,
    pub since: Option<Time>,
}

impl UseCase for CountLetters {
    type Response = LetterCount;
    const ROUTE: Route = Route::read("/dead-letters/count");

    async fn run(self, caller: &Caller) -> Result<LetterCount> {
        self.selection.common.check_and_wait(caller).await?;
        let selection = caller.ops.freeze((&self.selection).into()).await?;
        let mut counted = LetterCount {
            count: 0,
            is_complete: true,
            as_of: selection.as_of.clone(),
            since: self.selection.common.since,
        };
        if let Some(count) = caller.ops.count_letters(&selection).await? {
            return Ok(LetterCount { count, ..counted });
        }
        let (started, mut stream) = (Instant::now(), caller.ops.letters(&selection, usize::MAX).await?);
        while let Some((letters, reached)) = stream.step().await? {
            counted.count += letters.len() as u64;
            if started.elapsed() > patience(self.within) {
                return Ok(LetterCount {
                    is_complete: false,
                    since: Some(Time(reached.receipt.received_at())),
                    ..counted
                });
            }
        }
        Ok(counted)
    }
}

/// A request as it was received.
#[derive(Default, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RawRequest {
    /// Without credentials.
    pub headers: IndexMap<String, String>,
    /// Given if it is not POST.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// The sender's own parameters, without credentials.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// Inflated, with U+FFFD for what is not UTF-8.
    pub body: String,
    /// As it was sent.
    pub body_bytes: usize,
    pub is_compressed: bool,
    /// Whether a filter could read it.
    pub is_readable: bool,
    /// What a filter would get, where that is not the body itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub as_json: Option<String>,
}

impl RawRequest {
    pub(crate) fn of(delivery: &Delivery, readable: Option<String>) -> Self {
        let mut headers = IndexMap::<String, String>::new();
        for (name, value) in
            Headers(&delivery.headers).iter().map(|(name, value)| (name, String::from_utf8_lossy(value)))
        {
            headers.entry(name.into()).and_modify(|earlier| *earlier += &format!(", {value}")).or_insert(value.into());
        }
        let body = String::from_utf8_lossy(&hookmill_ops::inflated(delivery).body).into_owned();
        Self {
            headers,
            method: Some(delivery.method.clone()).filter(|method| !method.is_empty()),
            query: Some(delivery.query.clone()).filter(|query| !query.is_empty()),
            body_bytes: delivery.body.len(),
            is_compressed: delivery.inflated_bytes > 0,
            is_readable: readable.is_some(),
            as_json: readable.filter(|json| *json != body),
            body,
        }
    }

    /// Formats the method and query, as in `PUT ?a=b`. Returns None for a POST without a query.
    pub fn method_and_query(&self) -> Option<String> {
        let method = self.method.as_deref().unwrap_or("POST");
        self.query.as_ref().map(|query| format!("{method} ?{query}")).or(self.method.clone())
    }

    pub fn json(&self) -> Option<&str> {
        self.is_readable.then(|| self.as_json.as_deref().unwrap_or(&self.body))
    }
}

/// Show a letter's error, headers and body
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShowLetter {
    pub id: LetterId,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShownLetter {
    pub id: LetterId,
    pub receipt: Receipt,
    pub item: Option<u32>,
    pub state: LetterState,
    pub received: Time,
    pub app: String,
    pub channel: String,
    pub connector: String,
    pub group: Option<GroupId>,
    pub reason: Option<String>,
    pub field: Option<String>,
    pub attempts: Option<u32>,
    pub filter_version: Option<u32>,
    pub message: Option<String>,
    pub location: fault::Location,
    /// Absent once the letter is discarded.
    #[serde(flatten)]
    pub request: Option<RawRequest>,
}

async fn view(caller: &Caller, action: &'static str, id: LetterId) -> Result<LetterDetail> {
    let letter = caller.fresh(Some(id.receipt.app())).await.letter(id).await?;
    if letter.has_body {
        caller
            .record(Action::new(action, letter.id).of(caller.snapshot().app(id.receipt.app()).map(|app| &**app)))
            .await?;
    }
    Ok(letter)
}

impl UseCase for ShowLetter {
    type Response = ShownLetter;
    const ROUTE: Route = Route::read("/dead-letters/{id}");

    async fn run(self, caller: &Caller) -> Result<ShownLetter> {
        let LetterDetail { id, state, error, attempts, group, delivery, has_body, readable_body } =
            view(caller, "dead-letters show", self.id).await?;
        let (snapshot, error) = (caller.snapshot(), error.as_ref());
        let filter_version = error.map(|error| error.filter_version).filter(|version| *version > 0);
        let (name, app) = (&delivery.connector, Some(delivery.app_id));
        let location = error.map(|error| match snapshot.builtin_in_use(name, app) {
            Some(builtin) if builtin.provider().has_filter() => fault::Location::through_filter(error, builtin.source),
            Some(_) => fault::Location::of(error),
            None => {
                let version = [app, None]
                    .into_iter()
                    .find_map(|owner| snapshot.filter(name, owner)?.version(error.filter_version));
                fault::Location::through_filter(error, version.map_or("", |version| &version.source))
            }
        });
        Ok(ShownLetter {
            id,
            receipt: id.receipt,
            item: id.item,
            state,
            received: Time(delivery.received_at),
            app: caller.ops.app_name(delivery.app_id),
            request: has_body.then(|| RawRequest::of(&delivery, readable_body)),
            channel: delivery.channel,
            connector: delivery.connector,
            group,
            reason: error.map(|error| error.reason().name().into()),
            field: error.map(|error| error.field.clone()),
            attempts,
            filter_version,
            message: error.map(|error| error.message.clone()),
            location: location.unwrap_or_default(),
        })
    }
}

/// Get a letter's body, byte for byte
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DownloadLetter {
    pub id: LetterId,
}

impl UseCase for DownloadLetter {
    type Response = Download;
    const ROUTE: Route = Route::read("/dead-letters/{id}/body");

    async fn run(self, caller: &Caller) -> Result<Download> {
        let letter = view(caller, "dead-letters show --body", self.id).await?;
        if !letter.has_body {
            return Err(
                ErrorKind::NotFound.because(format!("the letter {} was discarded, and its body is gone", self.id))
            );
        }
        Ok(Download::of_body(self.id.receipt, letter.delivery))
    }
}

/// Say what a replay would recover; nothing is written
#[derive(Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PreviewLetters {
    #[command(flatten)]
    #[serde(flatten)]
    pub selection: LetterSelection,
    /// A jq filter to try in place of the installed one
    #[arg(skip)]
    #[schemars(extend("format" = "multiline"))]
    pub filter: Option<String>,
    /// Start after this letter
    #[arg(skip)]
    pub before: Option<LetterId>,
    /// Stop after about this many
    #[arg(skip)]
    pub limit: Option<u64>,
    /// Stop after this long
    #[arg(skip)]
    pub within: Option<Span>,
}

impl UseCase for PreviewLetters {
    type Response = Preview;
    const ROUTE: Route = Route::new(Method::POST, "/dead-letters/preview", Role::Operator);

    async fn run(self, caller: &Caller) -> Result<Preview> {
        if self.before.is_some() {
            caller.skip_waiting();
        }
        let app = self.selection.common.check_and_wait(caller).await?;
        // A preview goes into the history, because a filter can copy a whole body into the samples.
        caller.record(Action::new("dead-letters preview", Described(&self.selection)).of(app.as_deref())).await?;
        let selection = hookmill_ops::Selection { before: self.before, ..(&self.selection).into() };
        Ok(caller
            .ops
            .preview(&selection, self.filter.map(Into::into), self.limit.unwrap_or(u64::MAX), patience(self.within))
            .await?)
    }
}
