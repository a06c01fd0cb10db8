//! Sharing out the destinations among the forwarders that are alive.
//!
//! Each forwarder increments a heartbeat counter in the store every second. One whose counter stops is dropped, so no
//! clocks are compared.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use hookmill_store::{Collection, Store};

const HEARTBEAT: Duration = Duration::from_secs(1);
const DEAD_AFTER: Duration = Duration::from_secs(6);

pub struct Members {
    store: Store,
    /// True on the embedded back end, which has one server and so needs no heartbeats.
    is_alone: bool,
    name: String,
    last_beat: Option<Instant>,
    /// Each other forwarder's heartbeat counter, and when that value was first seen.
    others: HashMap<String, (i64, Instant)>,
}

/// Rendezvous hashing: the highest score owns the destination, so a join or leave moves only that member's share.
fn score(member: &str, destination: u64) -> [u8; 32] {
    blake3::Hasher::new().update(member.as_bytes()).update(&destination.to_be_bytes()).finalize().into()
}

impl Members {
    pub fn new(store: Store, is_alone: bool) -> Self {
        Self {
            store,
            is_alone,
            name: format!("{:016x}", rand::random::<u64>()),
            last_beat: None,
            others: HashMap::default(),
        }
    }

    pub fn is_own(&self, destination: u64) -> bool {
        self.others.keys().all(|other| score(other, destination) < score(&self.name, destination))
    }

    pub async fn keep_up(&mut self) {
        if !self.is_alone && self.last_beat.is_none_or(|last| last.elapsed() >= HEARTBEAT) {
            self.last_beat = Some(Instant::now());
            if self.beat().await.is_err() {
                // The store is probably down for the others too, so their missed heartbeats must not count.
                self.others.values_mut().for_each(|(_, seen)| *seen = Instant::now());
            }
        }
    }

    async fn beat(&mut self) -> hookmill_store::Result<()> {
        let mut numbers = self.store.documents::<i64>(Collection::Forwarders).await?;
        let own = numbers.remove(&self.name).unwrap_or(0).max(hookmill_clock::now() * 1000) + 1;
        self.store.put_document(Collection::Forwarders, &self.name, own, &own).await?;
        let mut others = HashMap::default();
        for (name, number) in numbers {
            match self.others.get(&name).filter(|(known, _)| *known == number) {
                Some((_, seen)) if seen.elapsed() > DEAD_AFTER => {
                    self.store.remove_document(Collection::Forwarders, &name).await?
                }
                known => others.extend([(name, known.copied().unwrap_or((number, Instant::now())))]),
            }
        }
        self.others = others;
        Ok(())
    }

    /// Removes this forwarder's heartbeat. If that fails, the others drop it after `DEAD_AFTER`.
    pub async fn leave(self) {
        let _left =
            tokio::time::timeout(HEARTBEAT, self.store.remove_document(Collection::Forwarders, &self.name)).await;
    }
}
