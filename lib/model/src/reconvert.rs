//! What to write so that a delivery has exactly the events that its connector gives now.
//!
//! An item with no id from its sender keeps its event's id. An item whose sender's id has changed moves to the new id,
//! so that a late retry is still seen as a duplicate. Events that were replaced or deleted by hand stay as they are.

use std::collections::BTreeMap;

use foldhash::HashSet;

use crate::{Claim, EventId, Receipt};

/// Who owns an event id, from the point of view of the delivery that is being reconverted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Nobody,
    ThisDelivery,
    /// Another delivery owns the id, so this delivery's item is a duplicate.
    AnotherDelivery,
    /// The event was replaced or deleted by hand.
    Operator {
        was_this_delivery: bool,
    },
}

impl Holder {
    pub fn of(claim: Option<Claim>, receipt: Receipt) -> Self {
        match claim {
            None => Self::Nobody,
            Some(claim) if claim.winner.is_retraction() => Self::Nobody,
            Some(claim) if claim.winner.is_by_hand() => {
                Self::Operator { was_this_delivery: !claim.was_taken_before(receipt) }
            }
            Some(claim)
                if claim.winner.receipt.map_or(!claim.was_taken_before(receipt), |winner| winner == receipt) =>
            {
                Self::ThisDelivery
            }
            Some(_) => Self::AnotherDelivery,
        }
    }
}

#[derive(Clone, Debug)]
pub struct HeldId {
    pub id: EventId,
    pub holder: Holder,
}

/// An event that the connector gives now.
pub struct NewItem {
    pub item: u32,
    /// The id derived from the sender's own id, or None if the sender gave none.
    pub id: Option<HeldId>,
}

/// One write of a reconvert. Each `usize` is an index into the new items.
#[derive(Debug, PartialEq)]
pub enum Step {
    Insert(usize, EventId),
    /// The caller can skip this step if the stored event is unchanged.
    Amend(usize, EventId),
    Retract(EventId),
    /// Blocks an item's new id, so that a retry cannot revive an event that was deleted or replaced under its old id.
    Delete(EventId),
}

#[derive(Debug, Default)]
pub struct Plan {
    /// The id of each item afterwards.
    pub ids: BTreeMap<u32, EventId>,
    pub steps: Vec<Step>,
    /// Whether another delivery already owns some item's id.
    pub has_copies: bool,
}

/// Plans the writes that turn the `old` items' events into the `new` ones. `stays` picks the old items that keep their
/// event because they now fail or were discarded.
pub fn plan(receipt: Receipt, old: &BTreeMap<u32, HeldId>, new: &[NewItem], stays: impl Fn(u32) -> bool) -> Plan {
    let old_ids = HashSet::from_iter(old.values().map(|old| &old.id));
    let new_ids = HashSet::from_iter(new.iter().filter_map(|new| Some(&new.id.as_ref()?.id)));
    let (mut plan, mut taken) = (Plan::default(), HashSet::default());
    for (at, NewItem { item, id }) in new.iter().enumerate() {
        plan.has_copies |= id.as_ref().is_some_and(|id| id.holder == Holder::AnotherDelivery);
        let left_behind = old.get(item).filter(|old| !new_ids.contains(&old.id));
        let (id, step) = match (id, left_behind) {
            (new, Some(HeldId { id, holder: Holder::Operator { was_this_delivery: true } }))
                if new.as_ref().is_none_or(|new| !old_ids.contains(&new.id)) =>
            {
                let unblocked = new.as_ref().filter(|new| !matches!(new.holder, Holder::Operator { .. }));
                (id.clone(), unblocked.map(|new| Step::Delete(new.id.clone())))
            }
            (None, old) => {
                let own = old.filter(|old| old.holder == Holder::ThisDelivery);
                let id = own.map_or_else(|| EventId::of_replayed_item(receipt.as_bytes(), *item), |old| old.id.clone());
                (id.clone(), Some(Step::Amend(at, id)))
            }
            (Some(HeldId { id, holder: Holder::Nobody }), _) => (id.clone(), Some(Step::Insert(at, id.clone()))),
            (Some(HeldId { id, holder: Holder::ThisDelivery }), _) => (id.clone(), Some(Step::Amend(at, id.clone()))),
            (Some(HeldId { id, .. }), _) => (id.clone(), None),
        };
        // Of two items with one id, the first counts.
        if taken.insert(id.clone()) {
            plan.steps.extend(step);
        }
        plan.ids.insert(*item, id);
    }
    for (item, HeldId { id, holder }) in old {
        if (stays(*item) || matches!(holder, Holder::Operator { .. }) && !taken.contains(id))
            && !plan.ids.contains_key(item)
        {
            taken.insert(id.clone());
            plan.ids.insert(*item, id.clone());
        }
    }
    let unwanted = old.values().filter(|old| old.holder == Holder::ThisDelivery && taken.insert(old.id.clone()));
    plan.steps.extend(unwanted.map(|old| Step::Retract(old.id.clone())));
    plan
}

#[cfg(test)]
mod tests {
    use super::Holder::{AnotherDelivery, Nobody, Operator, ThisDelivery};
    use super::*;

    fn id(text: &str) -> EventId {
        text.to_owned().into()
    }

    fn steps(old: &[(&str, Holder)], new: &[Option<(&str, Holder)>], stays: bool) -> Vec<Step> {
        let held = |&(text, holder): &(&str, Holder)| HeldId { id: id(text), holder };
        let new = Vec::from_iter((0..).zip(new).map(|(item, id)| NewItem { item, id: id.as_ref().map(held) }));
        plan(Receipt::first_at(0), &(0..).zip(old.iter().map(held)).collect(), &new, |_| stays).steps
    }

    #[test]
    fn an_item_keeps_its_id_unless_its_sender_has_another() {
        assert_eq!(steps(&[("x", ThisDelivery)], &[None], false), [Step::Amend(0, id("x"))]);
        assert_eq!(
            steps(&[("x", ThisDelivery)], &[Some(("y", Nobody))], false),
            [Step::Insert(0, id("y")), Step::Retract(id("x"))]
        );
        assert_eq!(
            steps(&[("x", ThisDelivery), ("y", ThisDelivery)], &[Some(("y", ThisDelivery))], false),
            [Step::Amend(0, id("y")), Step::Retract(id("x"))]
        );
    }

    #[test]
    fn a_copy_changes_nothing_of_the_first_delivery() {
        assert_eq!(steps(&[("x", AnotherDelivery)], &[Some(("x", AnotherDelivery))], false), []);
        assert_eq!(steps(&[("x", AnotherDelivery)], &[Some(("y", Nobody))], false), [Step::Insert(0, id("y"))]);
    }

    #[test]
    fn what_was_deleted_by_hand_or_now_fails_is_left_alone() {
        let deleted = [("x", Operator { was_this_delivery: true })];
        assert_eq!(steps(&deleted, &[None], false), []);
        assert_eq!(steps(&deleted, &[Some(("y", Nobody))], false), [Step::Delete(id("y"))]);
        assert_eq!(steps(&[("x", ThisDelivery)], &[], true), []);
    }
}
