//! Fetching and sending a group's commits. Every call blocks.

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use super::{KafkaSettings, REQUEST_TIMEOUT, list_offsets};
use crate::{Checkpoint, Partition};

/// Fetches the group's commit for each partition. An entry is None if there never was one, or if it has expired.
pub fn fetch<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    settings: &KafkaSettings,
    partitions: &[Partition],
) -> KafkaResult<Vec<Option<Checkpoint>>> {
    let answer = consumer.committed_offsets(settings.partition_list(partitions.iter().copied()), REQUEST_TIMEOUT)?;
    let commit = |&partition: &Partition| {
        let Some(found) = answer.find_partition(&settings.topic_name(partition.0), partition.1.into()) else {
            return Ok(None);
        };
        found.error()?;
        let Offset::Offset(offset) = found.offset() else { return Ok(None) };
        Ok(Some(Checkpoint { partition, offset, metadata: found.metadata().to_owned() }))
    };
    partitions.iter().map(commit).collect()
}

/// Fills in the partition's start offset wherever `commits` has none.
pub fn or_starts<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    settings: &KafkaSettings,
    partitions: &[Partition],
    mut commits: Vec<Option<Checkpoint>>,
) -> KafkaResult<Vec<Checkpoint>> {
    let absent = Vec::from_iter((0..commits.len()).filter(|at| commits[*at].is_none()));
    if !absent.is_empty() {
        let list = settings.partition_list(absent.iter().map(|at| partitions[*at]));
        for (at, offset) in absent.into_iter().zip(list_offsets(consumer, &list, Offset::Beginning)?) {
            commits[at] = Some(Checkpoint { partition: partitions[at], offset, metadata: String::new() });
        }
    }
    Ok(commits.into_iter().flatten().collect())
}

pub fn send<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    settings: &KafkaSettings,
    checkpoints: &[Checkpoint],
) -> KafkaResult<()> {
    let mut list = TopicPartitionList::new();
    for Checkpoint { partition: (topic, partition), offset, metadata } in checkpoints {
        let mut element = list.add_partition(&settings.topic_name(*topic), (*partition).into());
        element.set_offset(Offset::Offset(*offset))?;
        element.set_metadata(metadata);
    }
    consumer.commit(&list, CommitMode::Sync)
}
