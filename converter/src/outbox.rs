//! Buffers and publishes the events, dead letters and outcomes that a batch of deliveries produces.

use foldhash::{HashMap, HashSet};
use hookmill_connectors::{Conversion, ConvertedEvent};
use hookmill_model::event;
use hookmill_proto::{
    ConnectorError, Converted, DeadLetter, Delivery, Event, EventKind, Outcome, Outcomes, Purpose, Reason,
    max_derived_bytes,
};
use hookmill_queue::{Outgoing, PublishMode, Queue, QueueError, Result, Run, Topic};
use prost::Message;
use tokio::task::JoinHandle;

/// About the output of a full batch, so that it goes out in one publish that overlaps the next batch's conversion.
const MAX_UNPUBLISHED_BYTES: usize = 6 << 20;
/// An `Outcomes` record is closed past this size, which leaves room for one delivery's largest outcome on top.
const MAX_OUTCOMES_BYTES: usize = 768 * 1024;
/// How many recent event kinds are searched for a match. A miss only costs a duplicate entry.
const KINDS_SEARCHED: usize = 32;

/// Counts for the metrics, by connector and then by dead letter reason. The key None counts converted events.
type Counts = HashMap<String, HashMap<Option<Reason>, u64>>;

/// A publish that is in flight while the next records are produced.
#[derive(Default)]
pub struct Publishing {
    task: Option<JoinHandle<Result<()>>>,
    /// The counts of the batch that this publish completes. They are added to the metrics once it succeeds.
    counts: Counts,
}

impl Publishing {
    pub async fn acknowledged(&mut self) -> Result<()> {
        let Self { task: Some(task), counts } = std::mem::take(self) else { return Ok(()) };
        task.await.map_err(|error| QueueError::Unavailable(error.to_string()))??;
        for (connector, counts) in counts {
            for (reason, count) in counts {
                let connector = connector.clone();
                match reason {
                    None => metrics::counter!("hookmill_events_converted_total", "connector" => connector),
                    Some(reason) => metrics::counter!("hookmill_dead_letters_total", "connector" => connector, "reason" => reason.name()),
                }
                .increment(count);
            }
        }
        Ok(())
    }
}

pub struct Outbox {
    queue: Queue,
    format: u32,
    records: Vec<Outgoing>,
    bytes: usize,
    publishing: Publishing,
    partition: u16,
    outcomes: Outcomes,
    outcomes_bytes: usize,
    partitions_with_outcomes: HashSet<u16>,
    counts: Counts,
}

impl Outbox {
    pub fn new(queue: Queue, format: u32, publishing: Publishing) -> Self {
        Self {
            queue,
            format,
            records: Vec::new(),
            bytes: 0,
            publishing,
            partition: 0,
            outcomes: Outcomes::default(),
            outcomes_bytes: 0,
            partitions_with_outcomes: HashSet::default(),
            counts: HashMap::default(),
        }
    }

    pub fn start_run(&mut self, run: &Run) {
        (self.partition, self.outcomes.first_offset) = (run.partition, run.first_offset());
    }

    /// Adds the records for one delivery, and publishes if the buffer is full. `conversion` is None if it was deferred.
    pub async fn add(&mut self, offset: i64, mut delivery: Delivery, conversion: Option<Conversion>) -> Result<()> {
        let is_deferred = conversion.is_none();
        let Conversion { item_count, mut events, errors } = conversion.unwrap_or_default();
        let known_kinds = self.outcomes.kinds.len();
        let converted = |ConvertedEvent { item, event, .. }: &ConvertedEvent| Converted {
            item: *item,
            event_id: event.event_id.clone(),
            kind: kind_of(event, &mut self.outcomes.kinds),
        };
        let mut outcome = Outcome {
            receipt: delivery.receipt.clone(),
            channel: delivery.channel.clone(),
            connector: delivery.connector.clone(),
            offset,
            purpose: delivery.purpose,
            item_count,
            converted: events.iter().map(converted).collect(),
            errors,
            items: std::mem::take(&mut delivery.items),
            revision: delivery.revision,
            generation: delivery.generation,
            replayed_at: delivery.replayed_at,
            is_deferred,
            filter_version: delivery.filter_version,
            is_erasure: delivery.is_erasure,
        };
        if let Some(reconversion) = delivery.reconversion.take() {
            let renumbered = |it: Converted| Converted { kind: it.kind.saturating_add(known_kinds as u32), ..it };
            outcome.converted = reconversion.converted.into_iter().map(renumbered).collect();
            (outcome.item_count, outcome.errors) = (delivery.item_count, reconversion.errors);
            self.outcomes.kinds.extend(reconversion.kinds);
        }

        // The dead letter holds both the body and the errors, and has to fit its topic too.
        let bytes = outcome.encoded_len()
            + self.outcomes.kinds[known_kinds..].iter().map(|kind| kind.encoded_len() + 4).sum::<usize>();
        if delivery.purpose() != Purpose::Reconvert
            && bytes > max_derived_bytes(delivery.body_bytes()) - delivery.body_bytes()
        {
            let message = format!(
                "its {item_count} items are too many for a body of {} bytes: send smaller batches",
                delivery.body_bytes()
            );
            (outcome.item_count, outcome.errors) = (0, vec![ConnectorError::new(Reason::TooLarge, "", message)]);
            self.outcomes.kinds.truncate(known_kinds);
            outcome.converted.clear();
            events.clear();
        }

        self.count(&outcome);
        for ConvertedEvent { id, mut event, .. } in events {
            (event.format, event.delivery_offset) = (self.format, offset);
            let record = Outgoing::new(Topic::Events, id.partition(self.queue.partitions()), &event);
            self.push(record.keyed(String::from(id)));
            self.publish_if_full().await?;
        }
        // After a replay the body is already stored.
        if !outcome.errors.is_empty() && delivery.purpose() != Purpose::Replay {
            let letter = DeadLetter {
                format: self.format,
                offset: Some(offset),
                delivery: Some(delivery),
                errors: outcome.errors.clone(),
            };
            self.push(Outgoing::new(Topic::DeadLetters, self.partition, &letter));
        }
        self.outcomes.outcomes.push(outcome);
        self.outcomes_bytes += bytes;
        if self.outcomes_bytes > MAX_OUTCOMES_BYTES {
            self.end_run(offset).await?;
        }
        self.publish_if_full().await
    }

    fn count(&mut self, outcome: &Outcome) {
        let counts = match self.counts.get_mut(&outcome.connector) {
            Some(counts) => counts,
            None => self.counts.entry(outcome.connector.clone()).or_default(),
        };
        *counts.entry(None).or_default() += outcome.converted.len() as u64;
        for error in &outcome.errors {
            *counts.entry(Some(error.reason())).or_default() += 1;
        }
    }

    fn push(&mut self, record: Outgoing) {
        self.bytes += record.payload.len();
        self.records.push(record);
    }

    async fn publish_if_full(&mut self) -> Result<()> {
        if self.bytes > MAX_UNPUBLISHED_BYTES { self.publish().await } else { Ok(()) }
    }

    /// Closes the current `Outcomes` record at `last_offset`, and starts the next one after it.
    pub async fn end_run(&mut self, last_offset: i64) -> Result<()> {
        if last_offset < self.outcomes.first_offset {
            return Ok(());
        }
        // Only one `Outcomes` record per partition is in flight, so a later one cannot overtake one that failed.
        if self.partitions_with_outcomes.contains(&self.partition) {
            self.publish().await?;
        }
        self.partitions_with_outcomes.insert(self.partition);
        let outcomes =
            std::mem::replace(&mut self.outcomes, Outcomes { first_offset: last_offset + 1, ..Outcomes::default() });
        self.push(Outgoing::new(
            Topic::Outcomes,
            self.partition,
            &Outcomes { format: self.format, last_offset, ..outcomes },
        ));
        self.outcomes_bytes = 0;
        Ok(())
    }

    async fn publish(&mut self) -> Result<()> {
        self.publishing.acknowledged().await?;
        self.bytes = 0;
        self.partitions_with_outcomes.clear();
        let (queue, records) = (self.queue.clone(), std::mem::take(&mut self.records));
        self.publishing.task = Some(tokio::spawn(async move { queue.publish(records, PublishMode::Bulk).await }));
        Ok(())
    }

    /// Returns the last publish, which is still under way.
    pub async fn finish(mut self) -> Result<Publishing> {
        self.publish().await?;
        Ok(Publishing { counts: self.counts, ..self.publishing })
    }
}

fn kind_of(event: &Event, kinds: &mut Vec<EventKind>) -> u32 {
    let found = kinds
        .iter()
        .enumerate()
        .rev()
        .take(KINDS_SEARCHED)
        .find(|(_, kind)| event::is_of(event, kind))
        .map(|(at, _)| at);
    found.unwrap_or_else(|| {
        kinds.push(event::kind(event));
        kinds.len() - 1
    }) as u32
}
