//! Waking the readers that wait for an app's changes. However many wait, one task asks the store.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use hookmill_model::AppId;
use hookmill_store::News;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::Ops;

/// The store is polled this often for changes that other processes wrote.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The channel that wakes each app's readers. It is None while the polling task is not running.
#[derive(Default)]
pub struct Waiters(Mutex<Option<HashMap<AppId, watch::Sender<()>>>>);

impl Ops {
    pub(super) fn news_of(&self, app: AppId) -> watch::Receiver<()> {
        let mut waiters = self.waiters.0.lock();
        if waiters.is_none() {
            tokio::spawn(self.clone().pass_on_news());
        }
        waiters.get_or_insert_default().entry(app).or_default().subscribe()
    }

    async fn pass_on_news(self) {
        let (mut news, mut looked, mut tidied) = (News::default(), Instant::now(), Instant::now());
        loop {
            match news.look(&self.store).await {
                Ok(apps) => {
                    let may_have_missed = std::mem::replace(&mut looked, Instant::now()).elapsed().as_millis()
                        > News::KEPT_MS as u128 / 2;
                    let mut guard = self.waiters.0.lock();
                    let waiters = guard.get_or_insert_default();
                    let apps = if may_have_missed { waiters.keys().copied().collect() } else { apps };
                    apps.iter().filter_map(|app| waiters.get(app)).for_each(|waiting| waiting.send_replace(()));
                    if tidied.elapsed() > Duration::from_secs(5) {
                        tidied = Instant::now();
                        waiters.retain(|_, waiting| !waiting.is_closed());
                        if guard.take_if(|waiters| waiters.is_empty()).is_some() {
                            return;
                        }
                    }
                }
                Err(_) => tokio::time::sleep(25 * POLL_INTERVAL).await,
            }
            let _written_or_time = tokio::time::timeout(POLL_INTERVAL, self.store.written()).await;
        }
    }
}
