//! Deliveries in any state. The store's receipts are their index, and the deliveries topic is the archive of their
//! bodies.

mod archive;
mod pending;
mod reconvert;
mod reconverted;

use std::collections::VecDeque;
use std::ops::Range;

use hookmill_model::{DeliveryState, DeliveryStatus, EventTime, History, Millis, Receipt, Scope};
use hookmill_store::ReceiptScan;

pub use self::archive::{ArchiveSize, Body};
pub use self::reconvert::{EventDiff, Reconverted};
pub(crate) use self::reconvert::{Mode, Reconverter};
use crate::{Ops, Result, Selection};

/// Selects the deliveries that meet every condition given.
#[derive(Clone, Debug, Default)]
pub struct DeliverySelection {
    pub common: Selection,
    pub state: Option<DeliveryState>,
    /// The version of the filter that last converted the delivery, or 0 for no filter.
    pub version: Option<u32>,
    /// Also selects deliveries that have been reconverted, whatever their state and version are now.
    pub or_reconverted: bool,
}

/// A delivery's status and position on the topic, without its body.
#[derive(Clone, Debug)]
pub struct KnownDelivery {
    pub scope: Scope,
    pub receipt: Receipt,
    pub delivery_status: DeliveryStatus,
    /// The offset on the deliveries topic. It is negative for a delivery restored from a backup.
    offset: i64,
}

impl KnownDelivery {
    fn of(scope: Scope, receipt: Receipt, history: &History) -> Option<Self> {
        Some(Self {
            scope,
            receipt,
            delivery_status: history.delivery_status(),
            offset: history.outcomes.first()?.offset,
        })
    }
}

impl Selection {
    /// The times of receipt that the conditions allow.
    pub fn times(&self) -> Range<Millis> {
        let named = || self.ids.iter().map(|id| id.receipt.received_at());
        let end =
            self.until.into_iter().chain(named().max().map(|last| last + 1)).fold(*EventTime::RANGE.end(), Millis::min);
        self.since.max(named().min()).unwrap_or(0)..end
    }

    /// Whether a delivery meets the conditions on time, connector and id, which need no body.
    pub fn allows(&self, receipt: Receipt, connector: &str) -> bool {
        self.times().contains(&receipt.received_at())
            && self.connector.as_deref().is_none_or(|wanted| wanted == connector)
            && (self.ids.is_empty() || self.ids.iter().any(|id| id.receipt == receipt))
    }
}

/// The selected deliveries in order of time. The `contains` condition is not applied: it is left to the caller, which
/// reads the bodies.
pub struct DeliveryStream {
    ops: Ops,
    selection: DeliverySelection,
    scan: Option<ReceiptScan>,
    read: VecDeque<KnownDelivery>,
    newest_first: bool,
    /// The last receipt examined, from which a later stream can resume.
    pub reached: Option<Receipt>,
}

impl DeliveryStream {
    /// Examines up to `most` more deliveries and returns the selected ones, which may be none. Returns None at the end.
    pub async fn step(&mut self, most: usize) -> Result<Option<Vec<KnownDelivery>>> {
        while self.read.len() < most
            && let Some(scan) = &mut self.scan
        {
            match scan.round().await? {
                Some(found) => self.read.extend(
                    found.iter().filter_map(|(scope, receipt, history)| KnownDelivery::of(*scope, *receipt, history)),
                ),
                None => self.scan = None,
            }
        }
        if self.read.is_empty() {
            return Ok(None);
        }
        let (DeliverySelection { common, state, version, or_reconverted }, snapshot) =
            (&self.selection, self.ops.snapshot());
        let mut page = Vec::new();
        for known in self.read.drain(..most.min(self.read.len())) {
            let KnownDelivery { receipt, ref delivery_status, .. } = known;
            if self.reached.is_none_or(|reached| if self.newest_first { receipt < reached } else { receipt > reached })
            {
                self.reached = Some(receipt);
                let is_selected = !delivery_status.is_for_a_destination()
                    && common.allows(receipt, &delivery_status.connector)
                    && (*or_reconverted && delivery_status.was_reconverted
                        || state.is_none_or(|state| state == delivery_status.state())
                            && version.is_none_or(|version| version == delivery_status.filter_version))
                    && snapshot.app(receipt.app()).is_some_and(|app| self.ops.is_kept(app, receipt, delivery_status));
                page.extend(is_selected.then_some(known));
            }
        }
        Ok(Some(page))
    }
}

impl Ops {
    pub fn selected_scopes(&self, selection: &Selection) -> Result<Vec<Scope>> {
        let snapshot = self.snapshot();
        Ok(match &selection.app {
            Some(app) => snapshot.find_app(app)?.scopes().collect(),
            None => snapshot.apps().flat_map(|app| app.scopes()).collect(),
        })
    }

    /// Streams the selected deliveries, resuming after the receipt `reached`.
    pub async fn deliveries(
        &self,
        selection: &DeliverySelection,
        newest_first: bool,
        reached: Option<Receipt>,
    ) -> Result<DeliveryStream> {
        let (scopes, mut times) = (self.selected_scopes(&selection.common)?, selection.common.times());
        match reached.map(|receipt| receipt.received_at()) {
            Some(time) if newest_first => times.end = times.end.min(time + 1),
            Some(time) => times.start = times.start.max(time),
            None => {}
        }
        let named = selection.common.ids.iter().map(|id| id.receipt);
        let keys = Vec::from_iter(named.flat_map(|receipt| {
            scopes.iter().filter(move |scope| scope.app() == receipt.app()).map(move |scope| (*scope, receipt))
        }));
        let (mut read, mut scan) = (self.known_deliveries(&keys).await?, None);
        if selection.state == Some(DeliveryState::Pending) {
            read = self.pending_deliveries(&scopes, &selection.common).await?;
        } else if selection.common.ids.is_empty() {
            scan = Some(self.store.scan_receipts(&scopes, times, newest_first));
        }
        read.sort_by(|a, b| if newest_first { b.receipt.cmp(&a.receipt) } else { a.receipt.cmp(&b.receipt) });
        Ok(DeliveryStream {
            ops: self.clone(),
            selection: selection.clone(),
            scan,
            read: read.into(),
            newest_first,
            reached,
        })
    }

    pub(crate) async fn known_deliveries(&self, keys: &[(Scope, Receipt)]) -> Result<Vec<KnownDelivery>> {
        let histories = self.store.histories(keys).await?;
        Ok(keys
            .iter()
            .zip(&histories)
            .filter_map(|((scope, receipt), history)| KnownDelivery::of(*scope, *receipt, history))
            .collect())
    }

    /// One delivery, even if it has no outcome yet.
    pub async fn delivery(&self, receipt: Receipt) -> Result<Option<(KnownDelivery, Body)>> {
        let common = Selection { ids: vec![hookmill_model::LetterId { receipt, item: None }], ..Selection::default() };
        // The store is checked twice, because the delivery may get its outcome while the topic is searched.
        for state in [None, Some(DeliveryState::Pending), None] {
            let selection = DeliverySelection { common: common.clone(), state, ..DeliverySelection::default() };
            if let Some(page) =
                self.deliveries(&selection, true, None).await?.step(1).await?.filter(|page| !page.is_empty())
            {
                return Ok(self.bodies(page).await?.next().await?.and_then(|mut bodies| bodies.pop()));
            }
        }
        Ok(None)
    }
}
