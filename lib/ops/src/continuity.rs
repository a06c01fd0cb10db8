//! Noticing that a topic is not the one that the store was filled from.
//!
//! Stats, claims and receipts all go by offset. A recreated topic starts at 0 again, and its records would pass for
//! ones already handled.

use hookmill_catalog::Namespace;
use hookmill_queue::{Checkpoint, Group, Position, QueueError, Topic};

use crate::{Ops, Result};

/// Exceeds the number of records that a partition can receive between two recordings of its end offset.
const REBASE_MARGIN: i64 = 1 << 36;

/// A partition whose end offset is lower than the one recorded earlier.
struct Shortened {
    topic: Topic,
    partition: usize,
    was: i64,
    is: i64,
}

impl Ops {
    /// Fails if a topic's end offset has moved backwards. Otherwise it records the current end offsets.
    pub async fn check_continuity(&self) -> Result<()> {
        let (noted, ends) = self.noted_and_present_ends().await?;
        if let Some(Shortened { topic, partition, was, is }) = shortened(&noted, &ends).next() {
            let base = self.snapshot().namespace.offset_base;
            let advice = if self.queue.is_embedded() {
                "queue.db is missing or older than store.db: put back both from one backup. Otherwise, "
            } else {
                ""
            };
            return Err(QueueError::Misconfigured(format!(
"{advice}partition {partition} of the {} topic ends at offset {}, but had reached {}: the topic was recreated, \
                 truncated or restored from an older copy, and whatever it held unhandled is lost. To go on, stop every stage and run \
                 `hookmill migrate --accept-loss`",
                topic.name(),
                is - base,
                was - base
            ))
            .into());
        }
        if let Some(Checkpoint { partition: (topic, _), .. }) = self.gaps_in_store().await?.first() {
            return Err(QueueError::Misconfigured(format!(
"store.db is older than queue.db, which no longer has all the {} that it lacks. Put back both files from \
one backup; or, to go on without those, run `hookmill migrate --accept-loss`", topic.name())).into());
        }
        self.store.note_queue_reached().await?;
        if self.store.noted_end_offsets().await? != ends {
            self.store.note_end_offsets(&ends).await?;
        }
        Ok(self.catalog.reconcile().await?)
    }

    /// Returns the topics in which some partition's end offset has moved backwards.
    pub async fn shortened_topics(&self) -> Result<Vec<Topic>> {
        let (noted, ends) = self.noted_and_present_ends().await?;
        Ok(shortened(&noted, &ends).map(|found| found.topic).collect())
    }

    /// Returns a checkpoint at the start of each embedded topic that was trimmed past what the store holds. Kafka is
    /// not checked, since others may trim its topics too.
    pub async fn gaps_in_store(&self) -> Result<Vec<Checkpoint>> {
        if !self.queue.is_embedded() {
            return Ok(Vec::new());
        }
        // The starts are read before the progress. Both only rise, so the other order could show a false gap.
        let starts = self.queue.offsets(Group::Sink.topics(), Position::Start).await?;
        let (checkpoints, progress) = (self.queue.checkpoints(Group::Sink).await?, self.store.progress().await?);
        let base = self.snapshot().namespace.offset_base;
        let gap = |(checkpoint, start): (Checkpoint, i64)| {
            let reached = progress.get(&checkpoint.partition.0.partition_name(0)).copied().unwrap_or(0);
            // Format 1 left neither metadata nor progress.
            (!checkpoint.metadata.is_empty() && reached.max(base) < start)
                .then_some(Checkpoint { offset: start, ..checkpoint })
        };
        Ok(checkpoints.into_iter().zip(starts).filter_map(gap).collect())
    }

    /// Returns the namespace with `offset_base` raised, so that new offsets are above all those in the store.
    pub async fn rebased_namespace(&self) -> Result<Namespace> {
        let namespace = self.snapshot().namespace;
        let highest = self.noted_ends().await?.into_iter().flatten().max().unwrap_or(0);
        Ok(Namespace { offset_base: highest.max(namespace.offset_base) + REBASE_MARGIN, ..namespace })
    }

    /// Returns the highest offset that the store has recorded for each partition, by topic.
    async fn noted_ends(&self) -> Result<Vec<Vec<i64>>> {
        let (noted, progress) = tokio::try_join!(self.store.noted_end_offsets(), self.store.progress())?;
        let end = |at: usize, topic: Topic, partition: u16| {
            let noted = noted.get(at).and_then(|ends| ends.get(usize::from(partition)));
            noted.max(progress.get(&topic.partition_name(partition))).copied().unwrap_or(0)
        };
        let ends = |(at, topic)| (0..self.queue.partitions()).map(|partition| end(at, topic, partition)).collect();
        Ok(Topic::PIPELINE.into_iter().enumerate().map(ends).collect())
    }

    async fn noted_and_present_ends(&self) -> Result<(Vec<Vec<i64>>, Vec<Vec<i64>>)> {
        // The recorded offsets are read first, since another process may record later ones at any moment.
        let noted = self.noted_ends().await?;
        let ends = self.queue.offsets(&Topic::PIPELINE, Position::End).await?;
        Ok((noted, ends.chunks(self.queue.partitions().into()).map(<[_]>::to_vec).collect()))
    }
}

fn shortened(noted: &[Vec<i64>], ends: &[Vec<i64>]) -> impl Iterator<Item = Shortened> {
    Topic::PIPELINE.into_iter().zip(noted).zip(ends).filter_map(|((topic, noted), ends)| {
        let (partition, (&was, &is)) = noted.iter().zip(ends).enumerate().find(|(_, (was, is))| is < was)?;
        Some(Shortened { topic, partition, was, is })
    })
}
