//! Replaying dead letters, or discarding them.
//!
//! Both only publish records. The sink closes a letter when their outcome arrives, never before, so either is safe to
//! interrupt, to repeat and to run twice at once.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::time::Duration;

use hookmill_connectors::builtin;
use hookmill_model::{DESTINATION_PREFIX, LetterId, LetterState, Receipt, Scope};
use hookmill_proto::{Delivery, Purpose};
use hookmill_queue::{Group, Outgoing, PublishMode, Topic};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::select::Bundle;
use super::{Selection, bodiless};
use crate::deliveries::{Mode, Reconverter};
use crate::destinations::Reshaper;
use crate::{Ops, Result};

const STEP_LETTERS: usize = 2048;
/// The step size for a destination's letters. It is small, so an interrupted replay loses track of few sent requests.
const REQUESTS_PER_STEP: usize = 32;
const STEP_BYTES: usize = 4 << 20;
/// Steps that may be in the pipeline at once. This is what keeps a replay from starving live deliveries.
const STEPS_AHEAD: usize = 8;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplayProgress {
    pub sent: u64,
    pub recovered: u64,
    /// Closed with no event.
    pub ignored: u64,
    pub still_dead: u64,
    pub discarded: u64,
    /// The last letter that is counted here.
    pub reached: Option<LetterId>,
}

/// A delivery, and the item positions of its letters that were sent.
type Sent = ((Scope, Receipt), Vec<Option<u32>>);

impl Ops {
    /// Replays or discards up to `most` letters, newest first, at up to `rate` a second. It resumes from `progress`,
    /// and returns once every outcome is stored.
    pub async fn amend(
        &self,
        selection: &Selection,
        purpose: Purpose,
        rate: Option<NonZeroU32>,
        most: u64,
        mut progress: ReplayProgress,
        mut report: impl FnMut(ReplayProgress),
    ) -> Result<ReplayProgress> {
        let (selection, most) = (
            &Selection { before: progress.reached.or(selection.before), ..selection.clone() },
            most.saturating_sub(progress.sent),
        );
        let (sender, mut receiver) = mpsc::channel(STEPS_AHEAD);
        // The offsets of the deliveries topic before which every discard is in the store.
        let (stored, stored_until) = watch::channel(self.queue.committed(Group::Converter).await?);
        self.drain(Group::Sink).await?;
        let count = async move {
            let mut steps = Vec::<Vec<Sent>>::new();
            while receiver.recv_many(&mut steps, STEPS_AHEAD).await > 0 {
                let converted = self.queue.committed(Group::Converter).await?;
                self.await_stored(BTreeSet::from_iter(steps.iter().flatten().map(|((scope, _), _)| scope.app())))
                    .await?;
                stored.send_replace(converted);
                for step in steps.drain(..) {
                    self.count_outcomes(step, &mut progress).await?;
                }
                report(progress);
            }
            Ok(progress)
        };
        Ok(tokio::try_join!(self.send(selection, purpose, rate, most, stored_until, sender), count)?.1)
    }

    async fn send(
        &self,
        selection: &Selection,
        purpose: Purpose,
        rate: Option<NonZeroU32>,
        mut most: u64,
        stored_until: watch::Receiver<Vec<i64>>,
        sent: mpsc::Sender<Vec<Sent>>,
    ) -> Result<()> {
        // Ten steps a second keep a set rate smooth.
        let step_letters = rate.map_or(STEP_LETTERS, |rate| (rate.get() as usize / 10).clamp(1, STEP_LETTERS));
        let mut due = Instant::now();
        let mut publish = async |mut records: Vec<(Sent, Option<Delivery>)>, letters: usize| {
            if let Some(rate) = rate {
                tokio::time::sleep_until(due).await;
                due = due.max(Instant::now() - Duration::from_millis(100))
                    + Duration::from_secs(letters as u64) / rate.get();
            }
            if purpose == Purpose::Replay {
                let stored_until = stored_until.borrow().clone();
                self.leave_out_discarded(&mut records, &stored_until).await?;
                self.send_to_destinations(&mut records).await?;
            }
            let outgoing = records.iter().filter_map(|(((_, receipt), _), record)| {
                Some(Outgoing::new(
                    Topic::Deliveries,
                    receipt.partition_among(self.queue.partitions()),
                    record.as_ref()?,
                ))
            });
            self.queue.publish(outgoing.collect(), PublishMode::Bulk).await?;
            let _ = sent.send(records.into_iter().map(|(sent, _)| sent).collect()).await;
            Result::Ok(())
        };

        let mut stream = self.letters(selection, usize::MAX).await?;
        let (mut records, mut letters, mut bytes) = (Vec::new(), 0, 0);
        while most > 0
            && let Some(bundles) = stream.next_bundles().await?
        {
            // Large bundles are split, so that the rate limit also applies within one delivery.
            let most_at_once = rate.map_or(usize::MAX, |_| step_letters);
            for mut bundle in Vec::from_iter(bundles.iter().flat_map(|bundle| bundle.split(most_at_once))) {
                bundle.letters.truncate(most.try_into().unwrap_or(usize::MAX));
                if bundle.letters.is_empty() {
                    break;
                }
                most -= bundle.letters.len() as u64;
                let record = match purpose {
                    Purpose::Discard => Some(discard_record(&bundle, self.snapshot().record_format())),
                    // A letter whose filter was removed is skipped: it would fail again, after stalling a converter
                    // that waits for the connector.
                    _ => self.replay_record(&bundle).await?.filter(|it| {
                        it.filter_version > 0 || builtin(&it.connector).is_some() || is_for_a_destination(it)
                    }),
                };
                bytes += record.as_ref().map_or(0, |record| record.body.len());
                letters += bundle.letters.len();
                let items = bundle.letters.iter().map(|letter| letter.id.item).collect();
                records.push((((bundle.letters[0].scope, bundle.receipt()), items), record));
                let is_slow =
                    records.last().is_some_and(|(_, record)| record.as_ref().is_some_and(is_for_a_destination));
                if letters >= step_letters || bytes >= STEP_BYTES || is_slow && letters >= REQUESTS_PER_STEP {
                    publish(std::mem::take(&mut records), letters).await?;
                    (letters, bytes) = (0, 0);
                }
            }
        }
        if records.is_empty() { Ok(()) } else { publish(records, letters).await }
    }

    /// Drops the letters that the store shows as closed. The converter checks for discards at offsets from
    /// `stored_until` on, which the store may not have yet.
    async fn leave_out_discarded(&self, records: &mut [(Sent, Option<Delivery>)], stored_until: &[i64]) -> Result<()> {
        let delivery_statuses =
            self.store.delivery_statuses(&Vec::from_iter(records.iter().map(|((key, _), _)| *key))).await?;
        let mut amended = Vec::new();
        for ((((scope, receipt), items), record), delivery_status) in records.iter_mut().zip(delivery_statuses) {
            record.take_if(|_| items.iter().all(|item| !delivery_status.dead.contains_key(item)));
            // An item that failed in a reconvert still has its old event. A plain replay would duplicate that event, so
            // the delivery is reconverted instead.
            let has_event = |item: &Option<u32>| {
                item.map_or(!delivery_status.stored.is_empty(), |item| delivery_status.stored.contains_key(&item))
            };
            amended.extend(record.take_if(|_| items.iter().any(has_event)).map(|_| (*scope, *receipt)));
            if let Some(record) = record {
                record.items.retain(|item| delivery_status.dead.contains_key(&Some(*item)));
                record.discards_checked_until =
                    stored_until.get(usize::from(receipt.partition_among(self.queue.partitions()))).copied();
            }
        }
        if !amended.is_empty() {
            Reconverter::new(self, Mode::Replay, None)?.run(self.known_deliveries(&amended).await?).await?;
        }
        Ok(())
    }

    /// Resends destinations' letters directly, and replaces each record with one that holds the attempt's outcome.
    async fn send_to_destinations(&self, records: &mut [(Sent, Option<Delivery>)]) -> Result<()> {
        let reshaper = Reshaper::default();
        for (((scope, _), _), record) in records {
            if let Some(letter) = record.take_if(|record| is_for_a_destination(record)) {
                *record = Some(self.send_again(*scope, letter, &reshaper).await?);
            }
        }
        Ok(())
    }

    async fn count_outcomes(&self, step: Vec<Sent>, progress: &mut ReplayProgress) -> Result<()> {
        let (receipts, items): (Vec<_>, Vec<_>) = step.into_iter().unzip();
        for ((delivery_status, items), (_, receipt)) in
            self.store.delivery_statuses(&receipts).await?.into_iter().zip(items).zip(receipts)
        {
            for item in items {
                (progress.sent, progress.reached) = (progress.sent + 1, Some(LetterId { receipt, item }));
                *match delivery_status.letter_state(item) {
                    LetterState::Open => &mut progress.still_dead,
                    LetterState::Discarded => &mut progress.discarded,
                    LetterState::Recovered => &mut progress.recovered,
                    LetterState::Ignored => &mut progress.ignored,
                } += 1;
            }
        }
        Ok(())
    }
}

fn is_for_a_destination(letter: &Delivery) -> bool {
    letter.connector.starts_with(DESTINATION_PREFIX)
}

fn discard_record(bundle: &Bundle, format: u32) -> Delivery {
    let letter = &bundle.letters[0];
    Delivery {
        format,
        generation: Some(letter.scope.generation()),
        purpose: Purpose::Discard.into(),
        items: bundle.letters.iter().rev().filter_map(|letter| letter.id.item).collect(),
        ..bodiless(letter.scope, bundle.receipt(), &letter.group.connector)
    }
}
