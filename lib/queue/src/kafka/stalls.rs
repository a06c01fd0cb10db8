//! Tracks the partitions of the deliveries topic on which publishes hang, as when one has no leader.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::RwLock;

use crate::{Partition, Topic};

/// A publish that is abandoned sooner than this does not mark its partition as stalled.
const MIN_WAIT: Duration = Duration::from_millis(900);
const AVOID_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Stalls(RwLock<HashMap<u16, Instant>>);

impl Stalls {
    pub fn gave_up_on(&self, (topic, partition): Partition, waited: Duration) {
        if topic == Topic::Deliveries && waited >= MIN_WAIT {
            self.0.write().insert(partition, Instant::now() + AVOID_FOR);
        }
    }

    pub fn partitions(&self) -> Vec<u16> {
        let now = Instant::now();
        self.0.read().iter().filter(|(_, until)| now < **until).map(|(partition, _)| *partition).collect()
    }
}
