//! Deliveries in any state. Converting them again is a job.

use std::time::Instant;

use clap::Args;
use hookmill_connectors::{Needle, readable_body};
use hookmill_model::{DeliveryState, Receipt};
use hookmill_ops::{Body, KnownDelivery};
pub use hookmill_ops::{EventDiff, Reconverted};
use hookmill_proto::Delivery;
use http::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::caller::Action;
use crate::events::{Outcome, ShowReceipt};
use crate::letters::{RawRequest, patience};
use crate::selection::Described;
use crate::{Caller, DeliverySelection, Download, ErrorKind, Result, Role, Route, Span, Time, UseCase};

const MAX_PAGE: usize = 5000;
const MAX_STEP: usize = 8192;

/// List deliveries in any state, newest first
#[derive(Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ListDeliveries {
    /// At most this many; by default 50 in a table, and all with --json
    #[arg(long, value_name = "N")]
    #[schemars(description = "At most this many, up to 5,000")]
    pub limit: Option<usize>,
    /// Start after this delivery, for the next page
    #[arg(long, value_name = "RECEIPT")]
    pub before: Option<Receipt>,
    #[command(flatten)]
    #[serde(flatten)]
    pub selection: DeliverySelection,
    /// Stop searching after this long
    #[arg(skip)]
    pub within: Option<Span>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ListedDelivery {
    pub receipt: Receipt,
    pub received_at: Time,
    pub app: String,
    pub channel: String,
    pub connector: String,
    /// Of the filter that converted it.
    pub version: Option<u32>,
    pub state: DeliveryState,
    pub events: usize,
    pub dead_letters: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Deliveries {
    pub deliveries: Vec<ListedDelivery>,
    /// Set if there may be more: give it as `before`.
    pub next: Option<Receipt>,
    /// Set if the selection reaches past the archive: the time before which only dead letters have their bodies.
    pub archive_since: Option<Time>,
}

/// Returns the time at which the archive starts, if the selection reaches further back than that.
async fn passed_archive(caller: &Caller, selection: &DeliverySelection) -> Result<Option<Time>> {
    let start = hookmill_ops::Selection::from(&selection.common).times().start;
    Ok(caller.ops.archive_since().await?.filter(|since| start < *since).map(Time))
}

impl UseCase for ListDeliveries {
    type Response = Deliveries;
    const ROUTE: Route = Route::read("/deliveries");

    async fn run(self, caller: &Caller) -> Result<Deliveries> {
        if self.before.is_some() || self.selection.state == Some(DeliveryState::Pending) {
            caller.skip_waiting();
        }
        self.selection.common.check_and_wait(caller).await?;
        let listed = |KnownDelivery { scope, receipt, delivery_status, .. }| ListedDelivery {
            receipt,
            received_at: Time(Receipt::received_at(&receipt)),
            app: caller.ops.app_name(scope.app()),
            channel: scope.channel().into(),
            version: Some(delivery_status.filter_version).filter(|version| *version > 0),
            state: delivery_status.state(),
            events: delivery_status.stored.len(),
            dead_letters: delivery_status.dead.len(),
            connector: delivery_status.connector,
        };
        let (limit, started, needle) = (
            self.limit.unwrap_or(MAX_PAGE).clamp(1, MAX_PAGE),
            Instant::now(),
            self.selection.common.contains.as_deref().map(Needle::new),
        );
        let mut stream = caller.ops.deliveries(&(&self.selection).into(), true, self.before).await?;
        let mut found = Deliveries {
            deliveries: Vec::new(),
            next: None,
            archive_since: passed_archive(caller, &self.selection).await?,
        };
        let mut step = limit + 1;
        while found.next.is_none()
            && let Some(mut page) = stream.step(step).await?
        {
            if let Some(needle) = &needle {
                let mut bodies = caller.ops.bodies(std::mem::take(&mut page)).await?;
                while let Some(read) = bodies.next().await? {
                    page.extend(read.into_iter().filter(|(_, body)| body.holds(needle)).map(|(known, _)| known));
                }
                page.sort_by_key(|known| std::cmp::Reverse(known.receipt));
            }
            found.deliveries.extend(page.into_iter().map(listed));
            if found.deliveries.len() > limit {
                found.deliveries.truncate(limit);
                found.next = found.deliveries.last().map(|last| last.receipt);
            } else if started.elapsed() > patience(self.within) {
                found.next = stream.reached;
            }
            step = MAX_STEP.min(step * 8);
        }
        Ok(found)
    }
}

/// Show a delivery's headers and body, its key, and what it became
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShowDelivery {
    pub receipt: Receipt,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShownDelivery {
    pub receipt: Receipt,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// Of the filter that converted it.
    pub version: Option<u32>,
    pub key_id: Option<String>,
    /// Whether its signature was checked.
    pub verified: Option<bool>,
    /// Why the body is missing, or is not as it was sent.
    pub remark: Option<String>,
    #[serde(flatten)]
    pub request: Option<RawRequest>,
}

/// Returns a delivery's filter version, its record if that can be shown, and a remark about the body.
async fn view(
    caller: &Caller,
    action: &'static str,
    receipt: Receipt,
) -> Result<(u32, Option<Box<Delivery>>, Option<&'static str>)> {
    let found = caller.fresh(Some(receipt.app())).await.delivery(receipt).await?;
    let (known, body) = found.ok_or_else(|| {
        ErrorKind::NotFound
            .because("no delivery has this receipt: it is mistyped, or its data was deleted or has expired")
    })?;
    let (delivery, remark) = match body {
        Body::Kept(delivery, withheld) => {
            caller
                .record(Action::new(action, receipt).of(caller.snapshot().app(receipt.app()).map(|app| &**app)))
                .await?;
            (Some(delivery), withheld.first().map(|_| "items that were discarded or erased are shown as {}"))
        }
        Body::Withheld => (None, Some("its body was discarded or erased")),
        Body::OlderThanArchive => {
            (None, Some("its body is older than the archive (--keep-deliveries), or from before a restore"))
        }
    };
    Ok((known.delivery_status.filter_version, delivery, remark))
}

impl UseCase for ShowDelivery {
    type Response = ShownDelivery;
    const ROUTE: Route = Route::read("/deliveries/{receipt}");

    async fn run(self, caller: &Caller) -> Result<ShownDelivery> {
        let Self { receipt } = self;
        let (version, delivery, remark) = view(caller, "deliveries show", receipt).await?;
        Ok(ShownDelivery {
            receipt,
            outcome: caller.call(ShowReceipt { receipt }).await?,
            version: Some(version).filter(|version| *version > 0),
            key_id: delivery.as_ref().map(|it| it.key_id.clone()).filter(|id| !id.is_empty()),
            verified: delivery.as_ref().map(|it| it.verified),
            remark: remark.map(String::from),
            request: delivery.map(|it| RawRequest::of(&it, readable_body(&it))),
        })
    }
}

/// Get a delivery's body, byte for byte
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DownloadDelivery {
    pub receipt: Receipt,
}

impl UseCase for DownloadDelivery {
    type Response = Download;
    const ROUTE: Route = Route::read("/deliveries/{receipt}/body");

    async fn run(self, caller: &Caller) -> Result<Download> {
        let (_, delivery, remark) = view(caller, "deliveries show --body", self.receipt).await?;
        Ok(Download::of_body(
            self.receipt,
            *delivery.ok_or_else(|| ErrorKind::NotFound.because(remark.unwrap_or_default()))?,
        ))
    }
}

/// Say what converting deliveries again would change; nothing is written
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PreviewDeliveries {
    #[serde(flatten)]
    pub selection: DeliverySelection,
    /// A jq filter to try in place of the installed one
    #[schemars(extend("format" = "multiline"))]
    pub filter: Option<String>,
    /// Start after this delivery, which is `reached` of the preview before
    pub before: Option<Receipt>,
    /// Stop after about this many
    pub limit: Option<u64>,
    /// Stop after this long
    pub within: Option<Span>,
}

impl UseCase for PreviewDeliveries {
    type Response = Reconverted;
    const ROUTE: Route = Route::new(Method::POST, "/deliveries/preview", Role::Operator);

    async fn run(self, caller: &Caller) -> Result<Reconverted> {
        if self.before.is_some() {
            caller.skip_waiting();
        }
        let app = self.selection.common.check_and_wait(caller).await?;
        // A preview goes into the history, because a filter can copy a whole body into the diffs.
        caller.record(Action::new("deliveries preview", Described(&self.selection)).of(app.as_deref())).await?;
        let (selection, most) = ((&self.selection).into(), self.limit.unwrap_or(u64::MAX));
        Ok(caller
            .ops
            .preview_deliveries(&selection, self.filter.map(Into::into), self.before, most, patience(self.within))
            .await?)
    }
}
