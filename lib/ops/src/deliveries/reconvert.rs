//! Reconverting deliveries with their current connectors, or previewing what that would change.
//!
//! A reconvert publishes the changes to events, and then a record that gives the delivery its new outcome. Both follow
//! from what is stored, so it is safe to interrupt, to repeat and to run twice at once.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use hookmill_catalog::Snapshot;
use hookmill_connectors::{Conversion, Needle, builtin, check_connector};
use hookmill_model::reconvert::{Plan, Step};
use hookmill_model::{Receipt, Scope, event};
use hookmill_proto::{Change, Delivery, Purpose};
use hookmill_queue::{Outgoing, PublishMode, Topic};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::reconverted::{Lookups, ReconvertedDelivery};
use super::{Body, DeliverySelection, KnownDelivery};
use crate::conversions::Conversions;
use crate::letters::add_cause;
use crate::{Ops, OpsError, Result, StillFailing};

/// Pages are large because each one opens a new reader of the topic.
const PAGE_DELIVERIES: usize = 16_384;
const IDS_PER_READ: usize = 2048;
const MAX_DIFFS: usize = 5;
const MAX_DIFF_BYTES: usize = 4000;
/// A reconvert waits while the sinks have more than this to do, so that live deliveries wait little behind it.
const MAX_SINK_BACKLOG: u64 = 16_384;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EventDiff {
    pub receipt: Receipt,
    /// Between the event before and after, as a unified diff.
    pub diff: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Reconverted {
    /// The sum of `changed` and `unchanged`.
    pub deliveries: u64,
    pub changed: u64,
    pub unchanged: u64,
    /// Those of `changed` that get a new dead letter, and those that give nothing any more.
    pub dead: u64,
    pub ignored: u64,
    /// Selected, but their body or their connector is gone.
    pub skipped: u64,
    /// Only in a preview: some changed events, and why deliveries die.
    pub diffs: Vec<EventDiff>,
    pub causes: Vec<StillFailing>,
    /// Set if there may be more deliveries: the last that is counted here.
    pub reached: Option<Receipt>,
    /// Whether some delivery gave up an id, and whether some found its id taken.
    has_freed_ids: bool,
    has_copies: bool,
}

impl Reconverted {
    /// Merges in the preview of the next page.
    pub fn extend(&mut self, later: Self) {
        (self.deliveries, self.changed, self.unchanged) =
            (self.deliveries + later.deliveries, self.changed + later.changed, self.unchanged + later.unchanged);
        (self.dead, self.ignored, self.skipped, self.reached) =
            (self.dead + later.dead, self.ignored + later.ignored, self.skipped + later.skipped, later.reached);
        self.diffs.extend(later.diffs.into_iter().take(MAX_DIFFS - self.diffs.len()));
        later.causes.into_iter().for_each(|cause| add_cause(&mut self.causes, cause));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Preview,
    Write,
    /// Like `Write`, but always publishes an outcome, so a letter that fails again counts another attempt.
    Replay,
}

pub(crate) struct Reconverter {
    ops: Ops,
    mode: Mode,
    candidate: Option<Arc<str>>,
    needle: Option<Needle>,
    conversions: Conversions,
    counts: Reconverted,
}

fn diff(before: Option<&[u8]>, after: Option<&[u8]>) -> String {
    let lines = |json: Option<&[u8]>| {
        json.map(|json| hookmill_model::json::indented(&String::from_utf8_lossy(json)) + "\n").unwrap_or_default()
    };
    let (before, after) = (lines(before), lines(after));
    let diff = similar::TextDiff::configure()
        .timeout(Duration::from_millis(100))
        .diff_lines(&before, &after)
        .unified_diff()
        .to_string();
    diff[..diff.floor_char_boundary(MAX_DIFF_BYTES)].to_owned()
}

impl Reconverter {
    pub(crate) fn new(ops: &Ops, mode: Mode, contains: Option<&str>) -> Result<Self> {
        let snapshot = ops.snapshot();
        if snapshot.is_upgrading() {
            return Err(OpsError::Invalid("an upgrade is under way: run `hookmill migrate --finish` first".into()));
        }
        Ok(Self {
            ops: ops.clone(),
            mode,
            candidate: None,
            needle: contains.map(Needle::new),
            conversions: Conversions::new(&snapshot),
            counts: Reconverted::default(),
        })
    }

    /// Tags the delivery as a gateway would now, and returns it with its filter's source. Returns None if its connector
    /// no longer exists.
    fn retagged(
        &self,
        mut delivery: Delivery,
        scope: Scope,
        snapshot: &Snapshot,
    ) -> Option<(Delivery, Option<Arc<str>>)> {
        snapshot.name_filter(&mut delivery);
        let filter = self.candidate.clone().or_else(|| Some(snapshot.filter_of(&delivery)?.1.source.clone()));
        let delivery = Delivery {
            format: snapshot.record_format(),
            revision: snapshot.revision,
            purpose: Purpose::First.into(),
            generation: Some(scope.generation()),
            filter_version: if self.candidate.is_some() { 0 } else { delivery.filter_version },
            replayed_at: 0,
            was_deferred: false,
            is_erasure: false,
            ..delivery
        };
        (filter.is_some() || builtin(&delivery.connector).is_some()).then_some((delivery, filter))
    }

    pub(crate) async fn run(&mut self, page: Vec<KnownDelivery>) -> Result<()> {
        let mut bodies = self.ops.bodies(page).await?;
        while let Some(found) = bodies.next().await? {
            let (snapshot, mut jobs, mut about) = (self.ops.snapshot(), Vec::new(), Vec::new());
            for (known, body) in
                found.into_iter().filter(|(_, body)| self.needle.as_ref().is_none_or(|needle| body.holds(needle)))
            {
                if let Body::Kept(delivery, withheld) = body
                    && let Some(job) = self.retagged(*delivery, known.scope, &snapshot)
                {
                    jobs.push(job);
                    about.push((known, withheld));
                } else {
                    self.counts.skipped += 1;
                }
            }
            let (mut jobs, mut about) = (jobs.into(), about.into_iter());
            while let Some(done) = self.conversions.step(&mut jobs).await? {
                let reconverted = |((delivery, mut conversion), (known, withheld)): (
                    (Delivery, Conversion),
                    (KnownDelivery, Vec<u32>),
                )| {
                    conversion.events.retain(|event| withheld.binary_search(&event.item).is_err());
                    conversion
                        .errors
                        .retain(|error| error.item.is_none_or(|item| withheld.binary_search(&item).is_err()));
                    ReconvertedDelivery { known, delivery, withheld, conversion }
                };
                self.apply_step(done.into_iter().zip(about.by_ref()).map(reconverted).collect()).await?;
            }
        }
        Ok(())
    }

    async fn look_up(&self, step: &[ReconvertedDelivery]) -> Result<Lookups> {
        let ids = step.iter().flat_map(|reconverted| {
            let new =
                reconverted.conversion.events.iter().filter(|new| !new.event.has_unique_id).map(|new| new.id.clone());
            reconverted.old_ids().map(|(_, id)| id).chain(new).map(|id| (reconverted.known.scope, id))
        });
        let mut lookups = Lookups::default();
        for ids in Vec::from_iter(HashSet::from_iter(ids)).chunks(IDS_PER_READ) {
            for ((scope, id), found) in ids.iter().zip(self.ops.store.look_up(ids).await?) {
                if found.id != *id {
                    lookups.insert((*scope, found.id.clone()), found.clone());
                }
                lookups.insert((*scope, id.clone()), found);
            }
        }
        Ok(lookups)
    }

    /// Counts what changes, and publishes it unless this is a preview.
    async fn apply_step(&mut self, step: Vec<ReconvertedDelivery>) -> Result<()> {
        let (lookups, now, partitions) =
            (self.look_up(&step).await?, self.ops.clock.now(), self.ops.queue.partitions());
        let (mut changes, mut outcomes, snapshot) = (Vec::new(), Vec::new(), self.ops.snapshot());
        for mut reconverted in step {
            reconverted.leave_out_erased(&snapshot, &lookups);
            let (Plan { ids, steps, has_copies }, KnownDelivery { scope, receipt, delivery_status, .. }) =
                (reconverted.plan(&lookups), &reconverted.known);
            let (known_changes, receipt) = (changes.len(), *receipt);
            for step in &steps {
                let change = reconverted.change(step, now);
                let before = match lookups.get(&(*scope, change.id.clone())).and_then(|found| found.event.as_ref()) {
                    Some(row) => Some(self.ops.store.event_json(row).await?),
                    None => None,
                };
                let after = (change.event.change() != Change::Delete).then(|| event::to_json(&change.event));
                if before.as_deref() != after.as_deref()
                    && self.mode == Mode::Preview
                    && self.counts.diffs.len() < MAX_DIFFS
                {
                    self.counts.diffs.push(EventDiff { receipt, diff: diff(before.as_deref(), after.as_deref()) });
                }
                if after.is_none() || before.as_deref() != after.as_deref() {
                    changes.push(change);
                }
            }
            self.counts.has_freed_ids |= steps.iter().any(|step| matches!(step, Step::Retract(_)));
            self.counts.has_copies |= has_copies;
            let errors = &reconverted.conversion.errors;
            let dies = errors.iter().any(|error| {
                delivery_status
                    .dead
                    .get(&error.item)
                    .is_none_or(|dead| (dead.error.reason, &dead.error.field) != (error.reason, &error.field))
            });
            let has_same_ids = reconverted
                .old_ids()
                .map(|(item, id)| (item, &lookups[&(*scope, id)].id))
                .eq(ids.iter().map(|(item, id)| (*item, id)));
            let is_changed =
                changes.len() > known_changes || !has_same_ids || dies || errors.len() != delivery_status.dead.len();
            self.counts.deliveries += 1;
            *if is_changed { &mut self.counts.changed } else { &mut self.counts.unchanged } += 1;
            self.counts.dead += u64::from(dies);
            self.counts.ignored +=
                u64::from(is_changed && errors.is_empty() && reconverted.conversion.events.is_empty());
            if self.mode == Mode::Preview {
                errors.iter().filter(|_| dies).for_each(|error| {
                    add_cause(&mut self.counts.causes, StillFailing::of(&reconverted.delivery, error.clone()))
                });
            } else if is_changed || self.mode == Mode::Replay {
                outcomes.push(Outgoing::new(
                    Topic::Deliveries,
                    receipt.partition_among(partitions),
                    &reconverted.into_record(ids, now),
                ));
            }
        }
        if !outcomes.is_empty() {
            self.ops.pace_by_sink(MAX_SINK_BACKLOG).await?;
            self.ops
                .queue
                .publish(changes.into_iter().map(|change| change.into_record(partitions)).collect(), PublishMode::Bulk)
                .await?;
            self.ops.queue.publish(outcomes, PublishMode::Bulk).await?;
        }
        Ok(())
    }
}

impl Ops {
    /// Narrows the selection to the times that the archive still covers, unless it lists deliveries by id.
    async fn archived(&self, selection: &DeliverySelection) -> Result<DeliverySelection> {
        let mut selection = selection.clone();
        if selection.state == Some(hookmill_model::DeliveryState::Pending) {
            return Err(OpsError::Invalid("a pending delivery has yet to be converted for the first time".into()));
        } else if selection.common.ids.is_empty() {
            selection.common.since = selection.common.since.max(self.archive_since().await?);
        }
        Ok(selection)
    }

    /// Previews a reconvert of the newest selected deliveries before `before`, with the filter `candidate` or else
    /// their current connectors. It stops after about `most` deliveries, or once `patience` has elapsed.
    pub async fn preview_deliveries(
        &self,
        selection: &DeliverySelection,
        candidate: Option<Arc<str>>,
        before: Option<Receipt>,
        most: u64,
        patience: Duration,
    ) -> Result<Reconverted> {
        candidate.as_deref().map_or(Ok(()), check_connector).map_err(OpsError::Invalid)?;
        let mut reconverter =
            Reconverter { candidate, ..Reconverter::new(self, Mode::Preview, selection.common.contains.as_deref())? };
        let (started, mut stream) =
            (Instant::now(), self.deliveries(&self.archived(selection).await?, true, before).await?);
        // Pages start small and grow, so that a slow filter does not overrun the timeout by much.
        let (mut page_size, mut reached) = (if before.is_some() { 512 } else { 8 }, None);
        while let Some(page) = stream.step(page_size).await? {
            if reached.is_some() && (reconverter.counts.deliveries >= most || started.elapsed() > patience) {
                return Ok(Reconverted { reached, ..reconverter.counts });
            }
            reconverter.run(page).await?;
            (page_size, reached) = (PAGE_DELIVERIES.min(most as usize).min(page_size * 8).max(1), stream.reached);
        }
        Ok(reconverter.counts)
    }

    /// Reconverts the selected deliveries, oldest first so that the first of two copies still wins. It resumes from
    /// `earlier`, and returns once everything is stored.
    pub async fn reconvert(
        &self,
        selection: &DeliverySelection,
        rate: Option<NonZeroU32>,
        earlier: Reconverted,
        report: impl Fn(&Reconverted),
    ) -> Result<Reconverted> {
        let selection = self.archived(selection).await?;
        let counts = self.reconvert_once(&selection, rate, earlier, report).await?;
        if counts.has_freed_ids && counts.has_copies {
            // A second pass is needed: an id that one delivery found taken may have been freed by a later one.
            self.reconvert_once(
                &DeliverySelection { or_reconverted: true, ..selection },
                rate,
                Reconverted::default(),
                |_| (),
            )
            .await?;
        }
        Ok(counts)
    }

    async fn reconvert_once(
        &self,
        selection: &DeliverySelection,
        rate: Option<NonZeroU32>,
        counts: Reconverted,
        report: impl Fn(&Reconverted),
    ) -> Result<Reconverted> {
        let apps = HashSet::from_iter(self.selected_scopes(&selection.common)?.iter().map(Scope::app));
        self.await_stored(apps.clone()).await?;
        let mut stream = self.deliveries(selection, false, counts.reached).await?;
        let mut reconverter =
            Reconverter { counts, ..Reconverter::new(self, Mode::Write, selection.common.contains.as_deref())? };
        let page_size = rate.map_or(PAGE_DELIVERIES, |rate| (rate.get() as usize / 4).clamp(1, PAGE_DELIVERIES));
        let mut due = tokio::time::Instant::now();
        while let Some(page) = stream.step(page_size).await? {
            if let Some(rate) = rate.filter(|_| !page.is_empty()) {
                tokio::time::sleep_until(due).await;
                due = tokio::time::Instant::now() + Duration::from_secs(page.len() as u64) / rate.get();
            }
            reconverter.run(page).await?;
            reconverter.counts.reached = stream.reached;
            report(&reconverter.counts);
        }
        self.await_stored(apps).await?;
        Ok(Reconverted { reached: None, ..reconverter.counts })
    }
}
