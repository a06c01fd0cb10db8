//! Request coalescing: callers that ask at about the same time share one run of the work.

use futures::TryFutureExt;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};

type Reply<Value, Error> = oneshot::Sender<Result<Value, Error>>;

/// A lone caller's work starts at once. Under load, each run answers all the callers that are waiting when it starts.
///
/// No caller shares a run that started before it asked, so an answer is never older than its question.
pub struct Coalescer<Key, Value, Error> {
    waiting: Mutex<Vec<(Key, Reply<Value, Error>)>>,
    turns: Semaphore,
}

impl<Key: Clone, Value, Error: Clone> Coalescer<Key, Value, Error> {
    pub fn new(runs_at_once: usize) -> Self {
        Self { waiting: Mutex::default(), turns: Semaphore::new(runs_at_once) }
    }

    /// Returns the value for `key`. `run` must return one value per key, in order, and is not called if another
    /// caller's run covers `key`.
    pub async fn get<Run>(&self, key: Key, run: impl Fn(Vec<Key>) -> Run) -> Result<Value, Error>
    where
        Run: Future<Output = Result<Vec<Value>, Error>>,
    {
        loop {
            let (reply, mut answer) = oneshot::channel();
            self.waiting.lock().push((key.clone(), reply));
            let answer = tokio::select! {
                biased;
                answer = &mut answer => answer,
                turn = self.turns.acquire() => {
                    self.answer_all(&run).await;
                    drop(turn);
                    answer.await
                }
            };
            // The reply is dropped if the caller running this key's batch was cancelled, so ask again.
            if let Ok(answer) = answer {
                return answer;
            }
        }
    }

    async fn answer_all<Run>(&self, run: impl Fn(Vec<Key>) -> Run)
    where
        Run: Future<Output = Result<Vec<Value>, Error>>,
    {
        // Yield so that other ready callers can join this run. Otherwise fast work would run once for each of them.
        tokio::task::yield_now().await;
        let (keys, replies): (Vec<_>, Vec<_>) = std::mem::take(&mut *self.waiting.lock()).into_iter().unzip();
        if keys.is_empty() {
            return;
        }
        let answers = match run(keys).await {
            Ok(values) => Vec::from_iter(values.into_iter().map(Ok)),
            Err(error) => Vec::from_iter(replies.iter().map(|_| Err(error.clone()))),
        };
        for (reply, answer) in replies.into_iter().zip(answers) {
            let _ = reply.send(answer);
        }
    }
}

impl<Value: Clone, Error: Clone> Coalescer<(), Value, Error> {
    /// Like `get`, for work that gives every caller the same value.
    pub async fn share<Run>(&self, run: impl Fn() -> Run) -> Result<Value, Error>
    where
        Run: Future<Output = Result<Value, Error>>,
    {
        self.get((), |callers| Box::pin(run()).map_ok(move |value| vec![value; callers.len()])).await
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};
    use std::sync::atomic::{AtomicU64, Ordering};

    use futures::FutureExt;
    use futures::future::{join, join_all};

    use super::*;

    #[tokio::test]
    async fn callers_share_a_run_and_each_gets_its_own_value() {
        let (coalescer, sizes) = (Coalescer::<_, _, ()>::new(3), Mutex::new(Vec::new()));
        let double = async |keys: Vec<usize>| {
            sizes.lock().push(keys.len());
            Ok(keys.iter().map(|key| key * 2).collect())
        };
        let answers = join_all((0..20).map(|key| coalescer.get(key, double))).await;
        assert!(answers.into_iter().map(Result::unwrap).eq((0..20).map(|key| key * 2)));
        assert_eq!(*sizes.lock(), [20]);
    }

    #[tokio::test]
    async fn nobody_shares_a_run_that_started_before_they_asked() {
        let (coalescer, runs) = (Coalescer::<_, _, ()>::new(1), AtomicU64::new(0));
        let caller = || {
            coalescer.share(async || {
                let run = runs.fetch_add(1, Ordering::SeqCst);
                tokio::task::yield_now().await;
                Ok(run)
            })
        };
        let late = async {
            while runs.load(Ordering::SeqCst) == 0 {
                tokio::task::yield_now().await;
            }
            caller().await
        };
        assert_eq!(join(join(caller(), caller()), late).await, ((Ok(0), Ok(0)), Ok(1)));
    }

    #[tokio::test]
    async fn a_cancelled_caller_strands_nobody() {
        let coalescer = Coalescer::<_, _, ()>::new(1);
        let mut stuck = Box::pin(coalescer.get(1, |_| pending()));
        let mut other = Box::pin(coalescer.get(2, |keys| ready(Ok(keys))));
        assert!((&mut stuck).now_or_never().is_none() && (&mut other).now_or_never().is_none());
        assert!(stuck.now_or_never().is_none());
        assert!(coalescer.waiting.lock().is_empty());
        assert_eq!(other.await, Ok(2));
    }
}
