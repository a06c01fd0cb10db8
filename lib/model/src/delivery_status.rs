//! A delivery's state, from its outcomes.

use std::collections::BTreeMap;

use hookmill_proto::{ConnectorError, Millis, Outcome, Purpose};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Group, Letter};

/// A destination's dead letters have this prefix and the destination's name in place of a connector's name.
pub const DESTINATION_PREFIX: &str = "destination:";

/// Where each item of a delivery stands. A letter's key is its item, or None for the whole body.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeliveryStatus {
    pub connector: String,
    /// The filter version of the latest conversion, or 0 if no filter was used.
    pub filter_version: u32,
    pub item_count: u32,
    /// The event id of each item that was converted.
    pub stored: BTreeMap<u32, String>,
    pub dead: BTreeMap<Option<u32>, Dead>,
    pub discarded: BTreeMap<Option<u32>, ConnectorError>,
    /// When a replay last closed one of the delivery's letters, or 0 if none has.
    pub replayed_at: Millis,
    /// The items that were about a person who has been erased.
    pub erased: std::collections::BTreeSet<u32>,
    pub was_reconverted: bool,
    has_outcome: bool,
}

/// An open dead letter.
#[derive(Clone, Debug, PartialEq)]
pub struct Dead {
    pub error: ConnectorError,
    pub attempts: u32,
    /// The offset of the delivery or replay that put it in its present group.
    pub grouped_at: i64,
}

impl Dead {
    fn first(error: ConnectorError, offset: i64) -> Self {
        Self { attempts: error.attempts.max(1), error, grouped_at: offset }
    }

    fn failed_again(&self, error: ConnectorError, offset: i64) -> Self {
        let cause = |error: &ConnectorError| (error.reason, error.field.clone(), error.item);
        let grouped_at = if cause(&error) == cause(&self.error) { self.grouped_at } else { offset };
        Self { error, attempts: self.attempts + 1, grouped_at }
    }
}

/// What has become of a dead letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LetterState {
    Open,
    Discarded,
    /// It gave an event.
    Recovered,
    /// A replay closed it with no event.
    Ignored,
}

impl LetterState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Discarded => "discarded",
            Self::Recovered => "recovered",
            Self::Ignored => "ignored",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[derive(strum::EnumString)]
#[strum(serialize_all = "lowercase", parse_err_ty = String, parse_err_fn = unknown_state)]
#[schemars(inline)]
pub enum DeliveryState {
    Pending,
    Stored,
    Ignored,
    Dead,
    Partial,
    Discarded,
}

fn unknown_state(_: &str) -> String {
    "a state is pending, stored, ignored, dead, partial or discarded".into()
}

impl DeliveryState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Stored => "stored",
            Self::Ignored => "ignored",
            Self::Dead => "dead",
            Self::Partial => "partial",
            Self::Discarded => "discarded",
        }
    }
}

impl DeliveryStatus {
    pub fn of<'a>(outcomes: impl IntoIterator<Item = &'a Outcome>) -> Self {
        let mut delivery_status = Self::default();
        outcomes.into_iter().for_each(|outcome| delivery_status.apply(outcome));
        delivery_status
    }

    pub fn state(&self) -> DeliveryState {
        match (self.stored.is_empty(), self.dead.is_empty()) {
            _ if !self.has_outcome => DeliveryState::Pending,
            (true, false) => DeliveryState::Dead,
            (false, false) => DeliveryState::Partial,
            _ if !self.discarded.is_empty() => DeliveryState::Discarded,
            (false, true) => DeliveryState::Stored,
            (true, true) => DeliveryState::Ignored,
        }
    }

    /// Whether this describes a change that could not be forwarded to a destination, rather than a received request.
    pub fn is_for_a_destination(&self) -> bool {
        self.connector.starts_with(DESTINATION_PREFIX)
    }

    /// Returns the open letter for `item`, with its group.
    pub fn letter(&self, item: Option<u32>) -> Option<(Group, Letter)> {
        let Dead { ref error, attempts, grouped_at } = *self.dead.get(&item)?;
        let letter = Letter { message: error.message.clone(), attempts, item_count: self.item_count, grouped_at };
        Some((Group::of(&self.connector, error), letter))
    }

    /// A body that died whole is still open if any item of it is.
    pub fn letter_state(&self, item: Option<u32>) -> LetterState {
        if self.dead.contains_key(&item) || item.is_none() && !self.dead.is_empty() {
            LetterState::Open
        } else if self.discarded.contains_key(&item) {
            LetterState::Discarded
        } else if self.is_for_a_destination()
            || item.map_or(!self.stored.is_empty(), |item| self.stored.contains_key(&item))
        {
            LetterState::Recovered
        } else {
            LetterState::Ignored
        }
    }

    /// Whether the stored body is removed, which happens once a letter was discarded and none is open.
    pub fn has_lost_its_body(&self) -> bool {
        self.dead.is_empty() && !self.discarded.is_empty()
    }

    pub fn apply(&mut self, outcome: &Outcome) {
        let letters: Vec<_> = match &outcome.items[..] {
            [] => vec![None],
            items => items.iter().copied().map(Some).collect(),
        };
        match outcome.purpose() {
            _ if outcome.is_deferred => {}
            Purpose::Deferred | Purpose::CaughtUp => {}
            // A second copy from a spool changes nothing.
            Purpose::First | Purpose::Spooled | Purpose::GivenUp if self.has_outcome => {}
            Purpose::First | Purpose::Spooled | Purpose::GivenUp => {
                self.has_outcome = true;
                self.connector.clone_from(&outcome.connector);
                self.filter_version = outcome.filter_version;
                self.item_count = outcome.item_count;
                self.store(outcome);
                self.dead.extend(
                    outcome.errors.iter().map(|error| (error.item, Dead::first(error.clone(), outcome.offset))),
                );
            }
            Purpose::Discard => {
                self.erased.extend(outcome.items.iter().filter(|_| outcome.is_erasure));
                let closed = letters.into_iter().filter_map(|letter| Some((letter, self.dead.remove(&letter)?.error)));
                self.discarded.extend(closed);
            }
            Purpose::Replay => self.apply_replay(outcome, letters),
            Purpose::Reconvert => self.apply_reconvert(outcome),
        }
    }

    /// An item that now fails is among both the stored and the dead, since it keeps its old event.
    fn apply_reconvert(&mut self, outcome: &Outcome) {
        self.was_reconverted = true;
        (self.item_count, self.filter_version) = (outcome.item_count, outcome.filter_version);
        self.replayed_at = self.replayed_at.max(outcome.replayed_at);
        self.stored = outcome.converted.iter().map(|converted| (converted.item, converted.event_id.clone())).collect();
        let before = std::mem::take(&mut self.dead);
        for error in outcome.errors.iter().filter(|error| !self.discarded.contains_key(&error.item)) {
            let dead = match before.get(&error.item) {
                Some(dead) => dead.failed_again(error.clone(), outcome.offset),
                None => Dead::first(error.clone(), outcome.offset),
            };
            self.dead.insert(error.item, dead);
        }
    }

    fn apply_replay(&mut self, outcome: &Outcome, letters: Vec<Option<u32>>) {
        let tried: BTreeMap<_, _> =
            letters.into_iter().filter_map(|letter| Some((letter, self.dead.remove(&letter)?))).collect();
        if !tried.is_empty() {
            self.filter_version = outcome.filter_version;
        }
        if tried.contains_key(&None) {
            self.item_count = outcome.item_count;
        }
        for error in &outcome.errors {
            // A body that died whole may come back as a batch in which only some items die.
            if let Some(before) = tried.get(&error.item).or(tried.get(&None)) {
                self.dead.insert(error.item, before.failed_again(error.clone(), outcome.offset));
            } else if error.item.is_none() {
                let of_item = |item: &Option<u32>| ConnectorError { item: *item, ..error.clone() };
                self.dead.extend(
                    tried.iter().map(|(item, before)| (*item, before.failed_again(of_item(item), outcome.offset))),
                );
            }
        }
        if !outcome.converted.is_empty() || tried.keys().any(|letter| !self.dead.contains_key(letter)) {
            self.replayed_at = self.replayed_at.max(outcome.replayed_at);
        }
        // The replay's events were published, so they count whatever came before. A converter publishes none for a
        // discarded letter.
        self.store(outcome);
    }

    fn store(&mut self, outcome: &Outcome) {
        for converted in &outcome.converted {
            self.stored.entry(converted.item).or_insert_with(|| converted.event_id.clone());
            self.dead.remove(&Some(converted.item));
            self.discarded.remove(&Some(converted.item));
            self.discarded.remove(&None);
        }
    }
}

#[cfg(test)]
mod tests {
    use hookmill_proto::Converted;

    use super::*;

    fn outcome(purpose: Purpose, items: &[u32], stored: &[u32], dead: &[Option<u32>]) -> Outcome {
        Outcome {
            purpose: purpose.into(),
            items: items.to_vec(),
            converted: stored
                .iter()
                .map(|item| Converted { item: *item, event_id: format!("e{item}"), kind: 0 })
                .collect(),
            errors: dead.iter().map(|item| ConnectorError { item: *item, ..ConnectorError::missing("a") }).collect(),
            ..Outcome::default()
        }
    }

    #[test]
    fn a_letter_that_fails_again_stays_one_letter_with_its_attempts() {
        let again = outcome(Purpose::Replay, &[], &[], &[None]);
        let delivery_status = DeliveryStatus::of([&outcome(Purpose::First, &[], &[], &[None]), &again, &again]);
        assert_eq!(
            (delivery_status.state(), delivery_status.dead.len(), delivery_status.dead[&None].attempts),
            (DeliveryState::Dead, 1, 3)
        );
    }

    #[test]
    fn a_late_failure_or_a_second_copy_does_not_reopen_a_letter() {
        let first = outcome(Purpose::First, &[], &[0], &[Some(1)]);
        let (fixed, late) =
            (outcome(Purpose::Replay, &[1], &[1], &[]), outcome(Purpose::Replay, &[1], &[], &[Some(1)]));
        let delivery_status =
            DeliveryStatus::of([&first, &fixed, &late, &outcome(Purpose::Spooled, &[], &[0], &[Some(1)])]);
        assert_eq!((delivery_status.state(), delivery_status.stored.len()), (DeliveryState::Stored, 2));
    }

    #[test]
    fn a_whole_body_can_come_back_as_a_partial_batch_and_then_be_discarded() {
        let mut delivery_status = DeliveryStatus::of([
            &outcome(Purpose::First, &[], &[], &[None]),
            &outcome(Purpose::Replay, &[], &[0], &[Some(1)]),
        ]);
        assert_eq!((delivery_status.state(), delivery_status.dead[&Some(1)].attempts), (DeliveryState::Partial, 2));
        delivery_status.apply(&outcome(Purpose::Discard, &[1], &[], &[]));
        assert_eq!(delivery_status.state(), DeliveryState::Discarded);
    }
}
