//! Processing again what the topics still hold, after a store has lost recent writes.
//!
//! No offset is moved, so the workers keep running. The records go through them once more, marked as repeats.

use hookmill_proto::{Event, Millis, Record, Repeat, Via};
use hookmill_queue::{Group, Outgoing, Pace, Position, Stage, Topic};

use crate::{Ops, OpsError, Result};

const MAX_SINK_BACKLOG: u64 = 32_768;

impl Ops {
    /// `converter` marks its output as repeats. `report` hears how many records have gone again.
    pub async fn rewind(&self, to: Millis, mut converter: impl Stage, mut report: impl FnMut(u64)) -> Result<u64> {
        let (mut count, topics) = (0, [Topic::Deliveries, Topic::Events]);
        let partitions = usize::from(self.queue.partitions());
        // The deliveries first, so that a replacement or a deletion again follows the event that it changed.
        let (from, mut until) =
            (self.queue.offsets(&topics, Position::Time(to)).await?, self.queue.offsets(&topics, Position::End).await?);
        // What the converters have yet to reach is theirs, or it would overtake what is before it.
        until[..partitions].copy_from_slice(&self.queue.committed(Group::Converter).await?);

        let mut deliveries = self.queue.read(Topic::Deliveries, &from[..partitions], &until[..partitions]).await?;
        while let Some(batch) = deliveries.next_batch().await? {
            let converted = async {
                converter.handle(&batch).await?;
                converter.settle().await
            };
            converted.await.map_err(|outage| OpsError::Failed(outage.to_string()))?;
            count += batch.iter().map(|run| run.records.len() as u64).sum::<u64>();
            report(count);
            self.pace_by_sink(MAX_SINK_BACKLOG).await?;
        }

        let mut clear_from = from[partitions..].to_vec();
        let mut events = self.queue.read(Topic::Events, &from[partitions..], &until[partitions..]).await?;
        while let Some(batch) = events.next_batch().await? {
            let mut repeats = Vec::new();
            for run in batch {
                for record in run.records {
                    let Some(mut event) = Event::read(record.payload).ok().filter(|event| event.via() != Via::Webhook)
                    else {
                        continue;
                    };
                    let clear_from = std::mem::replace(&mut clear_from[usize::from(run.partition)], record.offset + 1);
                    event.repeat.get_or_insert(Repeat { offset: record.offset, clear_from });
                    repeats.push(Outgoing::event(&event, event.event_id.clone().into(), self.queue.partitions()));
                }
            }
            count += repeats.len() as u64;
            self.queue.publish(repeats, Pace::Bulk).await?;
            report(count);
            self.pace_by_sink(MAX_SINK_BACKLOG).await?;
        }
        self.drain(Group::Sink).await.map(|()| count)
    }
}
