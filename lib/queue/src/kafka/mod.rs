//! The Kafka back end.

mod admin;
mod consumer;
mod observer;
mod producer;
mod settings;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::{ClientContext, Offset, TopicPartitionList};

pub use self::admin::{KafkaAdmin, TopicPlan};
use self::observer::{Observer, list_offsets, offsets_in};
use self::producer::{LINGER, PromptPublisher, Publisher};
pub use self::settings::KafkaSettings;
use crate::backend::{Backend, Subscription};
use crate::{Group, Membership, Outgoing, Pace, Position, QueueError, Result, Topic};

const BULK_PATIENCE: Duration = Duration::from_secs(30);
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

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| QueueError::Unavailable(error.to_string()))?
}

/// Closing a client blocks, and for long if the brokers are away. So a thread does it, once the others have let go.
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
    bulk: Publisher,
    patient: Publisher,
    /// By group.
    observers: [Observer; 2],
}

impl Kafka {
    pub fn new(settings: KafkaSettings, partitions: u16) -> Self {
        Self {
            prompt: PromptPublisher::new(&settings),
            bulk: Publisher::new(&settings, LINGER, Some(BULK_PATIENCE)),
            patient: Publisher::new(&settings, LINGER, None),
            observers: Group::ALL.map(|group| Observer::new(&settings, group)),
            settings,
            partitions,
        }
    }

    fn partition_list(&self, topics: &[Topic]) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for topic in topics {
            list.add_partition_range(&self.settings.topic_name(*topic), 0, i32::from(self.partitions) - 1);
        }
        list
    }
}

#[async_trait]
impl Backend for Kafka {
    async fn publish(&self, records: Vec<Outgoing>, pace: Pace) -> Result<()> {
        match pace {
            Pace::Prompt => self.prompt.publish(records).await,
            Pace::Bulk => self.bulk.publish(records).await,
            Pace::Patient => self.patient.publish(records).await,
        }
    }

    async fn check_publishing(&self, pace: Pace) -> Result<()> {
        match pace {
            Pace::Prompt => self.prompt.check().await,
            Pace::Bulk => self.bulk.check().await,
            Pace::Patient => self.patient.check().await,
        }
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
        self.observers[0]
            .ask(move |observer| match position {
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
        self.observers[group as usize]
            .ask(move |observer| {
                offsets_in(&partitions, &observer.committed_offsets(partitions.clone(), REQUEST_TIMEOUT)?, 0)
            })
            .await
    }

    async fn workers(&self, group: Group) -> Result<usize> {
        let name = self.settings.group_name(group);
        self.observers[group as usize]
            .ask(move |observer| {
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
        KafkaAdmin::new(self.settings.clone()).delete_records(due).await
    }
}
