//! The topics, on Kafka or in an embedded queue, and the one loop that every stage runs.
//!
//! A back end moves bytes. It knows nothing of what a record means, and no other crate imports the Kafka client.

mod backend;
mod embedded;
mod kafka;
mod recent;
mod stage;
mod topic;
mod worker;

use std::path::Path;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use hookmill_proto::Millis;

use crate::backend::{Backend, Subscription};
pub use crate::embedded::FolderLock;
pub use crate::kafka::{KafkaAdmin, KafkaSettings, TopicPlan};
pub use crate::stage::{Membership, Outage, Stage, readable};
pub use crate::topic::{Group, Topic};

/// The embedded queue's file in its folder.
pub const FILE: &str = "queue.db";

#[derive(Clone, Debug, thiserror::Error)]
pub enum QueueError {
    /// Worth trying again. A publish that fails so may still have been written.
    #[error("the queue is unavailable: {0}")]
    Unavailable(String),
    /// Going on would break a promise. The text says what to do.
    #[error("{0}")]
    Unfit(String),
}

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

    /// Every change of one id goes to one partition, and so reaches one sink in order.
    pub fn event(event: &hookmill_proto::Event, id: hookmill_proto::EventId, partitions: u16) -> Self {
        let record = Self::new(Topic::Events, id.partition(partitions), event);
        Self { key: Some(String::from(id).into()), ..record }
    }
}

/// What a publisher would rather have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// A quick answer either way, because a sender is waiting.
    Prompt,
    /// Throughput, and an error after half a minute.
    Bulk,
    /// To wait out any outage. Records that one process publishes so reach their partition once, and in order.
    Patient,
}

#[derive(Clone, Debug)]
pub struct Incoming {
    pub offset: i64,
    pub payload: Bytes,
}

/// Records that follow one another in one partition. Never empty.
#[derive(Clone, Debug)]
pub struct Run {
    pub topic: Topic,
    pub partition: u16,
    pub records: Vec<Incoming>,
}

impl Run {
    pub fn first_offset(&self) -> i64 {
        self.records[0].offset
    }

    pub fn last_offset(&self) -> i64 {
        self.records[self.records.len() - 1].offset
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

/// Cheap to clone.
///
/// Its offsets are the back end's plus a base, which lets those of a recreated topic follow the ones already stored.
/// A list of offsets has one for each partition of each topic asked for, topic by topic.
#[derive(Clone)]
pub struct Queue {
    backend: Arc<dyn Backend>,
    partitions: u16,
    base: i64,
}

impl Queue {
    pub fn embedded(folder: &Path, offset_base: i64) -> Result<Self> {
        Ok(Self { backend: Arc::new(embedded::Embedded::open(folder)?), partitions: 1, base: offset_base })
    }

    pub fn kafka(settings: KafkaSettings, partitions: u16, offset_base: i64) -> Self {
        Self { backend: Arc::new(kafka::Kafka::new(settings, partitions)), partitions, base: offset_base }
    }

    pub fn partitions(&self) -> u16 {
        self.partitions
    }

    /// Where to put a record that may go to any partition.
    pub fn partition_in_turn(&self, now: Millis) -> u16 {
        /// Long enough for records to travel in batches, short enough to share out even one app's traffic evenly.
        const TURN_MS: Millis = 16;
        /// Keeps processes from all writing to the same partition at once.
        static FIRST: LazyLock<u16> = LazyLock::new(rand::random);
        (now / TURN_MS + i64::from(*FIRST)).rem_euclid(self.partitions.into()) as u16
    }

    /// Returns once every record is on all in-sync replicas, or synced to disk. Dropping the call withdraws nothing.
    pub async fn publish(&self, records: Vec<Outgoing>, pace: Pace) -> Result<()> {
        if records.is_empty() { Ok(()) } else { self.backend.publish(records, pace).await }
    }

    /// Whether a publish can be expected to succeed. The first call also prepares for one.
    pub async fn check_publishing(&self, pace: Pace) -> Result<()> {
        self.backend.check_publishing(pace).await
    }

    pub async fn offsets(&self, topics: &[Topic], position: Position) -> Result<Vec<i64>> {
        Ok(self.based(self.backend.offsets(topics, position).await?))
    }

    /// Where a group will read next.
    pub async fn committed(&self, group: Group) -> Result<Vec<i64>> {
        Ok(self.based(self.backend.committed(group).await?))
    }

    pub async fn workers(&self, group: Group) -> Result<usize> {
        self.backend.workers(group).await
    }

    /// Removes the records that `group` has handled and that were published before `time`.
    pub async fn trim(&self, group: Group, time: Millis) -> Result<()> {
        let (old, handled) = tokio::try_join!(
            self.backend.offsets(group.topics(), Position::Time(time)),
            self.backend.committed(group)
        )?;
        self.backend
            .trim(group.topics(), old.into_iter().zip(handled).map(|(old, handled)| old.min(handled)).collect())
            .await
    }

    /// Reads a topic between two lists of offsets, outside any group.
    pub async fn read(&self, topic: Topic, from: &[i64], until: &[i64]) -> Result<Reader> {
        let starts = from.iter().zip(until).map(|(from, until)| (from < until).then_some(from - self.base)).collect();
        let subscription = self.backend.read(topic, starts).await?;
        Ok(Reader { subscription, base: self.base, next: from.to_vec(), until: until.to_vec() })
    }

    fn based(&self, offsets: Vec<i64>) -> Vec<i64> {
        offsets.into_iter().map(|offset| offset + self.base).collect()
    }
}

fn shift(batch: &mut [Run], by: i64) {
    batch.iter_mut().flat_map(|run| &mut run.records).for_each(|record| record.offset += by);
}

pub struct Reader {
    subscription: Box<dyn Subscription>,
    base: i64,
    next: Vec<i64>,
    until: Vec<i64>,
}

impl Reader {
    const PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);

    /// None once everything asked for has been read.
    pub async fn next_batch(&mut self) -> Result<Option<Vec<Run>>> {
        if self.next.iter().zip(&self.until).all(|(next, until)| next >= until) {
            return Ok(None);
        }
        let waited = tokio::time::timeout(Self::PATIENCE, self.subscription.next_batch()).await;
        let mut batch = waited.map_err(|_| QueueError::Unavailable("no records came for a minute".into()))??;
        shift(&mut batch, self.base);
        batch.retain_mut(|run| {
            let partition = usize::from(run.partition);
            self.next[partition] = run.last_offset() + 1;
            run.records.retain(|record| record.offset < self.until[partition]);
            !run.records.is_empty()
        });
        Ok(Some(batch))
    }
}
