//! Letting lookups that arrive together share one read of the store.

use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};

use crate::Result;

/// More than one, so that a slow read does not stop all others.
const READS_AT_ONCE: usize = 3;

/// A lone lookup leaves at once. Under load, one takes along all that are waiting.
pub struct SharedReads<Key, Value> {
    waiting: Mutex<Vec<(Key, oneshot::Sender<Result<Value>>)>>,
    turns: Semaphore,
}

impl<Key, Value> Default for SharedReads<Key, Value> {
    fn default() -> Self {
        Self { waiting: Mutex::default(), turns: Semaphore::new(READS_AT_ONCE) }
    }
}

impl<Key: Clone, Value> SharedReads<Key, Value> {
    /// `read` gives one value for each key, in order. The read that answers begins after this call.
    pub async fn look_up<Read>(&self, key: Key, read: impl Fn(Vec<Key>) -> Read) -> Result<Value>
    where
        Read: Future<Output = Result<Vec<Value>>>,
    {
        loop {
            let (reply, mut answer) = oneshot::channel();
            self.waiting.lock().push((key.clone(), reply));
            let answer = tokio::select! {
                biased;
                answer = &mut answer => answer,
                turn = self.turns.acquire() => {
                    self.answer_all(&read).await;
                    drop(turn);
                    answer.await
                }
            };
            // Otherwise the caller that took this key along was cancelled.
            if let Ok(answer) = answer {
                return answer;
            }
        }
    }

    async fn answer_all<Read>(&self, read: impl Fn(Vec<Key>) -> Read)
    where
        Read: Future<Output = Result<Vec<Value>>>,
    {
        let (keys, replies): (Vec<_>, Vec<_>) = std::mem::take(&mut *self.waiting.lock()).into_iter().unzip();
        if keys.is_empty() {
            return;
        }
        match read(keys).await {
            Ok(values) => replies.into_iter().zip(values).for_each(|(reply, value)| drop(reply.send(Ok(value)))),
            Err(error) => replies.into_iter().for_each(|reply| drop(reply.send(Err(error.clone())))),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::future::join_all;

    use super::*;

    #[tokio::test]
    async fn those_who_wait_share_a_read_and_each_gets_its_own_value() {
        let (reads, sizes) = (SharedReads::default(), Mutex::new(Vec::new()));
        let double = async |keys: Vec<usize>| {
            sizes.lock().push(keys.len());
            tokio::task::yield_now().await;
            Ok(keys.iter().map(|key| key * 2).collect())
        };
        let answers = join_all((0..20).map(|key| reads.look_up(key, double))).await;
        assert!(answers.into_iter().map(Result::unwrap).eq((0..20).map(|key| key * 2)));
        assert_eq!(*sizes.lock(), [1, 1, 1, 17]);
    }

    #[tokio::test]
    async fn a_cancelled_reader_strands_nobody() {
        let reads = SharedReads::default();
        let all_turns = reads.turns.acquire_many(READS_AT_ONCE as u32).await.unwrap();
        let mut stuck = Box::pin(reads.look_up(1, |_| std::future::pending()));
        let mut other = Box::pin(reads.look_up(2, |keys| std::future::ready(Ok(keys))));
        assert!((&mut stuck).now_or_never().is_none() && (&mut other).now_or_never().is_none());
        drop(all_turns);
        assert!(stuck.now_or_never().is_none());
        assert_eq!(other.await.unwrap(), 2);
    }
}
