//! What became of each delivery, and the bodies of those that died.

use std::collections::BTreeMap;

use bytes::Bytes;
use hookmill_proto::{ConnectorError, Delivery, Outcome, Purpose, Receipt};
use prost::Message;
use serde::Serialize;

use crate::backend::Row;
use crate::part::{Bucket, Part, Series};
use crate::table::Table;
use crate::{Changes, Result, Scope, Stamp, Store, decode};

/// Every outcome of a delivery, in the order that they reached the sink.
///
/// Keeping them all lets a sink that reads a record twice work out the same change twice.
#[derive(Clone, PartialEq, Message)]
pub struct History {
    #[prost(message, repeated, tag = "1")]
    pub outcomes: Vec<Outcome>,
}

/// Where each item of a delivery stands. A letter's key is its item, or None for the whole body.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Account {
    pub connector: String,
    pub item_count: u32,
    /// The event id of each item that was converted.
    pub stored: BTreeMap<u32, String>,
    /// The error of each open dead letter, and how often it has been tried.
    pub dead: BTreeMap<Option<u32>, (ConnectorError, u32)>,
    pub discarded: BTreeMap<Option<u32>, ConnectorError>,
    has_outcome: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DeliveryState {
    Pending,
    Stored,
    Ignored,
    Dead,
    Partial,
    Discarded,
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

impl Account {
    pub fn of<'a>(outcomes: impl IntoIterator<Item = &'a Outcome>) -> Self {
        let mut account = Self::default();
        outcomes.into_iter().for_each(|outcome| account.apply(outcome));
        account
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

    pub fn apply(&mut self, outcome: &Outcome) {
        let letters: Vec<_> = match &outcome.items[..] {
            [] => vec![None],
            items => items.iter().copied().map(Some).collect(),
        };
        match outcome.purpose() {
            // A second copy from a spool changes nothing.
            Purpose::First | Purpose::Spooled if self.has_outcome => {}
            Purpose::First | Purpose::Spooled => {
                self.has_outcome = true;
                self.connector.clone_from(&outcome.connector);
                self.item_count = outcome.item_count;
                self.store(outcome);
                self.dead.extend(outcome.errors.iter().map(|error| (error.item, (error.clone(), 1))));
            }
            Purpose::Discard => {
                let closed = letters.into_iter().filter_map(|letter| Some((letter, self.dead.remove(&letter)?.0)));
                self.discarded.extend(closed);
            }
            Purpose::Replay => self.apply_replay(outcome, letters),
        }
    }

    fn apply_replay(&mut self, outcome: &Outcome, letters: Vec<Option<u32>>) {
        let tried: BTreeMap<_, _> =
            letters.into_iter().filter_map(|letter| Some((letter, self.dead.remove(&letter)?.1))).collect();
        if tried.contains_key(&None) {
            self.item_count = outcome.item_count;
        }
        for error in &outcome.errors {
            // A body that died whole may come back as a batch in which only some items die.
            if let Some(attempts) = tried.get(&error.item).or(tried.get(&None)) {
                self.dead.insert(error.item, (error.clone(), attempts + 1));
            } else if error.item.is_none() {
                let of_item = |item: &Option<u32>| ConnectorError { item: *item, ..error.clone() };
                self.dead.extend(tried.iter().map(|(item, attempts)| (*item, (of_item(item), attempts + 1))));
            }
        }
        // The events are published whether or not a discard or another replay came first.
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

pub(crate) fn bucket_of(scope: Scope, series: Series, receipt: Receipt, shards: u16) -> Bucket {
    Bucket { scope, series, number: series.bucket_of(receipt.received_at()), shard: receipt.partition() % shards }
}

impl Changes {
    pub fn put_history(&mut self, scope: Scope, receipt: Receipt, history: &History, stamp: Stamp) {
        self.put_by_receipt(Table::Receipts, scope, receipt, history.encode_to_vec().into(), stamp);
    }

    pub fn put_body(&mut self, scope: Scope, receipt: Receipt, delivery: &Delivery) {
        self.put_by_receipt(Table::Bodies, scope, receipt, delivery.encode_to_vec().into(), Stamp::now());
    }

    fn put_by_receipt(&mut self, table: Table, scope: Scope, receipt: Receipt, value: Bytes, stamp: Stamp) {
        let bucket = bucket_of(scope, Series::Receipts, receipt, self.shards);
        self.put(table, Part::Bucket(bucket), receipt.as_bytes(), value, stamp);
        self.list(bucket, receipt.received_at());
    }
}

/// A dead delivery's row. `Store::body` gives its content, which may need more reads.
#[derive(Clone, Debug)]
pub struct BodyRow(Part, Row);

impl Store {
    async fn by_receipt(&self, table: Table, receipts: &[(Scope, Receipt)]) -> Result<Vec<Option<(Part, Row)>>> {
        let part = |(scope, receipt): &(Scope, Receipt)| {
            Part::Bucket(bucket_of(*scope, Series::Receipts, *receipt, self.layout.shards))
        };
        let rows = self.rows(table, receipts.iter().map(|key| (part(key), &key.1.as_bytes()[..]))).await?;
        Ok(rows.into_iter().zip(receipts).map(|(row, key)| Some((part(key), row?))).collect())
    }

    pub(crate) async fn history_in(&self, part: Part, row: Row) -> Result<History> {
        decode("a receipt", self.whole(Table::Receipts, part, row).await?)
    }

    /// Each history with its stamp; an empty one where the delivery has no outcome yet.
    pub async fn histories(&self, receipts: &[(Scope, Receipt)]) -> Result<Vec<(History, Stamp)>> {
        let rows = self.by_receipt(Table::Receipts, receipts).await?;
        // A row of its own comes first: it holds the packed outcome too, or one that opened letters.
        let rowless = receipts.iter().zip(&rows).filter(|(_, row)| row.is_none()).map(|(key, _)| *key);
        let packed = self.packed_outcomes(rowless.collect()).await?;
        let mut histories = Vec::with_capacity(receipts.len());
        for (key, found) in receipts.iter().zip(rows) {
            histories.push(match found {
                Some((part, row)) => {
                    let stamp = row.stamp;
                    (self.history_in(part, row).await?, stamp)
                }
                None => {
                    let outcomes = Vec::from_iter(packed.get(key).cloned());
                    let stamp = Stamp::of_outcomes(outcomes.len());
                    (History { outcomes }, stamp)
                }
            });
        }
        Ok(histories)
    }

    pub async fn body_rows(&self, receipts: &[(Scope, Receipt)]) -> Result<Vec<Option<BodyRow>>> {
        let rows = self.by_receipt(Table::Bodies, receipts).await?;
        Ok(rows.into_iter().map(|found| found.map(|(part, row)| BodyRow(part, row))).collect())
    }

    pub async fn body(&self, BodyRow(part, row): BodyRow) -> Result<Delivery> {
        decode("a dead letter's body", self.whole(Table::Bodies, part, row).await?)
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
        let account = Account::of([&outcome(Purpose::First, &[], &[], &[None]), &again, &again]);
        assert_eq!((account.state(), account.dead.len(), account.dead[&None].1), (DeliveryState::Dead, 1, 3));
    }

    #[test]
    fn a_late_failure_or_a_second_copy_does_not_reopen_a_letter() {
        let first = outcome(Purpose::First, &[], &[0], &[Some(1)]);
        let (fixed, late) =
            (outcome(Purpose::Replay, &[1], &[1], &[]), outcome(Purpose::Replay, &[1], &[], &[Some(1)]));
        let account = Account::of([&first, &fixed, &late, &outcome(Purpose::Spooled, &[], &[0], &[Some(1)])]);
        assert_eq!((account.state(), account.stored.len()), (DeliveryState::Stored, 2));
    }

    #[test]
    fn a_whole_body_can_come_back_as_a_partial_batch_and_then_be_discarded() {
        let mut account = Account::of([
            &outcome(Purpose::First, &[], &[], &[None]),
            &outcome(Purpose::Replay, &[], &[0], &[Some(1)]),
        ]);
        assert_eq!((account.state(), account.dead[&Some(1)].1), (DeliveryState::Partial, 2));
        account.apply(&outcome(Purpose::Discard, &[1], &[], &[]));
        assert_eq!(account.state(), DeliveryState::Discarded);
    }
}
