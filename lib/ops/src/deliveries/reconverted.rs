//! One delivery that has been converted again, and the records that bring the store in line with the result.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use hookmill_catalog::Snapshot;
use hookmill_connectors::{Conversion, ConvertedEvent};
use hookmill_model::reconvert::{HeldId, Holder, NewItem, Plan, Step, plan};
use hookmill_model::{Envelope, EventId, FormerId, Scope, event};
use hookmill_proto::{Change, Converted, Delivery, Event, Origin, Purpose, Reconversion, Via};
use hookmill_store::Lookup;

use super::KnownDelivery;
use crate::Accepted;

pub type Lookups = HashMap<(Scope, EventId), Lookup>;

/// A delivery, with the result of converting it again with its current connector.
pub struct ReconvertedDelivery {
    pub known: KnownDelivery,
    pub delivery: Delivery,
    /// The positions of the items that were discarded or erased, which a reconvert leaves alone.
    pub withheld: Vec<u32>,
    pub conversion: Conversion,
}

impl ReconvertedDelivery {
    pub fn old_ids(&self) -> impl Iterator<Item = (u32, EventId)> {
        self.known.delivery_status.stored.iter().map(|(item, id)| (*item, id.clone().into()))
    }

    /// Drops new events about erased entities. Redacting the body is not enough: a filter may derive an id that the
    /// body does not contain, and a sender's retry may have delivered the body again.
    pub fn leave_out_erased(&mut self, snapshot: &Snapshot, lookups: &Lookups) {
        let KnownDelivery { scope, receipt, offset, .. } = self.known;
        let was_deleted =
            self.old_ids().any(|(_, id)| lookups[&(scope, id)].claim.is_some_and(|claim| claim.winner.is_by_hand()));
        for erasure in snapshot
            .erasures
            .values()
            .filter(|it| it.app == scope.app() && (was_deleted || it.came_after(receipt, offset)))
        {
            self.conversion.events.retain(|ConvertedEvent { event, .. }| {
                let target = event.target_entity_type.as_deref().zip(event.target_entity_id.as_deref());
                ![(&*event.entity_type, &*event.entity_id)]
                    .into_iter()
                    .chain(target)
                    .any(|(kind, id)| erasure.has_entity(kind, id))
            });
        }
    }

    pub fn plan(&self, lookups: &Lookups) -> Plan {
        let KnownDelivery { scope, receipt, .. } = self.known;
        let held = |id: EventId| {
            let found = &lookups[&(scope, id)];
            HeldId { id: found.id.clone(), holder: Holder::of(found.claim, receipt) }
        };
        let old = BTreeMap::from_iter(self.old_ids().map(|(item, id)| (item, held(id))));
        let new_item = |ConvertedEvent { item, id, event }: &ConvertedEvent| {
            // Format 1 may have stored it under another id.
            let former_ids = Vec::from_iter(
                event.former_ids.iter().filter_map(|bytes| FormerId::from_bytes(bytes)).map(EventId::from),
            );
            let former = old.get(item).filter(|old| former_ids.contains(&old.id)).cloned();
            NewItem { item: *item, id: (!event.has_unique_id).then(|| former.unwrap_or_else(|| held(id.clone()))) }
        };
        let failing = HashSet::from_iter(self.conversion.errors.iter().map(|error| error.item));
        let stays = |item| {
            failing.contains(&None) || failing.contains(&Some(item)) || self.withheld.binary_search(&item).is_ok()
        };
        plan(receipt, &old, &Vec::from_iter(self.conversion.events.iter().map(new_item)), stays)
    }

    pub fn change(&self, step: &Step, now: i64) -> Accepted {
        let Delivery { app_id: app, ref channel, received_at, revision, generation, .. } = self.delivery;
        let (Step::Insert(_, id) | Step::Amend(_, id) | Step::Retract(id) | Step::Delete(id)) = step;
        let converted = |at: &usize| {
            let ConvertedEvent { item, event, .. } = &self.conversion.events[*at];
            // As after a replay, a letter's event is kept from now on, however old the letter is.
            let was_dead =
                !self.known.delivery_status.dead.is_empty() && !self.known.delivery_status.stored.contains_key(item);
            Event {
                event_id: id.as_str().into(),
                has_unique_id: false,
                replayed_at: if was_dead { now } else { 0 },
                ..event.clone()
            }
        };
        let deletion = || Event {
            via: Via::Webhook.into(),
            origin: Some(Origin { receipt: self.delivery.receipt.clone(), ..Origin::default() }),
            generation,
            ..Envelope { app, channel, received_at, revision }.deletion(id)
        };
        let event = match step {
            Step::Insert(at, _) => converted(at),
            Step::Amend(at, _) => Event { change: Change::Replace.into(), is_amendment: true, ..converted(at) },
            Step::Retract(_) => Event { is_amendment: true, ..deletion() },
            Step::Delete(_) => deletion(),
        };
        Accepted {
            id: id.clone(),
            event: Event { format: self.delivery.format, delivery_offset: self.known.offset, ..event },
        }
    }

    pub fn into_record(self, ids: BTreeMap<u32, EventId>, now: i64) -> Delivery {
        let Self {
            known: KnownDelivery { delivery_status, .. },
            mut delivery,
            conversion: Conversion { item_count, events, errors },
            ..
        } = self;
        let (mut kinds, mut kind_of) = (Vec::new(), HashMap::default());
        for new in events.iter().filter(|new| !delivery_status.stored.contains_key(&new.item)) {
            kind_of.insert(new.item, kinds.len() as u32);
            kinds.push(event::kind(&new.event));
        }
        let converted = |(item, id): (u32, EventId)| Converted {
            item,
            event_id: id.into(),
            kind: kind_of.get(&item).copied().unwrap_or(u32::MAX),
        };
        if errors.is_empty() {
            delivery = delivery.without_request();
        }
        Delivery {
            purpose: Purpose::Reconvert.into(),
            item_count: if errors.iter().any(|error| error.item.is_none()) {
                delivery_status.item_count
            } else {
                item_count
            },
            replayed_at: if errors.is_empty() && delivery_status.dead.is_empty() { 0 } else { now },
            reconversion: Some(
                Reconversion { converted: ids.into_iter().map(converted).collect(), kinds, errors }.into(),
            ),
            ..delivery
        }
    }
}
