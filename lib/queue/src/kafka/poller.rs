//! A consumer's own thread. It keeps polling, so that the worker stays in its group while a batch is retried.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use parking_lot::{Condvar, Mutex};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};
use tokio::sync::Notify;

use super::assignment::{Intake, State, Steering};
use super::settings::MAX_FETCH_BYTES;
use super::{KafkaSettings, Logged, REQUEST_TIMEOUT, commits, list_offsets};
use crate::{Partition, QueueError, Topic};

const POLL_TIMEOUT: Duration = Duration::from_millis(100);
/// Pausing discards what was fetched ahead, so it is for outages, not for every slow batch.
const PAUSE_AFTER: Duration = Duration::from_secs(2);
const FETCH_RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// While a batch gathers, fetches are this far apart. Each costs the broker a look at every partition, however little it brings.
const FETCH_INTERVAL: Duration = Duration::from_millis(40);
const ARENA_BYTES: usize = 256 * 1024;

pub struct Shared {
    pub settings: KafkaSettings,
    topics: [String; Topic::ALL.len()],
    /// Outside a group, a record that was trimmed unread is no loss.
    is_member: bool,
    pub state: Mutex<State>,
    /// Held while commits are sent or fetched, so that an older one cannot land after a newer, or after the fetch.
    pub committing: Arc<tokio::sync::Mutex<()>>,
    pub filled: Notify,
    pub emptied: Condvar,
}

impl Shared {
    pub fn new(settings: &KafkaSettings, is_member: bool) -> Self {
        Self {
            settings: settings.clone(),
            topics: Topic::ALL.map(|topic| settings.topic_name(topic)),
            is_member,
            state: Mutex::default(),
            committing: Arc::default(),
            filled: Notify::new(),
            emptied: Condvar::new(),
        }
    }

    fn partition(&self, topic: &str, partition: i32) -> Option<Partition> {
        Some((Topic::ALL[self.topics.iter().position(|name| name == topic)?], partition.try_into().ok()?))
    }

    fn partitions_in(&self, list: &TopicPartitionList) -> Vec<Partition> {
        list.elements().iter().filter_map(|element| self.partition(element.topic(), element.partition())).collect()
    }

    fn report_loss(&self, (topic, partition): Partition, from: i64, until: i64) {
        let lost = until - from;
        metrics::counter!("hookmill_records_lost_total", "topic" => topic.name()).increment(lost as u64);
        tracing::error!(
            topic = self.topics[topic as usize],
            partition,
            lost,
            from,
            "records were lost: something removed them before they were handled; check the topic's retention"
        );
    }

    /// Returns whether the next record can follow with nothing else to see to.
    fn take_in(&self, message: &BorrowedMessage<'_>, arena: &mut BytesMut) -> bool {
        let Some(partition) = self.partition(message.topic(), message.partition()) else { return true };
        let (payload, offset) = (message.payload().unwrap_or_default(), message.offset());
        if arena.capacity() < payload.len() {
            *arena = BytesMut::with_capacity(ARENA_BYTES.max(payload.len()));
        }
        arena.extend_from_slice(payload);

        let mut state = self.state.lock();
        match state.take_in(partition, offset, arena.split().freeze()) {
            Intake::Gathered => return !state.is_full(),
            Intake::Jumped { expected } if offset < expected => {
                state.failure = Some(QueueError::Misconfigured(format!(
                    "{} partition {} went back from offset {expected} to {offset}, so it was recreated or truncated \
                     and records may be lost: stop every stage and run `hookmill migrate --accept-loss`",
                    message.topic(),
                    partition.1
                )));
            }
            Intake::Jumped { expected } if self.is_member => self.report_loss(partition, expected, offset),
            Intake::Jumped { .. } | Intake::Dropped => {}
        }
        false
    }

    /// Writes into the list where each partition begins. Left to itself, the library would ask for the commits again,
    /// and never fetch the partition if that failed.
    fn gain(&self, consumer: &BaseConsumer<Self>, list: &TopicPartitionList) {
        self.state.lock().rebalance(self.partitions_in(list), Vec::new());
        // The polling loop tries again, and reports it.
        let _ = self.fetch_checkpoints(consumer);
        let mut state = self.state.lock();
        for mut element in list.elements() {
            let Some(partition) = self.partition(element.topic(), element.partition()) else { continue };
            let beginning = state.beginning(partition);
            if element.set_offset(beginning.map_or(Offset::End, Offset::Offset)).is_err() || beginning.is_none() {
                state.needs_seek(partition);
            }
        }
    }

    /// Finds where the partitions just gained begin. One with no commit gets one, so that a later loss shows.
    fn fetch_checkpoints(&self, consumer: &BaseConsumer<Self>) -> KafkaResult<()> {
        let partitions = self.state.lock().lacking_checkpoints();
        if partitions.is_empty() {
            return Ok(());
        }
        let found = {
            let _turn = self.committing.blocking_lock();
            commits::fetch(consumer, &self.settings, &partitions)?
        };
        let checkpoints = commits::or_starts(consumer, &self.settings, &partitions, found.clone())?;
        // A partition without a leader must not hold up the rest. Its records will show any jump.
        let list = self.settings.partition_list(partitions);
        let bounds = list_offsets(consumer, &list, Offset::Beginning)
            .and_then(|starts| Ok((starts, list_offsets(consumer, &list, Offset::End)?)));

        let mut state = self.state.lock();
        for (at, (mut checkpoint, commit)) in checkpoints.into_iter().zip(found).enumerate() {
            if let Ok((starts, ends)) = &bounds {
                if checkpoint.offset > ends[at] {
                    // It belongs to records whose loss was accepted, and reading starts over.
                    (checkpoint.offset, checkpoint.metadata) = (starts[at], String::new());
                } else if checkpoint.offset < starts[at] {
                    // Reported now, since no further record may ever come to show the jump.
                    if commit.is_some() {
                        self.report_loss(checkpoint.partition, checkpoint.offset, starts[at]);
                    }
                    checkpoint.offset = starts[at];
                }
            }
            let is_commit_due = commit.as_ref() != Some(&checkpoint);
            state.begin(checkpoint, is_commit_due);
        }
        Ok(())
    }

    /// Done between two polls, so that no record fetched before a seek can pass for one after it.
    fn steer(&self, consumer: &BaseConsumer<Self>) -> KafkaResult<()> {
        let Steering { pause, seek, resume } = self.state.lock().steer(Instant::now());
        if !pause.is_empty() {
            consumer.pause(&self.settings.partition_list(pause))?;
        }
        for ((topic, partition), offset) in seek {
            let name = &self.topics[topic as usize];
            // The library refuses until it has started to fetch the partition.
            if let Err(error) = consumer.seek(name, partition.into(), Offset::Offset(offset), REQUEST_TIMEOUT) {
                tracing::debug!(%error, "a seek failed and will be tried again");
                self.state.lock().needs_seek((topic, partition));
            }
        }
        if !resume.is_empty() {
            consumer.resume(&self.settings.partition_list(resume))?;
        }
        Ok(())
    }
}

impl ClientContext for Shared {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        Logged.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        Logged.error(error, reason);
    }
}

impl ConsumerContext for Shared {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        match rebalance {
            Rebalance::Assign(list) => self.gain(consumer, list),
            Rebalance::Revoke(list) => self.state.lock().rebalance(Vec::new(), self.partitions_in(list)),
            Rebalance::Error(error) => tracing::warn!(%error, "a rebalance failed"),
        }
    }
}

pub fn poll_until_closed(consumer: &BaseConsumer<Shared>) {
    let shared = consumer.context();
    let (mut arena, mut timeout, mut fetched_bytes) = (BytesMut::new(), Duration::ZERO, 0);
    loop {
        match consumer.poll(timeout) {
            Some(Ok(message)) => {
                (timeout, fetched_bytes) = (Duration::ZERO, fetched_bytes + message.payload_len());
                if shared.take_in(&message, &mut arena) {
                    continue;
                }
            }
            Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => {
                shared.state.lock().failure = Some(QueueError::Misconfigured(error.to_string()));
            }
            Some(Err(error)) => tracing::warn!(%error, "could not read from Kafka"),
            None => timeout = POLL_TIMEOUT,
        }
        if let Err(error) = shared.fetch_checkpoints(consumer) {
            tracing::warn!(%error, "could not fetch the committed offsets, and will try again");
            std::thread::sleep(FETCH_RETRY_INTERVAL);
        }
        let mut state = shared.state.lock();
        if state.has_news() {
            shared.filled.notify_one();
        }
        // A fetch that reached its limit may have left a backlog behind.
        let has_caught_up = (1..MAX_FETCH_BYTES).contains(&std::mem::take(&mut fetched_bytes));
        if has_caught_up && state.batch_due.is_some_and(|due| due > Instant::now() + FETCH_INTERVAL * 3 / 2) {
            // The library stops fetching while its records are not taken.
            shared.emptied.wait_for(&mut state, FETCH_INTERVAL);
        }
        if !state.is_backed_up {
            shared.emptied.wait_while_for(&mut state, |state| state.is_full() && !state.closed, PAUSE_AFTER);
        }
        if state.closed {
            return;
        }
        state.is_backed_up = state.is_full();
        drop(state);
        if let Err(error) = shared.steer(consumer) {
            shared.state.lock().failure = Some(error.into());
        }
    }
}
