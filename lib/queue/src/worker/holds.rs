//! Backoff and log throttling for holds. A hold pauses a partition whose next record is `Waiting`.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::Waiting;

const HOLD: Duration = Duration::from_secs(1);
/// Each retry fetches the partition's records again, so holds grow with their number to bound the retry rate.
const HOLD_PER_PARTITION: Duration = Duration::from_millis(50);
const LOG_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Holds {
    ends: Vec<Instant>,
    /// When each reason was last logged.
    logged: HashMap<String, Instant>,
}

impl Holds {
    /// Starts a hold, and returns when it ends.
    pub fn begin(&mut self, stage: &'static str, waiting: &Waiting, now: Instant) -> Instant {
        let Waiting { partition: (topic, partition), offset, reason } = waiting;
        self.logged.retain(|_, at| now - *at < LOG_INTERVAL);
        if !self.logged.contains_key(reason) {
            self.logged.insert(reason.clone(), now);
            tracing::warn!(stage, topic = topic.name(), partition, offset, %reason, "a record holds up its partition");
        }
        self.ends.retain(|end| now < *end);
        let end = now + HOLD.max(HOLD_PER_PARTITION * self.ends.len() as u32);
        self.ends.push(end);
        end
    }
}
