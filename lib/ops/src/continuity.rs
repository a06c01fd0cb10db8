//! Noticing that a topic is not the one that the store was filled from.
//!
//! Stats, claims and receipts all go by offset. A recreated topic starts at 0 again, and its records would pass for
//! ones already handled.

use hookmill_queue::{Position, QueueError, Topic};

use crate::{Ops, Result};

impl Ops {
    /// Fails if a topic ends before where it once did, and otherwise notes where each ends now.
    pub async fn check_continuity(&self) -> Result<()> {
        // In this order, since another process may note later offsets at any moment.
        let noted = self.store.noted_end_offsets().await?;
        let ends = self.queue.offsets(&Topic::ALL, Position::End).await?;
        let ends: Vec<_> = ends.chunks(self.queue.partitions().into()).map(<[_]>::to_vec).collect();
        for ((topic, noted), ends) in Topic::ALL.iter().zip(&noted).zip(&ends) {
            if let Some((partition, (was, is))) = noted.iter().zip(ends).enumerate().find(|(_, (was, is))| is < was) {
                let base = self.store.layout().offset_base;
                return Err(QueueError::Unfit(format!(
                    "partition {partition} of the {} topic ends at offset {}, but had reached {}: the topic was recreated \
                     or truncated, and whatever it held unhandled is lost. To go on, stop every stage and run \
                     `hookmill migrate --accept-loss`",
                    topic.name(),
                    is - base,
                    was - base
                ))
                .into());
            }
        }
        if noted != ends {
            self.store.note_end_offsets(&ends).await?;
        }
        Ok(())
    }
}
