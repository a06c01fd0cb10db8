//! The Kafka back end.

mod admin;
mod consumer;
mod producer;
mod settings;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientContext, Offset, TopicPartitionList};

pub use self::admin::{KafkaAdmin, TopicPlan};
use self::producer::Publisher;
pub use self::settings::KafkaSettings;
use crate::backend::{Backend, Subscription};
use crate::{Group, Membership, Outgoing, Pace, Position, QueueError, Result, Topic};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

impl From<KafkaError> for QueueError {
    fn from(error: KafkaError) -> Self {
        match error {
            // Its own text would show the value, which may be a password.
            KafkaError::ClientConfig(_, description, ..) | KafkaError::ClientCreation(description) => {
                Self::Unfit(format!("the Kafka settings were refused: {description}"))
            }
            error => Self::Unavailable(error.to_string()),
        }
    }
}

/// Sends the library's reports to the log.
struct Logged;

impl ClientContext for Logged {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        // All clients share one set of properties, and each remarks on those meant for the others.
        if level as i32 <= RDKafkaLogLevel::Warning as i32 && facility != "CONFWARN" {
            tracing::warn!(facility, "Kafka: {message}");
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(%error, "Kafka: {reason}");
    }
}

impl ConsumerContext for Logged {}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> KafkaResult<T> + Send + 'static) -> Result<T> {
    Ok(tokio::task::spawn_blocking(work).await.map_err(|error| QueueError::Unavailable(error.to_string()))??)
}

/// The usual answers for a moment after a topic is made or a broker stops.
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

/// The offsets of a list that was sent in `asked`'s order. `absent` stands in where there is none.
fn offsets_in(asked: &TopicPartitionList, answer: &TopicPartitionList, absent: i64) -> KafkaResult<Vec<i64>> {
    let offset = |asked: rdkafka::topic_partition_list::TopicPartitionListElem<'_>| {
        let Some(found) = answer.find_partition(asked.topic(), asked.partition()) else { return Ok(absent) };
        found.error()?;
        Ok(if let Offset::Offset(offset) = found.offset() { offset } else { absent })
    };
    asked.elements().into_iter().map(offset).collect()
}

/// The offsets at `position`, where -1 stands for the end.
fn list_offsets<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    partitions: &TopicPartitionList,
    at: Offset,
) -> KafkaResult<Vec<i64>> {
    let mut asked = partitions.clone();
    asked.set_all_offsets(at)?;
    offsets_in(partitions, &consumer.offsets_for_times(asked, REQUEST_TIMEOUT)?, -1)
}

pub struct Kafka {
    settings: KafkaSettings,
    partitions: u16,
    prompt: Publisher,
    bulk: Publisher,
    /// Ask for a group's offsets without joining it. Like the publishers, they connect on first use.
    observers: [OnceLock<Arc<BaseConsumer<Logged>>>; 2],
    admin: OnceLock<KafkaAdmin>,
}

impl Kafka {
    pub fn new(settings: KafkaSettings, partitions: u16) -> Result<Self> {
        let (prompt, bulk) = (Publisher::new(&settings, Pace::Prompt), Publisher::new(&settings, Pace::Bulk));
        Ok(Self { settings, partitions, prompt, bulk, observers: Default::default(), admin: OnceLock::new() })
    }

    fn partition_list(&self, topics: &[Topic]) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for topic in topics {
            list.add_partition_range(&self.settings.topic_name(*topic), 0, i32::from(self.partitions) - 1);
        }
        list
    }

    async fn observe<T: Send + 'static>(
        &self,
        group: Group,
        ask: impl Fn(&BaseConsumer<Logged>) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T> {
        let slot = &self.observers[group as usize];
        let observer = match slot.get() {
            Some(observer) => observer.clone(),
            None => {
                let made = Arc::new(self.settings.consumer(group).create_with_context(Logged)?);
                slot.get_or_init(|| made).clone()
            }
        };
        blocking(move || {
            let (started, mut answer) = (Instant::now(), ask(&observer));
            while answer.as_ref().is_err_and(is_changing_hands) && started.elapsed() < REQUEST_TIMEOUT {
                std::thread::sleep(Duration::from_millis(50));
                answer = ask(&observer);
            }
            // Otherwise the errors of an outage would pile up unread.
            while observer.poll(Duration::ZERO).is_some() {}
            answer
        })
        .await
    }
}

#[async_trait]
impl Backend for Kafka {
    async fn publish(&self, records: Vec<Outgoing>, pace: Pace) -> Result<()> {
        match pace {
            Pace::Prompt => self.prompt.publish(records).await,
            Pace::Bulk => self.bulk.publish(records).await,
        }
    }

    async fn check_publishing(&self) -> Result<()> {
        self.prompt.check().await
    }

    async fn subscribe(&self, group: Group, membership: Arc<Membership>) -> Result<Box<dyn Subscription>> {
        if group == Group::Converter {
            // A producer's first publish waits for an id from the brokers, so let it ask now.
            drop(self.bulk.check().await);
        }
        Ok(Box::new(consumer::join(&self.settings, group, membership)?))
    }

    async fn read(&self, topic: Topic, starts: Vec<Option<i64>>) -> Result<Box<dyn Subscription>> {
        Ok(Box::new(consumer::read(&self.settings, topic, &starts)?))
    }

    async fn offsets(&self, topics: &[Topic], position: Position) -> Result<Vec<i64>> {
        let partitions = self.partition_list(topics);
        self.observe(Group::Converter, move |observer| match position {
            Position::Start => list_offsets(observer, &partitions, Offset::Beginning),
            Position::End => list_offsets(observer, &partitions, Offset::End),
            Position::Time(time) => {
                let ends = list_offsets(observer, &partitions, Offset::End)?;
                let found = list_offsets(observer, &partitions, Offset::Offset(time.max(0)))?;
                Ok(found.into_iter().zip(ends).map(|(found, end)| if found < 0 { end } else { found }).collect())
            }
        })
        .await
    }

    async fn committed(&self, group: Group) -> Result<Vec<i64>> {
        let partitions = self.partition_list(group.topics());
        self.observe(group, move |observer| {
            offsets_in(&partitions, &observer.committed_offsets(partitions.clone(), REQUEST_TIMEOUT)?, 0)
        })
        .await
    }

    async fn workers(&self, group: Group) -> Result<usize> {
        let name = self.settings.group_name(group);
        self.observe(group, move |observer| {
            let found = observer.fetch_group_list(Some(&name), REQUEST_TIMEOUT)?;
            Ok(found.groups().iter().map(|group| group.members().len()).sum())
        })
        .await
    }

    async fn trim(&self, topics: &[Topic], before: Vec<i64>) -> Result<()> {
        let starts = self.offsets(topics, Position::Start).await?;
        let mut due = TopicPartitionList::new();
        for ((partition, before), start) in self.partition_list(topics).elements().iter().zip(before).zip(starts) {
            if start < before {
                due.add_partition_offset(partition.topic(), partition.partition(), Offset::Offset(before))?;
            }
        }
        if due.count() == 0 {
            return Ok(());
        }
        let admin = match self.admin.get() {
            Some(admin) => admin,
            None => {
                let made = KafkaAdmin::new(self.settings.clone())?;
                self.admin.get_or_init(|| made)
            }
        };
        admin.delete_records(due).await
    }
}
