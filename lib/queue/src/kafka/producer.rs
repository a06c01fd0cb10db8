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

use super::{KafkaSettings, Logged, Stalls, blocking, close_later};
use crate::{Outgoing, Partition, PublishMode, QueueError, Result, Topic};

pub const LINGER: Duration = Duration::from_millis(1);
const PROMPT_PATIENCE: Duration = Duration::from_secs(5);
const BULK_PATIENCE: Duration = Duration::from_secs(30);
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

/// Shared by the records that one publish sends to one partition. It replies when dropped, which happens after the last
/// of their delivery reports.
struct Acknowledgement {
    failure: Mutex<Option<KafkaError>>,
    reply: Option<oneshot::Sender<Option<KafkaError>>>,
}

impl Drop for Acknowledgement {
    fn drop(&mut self) {
        let _ = self.reply.take().map(|reply| reply.send(self.failure.get_mut().take()));
    }
}

/// The partitions that a publish is waiting for. On drop, those that have not answered are reported to `Stalls`.
struct Unanswered<'a> {
    answers: Vec<(Partition, oneshot::Receiver<Option<KafkaError>>)>,
    since: Instant,
    stalls: &'a Stalls,
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        for (partition, answer) in &mut self.answers {
            if matches!(answer.try_recv(), Err(oneshot::error::TryRecvError::Empty)) {
                self.stalls.gave_up_on(*partition, self.since.elapsed());
            }
        }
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
    stalls: Arc<Stalls>,
    producer: RwLock<Option<Arc<ThreadedProducer<Reports>>>>,
}

impl Publisher {
    pub fn new(settings: &KafkaSettings, config: ClientConfig, stalls: Arc<Stalls>) -> Self {
        Self { config, topics: Topic::ALL.map(|topic| settings.topic_name(topic)), stalls, producer: RwLock::default() }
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

    pub async fn publish(&self, records: Vec<Outgoing>, mode: PublishMode) -> Result<()> {
        // Held until the last delivery report, since dropping a producer discards its records without reporting them.
        let producer = self.producer()?;
        let send = self.send(&producer, records);
        let sent = match mode {
            PublishMode::Prompt => tokio::time::timeout(PROMPT_PATIENCE, send).await,
            PublishMode::Bulk => tokio::time::timeout(BULK_PATIENCE, send).await,
            PublishMode::Patient => Ok(send.await),
        };
        let Ok(sent) = sent else {
            self.withdraw(producer, mode);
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

    /// Keeps the records of a publish that timed out from landing long afterwards.
    ///
    /// librdkafka can only purge a producer's whole queue, so only the last publish that uses the producer purges.
    fn withdraw(&self, producer: Arc<ThreadedProducer<Reports>>, mode: PublishMode) {
        let mut current = self.producer.write();
        // The other reference is `current`, or that of the thread which closes a retired producer.
        let is_last = Arc::strong_count(&producer) <= 2;
        if is_last {
            producer.purge(PurgeConfig::default().queue().inflight().non_blocking());
        }
        // `Prompt` publishes overlap constantly, so none would ever be last unless new ones get a new producer. Bulk
        // publishes keep theirs, since a second producer's records could overtake the first's.
        if (is_last || mode == PublishMode::Prompt)
            && current.take_if(|current| Arc::ptr_eq(current, &producer)).is_some()
        {
            close_later(producer);
        }
    }

    /// Closes this producer, so that the next publish creates a new one.
    fn retire(&self, producer: Arc<ThreadedProducer<Reports>>) {
        if self.producer.write().take_if(|current| Arc::ptr_eq(current, &producer)).is_some() {
            close_later(producer);
        }
    }

    async fn send(&self, producer: &ThreadedProducer<Reports>, mut records: Vec<Outgoing>) -> Result<()> {
        let mut unanswered = Unanswered { answers: Vec::new(), since: Instant::now(), stalls: &self.stalls };
        let partition = |record: &Outgoing| (record.topic, record.partition);
        // Sorting lets each partition's records go out together in one request.
        records.sort_by_key(partition);
        let mut records = records.into_iter().peekable();
        while let Some(current) = records.peek().map(partition) {
            let (reply, answer) = oneshot::channel();
            let acknowledgement = Arc::new(Acknowledgement { failure: Mutex::default(), reply: Some(reply) });
            unanswered.answers.push((current, answer));
            while let Some(record) = records.next_if(|record| partition(record) == current) {
                self.enqueue(producer, &record, acknowledgement.clone()).await?;
            }
        }
        let mut sent = Ok(());
        for (_, answer) in &mut unanswered.answers {
            match answer.await {
                Ok(None) => {}
                Ok(Some(failure)) => sent = Err(failure.into()),
                Err(_) => sent = Err(QueueError::Unavailable("the producer has stopped".into())),
            }
        }
        sent
    }

    async fn enqueue(
        &self,
        producer: &ThreadedProducer<Reports>,
        record: &Outgoing,
        acknowledgement: Arc<Acknowledgement>,
    ) -> Result<()> {
        let mut message =
            BaseRecord::<[u8], _, _>::with_opaque_to(&self.topics[record.topic as usize], acknowledgement)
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
        Ok(())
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

impl Drop for Publisher {
    fn drop(&mut self) {
        if let Some(producer) = self.producer.get_mut().take() {
            close_later(producer);
        }
    }
}

/// Publishes in `Prompt` mode: a lone record is sent at once, and under load records linger to share a request.
///
/// `linger.ms` is fixed when a producer is created, so this needs two producers.
pub struct PromptPublisher {
    idle: Publisher,
    busy: Publisher,
    /// Its reference count tells how many publishes are in flight.
    under_way: Arc<()>,
    /// `busy` is used until this time. Requests come in waves under load, and the gaps must not count as idle.
    busy_until: AtomicI64,
}

impl PromptPublisher {
    const BUSY_PUBLISHES: usize = 8;
    const BUSY_FOR_MS: Millis = 20;

    pub fn new(idle: Publisher, busy: Publisher) -> Self {
        Self { idle, busy, under_way: Arc::default(), busy_until: AtomicI64::new(0) }
    }

    pub async fn publish(&self, records: Vec<Outgoing>) -> Result<()> {
        let (under_way, now) = (self.under_way.clone(), hookmill_clock::now());
        if Arc::strong_count(&under_way) > Self::BUSY_PUBLISHES {
            self.busy_until.store(now + Self::BUSY_FOR_MS, Ordering::Relaxed);
        }
        let publisher = if now < self.busy_until.load(Ordering::Relaxed) { &self.busy } else { &self.idle };
        publisher.publish(records, PublishMode::Prompt).await
    }

    pub async fn check(&self) -> Result<()> {
        tokio::try_join!(self.idle.check(), self.busy.check()).map(drop)
    }
}
