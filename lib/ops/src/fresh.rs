//! Waiting until the store has everything that was acknowledged before a read began.

use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use hookmill_queue::{Group, Position};
use tokio::time::timeout;

use crate::{Ops, OpsError, Result};

const MAX_WAIT: Duration = Duration::from_secs(2);
/// The next wait begins beside one that has lasted this long, so that nobody sits through two.
const OVERLAP_AFTER: Duration = Duration::from_millis(100);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A command that has to see its writes stored gives up once a stage has stood still for this long.
const MAX_STANDSTILL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    Fresh,
    /// The pipeline is too far behind, or cannot be asked. The store may lack recent writes.
    Stale,
}

pub(crate) type SharedWait = Shared<BoxFuture<'static, Freshness>>;

impl Ops {
    /// Waits for the pipeline, for up to 2 s. Readers that arrive together share one wait.
    pub async fn fresh(&self) -> Freshness {
        #[expect(clippy::async_yields_async, reason = "a round only begins the wait, and all who share it finish it")]
        let begin = async {
            let ops = self.clone();
            let settled = tokio::spawn(async move { timeout(MAX_WAIT, ops.settle()).await });
            let wait = settled
                .map(|settled| if matches!(settled, Ok(Ok(Ok(())))) { Freshness::Fresh } else { Freshness::Stale });
            let wait = wait.boxed().shared();
            drop(timeout(OVERLAP_AFTER, wait.clone()).await);
            wait
        };
        let freshness = self.waits.join(Box::pin(begin)).await.await;
        if freshness == Freshness::Stale {
            metrics::counter!("hookmill_stale_reads_total").increment(1);
        }
        freshness
    }

    /// Waits for the pipeline for as long as it moves.
    pub async fn settle(&self) -> Result<()> {
        // The sink's topics are sampled only once the converters have put everything on them.
        let stages = async {
            self.drain(Group::Converter).await?;
            self.drain(Group::Sink).await
        };
        tokio::try_join!(stages, async { Ok(self.catalog.refresh().await?) }).map(drop)
    }

    pub(crate) async fn drain(&self, group: Group) -> Result<()> {
        self.wait_for(group, 0).await
    }

    /// Holds bulk work back while the sinks have more than `backlog` records to do.
    pub(crate) async fn pace_by_sink(&self, backlog: u64) -> Result<()> {
        self.wait_for(Group::Sink, backlog).await
    }

    /// A group's end offsets, and its committed ones.
    pub(crate) async fn progress(&self, group: Group) -> Result<(Vec<i64>, Vec<i64>)> {
        Ok(tokio::try_join!(self.queue.offsets(group.topics(), Position::End), self.queue.committed(group))?)
    }

    /// Waits until at most `slack` of the records published so far are unhandled.
    async fn wait_for(&self, group: Group, slack: u64) -> Result<()> {
        let (ends, committed) = self.progress(group).await?;
        let (started, mut left) = (Instant::now(), backlog(&ends, &committed));
        let mut moved = started;
        while left > slack {
            if moved.elapsed() > MAX_STANDSTILL {
                return Err(OpsError::Failed(format!(
                    "the {} has not moved for a minute, with {left} records waiting: check `hookmill status`; they are \
                     safe, and will be handled once it runs",
                    group.name()
                )));
            }
            tokio::time::sleep((started.elapsed() / 8).min(MAX_POLL_INTERVAL)).await;
            let now_left = backlog(&ends, &self.queue.committed(group).await?);
            if now_left < left {
                (left, moved) = (now_left, Instant::now());
            }
        }
        Ok(())
    }
}

pub(crate) fn backlog(ends: &[i64], committed: &[i64]) -> u64 {
    ends.iter().zip(committed).map(|(end, committed)| (end - committed).max(0) as u64).sum()
}
