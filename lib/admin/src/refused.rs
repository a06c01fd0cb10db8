//! Deliveries that had a valid key and failed only their signature. Nothing comes of one unless it is admitted.

use clap::Args;
use hookmill_catalog::Erasure;
use hookmill_connectors::{Needle, Redacted, readable_body, redact};
use hookmill_http::{Budget, Cause, Content, HELD, KeptRequest};
use hookmill_model::{LetterId, Receipt, Scope};
use hookmill_ops::Ops;
use hookmill_proto::{Delivery, Purpose, Refused};
use hookmill_queue::{Outgoing, PublishMode, Topic};
use hookmill_store::{BodyRow, BodyScan, KEEP_REFUSED_MS};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::caller::Action;

use crate::letters::RawRequest;
use crate::{Caller, Download, ErrorKind, Result, Role, Route, Selection, Time, UseCase};

const MAX_PAGE: usize = 5000;
const STEP_DELIVERIES: usize = 512;
const STEP_BYTES: usize = 4 << 20;

struct Kept {
    receipt: Receipt,
    row: BodyRow,
    refused: Refused,
}

/// Reads the selected refused requests of one channel, newest first.
struct Reader<'a> {
    ops: &'a Ops,
    budget: &'a Budget,
    selection: &'a hookmill_ops::Selection,
    scan: BodyScan,
    rows: std::vec::IntoIter<(Receipt, BodyRow)>,
}

impl<'a> Reader<'a> {
    fn new(ops: &'a Ops, budget: &'a Budget, selection: &'a hookmill_ops::Selection, scope: Scope) -> Self {
        let (mut times, now) = (selection.times(), Time::now().0);
        times.start = times.start.max(now - KEEP_REFUSED_MS).max(ops.snapshot().retention(scope.app()).kept_since(now));
        Self { ops, budget, selection, scan: ops.store().scan_refused(scope, times), rows: Default::default() }
    }

    async fn next(&mut self) -> Result<Option<Kept>> {
        loop {
            let Some((receipt, row)) = self.rows.next() else {
                let Some(rows) = self.scan.round().await? else { return Ok(None) };
                self.rows = rows.into_iter();
                continue;
            };
            let kept = Kept { receipt, refused: self.ops.store().refused(row.clone()).await?, row };
            let is_selected = self.selection.allows(receipt, &kept.refused.connector)
                && match &self.selection.contains {
                    Some(text) => Needle::new(text).is_in(&self.unchecked(&kept, false).await?, 0, &[None])[0],
                    None => true,
                };
            if is_selected {
                return Ok(Some(kept));
            }
        }
    }

    async fn open(&self, kept: &Kept) -> Result<KeptRequest> {
        let opened = KeptRequest::open(&kept.refused, kept.receipt, self.ops.catalog().keyring(), self.budget).await;
        opened.map_err(|problem| ErrorKind::Unavailable.because(problem))
    }

    /// Builds the delivery that a gateway would have kept without checking the signature, with credentials removed.
    async fn unchecked(&self, kept: &Kept, keeps_handshakes: bool) -> Result<Delivery> {
        let (request, snapshot) = (self.open(kept).await?, self.ops.snapshot());
        let provider = snapshot.provider(&kept.refused.connector, Some(kept.receipt.app()));
        Ok(request.sent().unchecked(provider, keeps_handshakes).unwrap_or_default())
    }

    /// Checks the request again with its key and that key's successor. Returns None if neither exists.
    async fn checked(&self, kept: &Kept) -> Result<Option<std::result::Result<Content, Cause>>> {
        let (snapshot, Refused { key_id, sender, connector, .. }) = (self.ops.snapshot(), &kept.refused);
        let keys = snapshot.keys();
        let successor =
            keys.iter().rfind(|key| key.app == kept.receipt.app() && !sender.is_empty() && key.sender == *sender);
        let request = self.open(kept).await?;
        let mut first_refusal = None;
        for key in [keys.iter().find(|key| key.id == *key_id), successor].into_iter().flatten() {
            match request.sent().checked(&snapshot, key, connector, Time::now().0).await {
                Ok(content) => return Ok(Some(Ok(content))),
                Err(cause) => first_refusal = first_refusal.or(Some(cause)),
            }
        }
        Ok(first_refusal.map(Err))
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Admitted {
    pub admitted: u64,
    pub still_refused: u64,
}

/// Publishes the selected requests that now pass their check. A request published twice keeps its receipt, and so
/// counts once.
pub(crate) async fn admit(
    ops: &Ops,
    budget: &Budget,
    selection: &hookmill_ops::Selection,
    mut counts: Admitted,
    report: impl Fn(Admitted),
) -> Result<Admitted> {
    let scopes = ops.selected_scopes(selection)?;
    ops.refresh_catalog().await?;
    for &scope in &scopes {
        let (mut reader, mut records, mut rows, mut bytes) =
            (Reader::new(ops, budget, selection, scope), Vec::new(), Vec::new(), 0);
        let mut has_more = true;
        while has_more {
            match reader.next().await? {
                Some(kept) => match reader.checked(&kept).await? {
                    Some(Ok(Content::Delivery(delivery, _))) => {
                        let (receipt, channel) = (kept.receipt.as_bytes().to_vec().into(), scope.channel().into());
                        let delivery = Delivery {
                            receipt,
                            channel,
                            purpose: Purpose::Spooled.into(),
                            generation: Some(scope.generation()),
                            ..delivery
                        };
                        bytes += delivery.body.len();
                        records.push(Outgoing::new(Topic::Deliveries, kept.receipt.partition(), &delivery));
                        rows.push(kept.row);
                    }
                    Some(Ok(Content::Handshake(_))) => rows.push(kept.row),
                    Some(Ok(Content::Held(_))) => {}
                    Some(Err(Cause::Signature(error))) if error.name() != kept.refused.reason => {
                        counts.still_refused += 1;
                        ops.store()
                            .keep_refused(
                                scope,
                                kept.receipt,
                                &Refused { reason: error.name().into(), message: error.to_string(), ..kept.refused },
                            )
                            .await?;
                    }
                    Some(Err(_)) | None => counts.still_refused += 1,
                },
                None => has_more = false,
            }
            if !has_more || rows.len() >= STEP_DELIVERIES || bytes >= STEP_BYTES {
                (counts.admitted, bytes) = (counts.admitted + records.len() as u64, 0);
                ops.queue().publish(std::mem::take(&mut records), PublishMode::Bulk).await?;
                ops.store().remove_refused(&std::mem::take(&mut rows)).await?;
                report(counts);
            }
        }
    }
    ops.await_stored(Vec::from_iter(scopes.iter().map(Scope::app))).await?;
    Ok(counts)
}

/// Erases the refused requests that contain an erased id, and returns their number. They are removed whole, since a
/// redacted request could never pass its signature check.
pub(crate) async fn erase(ops: &Ops, budget: &Budget, erasure: &Erasure, writes: bool) -> Result<u64> {
    let (all, mut rows) = (hookmill_ops::Selection::default(), Vec::new());
    for scope in Vec::from_iter(ops.snapshot().app_by_id(erasure.app)?.scopes()) {
        let mut reader = Reader::new(ops, budget, &all, scope);
        while let Some(kept) = reader.next().await? {
            if !matches!(
                redact(&reader.unchecked(&kept, true).await?, 0, &[], &|text| erasure.has(text)),
                Redacted::Nothing
            ) {
                rows.push(kept.row);
            }
        }
    }
    if writes {
        ops.store().remove_refused(&rows).await?;
    }
    Ok(rows.len() as u64)
}

/// List the deliveries of the last 3 days that had a valid key and failed their signature, newest first
#[derive(Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ListRefused {
    /// At most this many; by default 50 in a table, and all with --json
    #[arg(long, value_name = "N")]
    #[schemars(description = "At most this many, up to 5,000")]
    pub limit: Option<usize>,
    /// Start after this one, for the next page
    #[arg(long, value_name = "ID")]
    pub before: Option<Receipt>,
    #[command(flatten)]
    #[serde(flatten)]
    pub selection: Selection,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RefusedDelivery {
    /// It becomes its receipt, if it is admitted.
    pub id: Receipt,
    pub received_at: Time,
    pub app: String,
    pub channel: String,
    pub connector: String,
    pub key_id: String,
    pub reason: String,
    pub message: String,
}

impl RefusedDelivery {
    fn of(caller: &Caller, scope: Scope, Kept { receipt, refused, .. }: Kept) -> Self {
        let Refused { connector, key_id, reason, message, .. } = refused;
        Self {
            id: receipt,
            received_at: Time(receipt.received_at()),
            app: caller.ops.app_name(scope.app()),
            channel: scope.channel().into(),
            connector,
            key_id,
            reason,
            message,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RefusedPage {
    pub refused: Vec<RefusedDelivery>,
    /// Set if there are more: give it as `before`.
    pub next: Option<Receipt>,
}

impl UseCase for ListRefused {
    type Response = RefusedPage;
    const ROUTE: Route = Route::read("/refused");

    async fn run(self, caller: &Caller) -> Result<RefusedPage> {
        caller.skip_waiting();
        self.selection.check_and_wait(caller).await?;
        let (mut selection, limit) =
            (hookmill_ops::Selection::from(&self.selection), self.limit.unwrap_or(MAX_PAGE).clamp(1, MAX_PAGE));
        selection.until = self.before.map(|before| before.received_at() + 1).into_iter().chain(selection.until).min();
        let mut refused = Vec::new();
        for scope in caller.ops.selected_scopes(&selection)? {
            let (mut reader, enough) =
                (Reader::new(&caller.ops, &caller.admin.settings.budget, &selection, scope), refused.len() + limit + 1);
            while refused.len() < enough
                && let Some(kept) = reader.next().await?
            {
                refused.extend(
                    self.before
                        .is_none_or(|before| kept.receipt < before)
                        .then(|| RefusedDelivery::of(caller, scope, kept)),
                );
            }
            refused.sort_by_key(|it| std::cmp::Reverse(it.id));
            refused.truncate(limit + 1);
        }
        let next = refused.split_off(limit.min(refused.len())).first().and(refused.last()).map(|last| last.id);
        Ok(RefusedPage { refused, next })
    }
}

async fn view(caller: &Caller, action: &'static str, id: Receipt) -> Result<(RefusedDelivery, Delivery)> {
    let selection = hookmill_ops::Selection { ids: vec![LetterId { receipt: id, item: None }], ..Default::default() };
    let app = caller.snapshot().app(id.app()).cloned();
    for scope in Vec::from_iter(app.iter().flat_map(|app| app.scopes())) {
        let mut reader = Reader::new(&caller.ops, &caller.admin.settings.budget, &selection, scope);
        if let Some(kept) = reader.next().await? {
            let is_held = kept.refused.reason == HELD;
            if is_held && caller.principal.role < Role::Admin {
                return Err(ErrorKind::Forbidden.because("this handshake holds a secret, so it needs the role admin"));
            }
            caller.record(Action::new(action, id).of(app.as_deref())).await?;
            let delivery = reader.unchecked(&kept, is_held).await?;
            return Ok((RefusedDelivery::of(caller, scope, kept), delivery));
        }
    }
    Err(ErrorKind::NotFound
        .because("there is no such refused delivery: it was admitted or erased, or is older than 3 days"))
}

/// Show a refused delivery's headers and body
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShowRefused {
    pub id: Receipt,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShownRefused {
    #[serde(flatten)]
    pub refused: RefusedDelivery,
    #[serde(flatten)]
    pub request: RawRequest,
}

impl UseCase for ShowRefused {
    type Response = ShownRefused;
    const ROUTE: Route = Route::read("/refused/{id}");

    async fn run(self, caller: &Caller) -> Result<ShownRefused> {
        let (refused, delivery) = view(caller, "refused show", self.id).await?;
        Ok(ShownRefused { refused, request: RawRequest::of(&delivery, readable_body(&delivery)) })
    }
}

/// Get a refused delivery's body, byte for byte
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DownloadRefused {
    pub id: Receipt,
}

impl UseCase for DownloadRefused {
    type Response = Download;
    const ROUTE: Route = Route::read("/refused/{id}/body");

    async fn run(self, caller: &Caller) -> Result<Download> {
        Ok(Download::of_body(self.id, view(caller, "refused show --body", self.id).await?.1))
    }
}
