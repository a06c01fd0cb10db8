//! Records each refusal in a metric, a rate-limited log line, and a row for `hookmill status`.
//!
//! Refusals are grouped only by key id and a fixed label, so a stranger's requests cannot add new groups.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use hookmill_clock::now;
use hookmill_store::{RefusalCount, Store};
use parking_lot::Mutex;

use crate::{Cause, Refusal};

const LOG_INTERVAL: Duration = Duration::from_secs(10);
const HOUR_MS: i64 = 3_600_000;

pub struct RefusalLog {
    gateway: u64,
    hour: Mutex<Hour>,
}

#[derive(Default)]
struct Hour {
    number: i64,
    counts: HashMap<(String, &'static str), (RefusalCount, Instant)>,
    unshared: bool,
}

impl Default for RefusalLog {
    fn default() -> Self {
        Self { gateway: rand::random(), hour: Mutex::default() }
    }
}

impl RefusalLog {
    pub fn record(&self, Refusal { cause, key }: &Refusal) {
        let (key_id, (_, reason)) = (key.as_ref().map_or("none", |key| &key.id), cause.classify());
        metrics::counter!("hookmill_refusals_total", "key" => key_id.to_owned(), "reason" => reason).increment(1);
        let message = match cause {
            Cause::Outage { detail, .. } => detail.clone(),
            // These causes quote the sender's input, which could contain a misplaced key.
            Cause::InvalidChannel(_) => "the app has no such channel".into(),
            Cause::UnknownConnector(_) => "there is no such connector".into(),
            Cause::Invalid(_) => "the request was invalid, and the answer said why".into(),
            cause => cause.to_string(),
        };

        let (mut hour, time) = (self.hour.lock(), now());
        if hour.number != time / HOUR_MS {
            *hour = Hour { number: time / HOUR_MS, ..Hour::default() };
        }
        hour.unshared = true;
        let (count, next_log) = hour.counts.entry((key_id.to_owned(), reason)).or_insert_with(|| {
            let key = key.as_ref().map(|key| (key.id.clone(), key.app));
            (
                RefusalCount { key, reason: reason.into(), count: 0, last_seen: 0, message: String::new() },
                Instant::now(),
            )
        });
        (count.count, count.last_seen, count.message) = (count.count + 1, time, message);
        if Instant::now() >= *next_log {
            *next_log = Instant::now() + LOG_INTERVAL;
            let app = key.as_ref().map(|key| key.app);
            tracing::warn!(key = key_id, app, reason, this_hour = count.count, "refused a request: {}", count.message);
        }
    }

    pub async fn share(&self, store: &Store) {
        let (time, counts): (_, Vec<_>) = {
            let mut hour = self.hour.lock();
            if !std::mem::take(&mut hour.unshared) {
                return;
            }
            (hour.number * HOUR_MS, hour.counts.values().map(|(count, _)| count.clone()).collect())
        };
        if store.note_refusals(self.gateway, time, &counts).await.is_err() {
            self.hour.lock().unshared = true;
        }
    }
}
