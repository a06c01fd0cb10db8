//! The Kafka back end.

mod admin;
mod assignment;
mod commits;
mod consumer;
mod groups;
mod observer;
mod poller;
mod producer;
mod settings;
mod stalls;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hookmill_proto::Replication;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientContext, Offset};

pub use self::admin::{KafkaAdmin, TopicPlan};
use self::observer::{Observer, learn_leaders, list_offsets};
use self::producer::{LINGER, PromptPublisher, Publisher};
use self::settings::CONSUMER_SUFFIX;
pub use self::settings::KafkaSettings;
use self::stalls::Stalls;
use crate::backend::{Backend, Subscription};
use crate::{Checkpoint, Group, Outgoing, Partition, Position, PublishMode, QueueError, Result, Topic};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

impl From<KafkaError> for QueueError {
    fn from(error: KafkaError) -> Self {
        match error {
            // The error's `Display` text would show the setting's value, which may be a password.
            KafkaError::ClientConfig(_, description, ..) | KafkaError::ClientCreation(description) => {
                Self::Misconfigured(format!("the Kafka settings were refused: {description}"))
            }
            error
                if matches!(
                    error.rdkafka_error_code(),
                    Some(RDKafkaErrorCode::MessageSizeTooLarge | RDKafkaErrorCode::MessageBatchTooLarge)
                ) =>
            {
                Self::TooLarge
            }
            error => Self::Unavailable(error.to_string()),
        }
    }
}

/// A client context that forwards librdkafka's warnings and errors to `tracing`.
struct Logged;

impl ClientContext for Logged {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        // Producers and consumers share one set of properties, so CONFWARN about unused ones is only noise.
        if level as i32 <= RDKafkaLogLevel::Warning as i32 && facility != "CONFWARN" {
            tracing::warn!(facility, "Kafka: {message}");
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(%error, "Kafka: {reason}");
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| QueueError::Unavailable(error.to_string()))?
}

/// Drops a client on a new thread once all other references are gone. Closing one blocks, and for a long time if the
/// brokers are down.
fn close_later<Client: Send + Sync + 'static>(mut client: Arc<Client>) {
    std::thread::spawn(move || {
        while let Err(shared) = Arc::try_unwrap(client) {
            client = shared;
            std::thread::sleep(Duration::from_millis(100));
        }
    });
}

pub struct Kafka {
    settings: KafkaSettings,
    partitions: u16,
    prompt: PromptPublisher,
    /// Serves the `Bulk` and `Patient` modes. Unlike `prompt`, it keeps its producer while another publish is using it,
    /// so its records stay in order.
    bulk: Publisher,
    /// The only publisher that is not idempotent, so that a command need not wait for a producer id.
    catalog: Publisher,
    stalls: Arc<Stalls>,
    admin: KafkaAdmin,
    /// One for each group, indexed by `Group as usize`.
    observers: [Observer; 2],
}

impl Kafka {
    pub fn new(settings: KafkaSettings, partitions: u16) -> Self {
        let stalls = Arc::<Stalls>::default();
        let publisher = |config| Publisher::new(&settings, config, stalls.clone());
        let prompt = |linger| publisher(settings.producer(linger));
        Self {
            prompt: PromptPublisher::new(prompt(Duration::ZERO), prompt(LINGER)),
            bulk: publisher(settings.producer(LINGER)),
            catalog: publisher(settings.catalog_producer()),
            stalls,
            admin: KafkaAdmin::new(settings.clone()),
            observers: Group::ALL.map(|group| Observer::new(&settings, group)),
            settings,
            partitions,
        }
    }

    fn partitions_of(&self, topics: &[Topic]) -> Vec<Partition> {
        topics.iter().flat_map(|&topic| (0..topic.partitions(self.partitions)).map(move |at| (topic, at))).collect()
    }

    async fn client_ids(&self, group: Group) -> Result<Vec<String>> {
        let name = self.settings.group_name(group);
        self.observers[group as usize].ask(move |observer| groups::members(observer, &name)).await
    }
}

#[async_trait]
impl Backend for Kafka {
    async fn publish(&self, mut records: Vec<Outgoing>, mode: PublishMode) -> Result<()> {
        let catalog = Vec::from_iter(records.extract_if(.., |record| record.topic == Topic::Catalog));
        if !catalog.is_empty() {
            self.catalog.publish(catalog, PublishMode::Prompt).await?;
        }
        match mode {
            _ if records.is_empty() => Ok(()),
            PublishMode::Prompt => self.prompt.publish(records).await,
            PublishMode::Bulk | PublishMode::Patient => self.bulk.publish(records, mode).await,
        }
    }

    async fn check_publishing(&self, mode: PublishMode) -> Result<()> {
        match mode {
            PublishMode::Prompt => self.prompt.check().await,
            PublishMode::Bulk | PublishMode::Patient => self.bulk.check().await,
        }
    }

    fn stalled_partitions(&self) -> Vec<u16> {
        self.stalls.partitions()
    }

    async fn has_topic(&self, topic: Topic) -> Result<bool> {
        self.admin.has_topic(topic).await
    }

    async fn subscribe(&self, group: Group) -> Result<Box<dyn Subscription>> {
        if group == Group::Converter {
            // An idempotent producer's first publish waits for a producer id, so start the producer early.
            let _ = self.bulk.check().await;
        }
        Ok(Box::new(consumer::join(&self.settings, group)?))
    }

    async fn read(&self, topic: Topic, starts: Vec<Option<i64>>) -> Result<Box<dyn Subscription>> {
        Ok(Box::new(consumer::read(&self.settings, topic, &starts)?))
    }

    async fn offsets(&self, topics: &[Topic], position: Position) -> Result<Vec<i64>> {
        let partitions = self.settings.partition_list(self.partitions_of(topics));
        self.observers[0]
            .ask(move |observer| {
                if let Some(first) = partitions.elements().first() {
                    learn_leaders(observer, first.topic());
                }
                match position {
                    Position::Start => list_offsets(observer, &partitions, Offset::Beginning),
                    Position::End => list_offsets(observer, &partitions, Offset::End),
                    Position::Time(time) => {
                        let ends = list_offsets(observer, &partitions, Offset::End)?;
                        let found = list_offsets(observer, &partitions, Offset::Offset(time.max(0)))?;
                        Ok(found
                            .into_iter()
                            .zip(ends)
                            .map(|(found, end)| if found < 0 { end } else { found })
                            .collect())
                    }
                }
            })
            .await
    }

    async fn checkpoints(&self, group: Group) -> Result<Vec<Checkpoint>> {
        let (settings, partitions) = (self.settings.clone(), self.partitions_of(group.topics()));
        self.observers[group as usize]
            .ask(move |observer| {
                commits::or_starts(observer, &settings, &partitions, commits::fetch(observer, &settings, &partitions)?)
            })
            .await
    }

    async fn set_checkpoints(&self, group: Group, checkpoints: Vec<Checkpoint>) -> Result<()> {
        let settings = self.settings.clone();
        self.observers[group as usize].ask(move |observer| commits::send(observer, &settings, &checkpoints)).await
    }

    async fn workers(&self, group: Group) -> Result<usize> {
        Ok(self.client_ids(group).await?.len())
    }

    async fn workers_of_format_1(&self, group: Group) -> Result<usize> {
        Ok(self.client_ids(group).await?.iter().filter(|id| !id.ends_with(CONSUMER_SUFFIX)).count())
    }

    async fn other_consumers(&self) -> Result<Vec<(String, Vec<Option<i64>>)>> {
        let own = Group::ALL.map(|group| self.settings.group_name(group));
        let partitions = self.settings.partition_list(self.partitions_of(&[Topic::Events]));
        let ask = move |observer: &_| {
            let (listed, mut found) = (Consumer::fetch_group_list(observer, None, REQUEST_TIMEOUT)?, Vec::new());
            for name in
                listed.groups().iter().map(|group| group.name()).filter(|name| own.iter().all(|own| own != name))
            {
                match groups::commits(observer, name, &partitions) {
                    Ok(offsets) if offsets.iter().any(Option::is_some) => found.push((name.to_owned(), offsets)),
                    Ok(_)
                    | Err(KafkaError::AdminOp(
                        RDKafkaErrorCode::GroupAuthorizationFailed | RDKafkaErrorCode::GroupIdNotFound,
                    )) => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(found)
        };
        self.observers[0].ask(ask).await
    }

    async fn replication(&self) -> Result<Option<Replication>> {
        self.admin.replication().await.map(Some)
    }

    async fn trim(&self, topics: &[Topic], before: Vec<i64>) -> Result<()> {
        let starts = self.offsets(topics, Position::Start).await?;
        let cuts = self.partitions_of(topics).into_iter().zip(before).zip(starts);
        let due = self.settings.offset_list(cuts.filter(|((_, before), start)| start < before).map(|(cut, _)| cut))?;
        if due.count() == 0 {
            return Ok(());
        }
        self.admin.delete_records(due).await
    }
}
