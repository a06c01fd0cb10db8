//! A budget of bytes that apps share, so that none can take what the others need.

use std::pin::pin;
use std::sync::Arc;

use foldhash::HashMap;
use hookmill_model::AppId;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// An app may hold half of the bytes that other apps leave free, or all of them if it has only one request.
pub struct Pool {
    total: usize,
    held: Mutex<Held>,
    released: Notify,
}

#[derive(Default)]
struct Held {
    in_all: usize,
    by_app: HashMap<AppId, usize>,
}

/// One request's reservation in a `Pool`, which is released on drop.
pub struct Share {
    pool: Arc<Pool>,
    app: AppId,
    bytes: usize,
}

impl Pool {
    pub fn new(total: usize) -> Arc<Self> {
        Arc::new(Self { total, held: Mutex::default(), released: Notify::new() })
    }

    pub fn held(&self) -> usize {
        self.held.lock().in_all
    }

    pub fn share(self: &Arc<Self>, app: AppId) -> Share {
        Share { pool: self.clone(), app, bytes: 0 }
    }
}

impl Share {
    pub fn try_add(&mut self, bytes: usize) -> bool {
        let Held { in_all, by_app } = &mut *self.pool.held.lock();
        let of_app = by_app.entry(self.app).or_default();
        let left_by_others = self.pool.total - (*in_all - *of_app);
        let fits = *of_app + bytes <= if *of_app == self.bytes { left_by_others } else { left_by_others / 2 };
        if fits {
            (*in_all, *of_app, self.bytes) = (*in_all + bytes, *of_app + bytes, self.bytes + bytes);
        }
        fits
    }

    /// Whether no other request of its app holds anything.
    pub fn is_alone(&self) -> bool {
        self.pool.held.lock().by_app.get(&self.app).is_none_or(|of_app| *of_app == self.bytes)
    }

    /// Waits until `bytes` more can be reserved. The reservation is capped at the size of the pool.
    pub async fn add(&mut self, bytes: usize) {
        let (pool, bytes) = (self.pool.clone(), bytes.min(self.pool.total - self.bytes));
        loop {
            let mut released = pin!(pool.released.notified());
            released.as_mut().enable();
            if self.try_add(bytes) {
                return;
            }
            released.await;
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if self.bytes > 0 {
            let mut held = self.pool.held.lock();
            held.in_all -= self.bytes;
            held.by_app.entry(self.app).and_modify(|of_app| *of_app -= self.bytes);
            drop(held);
            self.pool.released.notify_waiters();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_greedy_app_leaves_half_for_the_others() {
        let pool = Pool::new(80);
        let take_all = |app| {
            Vec::from_iter(std::iter::repeat_with(|| pool.share(app)).map_while(|mut it| it.try_add(10).then_some(it)))
        };
        let (first, second, third) = (take_all(1), take_all(2), take_all(3));
        assert_eq!([first.len(), second.len(), third.len()], [4, 2, 1]);
        drop((first, second, third));
        assert!(pool.share(1).try_add(80));
    }
}
