//! Consuming. A thread of its own keeps polling, so that the worker stays in its group while a batch is retried.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::BytesMut;
use foldhash::HashMap;
use parking_lot::{Condvar, Mutex};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};
use tokio::sync::Notify;

use super::{KafkaSettings, Logged, REQUEST_TIMEOUT, blocking, list_offsets, offsets_in};
use crate::backend::{Subscription, is_full};
use crate::topic::Partition;
use crate::{Group, Incoming, Membership, QueueError, Result, Run, Topic};

const POLL_TIMEOUT: Duration = Duration::from_millis(100);
/// Pausing discards what was fetched ahead, so it is for outages, not for every slow batch.
const PAUSE_AFTER: Duration = Duration::from_secs(2);
const COMMIT_RETRY_INTERVAL: Duration = Duration::from_millis(200);
const ARENA_BYTES: usize = 256 * 1024;

#[derive(Default)]
struct Assigned {
    /// The offset that should come next; None if that could not be learned.
    expected: Option<i64>,
    /// Where in `State::runs` its records are gathering.
    run: Option<usize>,
    /// Whether the worker has been given records under this assignment.
    is_given: bool,
    /// The offset after the records that it has handled, until that is committed.
    handled: Option<i64>,
}

#[derive(Default)]
struct State {
    assigned: HashMap<Partition, Assigned>,
    runs: Vec<Run>,
    records: usize,
    bytes: usize,
    paused: bool,
    closed: bool,
    failure: Option<QueueError>,
}

impl State {
    fn is_full(&self) -> bool {
        is_full(self.records, self.bytes)
    }
}

struct Shared {
    topics: [String; Topic::ALL.len()],
    member: Option<(Group, Arc<Membership>)>,
    state: Mutex<State>,
    filled: Notify,
    emptied: Condvar,
}

impl Shared {
    fn partition(&self, topic: &str, partition: i32) -> Option<Partition> {
        Some((Topic::ALL[self.topics.iter().position(|name| name == topic)?], partition.try_into().ok()?))
    }

    fn partitions_in(&self, list: &TopicPartitionList) -> Vec<Partition> {
        list.elements().iter().filter_map(|element| self.partition(element.topic(), element.partition())).collect()
    }

    /// Notices a jump in the offsets: ahead, records were removed unread; back, the topic is not the one it was.
    fn check_continuity(&self, (topic, partition): Partition, expected: i64, found: i64) -> Result<()> {
        let name = &self.topics[topic as usize];
        if found > expected {
            let lost = found - expected;
            metrics::counter!("hookmill_records_lost_total", "topic" => topic.name()).increment(lost as u64);
            tracing::error!(
                topic = name,
                partition,
                lost,
                from = expected,
                "records were lost: something removed them before they were handled; check the topic's retention"
            );
        } else if found < expected {
            return Err(QueueError::Unfit(format!(
                "{name} partition {partition} went back from offset {expected} to {found}, so it was recreated or \
                 truncated and records may be lost: stop every stage and run `hookmill migrate --accept-loss`"
            )));
        }
        Ok(())
    }

    /// Returns whether the batch is now full.
    fn take_in(&self, message: &BorrowedMessage<'_>, arena: &mut BytesMut) -> bool {
        let Some(key) = self.partition(message.topic(), message.partition()) else { return false };
        let (payload, offset) = (message.payload().unwrap_or_default(), message.offset());
        if arena.capacity() < payload.len() {
            *arena = BytesMut::with_capacity(ARENA_BYTES.max(payload.len()));
        }
        arena.extend_from_slice(payload);

        let state = &mut *self.state.lock();
        let Some(assigned) = state.assigned.get_mut(&key) else { return false };
        if let Some(expected) = assigned.expected.filter(|expected| *expected != offset) {
            assigned.run = None;
            if let Err(failure) = self.check_continuity(key, expected, offset) {
                state.failure = Some(failure);
            }
        }
        assigned.expected = Some(offset + 1);
        let run = *assigned.run.get_or_insert_with(|| {
            state.runs.push(Run { topic: key.0, partition: key.1, records: Vec::new() });
            state.runs.len() - 1
        });
        state.runs[run].records.push(Incoming { offset, payload: arena.split().freeze() });
        state.records += 1;
        state.bytes += payload.len();
        state.is_full()
    }

    fn gain(&self, consumer: &BaseConsumer<Self>, list: &TopicPartitionList) {
        let offsets = || -> KafkaResult<Vec<_>> {
            let committed = offsets_in(list, &consumer.committed_offsets(list.clone(), REQUEST_TIMEOUT)?, 0)?;
            let (starts, ends) =
                (list_offsets(consumer, list, Offset::Beginning)?, list_offsets(consumer, list, Offset::End)?);
            // A commit past the end belongs to records whose loss was accepted, and reading starts over.
            Ok((0..list.count())
                .map(|at| (if committed[at] > ends[at] { starts[at] } else { committed[at] }, starts[at]))
                .collect())
        };
        let offsets = if list.count() == 0 { Vec::new() } else { offsets().unwrap_or_default() };
        let mut state = self.state.lock();
        for (at, key) in self.partitions_in(list).into_iter().enumerate() {
            let mut assigned = Assigned::default();
            if let Some((committed, start)) = offsets.get(at).copied() {
                assigned.expected = Some(committed.max(start));
                if start > committed {
                    // Reported now, since no further record may ever come to show the jump.
                    drop(self.check_continuity(key, committed, start));
                    assigned.handled = Some(start);
                }
            }
            state.assigned.insert(key, assigned);
        }
        self.filled.notify_one();
    }

    /// What was gathered of a lost partition is left to its next owner. A batch already given out is finished all the
    /// same, which is harmless, but not committed.
    fn lose(&self, list: &TopicPartitionList) {
        let state = &mut *self.state.lock();
        for key in self.partitions_in(list) {
            state.assigned.remove(&key);
        }
        for run in state.runs.iter_mut().filter(|run| !state.assigned.contains_key(&(run.topic, run.partition))) {
            run.records.clear();
        }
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
            Rebalance::Revoke(list) => self.lose(list),
            Rebalance::Error(error) => tracing::warn!(%error, "a rebalance failed"),
        }
    }

    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let state = self.state.lock();
        if let Rebalance::Assign(list) = rebalance {
            // A partition remembers having been paused under an earlier assignment.
            drop(if state.paused { consumer.pause(list) } else { consumer.resume(list) });
        }
        if let Some((group, membership)) = &self.member {
            membership.assigned(*group, state.assigned.len(), state.assigned.contains_key(&(group.topics()[0], 0)));
            tracing::info!(stage = group.name(), partitions = state.assigned.len(), "the assignment changed");
        }
    }
}

fn poll_until_closed(consumer: &BaseConsumer<Shared>) {
    let shared = consumer.context();
    let (mut arena, mut timeout) = (BytesMut::new(), Duration::ZERO);
    loop {
        match consumer.poll(timeout) {
            Some(Ok(message)) => {
                timeout = Duration::ZERO;
                if !shared.take_in(&message, &mut arena) {
                    continue;
                }
            }
            Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => {
                shared.state.lock().failure = Some(QueueError::Unfit(error.to_string()));
            }
            Some(Err(error)) => tracing::warn!(%error, "could not read from Kafka"),
            None => timeout = POLL_TIMEOUT,
        }
        let mut state = shared.state.lock();
        if state.records > 0 || state.failure.is_some() {
            shared.filled.notify_one();
        }
        if !state.paused {
            shared.emptied.wait_while_for(&mut state, |state| state.is_full() && !state.closed, PAUSE_AFTER);
        }
        if state.closed {
            return;
        }
        if state.paused != state.is_full() {
            state.paused = state.is_full();
            let toggled = consumer
                .assignment()
                .and_then(|all| if state.paused { consumer.pause(&all) } else { consumer.resume(&all) });
            if let Err(error) = toggled {
                state.failure = Some(error.into());
            }
        }
    }
}

pub struct KafkaSubscription {
    consumer: Arc<BaseConsumer<Shared>>,
    poller: Option<std::thread::JoinHandle<()>>,
}

fn create(settings: &KafkaSettings, group: Group, member: Option<Arc<Membership>>) -> Result<BaseConsumer<Shared>> {
    Ok(settings.consumer(group).create_with_context(Shared {
        topics: Topic::ALL.map(|topic| settings.topic_name(topic)),
        member: member.map(|membership| (group, membership)),
        state: Mutex::default(),
        filled: Notify::new(),
        emptied: Condvar::new(),
    })?)
}

pub fn join(settings: &KafkaSettings, group: Group, membership: Arc<Membership>) -> Result<KafkaSubscription> {
    let consumer = create(settings, group, Some(membership))?;
    consumer
        .subscribe(&Vec::from_iter(group.topics().iter().map(|topic| &*consumer.context().topics[*topic as usize])))?;
    Ok(KafkaSubscription::start(consumer))
}

pub fn read(settings: &KafkaSettings, topic: Topic, starts: &[Option<i64>]) -> Result<KafkaSubscription> {
    let consumer = create(settings, Group::Converter, None)?;
    let mut list = TopicPartitionList::new();
    for (partition, start) in (0..).zip(starts).filter_map(|(partition, start)| Some((partition, (*start)?))) {
        list.add_partition_offset(&settings.topic_name(topic), i32::from(partition), Offset::Offset(start))?;
        consumer.context().state.lock().assigned.insert((topic, partition), Assigned::default());
    }
    consumer.assign(&list)?;
    Ok(KafkaSubscription::start(consumer))
}

impl KafkaSubscription {
    fn start(consumer: BaseConsumer<Shared>) -> Self {
        let consumer = Arc::new(consumer);
        let polled = consumer.clone();
        Self { consumer, poller: Some(std::thread::spawn(move || poll_until_closed(&polled))) }
    }

    fn take_batch(&self, state: &mut State) -> Vec<Run> {
        let mut batch = std::mem::take(&mut state.runs);
        batch.retain(|run| !run.records.is_empty());
        for run in &batch {
            if let Some(assigned) = state.assigned.get_mut(&(run.topic, run.partition)) {
                (assigned.run, assigned.is_given) = (None, true);
            }
        }
        (state.records, state.bytes) = (0, 0);
        self.consumer.context().emptied.notify_one();
        batch
    }

    /// Returns whether nothing is left to commit.
    async fn commit_handled(&self) -> bool {
        let shared = self.consumer.context();
        let due: Vec<_> =
            shared.state.lock().assigned.iter().filter_map(|(key, assigned)| Some((*key, assigned.handled?))).collect();
        if due.is_empty() {
            return true;
        }
        let (consumer, offsets) = (self.consumer.clone(), due.clone());
        let committed = blocking(move || {
            let mut list = TopicPartitionList::new();
            for ((topic, partition), offset) in offsets {
                list.add_partition_offset(
                    &consumer.context().topics[topic as usize],
                    partition.into(),
                    Offset::Offset(offset),
                )?;
            }
            Ok(consumer.commit(&list, CommitMode::Sync)?)
        });
        if let Err(error) = committed.await {
            tracing::debug!(%error, "a commit failed and will be tried again");
            return false;
        }
        let mut state = shared.state.lock();
        for (key, offset) in due {
            state.assigned.get_mut(&key).and_then(|assigned| assigned.handled.take_if(|handled| *handled == offset));
        }
        true
    }
}

#[async_trait]
impl Subscription for KafkaSubscription {
    async fn next_batch(&mut self) -> Result<Vec<Run>> {
        loop {
            let batch = {
                let mut state = self.consumer.context().state.lock();
                state.failure.take().map_or_else(|| Ok(self.take_batch(&mut state)), Err)?
            };
            if !batch.is_empty() {
                return Ok(batch);
            }
            let patience = if self.commit_handled().await { Duration::MAX } else { COMMIT_RETRY_INTERVAL };
            drop(tokio::time::timeout(patience, self.consumer.context().filled.notified()).await);
        }
    }

    fn full_batch(&mut self) -> Option<Vec<Run>> {
        let mut state = self.consumer.context().state.lock();
        (state.is_full() && state.failure.is_none())
            .then(|| self.take_batch(&mut state))
            .filter(|batch| !batch.is_empty())
    }

    async fn until_full(&mut self) {
        let shared = self.consumer.context();
        while !shared.state.lock().is_full() {
            shared.filled.notified().await;
        }
    }

    async fn commit(&mut self, next: Vec<(Topic, u16, i64)>) {
        for (topic, partition, offset) in next {
            let mut state = self.consumer.context().state.lock();
            if let Some(assigned) = state.assigned.get_mut(&(topic, partition)).filter(|assigned| assigned.is_given) {
                assigned.handled = Some(offset);
            }
        }
        self.commit_handled().await;
    }

    async fn close(mut self: Box<Self>) {
        let poller = self.poller.take();
        drop(self);
        // The poller drops the consumer last, which leaves the group, and which takes long if the brokers are away.
        let left = tokio::task::spawn_blocking(move || poller.map(std::thread::JoinHandle::join));
        drop(tokio::time::timeout(REQUEST_TIMEOUT, left).await);
    }
}

impl Drop for KafkaSubscription {
    fn drop(&mut self) {
        let shared = self.consumer.context();
        shared.state.lock().closed = true;
        shared.emptied.notify_one();
    }
}
