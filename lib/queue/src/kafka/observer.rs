//! Querying the brokers about topics and groups, without joining a group.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use super::{KafkaSettings, REQUEST_TIMEOUT, blocking, close_later};
use crate::{Group, QueueError, Result};

/// Keeps the latest reason why a broker could not be reached. A failed request says only that it timed out.
#[derive(Default)]
pub struct LastFailure {
    reason: Mutex<Option<String>>,
    /// Set by each log event, since a poll that serves one returns None just as if the event queue were empty.
    has_logged: AtomicBool,
    polling: Mutex<()>,
    has_asked_for_leaders: AtomicBool,
}

impl ClientContext for LastFailure {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {
        self.has_logged.store(true, Ordering::Relaxed);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *self.reason.lock() = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for LastFailure {}

type Client = Arc<BaseConsumer<LastFailure>>;

/// Drains the client's events, which would otherwise pile up, and returns the latest connection failure. The reason is
/// kept until a request succeeds, since concurrent requests that fail all need it.
fn last_failure(client: &Client, has_succeeded: bool) -> Option<String> {
    let LastFailure { reason, has_logged, polling, .. } = &**client.context();
    let _turn = polling.lock();
    while client.poll(Duration::ZERO).is_some() || has_logged.swap(false, Ordering::Relaxed) {}
    let mut reason = reason.lock();
    reason.take_if(|_| has_succeeded);
    reason.clone()
}

/// A consumer that makes requests without joining its group. It connects on first use, and again after a failure.
pub struct Observer {
    config: ClientConfig,
    client: Arc<Mutex<Option<Client>>>,
}

impl Observer {
    pub fn new(settings: &KafkaSettings, group: Group) -> Self {
        Self { config: settings.consumer(group), client: Arc::default() }
    }

    pub async fn ask<T: Send + 'static>(
        &self,
        ask: impl Fn(&BaseConsumer<LastFailure>) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T> {
        let client = match &mut *self.client.lock() {
            Some(client) => client.clone(),
            empty => empty.insert(Arc::new(self.config.create_with_context(LastFailure::default())?)).clone(),
        };
        let current = self.client.clone();
        blocking(move || {
            let (started, mut answer) = (Instant::now(), ask(&client));
            while answer.as_ref().is_err_and(is_changing_hands) && started.elapsed() < REQUEST_TIMEOUT {
                std::thread::sleep(Duration::from_millis(50));
                answer = ask(&client);
            }
            let failure = last_failure(&client, answer.is_ok());
            // Replace the client, since an idle one caches a partition's lack of a leader for minutes.
            if answer.is_err() && current.lock().take_if(|current| Arc::ptr_eq(current, &client)).is_some() {
                close_later(client);
            }
            answer.map_err(|error| {
                failure.map_or_else(
                    || error.clone().into(),
                    |reason| QueueError::Unavailable(format!("{error}: {reason}")),
                )
            })
        })
        .await
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        if let Some(client) = self.client.lock().take() {
            close_later(client);
        }
    }
}

/// Fetches a topic's metadata once per client. A new client's own leader query is sometimes lost as it leaves the
/// bootstrap connection, and its retry after 700 ms would delay a short-lived command.
pub fn learn_leaders(client: &BaseConsumer<LastFailure>, topic: &str) {
    if !client.context().has_asked_for_leaders.swap(true, Ordering::Relaxed) {
        let _ = client.fetch_metadata(Some(topic), Duration::from_millis(250));
    }
}

/// Whether this is one of the transient errors seen just after a topic is created or a broker stops.
fn is_changing_hands(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::*;
    matches!(
        error.rdkafka_error_code(),
        Some(
            NotLeaderForPartition
                | LeaderNotAvailable
                | OffsetNotAvailable
                | UnknownTopicOrPartition
                | FencedLeaderEpoch
                | UnknownLeaderEpoch
                | NotCoordinator
                | CoordinatorNotAvailable
                | CoordinatorLoadInProgress
                | BrokerTransportFailure
        )
    )
}

/// Returns each partition's offset at `at`. For a timestamp, -1 means that no record is that recent.
pub fn list_offsets<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    partitions: &TopicPartitionList,
    at: Offset,
) -> KafkaResult<Vec<i64>> {
    let mut asked = partitions.clone();
    asked.set_all_offsets(at)?;
    let answer = consumer.offsets_for_times(asked, REQUEST_TIMEOUT)?;
    let offset = |asked: TopicPartitionListElem<'_>| {
        let Some(found) = answer.find_partition(asked.topic(), asked.partition()) else { return Ok(-1) };
        found.error()?;
        Ok(if let Offset::Offset(offset) = found.offset() { offset } else { -1 })
    };
    partitions.elements().into_iter().map(offset).collect()
}
