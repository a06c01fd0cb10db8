//! A rewind makes the sinks reprocess what their topics still hold, after a store was restored from an older copy.
//!
//! The request goes into the catalog, and each sink then seeks back in its own partitions. So the records are handled
//! in order, by the partition's one owner, on the same code path as live records.

use std::time::{Duration, Instant};

use hookmill_catalog::Catalog;
use hookmill_model::Millis;
use hookmill_queue::{Checkpoint, Group, Outage, Position, Queue};

use hookmill_queue::SinkMetadata;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_STANDSTILL: Duration = Duration::from_secs(60);

/// Rewinds to the time `to`, waits until the sinks have read the records again, and returns their number. `report` is
/// called with the number done and the total.
pub async fn rewind(
    queue: &Queue,
    catalog: &Catalog,
    to: Millis,
    mut report: impl FnMut(u64, u64),
) -> Result<u64, Outage> {
    let topics = Group::Sink.topics();
    let from = queue.offsets(topics, Position::Time(to)).await?;
    let until = queue.offsets(topics, Position::End).await?;
    let number = catalog.edit(|edit| Ok(edit.rewind(from.clone(), until.clone()))).await?;

    let total = from.iter().zip(&until).map(|(from, until)| (until - from).max(0) as u64).sum();
    let (mut last, mut moved) = (Vec::new(), Instant::now());
    loop {
        let checkpoints = queue.checkpoints(Group::Sink).await?;
        let left_of = |((checkpoint, from), until): ((&Checkpoint, &i64), &i64)| {
            let reached =
                if SinkMetadata::of(checkpoint).rewinds < number { *from } else { checkpoint.offset.max(*from) };
            (until - reached).max(0) as u64
        };
        let left: u64 = checkpoints.iter().zip(&from).zip(&until).map(left_of).sum();
        report(total - left, total);
        if left == 0 {
            return Ok(total);
        } else if checkpoints != last {
            (last, moved) = (checkpoints, Instant::now());
        } else if moved.elapsed() > MAX_STANDSTILL {
            let problem = format!(
                "the sinks have not moved for a minute, with {left} records left: check `hookmill status`; they finish \
                 the rewind once they run"
            );
            return Err(problem.into());
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
