//! What one more outcome changes for a delivery: its dead letters, and the counts.

use hookmill_proto::{Outcome, Purpose};
use prost::Message;

use crate::{DeliveryState, DeliveryStatus, Group, Letter};

/// Every outcome of a delivery, in the order that they reached the sink.
///
/// Keeping them all lets a sink that reads a record twice work out the same effects twice.
#[derive(Clone, PartialEq, Message)]
pub struct History {
    #[prost(message, repeated, tag = "1")]
    pub outcomes: Vec<Outcome>,
}

/// A letter that an outcome opened, closed or tried again, within one group.
#[derive(Debug, PartialEq)]
pub struct LetterChange {
    pub group: Group,
    pub item: Option<u32>,
    /// What the outcome added to the group's count: 1, 0 or -1.
    pub count: i64,
    /// The letter as it stands after the whole history, so that reading an outcome again reopens nothing. None if the
    /// letter is no longer open in this group.
    pub now: Option<Letter>,
}

/// What recording one outcome changes in the counts and the dead letters.
#[derive(Debug, Default, PartialEq)]
pub struct Effects {
    /// False if the history had this outcome already.
    pub is_new: bool,
    /// For each item that gave an event for the first time, the event's index into `Outcomes::kinds`.
    pub event_kinds: Vec<u32>,
    /// Items that died at their first attempt.
    pub rejections: usize,
    pub letters: Vec<LetterChange>,
}

impl History {
    pub fn delivery_status(&self) -> DeliveryStatus {
        DeliveryStatus::of(&self.outcomes)
    }

    /// Adds an outcome and returns its effects. Returns None for a replay, discard or reconvert of an unknown delivery,
    /// such as one that has expired.
    pub fn record(&mut self, outcome: Outcome) -> Option<Effects> {
        if self.outcomes.is_empty()
            && matches!(outcome.purpose(), Purpose::Replay | Purpose::Discard | Purpose::Reconvert)
        {
            return None;
        }
        let found = self.outcomes.iter().position(|earlier| earlier.offset == outcome.offset);
        let at = found.unwrap_or(self.outcomes.len());
        if found.is_none() {
            self.outcomes.push(outcome.clone());
        }
        if outcome.is_erasure {
            let errors = self.outcomes[..at].iter_mut().flat_map(|earlier| &mut earlier.errors);
            for error in errors
                .filter(|error| outcome.items.is_empty() || error.item.is_none_or(|item| outcome.items.contains(&item)))
            {
                error.message = "its message was erased".into();
            }
        }
        let before = DeliveryStatus::of(&self.outcomes[..at]);
        let is_first = before.state() == DeliveryState::Pending;
        let is_counted = is_first || matches!(outcome.purpose(), Purpose::Replay | Purpose::Reconvert);
        let new_events =
            outcome.converted.iter().filter(|event| is_counted && !before.stored.contains_key(&event.item));
        let has_letters = !(outcome.errors.is_empty() && before.dead.is_empty());
        Some(Effects {
            is_new: found.is_none(),
            event_kinds: new_events.map(|event| event.kind).collect(),
            rejections: if is_first && outcome.purpose() != Purpose::GivenUp { outcome.errors.len() } else { 0 },
            letters: if has_letters { self.letter_changes(at, before) } else { Vec::new() },
        })
    }

    /// `before` is the status from the outcomes before the one at `at`.
    fn letter_changes(&self, at: usize, before: DeliveryStatus) -> Vec<LetterChange> {
        let mut after = before.clone();
        after.apply(&self.outcomes[at]);
        let last = if at + 1 == self.outcomes.len() { &after } else { &self.delivery_status() };

        let mut changes = Vec::new();
        let closed = before.dead.keys().filter(|item| !after.dead.contains_key(item));
        for &item in after.dead.keys().chain(closed).filter(|item| before.dead.get(item) != after.dead.get(item)) {
            let groups =
                match [&before, &after].map(|delivery_status| delivery_status.letter(item).map(|(group, _)| group)) {
                    [old, new] if old == new => [(new, 0), (None, 0)],
                    [old, new] => [(old, -1), (new, 1)],
                };
            for (group, count) in groups.into_iter().filter_map(|(group, count)| Some((group?, count))) {
                let now = last.letter(item).filter(|(now_in, _)| *now_in == group).map(|(_, letter)| letter);
                changes.push(LetterChange { group, item, count, now });
            }
        }
        changes
    }
}
