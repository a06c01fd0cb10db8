//! Reading a span of a topic, outside any group.

use std::ops::Range;
use std::time::Duration;

use crate::backend::Subscription;
use crate::{Position, Queue, QueueError, Result, Run, Topic, shift};

impl Queue {
    /// Reads a topic between two lists of offsets, outside any group.
    pub async fn read(&self, topic: Topic, from: &[i64], until: &[i64]) -> Result<Reader> {
        if from.iter().zip(until).all(|(from, until)| from >= until) {
            return Ok(Reader { subscription: None, base: self.base, next: from.to_vec(), until: until.to_vec() });
        }
        let starts = from.iter().zip(until).map(|(from, until)| (from < until).then_some(from - self.base)).collect();
        let subscription = Some(self.backend.read(topic, starts).await?);
        Ok(Reader { subscription, base: self.base, next: from.to_vec(), until: until.to_vec() })
    }

    /// Reads a range of offsets from one partition, skipping any that have been trimmed.
    pub async fn read_partition(&self, topic: Topic, partition: u16, offsets: Range<i64>) -> Result<Reader> {
        let (mut from, mut until) = (vec![0; self.partitions.into()], vec![0; self.partitions.into()]);
        if !offsets.is_empty() {
            let (at, starts) = (usize::from(partition), self.offsets(&[topic], Position::Start).await?);
            (from[at], until[at]) = (offsets.start.max(starts[at]), offsets.end);
        }
        self.read(topic, &from, &until).await
    }
}

pub struct Reader {
    /// None if there is nothing to read.
    subscription: Option<Box<dyn Subscription>>,
    base: i64,
    next: Vec<i64>,
    until: Vec<i64>,
}

impl Reader {
    const PATIENCE: Duration = Duration::from_secs(60);

    /// Returns the next batch, or None once the whole range has been read.
    pub async fn next_batch(&mut self) -> Result<Option<Vec<Run>>> {
        let has_more = self.next.iter().zip(&self.until).any(|(next, until)| next < until);
        let Some(subscription) = self.subscription.as_mut().filter(|_| has_more) else { return Ok(None) };
        let waited = tokio::time::timeout(Self::PATIENCE, subscription.next_batch()).await;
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
