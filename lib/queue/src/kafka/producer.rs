//! Publishing, and waiting for the brokers' acknowledgements.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use hookmill_proto::Millis;
use parking_lot::{Mutex, RwLock};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, PurgeConfig, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext};
use tokio::sync::oneshot;

use super::{KafkaSettings, Logged, blocking, close_later};
use crate::{Outgoing, QueueError, Result, Topic};

pub const LINGER: Duration = Duration::from_millis(1);
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

/// Shared by the records of one publish. It answers when the last of them lets go of it.
struct Acknowledgement {
    failure: Mutex<Option<KafkaError>>,
    reply: Option<oneshot::Sender<Option<KafkaError>>>,
}

impl Drop for Acknowledgement {
    fn drop(&mut self) {
        drop(self.reply.take().map(|reply| reply.send(self.failure.get_mut().take())));
    }
}

struct Reports;

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        Logged.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        Logged.error(error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = Arc<Acknowledgement>;

    fn delivery(&self, report: &DeliveryResult<'_>, acknowledgement: Arc<Acknowledgement>) {
        if let Err((error, _)) = report {
            *acknowledgement.failure.lock() = Some(error.clone());
        }
    }
}

pub struct Publisher {
    config: ClientConfig,
    topics: [String; Topic::ALL.len()],
    /// After this long a publish gives up, and with that on all else that the producer holds.
    patience: Option<Duration>,
    producer: RwLock<Option<Arc<ThreadedProducer<Reports>>>>,
}

impl Publisher {
    pub fn new(settings: &KafkaSettings, linger: Duration, patience: Option<Duration>) -> Self {
        Self {
            config: settings.producer(linger),
            topics: Topic::ALL.map(|topic| settings.topic_name(topic)),
            patience,
            producer: RwLock::default(),
        }
    }

    fn producer(&self) -> Result<Arc<ThreadedProducer<Reports>>> {
        if let Some(producer) = &*self.producer.read() {
            return Ok(producer.clone());
        }
        match &mut *self.producer.write() {
            Some(producer) => Ok(producer.clone()),
            empty => Ok(empty.insert(Arc::new(self.config.create_with_context(Reports)?)).clone()),
        }
    }

    pub async fn publish(&self, records: Vec<Outgoing>) -> Result<()> {
        // Held until the last report, since dropping a producer would discard records without one.
        let producer = self.producer()?;
        let send = self.send(&producer, records);
        let sent = match self.patience {
            Some(patience) => tokio::time::timeout(patience, send).await,
            None => Ok(send.await),
        };
        let Ok(sent) = sent else {
            producer.purge(PurgeConfig::default().queue().inflight().non_blocking());
            self.retire(producer);
            return Err(QueueError::Unavailable("the brokers did not acknowledge in time".into()));
        };
        if sent.is_err()
            && let Some((_, reason)) = producer.client().fatal_error()
        {
            tracing::error!(reason, "the Kafka producer has failed for good; starting another");
            self.retire(producer);
        }
        sent
    }

    /// The next publish starts another producer.
    fn retire(&self, producer: Arc<ThreadedProducer<Reports>>) {
        if self.producer.write().take_if(|current| Arc::ptr_eq(current, &producer)).is_some() {
            close_later(producer);
        }
    }

    async fn send(&self, producer: &ThreadedProducer<Reports>, mut records: Vec<Outgoing>) -> Result<()> {
        let (reply, answer) = oneshot::channel();
        let acknowledgement = Arc::new(Acknowledgement { failure: Mutex::default(), reply: Some(reply) });
        // A partition's records then leave together, in one request.
        records.sort_by_key(|record| (record.topic, record.partition));
        for record in records {
            let mut message =
                BaseRecord::<[u8], _, _>::with_opaque_to(&self.topics[record.topic as usize], acknowledgement.clone())
                    .partition(record.partition.into())
                    .payload(&*record.payload);
            message.key = record.key.as_deref();
            let mut full_since = None;
            while let Err((error, unsent)) = producer.send(message) {
                let is_full = error.rdkafka_error_code() == Some(RDKafkaErrorCode::QueueFull);
                if !is_full || full_since.get_or_insert_with(Instant::now).elapsed() > super::REQUEST_TIMEOUT {
                    return Err(error.into());
                }
                message = unsent;
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        }
        drop(acknowledgement);
        match answer.await {
            Ok(None) => Ok(()),
            Ok(Some(failure)) => Err(failure.into()),
            Err(_) => Err(QueueError::Unavailable("the producer has stopped".into())),
        }
    }

    /// Succeeds if a broker answers and some partition of the deliveries topic has a leader.
    pub async fn check(&self) -> Result<()> {
        let (producer, topic) = (self.producer()?, self.topics[Topic::Deliveries as usize].clone());
        let has_leader = blocking(move || {
            let metadata = producer.client().fetch_metadata(Some(&topic), CHECK_TIMEOUT)?;
            Ok(metadata.topics().iter().flat_map(|topic| topic.partitions()).any(|partition| partition.leader() >= 0))
        });
        if has_leader.await? { Ok(()) } else { Err(QueueError::Unavailable("no partition has a leader".into())) }
    }
}

/// For senders who wait: a lone record leaves at once, and under load records share a request.
///
/// How long a producer lingers is fixed when it is made, so this takes two.
pub struct PromptPublisher {
    idle: Publisher,
    busy: Publisher,
    /// Each publish under way holds a reference.
    under_way: Arc<()>,
    /// Under load, replies and so new requests come in waves. The lull between two must not pass for idleness.
    busy_until: AtomicI64,
}

impl PromptPublisher {
    const PATIENCE: Duration = Duration::from_secs(5);
    const BUSY_PUBLISHES: usize = 8;
    const BUSY_FOR_MS: Millis = 20;

    pub fn new(settings: &KafkaSettings) -> Self {
        let [idle, busy] =
            [Duration::ZERO, LINGER].map(|linger| Publisher::new(settings, linger, Some(Self::PATIENCE)));
        Self { idle, busy, under_way: Arc::default(), busy_until: AtomicI64::new(0) }
    }

    pub async fn publish(&self, records: Vec<Outgoing>) -> Result<()> {
        let (under_way, now) = (self.under_way.clone(), hookmill_proto::now());
        if Arc::strong_count(&under_way) > Self::BUSY_PUBLISHES {
            self.busy_until.store(now + Self::BUSY_FOR_MS, Ordering::Relaxed);
        }
        let publisher = if now < self.busy_until.load(Ordering::Relaxed) { &self.busy } else { &self.idle };
        publisher.publish(records).await
    }

    pub async fn check(&self) -> Result<()> {
        tokio::try_join!(self.idle.check(), self.busy.check()).map(drop)
    }
}
