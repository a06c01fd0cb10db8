//! Tracks the discards on the deliveries topic, so that a concurrent replay cannot revive a discarded dead letter.
//!
//! A replay carries the offset up to which its publisher checked for discards. Any later discard is on the topic, so
//! every converter reaches the same answer.

use std::collections::VecDeque;

use foldhash::HashMap;
use hookmill_connectors::Conversion;
use hookmill_model::{LetterId, Receipt};
use hookmill_proto::{Delivery, Purpose, Record};
use hookmill_queue::{Queue, Result, Topic};

/// How many discards are cached across all partitions. Older ones are read from the topic again when needed.
const MAX_REMEMBERED: usize = 200_000;

#[derive(Default)]
pub struct Discards {
    /// For each partition, the offset range whose discards are all cached in `offsets`.
    known: HashMap<u16, std::ops::Range<i64>>,
    offsets: HashMap<LetterId, i64>,
    oldest_first: VecDeque<(LetterId, u16, i64)>,
}

impl Discards {
    /// Records the discards among `deliveries`, which span `offsets`. If a replay among them was last checked before
    /// the cached range, the gap is read from the topic.
    pub async fn learn(
        &mut self,
        queue: &Queue,
        partition: u16,
        offsets: std::ops::Range<i64>,
        deliveries: &[(i64, Delivery)],
    ) -> Result<()> {
        let known = self.known.get(&partition).filter(|known| (known.start..=known.end).contains(&offsets.start));
        let known_from = known.map_or(offsets.start, |known| known.start);
        let needed_from =
            deliveries.iter().filter_map(|(_, delivery)| delivery.discards_checked_until).fold(known_from, i64::min);
        let mut earlier = queue.read_partition(Topic::Deliveries, partition, needed_from..known_from).await?;
        while let Some(batch) = earlier.next_batch().await? {
            for record in batch.into_iter().flat_map(|run| run.records) {
                Delivery::read(record.payload)
                    .iter()
                    .for_each(|delivery| self.note(partition, record.offset, delivery));
            }
        }
        deliveries.iter().for_each(|(offset, delivery)| self.note(partition, *offset, delivery));
        self.known.insert(partition, needed_from..offsets.end);
        Ok(())
    }

    fn note(&mut self, partition: u16, offset: i64, delivery: &Delivery) {
        for letter in (delivery.purpose() == Purpose::Discard).then(|| letters_of(delivery)).into_iter().flatten() {
            self.offsets.entry(letter).and_modify(|first| *first = offset.min(*first)).or_insert(offset);
            self.oldest_first.push_back((letter, partition, offset));
        }
    }

    /// Evicts discards beyond `MAX_REMEMBERED`. Call it only between batches, never between `learn` and `apply`.
    pub fn forget_the_oldest(&mut self) {
        for (letter, partition, offset) in
            self.oldest_first.drain(..self.oldest_first.len().saturating_sub(MAX_REMEMBERED))
        {
            self.offsets.remove(&letter);
            self.known.entry(partition).and_modify(|known| known.start = known.start.max(offset + 1));
        }
    }

    /// Removes from a replay's conversion the items that were discarded before the replay's `offset`.
    pub fn apply(&self, offset: i64, replay: &Delivery, conversion: &mut Conversion) {
        let Some(receipt) = Receipt::from_bytes(&replay.receipt).filter(|_| replay.purpose() == Purpose::Replay) else {
            return;
        };
        let is_discarded = |item| self.offsets.get(&LetterId { receipt, item }).is_some_and(|at| *at < offset);
        if replay.items.is_empty() && is_discarded(None) {
            *conversion = Conversion::default();
        }
        conversion.events.retain(|event| !is_discarded(Some(event.item)));
    }
}

fn letters_of(discard: &Delivery) -> impl Iterator<Item = LetterId> {
    let items = discard.items.iter().copied().map(Some).chain(discard.items.is_empty().then_some(None));
    items.filter_map(|item| Some(LetterId { receipt: Receipt::from_bytes(&discard.receipt)?, item }))
}
