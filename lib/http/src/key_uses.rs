//! When each key was last used, noted in memory and written to the store now and then.

use foldhash::HashMap;
use hookmill_clock::now;
use hookmill_model::Millis;
use hookmill_store::{Collection, Store};
use parking_lot::Mutex;

/// A key's last use is written to the store at most once in this interval.
const SHARE_INTERVAL_MS: Millis = 30_000;

#[derive(Clone, Copy, Default)]
struct Times {
    used: Millis,
    shared: Millis,
}

#[derive(Default)]
pub struct KeyUses(Mutex<HashMap<String, Times>>);

impl KeyUses {
    pub fn record(&self, key_id: &str) {
        let (time, mut keys) = (now(), self.0.lock());
        match keys.get_mut(key_id) {
            Some(times) => times.used = time,
            None => keys.extend([(key_id.to_owned(), Times { used: time, shared: 0 })]),
        }
    }

    pub async fn share(&self, store: &Store, collection: Collection) {
        let is_due = |times: &Times| times.used != times.shared && (now() - times.shared).abs() >= SHARE_INTERVAL_MS;
        let due = Vec::from_iter(
            self.0.lock().iter().filter(|(_, times)| is_due(times)).map(|(id, times)| (id.clone(), times.used)),
        );
        if store.put_times(collection, &due).await.is_ok() {
            let mut keys = self.0.lock();
            due.into_iter().for_each(|(id, used)| keys.entry(id).or_default().shared = used);
        }
    }
}
