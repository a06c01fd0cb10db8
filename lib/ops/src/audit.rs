//! The audit, which checks each delivery on the topic against the store's rows. It does not rely on the stats.

use std::collections::BTreeMap;
use std::time::Duration;

use hookmill_model::{
    Arrival, Dead, Deferred, DeliveryState, DeliveryStatus, EventId, IdKind, LetterId, Millis, Receipt, Scope,
};
use hookmill_proto::{Delivery, Purpose, Record};
use hookmill_queue::{Checkpoint, Group, Position, Run, Topic};

use crate::{Ops, Result};

const DELIVERIES_PER_STEP: usize = 1024;
const EVENTS_PER_READ: usize = 2048;
const SINK_PATIENCE: Duration = Duration::from_secs(15);

/// Something that the pipeline has handled and the store lacks.
#[derive(Clone, Debug)]
pub struct Gap {
    pub receipt: Receipt,
    pub problem: String,
}

#[derive(Clone, Debug, Default)]
pub struct Audit {
    /// The sum of `states` and `gaps`.
    pub accepted: u64,
    pub states: BTreeMap<DeliveryState, u64>,
    /// Deliveries with something missing.
    pub gaps: u64,
    /// Deliveries whose data was deleted or has expired. They are not counted in `accepted`.
    pub removed: u64,
    /// The sinks were behind, so whatever was missing counted as pending.
    pub is_inconclusive: bool,
    /// If part of the requested period has been trimmed, the time from which the topic still holds deliveries.
    pub held_since: Option<Millis>,
}

impl Audit {
    /// The count of every state, in the order that a report gives them.
    pub fn counts(&self) -> [(&'static str, u64); 6] {
        use DeliveryState::{Dead, Discarded, Ignored, Partial, Pending, Stored};
        [Stored, Ignored, Dead, Partial, Discarded, Pending]
            .map(|state| (state.name(), self.states.get(&state).copied().unwrap_or(0)))
    }
}

struct Checked {
    scope: Scope,
    receipt: Receipt,
    delivery_status: DeliveryStatus,
    is_handled: bool,
    kept_since: Millis,
    problem: Option<String>,
}

impl Ops {
    /// Audits the deliveries that the topic still holds from `since` on. `report` is called with the running totals and
    /// any new gaps.
    pub async fn audit(&self, since: Option<Millis>, mut report: impl FnMut(&Audit, Vec<Gap>)) -> Result<Audit> {
        const TOPIC: &[Topic] = &[Topic::Deliveries];
        let until = self.queue.offsets(TOPIC, Position::End).await?;
        self.fresh(None).await;
        // Once the sinks have passed what the converters had published by now, all before `converted` must be stored.
        let converted = self.queue.checkpoints(Group::Converter).await?;
        let drained = tokio::time::timeout(SINK_PATIENCE, self.drain(Group::Sink)).await;
        let mut audit = Audit { is_inconclusive: drained.is_err(), ..Audit::default() };
        drained.unwrap_or(Ok(()))?;

        let from = self.queue.offsets(TOPIC, since.map_or(Position::Start, Position::Time)).await?;
        let starts = self.queue.offsets(TOPIC, Position::Start).await?;
        let base = self.snapshot().namespace.offset_base;
        let is_cut_short = starts.iter().zip(&from).any(|(start, from)| *start > base && start >= from);
        audit.held_since = is_cut_short.then(|| self.clock.now());
        let mut reader = self.queue.read(Topic::Deliveries, &from, &until).await?;
        while let Some(batch) = reader.next_batch().await? {
            for Run { partition, records, .. } in batch {
                for records in records.chunks(DELIVERIES_PER_STEP) {
                    let deliveries = records
                        .iter()
                        .filter_map(|record| Some((record.offset, Delivery::read(record.payload.clone()).ok()?)));
                    let deliveries = deliveries
                        .filter(|(_, delivery)| since.is_none_or(|since| delivery.received_at >= since))
                        .collect::<Vec<_>>();
                    // Other records, such as replays, carry the time of the original delivery.
                    let first_copies = deliveries.iter().filter(|(_, delivery)| delivery.purpose() == Purpose::First);
                    audit.held_since =
                        audit.held_since.map(|held| first_copies.map(|(_, it)| it.received_at).fold(held, Millis::min));
                    let gaps =
                        self.audit_step(deliveries, partition, &converted[usize::from(partition)], &mut audit).await?;
                    report(&audit, gaps);
                }
            }
        }
        Ok(audit)
    }

    async fn audit_step(
        &self,
        deliveries: Vec<(i64, Delivery)>,
        partition: u16,
        converted: &Checkpoint,
        audit: &mut Audit,
    ) -> Result<Vec<Gap>> {
        let snapshot = self.snapshot();
        let deferred = Deferred::parse(&converted.metadata);
        let (mut keys, mut records) = (Vec::new(), Vec::new());
        for (offset, delivery) in deliveries.iter().filter(|(_, delivery)| {
            matches!(delivery.purpose(), Purpose::First | Purpose::Spooled) && !delivery.was_deferred
        }) {
            let kept_since = snapshot.app(delivery.app_id).map_or(Millis::MIN, |app| self.kept_since(app));
            let scope = snapshot.scope_of(Arrival::of_delivery(delivery, partition, *offset));
            match scope.filter(|_| delivery.received_at >= kept_since).zip(Receipt::from_bytes(&delivery.receipt)) {
                Some(key) => {
                    keys.push(key);
                    records.push((*offset, kept_since));
                }
                None => audit.removed += 1,
            }
        }

        let mut checked = Vec::new();
        for (((scope, receipt), (offset, kept_since)), history) in
            keys.iter().copied().zip(records).zip(self.store.histories(&keys).await?)
        {
            // A spool's second copy of a delivery is not another delivery.
            if history.outcomes.first().is_none_or(|first| first.offset >= offset) {
                let (delivery_status, is_handled) = (
                    history.delivery_status(),
                    offset < converted.offset.min(deferred.first_of(Some(scope.app()))) && !audit.is_inconclusive,
                );
                let problem =
                    (delivery_status.state() == DeliveryState::Pending).then(|| "it has no receipt row".to_owned());
                checked.push(Checked { scope, receipt, delivery_status, is_handled, kept_since, problem });
            }
        }
        self.check_events(&mut checked).await?;
        self.check_letters(&mut checked).await?;
        if checked.iter().any(|delivery| delivery.is_handled && delivery.problem.is_some()) {
            self.check_again(&mut checked).await?;
        }

        let mut gaps = Vec::new();
        for Checked { receipt, delivery_status, is_handled, problem, .. } in checked {
            audit.accepted += 1;
            match problem {
                Some(problem) if is_handled => gaps.push(Gap { receipt, problem }),
                Some(_) => *audit.states.entry(DeliveryState::Pending).or_default() += 1,
                None => *audit.states.entry(delivery_status.state()).or_default() += 1,
            }
        }
        audit.gaps += gaps.len() as u64;
        Ok(gaps)
    }

    /// Rechecks apparent gaps: a replay's receipt can be stored just before its events, or a deletion may have begun.
    async fn check_again(&self, checked: &mut [Checked]) -> Result<()> {
        self.fresh(None).await;
        let snapshot = self.snapshot();
        for delivery in checked.iter_mut() {
            let received_at = delivery.receipt.received_at();
            let (scope, app) = (delivery.scope, snapshot.app(delivery.scope.app()));
            delivery.is_handled &=
                app.is_none_or(|app| received_at >= self.kept_since(app) && app.scope(scope.channel()) == Some(scope));
            delivery.problem.take_if(|_| delivery.delivery_status.state() != DeliveryState::Pending);
        }
        self.check_events(checked).await?;
        self.check_letters(checked).await
    }

    async fn check_events(&self, checked: &mut [Checked]) -> Result<()> {
        let events = checked.iter().enumerate().flat_map(|(at, delivery)| {
            delivery.delivery_status.stored.values().map(move |id| (at, (delivery.scope, EventId::from(id.clone()))))
        });
        let (owners, ids): (Vec<_>, Vec<_>) = events.unzip();
        for (owners, ids) in owners.chunks(EVENTS_PER_READ).zip(ids.chunks(EVENTS_PER_READ)) {
            let (mut live, mut row_keys) = (Vec::new(), Vec::new());
            for ((at, (scope, id)), found) in owners.iter().zip(ids).zip(self.store.look_up(ids).await?) {
                let kept_since = checked[*at].kept_since;
                // A sender's retry shares the rows of its first copy, which may have expired.
                let may_have_expired = match (found.claim, id.kind()) {
                    (Some(claim), _) => claim.winner.received_at < kept_since,
                    (None, IdKind::Located(home) | IdKind::Timed(home)) => home.time() < kept_since,
                    (None, IdKind::Opaque) => kept_since > Millis::MIN,
                };
                match found.event {
                    _ if may_have_expired || found.is_deleted() => {}
                    Some(row) => {
                        live.push((*at, id));
                        row_keys.push((*scope, row.row_key));
                    }
                    None => checked[*at].problem = Some(format!("its event {} is missing", id.as_str())),
                }
            }
            for ((at, id), _) in
                live.into_iter().zip(self.store.are_indexed(&row_keys).await?).filter(|(_, is_indexed)| !is_indexed)
            {
                checked[at].problem = Some(format!("its event {} is missing from its entity's index", id.as_str()));
            }
        }
        Ok(())
    }

    async fn check_letters(&self, checked: &mut [Checked]) -> Result<()> {
        let dead: Vec<_> = (0..checked.len()).filter(|at| !checked[*at].delivery_status.dead.is_empty()).collect();
        let receipts: Vec<_> = dead.iter().map(|at| (checked[*at].scope, checked[*at].receipt)).collect();
        let letters = dead.iter().flat_map(|at| {
            let Checked { scope, receipt, delivery_status, .. } = &checked[*at];
            delivery_status.dead.iter().map(move |(item, Dead { error, .. })| {
                let group = hookmill_model::Group::of(&delivery_status.connector, error).id(scope.app());
                (*at, (*scope, group, LetterId { receipt: *receipt, item: *item }))
            })
        });
        let (owners, letters): (Vec<_>, Vec<_>) = letters.unzip();
        let (bodies, listed) = tokio::try_join!(self.store.body_rows(&receipts), self.store.are_listed(&letters))?;
        for (at, _) in owners.into_iter().zip(listed).filter(|(_, is_listed)| !is_listed) {
            checked[at].problem = Some("a dead letter of it is missing from its group".into());
        }
        for (at, _) in dead.into_iter().zip(bodies).filter(|(_, body)| body.is_none()) {
            checked[at].problem = Some("its dead letter's body is missing".into());
        }
        Ok(())
    }
}
