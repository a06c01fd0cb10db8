//! The topics, on Kafka or in an embedded queue, and the one loop that every stage runs.
//!
//! A back end moves bytes. It knows nothing of what a record means, and no other crate imports the Kafka client.

mod backend;
mod embedded;
mod kafka;
mod reader;
mod sink_metadata;
mod stage;
mod topic;
mod worker;

use std::path::Path;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use hookmill_clock::Clock;
use hookmill_proto::{Millis, Replication};

use crate::backend::Backend;
pub use crate::embedded::FolderLock;
pub use crate::kafka::{KafkaAdmin, KafkaSettings, TopicPlan};
pub use crate::reader::Reader;
pub use crate::sink_metadata::SinkMetadata;
pub use crate::stage::{Membership, Outage, Stage, Waiting, readable};
pub use crate::topic::{Group, Partition, Topic};

/// The embedded queue's file in its folder.
pub const FILE: &str = "queue.db";

#[derive(Clone, Debug, thiserror::Error)]
pub enum QueueError {
    /// A transient failure, worth retrying. A publish that fails this way may still have been written.
    #[error("the queue is unavailable: {0}")]
    Unavailable(String),
    /// A fault that an operator must fix, since continuing would be unsafe. The message says what to do.
    #[error("{0}")]
    Misconfigured(String),
    /// Trying the same record again will not help.
    #[error("the brokers refuse a record as too large: raise the topic's max.message.bytes, or lower --max-body")]
    TooLarge,
}

/// Given a record's partition, offset and payload, returns a replacement payload, or None to leave the record as it is.
pub type Redaction = Arc<dyn Fn(Partition, i64, Bytes) -> Option<Bytes> + Send + Sync>;

pub type Result<T> = std::result::Result<T, QueueError>;

#[derive(Clone, Debug)]
pub struct Outgoing {
    pub topic: Topic,
    pub partition: u16,
    pub key: Option<Bytes>,
    pub payload: Bytes,
}

impl Outgoing {
    pub fn new(topic: Topic, partition: u16, record: &impl prost::Message) -> Self {
        Self { topic, partition, key: None, payload: record.encode_to_vec().into() }
    }

    pub fn keyed(self, key: impl Into<Bytes>) -> Self {
        Self { key: Some(key.into()), ..self }
    }
}

/// How a publish trades latency against throughput, and how long it waits during an outage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PublishMode {
    /// Succeeds or fails quickly, because a sender is waiting.
    Prompt,
    /// Favours throughput, and fails after half a minute.
    Bulk,
    /// Waits out any outage. Records that one process publishes in this mode reach their partition once and in order.
    Patient,
}

#[derive(Clone, Debug)]
pub struct Incoming {
    pub offset: i64,
    pub payload: Bytes,
}

/// Consecutive records from one partition. A run is never empty.
#[derive(Clone, Debug)]
pub struct Run {
    pub topic: Topic,
    pub partition: u16,
    pub records: Vec<Incoming>,
}

impl Run {
    pub fn topic_partition(&self) -> Partition {
        (self.topic, self.partition)
    }

    pub fn first_offset(&self) -> i64 {
        self.records[0].offset
    }

    pub fn last_offset(&self) -> i64 {
        self.records[self.records.len() - 1].offset
    }
}

/// A group's commit in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub partition: Partition,
    /// The next offset to read.
    pub offset: i64,
    /// Kafka's commit metadata, which brokers limit to 4096 bytes by default.
    pub metadata: String,
}

impl Checkpoint {
    fn shifted(self, by: i64) -> Self {
        Self { offset: self.offset + by, ..self }
    }
}

/// A point in every partition of a topic.
#[derive(Clone, Copy, Debug)]
pub enum Position {
    Start,
    /// The first record published at or after this time, or the end.
    Time(Millis),
    End,
}

/// A handle to the topics on either back end. It is cheap to clone.
///
/// Its offsets are the back end's plus a base, so that a recreated topic's offsets continue after those already in the
/// store. A list of offsets has one entry per partition, ordered by topic and then by partition.
#[derive(Clone)]
pub struct Queue {
    backend: Arc<dyn Backend>,
    partitions: u16,
    base: i64,
}

impl Queue {
    pub fn embedded(folder: &Path, clock: Clock) -> Result<Self> {
        Ok(Self { backend: Arc::new(embedded::Embedded::open(folder, clock)?), partitions: 1, base: 0 })
    }

    pub fn kafka(settings: KafkaSettings, partitions: u16) -> Self {
        Self { backend: Arc::new(kafka::Kafka::new(settings, partitions)), partitions, base: 0 }
    }

    /// Returns a handle to the same back end with a different offset base.
    pub fn with_base(&self, offset_base: i64) -> Self {
        Self { base: offset_base, ..self.clone() }
    }

    pub fn is_embedded(&self) -> bool {
        self.backend.is_embedded()
    }

    pub fn partitions(&self) -> u16 {
        self.partitions
    }

    /// Picks a partition for a delivery, round robin by time. It skips those on which a publish recently timed out.
    pub fn partition_in_turn(&self, now: Millis) -> u16 {
        /// Long enough for records to travel in batches, short enough to share out even one app's traffic evenly.
        const TURN_MS: Millis = 16;
        /// Keeps processes from all writing to the same partition at once.
        static FIRST: LazyLock<u16> = LazyLock::new(rand::random);
        let turn = |among: usize| (now / TURN_MS + i64::from(*FIRST)).rem_euclid(among as i64) as usize;
        let stalled = self.backend.stalled_partitions();
        if stalled.is_empty() || stalled.len() >= self.partitions.into() {
            return turn(self.partitions.into()) as u16;
        }
        let healthy = Vec::from_iter((0..self.partitions).filter(|partition| !stalled.contains(partition)));
        healthy[turn(healthy.len())]
    }

    /// Returns once every record is on all in-sync replicas, or synced to disk. Dropping the call withdraws nothing.
    pub async fn publish(&self, records: Vec<Outgoing>, mode: PublishMode) -> Result<()> {
        if records.is_empty() { Ok(()) } else { self.backend.publish(records, mode).await }
    }

    /// Checks whether a publish can be expected to succeed. The first call also starts the producer.
    pub async fn check_publishing(&self, mode: PublishMode) -> Result<()> {
        self.backend.check_publishing(mode).await
    }

    /// Checks quickly whether a topic exists. Other calls wait seconds for a missing topic to appear.
    pub async fn has_topic(&self, topic: Topic) -> Result<bool> {
        self.backend.has_topic(topic).await
    }

    pub async fn offsets(&self, topics: &[Topic], position: Position) -> Result<Vec<i64>> {
        Ok(self.backend.offsets(topics, position).await?.into_iter().map(|offset| offset + self.base).collect())
    }

    /// Returns a group's committed offsets, which are where it will read next.
    pub async fn committed(&self, group: Group) -> Result<Vec<i64>> {
        Ok(self.checkpoints(group).await?.into_iter().map(|checkpoint| checkpoint.offset).collect())
    }

    /// Returns a group's commits. Where one is missing or has expired, the partition's start is used.
    pub async fn checkpoints(&self, group: Group) -> Result<Vec<Checkpoint>> {
        Ok(self.backend.checkpoints(group).await?.into_iter().map(|checkpoint| checkpoint.shifted(self.base)).collect())
    }

    /// Overwrites a group's commits. The group must have no running workers.
    pub async fn set_checkpoints(&self, group: Group, checkpoints: Vec<Checkpoint>) -> Result<()> {
        let is_unfit = |Checkpoint { partition: (topic, partition), offset, .. }: &&Checkpoint| {
            !group.topics().contains(topic) || *partition >= self.partitions || *offset < self.base
        };
        if let Some(Checkpoint { partition: (topic, partition), offset, .. }) = checkpoints.iter().find(is_unfit) {
            let (group, topic) = (group.name(), topic.name());
            return Err(QueueError::Misconfigured(format!(
                "the {group} reads no offset {offset} of {topic} partition {partition}"
            )));
        }
        if checkpoints.is_empty() {
            return Ok(());
        }
        let checkpoints = checkpoints.into_iter().map(|checkpoint| checkpoint.shifted(-self.base)).collect();
        self.backend.set_checkpoints(group, checkpoints).await
    }

    pub async fn workers(&self, group: Group) -> Result<usize> {
        self.backend.workers(group).await
    }

    /// How many of a group's workers run the release whose records have format 1.
    pub async fn workers_of_format_1(&self, group: Group) -> Result<usize> {
        self.backend.workers_of_format_1(group).await
    }

    /// Lists the other programs' consumer groups on the events topic, with their committed offset in each partition.
    pub async fn other_consumers(&self) -> Result<Vec<(String, Vec<Option<i64>>)>> {
        let mut groups = self.backend.other_consumers().await?;
        groups.iter_mut().flat_map(|(_, offsets)| offsets).flatten().for_each(|offset| *offset += self.base);
        Ok(groups)
    }

    /// Returns the replication of the topic with the fewest replicas, or None for the embedded queue.
    pub async fn replication(&self) -> Result<Option<Replication>> {
        self.backend.replication().await
    }

    /// Rewrites the embedded queue's records in place and shrinks its files. On Kafka it does nothing, and the records
    /// stay until they are trimmed.
    pub async fn redact(&self, redaction: Redaction) -> Result<()> {
        let base = self.base;
        self.backend
            .redact(Arc::new(move |partition, offset, payload| redaction(partition, offset + base, payload)))
            .await
    }

    /// Removes the records that were published before `time` and lie before `keep_from`, a list of offsets.
    pub async fn trim(&self, topics: &[Topic], time: Millis, keep_from: &[i64]) -> Result<()> {
        if topics.contains(&Topic::Catalog) || keep_from.len() != topics.len() * usize::from(self.partitions) {
            return Err(QueueError::Misconfigured(
                "a trim takes topics of the pipeline, and an offset for each partition".into(),
            ));
        }
        let old = self.backend.offsets(topics, Position::Time(time)).await?;
        let before =
            old.into_iter().zip(keep_from).map(|(old, keep_from)| old.min(keep_from.saturating_sub(self.base)));
        self.backend.trim(topics, before.collect()).await
    }
}

fn shift(batch: &mut [Run], by: i64) {
    batch.iter_mut().flat_map(|run| &mut run.records).for_each(|record| record.offset += by);
}
