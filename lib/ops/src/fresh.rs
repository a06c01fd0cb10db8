//! Waiting until the store has everything that was acknowledged before a read began.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use hookmill_model::{AppId, Deferred};
use hookmill_queue::{Checkpoint, Group, Position};
use tokio::time::{timeout, timeout_at};

use crate::{Ops, OpsError, Result};

const MAX_WAIT: Duration = Duration::from_secs(2);
/// After this long, the next shared wait may start alongside the current one, so no reader sits through two in a row.
const OVERLAP_AFTER: Duration = Duration::from_millis(100);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A wait fails once the stage's backlog has not shrunk for this long.
const MAX_STANDSTILL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    Fresh,
    /// The pipeline is too far behind, or cannot be asked. The store may lack recent writes.
    Stale,
}

/// For each partition, the deliveries that the converters had deferred (set aside for a slow filter) on reaching its
/// end.
type Deferrals = Arc<[Deferred]>;

/// One wait for the pipeline, shared by several readers. It resolves to None if it timed out or failed.
pub(crate) type SharedWait = Shared<BoxFuture<'static, Option<Deferrals>>>;

impl Ops {
    /// Waits up to 2 s for earlier writes to reach the store. Readers that arrive together share one wait. With `app`,
    /// it does not wait for other apps' deferred deliveries.
    pub async fn fresh(&self, app: Option<AppId>) -> Freshness {
        let started = tokio::time::Instant::now();
        let is_fresh = match self.shared_wait().await {
            Some(deferrals) if has_any(&deferrals, app) => {
                matches!(timeout_at(started + MAX_WAIT, self.await_deferred(&deferrals, app)).await, Ok(Ok(())))
            }
            waited => waited.is_some(),
        };
        if !is_fresh {
            metrics::counter!("hookmill_stale_reads_total").increment(1);
        }
        if is_fresh { Freshness::Fresh } else { Freshness::Stale }
    }

    async fn shared_wait(&self) -> Option<Deferrals> {
        let begin = || async {
            let ops = self.clone();
            let task = tokio::spawn(async move { timeout(MAX_WAIT, ops.await_undeferred()).await });
            let wait = task.map(|waited| waited.ok()?.ok()?.ok()).boxed().shared();
            let _ = timeout(OVERLAP_AFTER, wait.clone()).await;
            Ok(wait)
        };
        let Ok(wait) = self.waits.share(begin).await;
        wait.await
    }

    /// Waits for earlier writes to reach the store, for as long as the pipeline makes progress. It waits for deferred
    /// deliveries only if they belong to `apps`.
    pub async fn await_stored(&self, apps: impl IntoIterator<Item = AppId>) -> Result<()> {
        let deferrals = self.await_undeferred().await?;
        for app in apps.into_iter().filter(|app| has_any(&deferrals, Some(*app))) {
            self.await_deferred(&deferrals, Some(app)).await?;
        }
        Ok(())
    }

    async fn await_undeferred(&self) -> Result<Deferrals> {
        // The sinks' end offsets are read only after the converters have published all their output.
        let stages = async {
            let converted = self.wait_for(Group::Converter, 0).await?;
            self.drain(Group::Sink).await.map(|()| deferrals_in(&converted).into())
        };
        Ok(tokio::try_join!(stages, async { Ok(self.catalog.refresh().await?) })?.0)
    }

    async fn await_deferred(&self, deferrals: &[Deferred], app: Option<AppId>) -> Result<()> {
        let ends = Vec::from_iter(deferrals.iter().map(|it| it.spans_of(app).map(|span| span.end).max().unwrap_or(0)));
        let left = |checkpoints: &[Checkpoint]| {
            backlog(&ends, &Vec::from_iter(deferrals_in(checkpoints).iter().map(|it| it.first_of(app))))
        };
        self.wait_until(Group::Converter, self.queue.checkpoints(Group::Converter).await?, left).await?;
        self.drain(Group::Sink).await
    }

    pub(crate) async fn drain(&self, group: Group) -> Result<()> {
        self.wait_for(group, 0).await.map(drop)
    }

    /// Holds bulk work back while the sinks have more than `backlog` records to do.
    pub(crate) async fn pace_by_sink(&self, backlog: u64) -> Result<()> {
        self.wait_for(Group::Sink, backlog).await.map(drop)
    }

    /// A group's end offsets, and its committed ones.
    pub(crate) async fn progress(&self, group: Group) -> Result<(Vec<i64>, Vec<i64>)> {
        Ok(tokio::try_join!(self.queue.offsets(group.topics(), Position::End), self.queue.committed(group))?)
    }

    /// Waits until at most `slack` of the records published so far are unhandled.
    async fn wait_for(&self, group: Group, slack: u64) -> Result<Vec<Checkpoint>> {
        let (ends, checkpoints) =
            tokio::try_join!(self.queue.offsets(group.topics(), Position::End), self.queue.checkpoints(group))?;
        let left = |checkpoints: &[Checkpoint]| {
            backlog(&ends, &Vec::from_iter(checkpoints.iter().map(|it| it.offset))).saturating_sub(slack)
        };
        self.wait_until(group, checkpoints, left).await
    }

    /// Polls the group's checkpoints until `records_left` is 0, and returns them. Fails if the group stalls.
    async fn wait_until(
        &self,
        group: Group,
        mut checkpoints: Vec<Checkpoint>,
        records_left: impl Fn(&[Checkpoint]) -> u64,
    ) -> Result<Vec<Checkpoint>> {
        let (started, mut left) = (Instant::now(), records_left(&checkpoints));
        let mut moved = started;
        while left > 0 {
            if moved.elapsed() > MAX_STANDSTILL {
                return Err(OpsError::Failed(format!(
                    "the {} has not moved for a minute, with {left} records waiting: check `hookmill status`; they are \
                     safe, and will be handled once it runs",
                    group.name()
                )));
            }
            tokio::time::sleep((started.elapsed() / 8).min(MAX_POLL_INTERVAL)).await;
            checkpoints = self.queue.checkpoints(group).await?;
            let now_left = records_left(&checkpoints);
            if now_left < left {
                (left, moved) = (now_left, Instant::now());
            }
        }
        Ok(checkpoints)
    }
}

pub(crate) fn deferrals_in(checkpoints: &[Checkpoint]) -> Vec<Deferred> {
    checkpoints.iter().map(|checkpoint| Deferred::parse(&checkpoint.metadata)).collect()
}

fn has_any(deferrals: &[Deferred], app: Option<AppId>) -> bool {
    deferrals.iter().any(|deferred| deferred.spans_of(app).next().is_some())
}

pub(crate) fn backlog(ends: &[i64], committed: &[i64]) -> u64 {
    ends.iter().zip(committed).map(|(end, committed)| (end - committed).max(0) as u64).sum()
}
