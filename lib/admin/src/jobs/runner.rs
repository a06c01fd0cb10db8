//! Running jobs, and taking over those whose process has died.
//!
//! A job's owner writes it to the store every second, each time with a higher version. A server that sees one version
//! for too long makes itself the owner. No clocks are compared, and two owners at once only do the same work twice.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use hookmill_catalog::App;
use hookmill_model::AppId;
use hookmill_store::Collection::{EndedJobs, JobStops, RunningJobs};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::work::Work;
use super::{Job, State};
use crate::caller::Action;
use crate::{Admin, Caller, ErrorKind, Result, Time};

const HEARTBEAT: Duration = Duration::from_secs(1);
const ABANDONED_AFTER: Duration = Duration::from_secs(8);
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The limits on running jobs in one process: for callers who see all apps, and for those bound to any one app.
const MAX_RUNNING: (usize, usize) = (8, 2);
const MAX_ENDED: usize = 200;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct StoredJob {
    pub job: Job,
    /// The work to do, or None once the job has ended.
    work: Option<Work>,
    pub app: Option<AppId>,
    /// The app that the job's creator is restricted to, if any.
    bound_to: Option<AppId>,
    owner: u64,
    version: i64,
}

impl StoredJob {
    pub fn is_seen_by(&self, caller: &Caller) -> bool {
        caller.principal.app.is_none_or(|own| self.app == Some(own))
    }
}

#[derive(Clone)]
struct LocalJob {
    latest: watch::Sender<StoredJob>,
    stop: CancellationToken,
}

/// The jobs that this process runs.
#[derive(Default)]
pub(crate) struct LocalJobs(Mutex<HashMap<String, LocalJob>>);

impl Caller {
    pub(super) async fn start_job(
        &self,
        work: Work,
        total: Option<u64>,
        action: Action,
        app: Option<&App>,
    ) -> Result<Job> {
        let id = format!("{:012x}", self.request_id.unwrap_or_else(rand::random) >> 16);
        if self.request_id.is_some()
            && let Some(earlier) = self.admin.await_job(&id, Duration::ZERO).await?.filter(|it| it.is_seen_by(self))
        {
            return Ok(earlier.job);
        }
        let bound_to = self.principal.app;
        let running =
            self.admin.jobs.0.lock().values().filter(|local| local.latest.borrow().bound_to == bound_to).count();
        if running >= if bound_to.is_some() { MAX_RUNNING.1 } else { MAX_RUNNING.0 } {
            return Err(ErrorKind::TooMany.because(format!("{running} jobs are running: wait for one, or stop one")));
        }
        self.record(action.of(app)).await?;
        let ((progress, selection), actor) = (work.outline(), self.principal.name.clone());
        let job = Job {
            id,
            state: State::Running,
            actor,
            app: app.map(|app| app.name.clone()),
            selection,
            started: Time::now(),
            ended: None,
            total,
            error: None,
            resumed: 0,
            progress,
        };
        let stored = StoredJob {
            job: job.clone(),
            work: Some(work),
            app: app.map(|app| app.id),
            bound_to,
            owner: rand::random(),
            version: job.started.0 * 1000,
        };
        self.admin.save_running(&stored).await?;
        self.admin.spawn(stored);
        Ok(job)
    }
}

impl Admin {
    async fn save_running(&self, stored: &StoredJob) -> Result<()> {
        Ok(self.ops.store().put_document(RunningJobs, &stored.job.id, stored.version, stored).await?)
    }

    async fn stored_job(&self, id: &str) -> Result<Option<StoredJob>> {
        // The running job is read first, so that it is not missed if it ends between the two reads.
        let running = self.ops.store().document(RunningJobs, id).await?;
        Ok(self.ops.store().document(EndedJobs, id).await?.or(running))
    }

    /// The job once it has ended, or as it is after `wait`.
    pub(super) async fn await_job(&self, id: &str, wait: Duration) -> Result<Option<StoredJob>> {
        let (local, started) = (self.jobs.0.lock().get(id).map(|local| local.latest.subscribe()), Instant::now());
        if let Some(mut latest) = local {
            let _ended = timeout(wait, latest.wait_for(|stored| stored.job.state != State::Running)).map(|_| ()).await;
            return Ok(Some(latest.borrow().clone()));
        }
        loop {
            let stored = self.stored_job(id).await?;
            if started.elapsed() >= wait || stored.as_ref().is_none_or(|stored| stored.job.state != State::Running) {
                return Ok(stored);
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    pub(super) async fn stop_job(&self, stored: StoredJob) -> Result<Job> {
        let id = &stored.job.id.clone();
        let local = self.jobs.0.lock().get(id).cloned();
        match local {
            Some(local) => local.stop.cancel(),
            None => self.ops.store().put_times(JobStops, &[(id.clone(), Time::now().0)]).await?,
        }
        let mut latest = self.await_job(id, 3 * HEARTBEAT).await?.unwrap_or(stored);
        if latest.job.state == State::Running {
            // The job is ended here. Its owner is either dead or will see the stored end and stop.
            latest = self.end(latest, State::Stopped, None).await;
        }
        Ok(latest.job)
    }

    fn spawn(self: &Arc<Self>, stored: StoredJob) {
        let (id, admin) = (stored.job.id.clone(), self.clone());
        let local = LocalJob { latest: watch::Sender::new(stored), stop: CancellationToken::new() };
        if self.jobs.0.lock().insert(id.clone(), local.clone()).is_none() {
            tokio::spawn(async move {
                admin.run(&local).await;
                admin.jobs.0.lock().remove(&id);
            });
        }
    }

    async fn run(&self, LocalJob { latest, stop }: &LocalJob) {
        let StoredJob { job, work: Some(work), bound_to, .. } = latest.borrow().clone() else { return };
        let reporter = latest.clone();
        let report = move |progress| reporter.send_modify(|stored| stored.job.progress = progress);
        // The work runs on its own task, so that the job is still marked as ended after a panic.
        let mut task = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(work.run(
            self.ops.bound_to(bound_to),
            self.settings.budget.clone(),
            job.progress,
            report,
        )));
        let (state, error) = tokio::select! {
        done = &mut task => match done.map_err(Into::into).flatten() {
        Ok(progress) => {
        latest.send_modify(|stored| stored.job.progress = progress);
        (State::Finished, None)
        }
        Err(error) => (State::Failed, Some(error.to_string())),
        },
        () = self.beat_until_taken_over(latest, stop) => return,
        () = stop.cancelled() => (State::Stopped, None),
        };
        task.abort();
        let stored = latest.borrow().clone();
        latest.send_replace(self.end(stored, state, error).await);
    }

    async fn beat_until_taken_over(&self, latest: &watch::Sender<StoredJob>, stop: &CancellationToken) {
        loop {
            sleep(HEARTBEAT).await;
            latest.send_modify(|stored| stored.version += 1);
            let own = latest.borrow().clone();
            // While the store is away, nobody else can take the job either.
            let Ok(stored) = self.stored_job(&own.job.id).await else { continue };
            if stored.is_some_and(|stored| stored.owner != own.owner || stored.job.state != State::Running) {
                return;
            }
            if let Ok(Some(_)) = self.ops.store().document::<i64>(JobStops, &own.job.id).await {
                stop.cancel();
            }
            let _saved = self.save_running(&own).await;
        }
    }

    async fn end(&self, stored: StoredJob, state: State, error: Option<String>) -> StoredJob {
        let job = Job { state, error, ended: Some(Time::now()), ..stored.job };
        let (ended, store) = (StoredJob { job, work: None, version: stored.version + 1, ..stored }, self.ops.store());
        let save = async {
            store.put_document(EndedJobs, &ended.job.id, ended.version, &ended).await?;
            store.remove_document(RunningJobs, &ended.job.id).await?;
            store.remove_document(JobStops, &ended.job.id).await?;
            self.prune_ended().await
        };
        if let Err(error) = save.await {
            tracing::warn!(job = ended.job.id, %error, "could not store a job's end, so a server will run it again");
        }
        tracing::info!(job = ended.job.id, kind = ended.job.progress.kind(), ?state, "a job has ended");
        ended
    }

    async fn prune_ended(&self) -> Result<()> {
        let mut ended = Vec::from_iter(self.ops.store().documents::<StoredJob>(EndedJobs).await?.into_values());
        ended.sort_by_key(|stored| std::cmp::Reverse(stored.job.ended));
        for old in ended.iter().skip(MAX_ENDED) {
            self.ops.store().remove_document(EndedJobs, &old.job.id).await?;
        }
        Ok(())
    }

    /// Runs forever in a server, resuming the jobs whose process has died.
    pub async fn take_over_jobs(self: Arc<Self>) {
        let mut first_seen = HashMap::new();
        loop {
            sleep(2 * HEARTBEAT).await;
            let Ok(running) = self.ops.store().documents::<StoredJob>(RunningJobs).await else {
                first_seen.clear();
                continue;
            };
            first_seen.retain(|(id, version), _| {
                running.get(id).is_some_and(|stored: &StoredJob| stored.version == *version)
            });
            for (id, stored) in running {
                let is_silent = first_seen.entry((id.clone(), stored.version)).or_insert_with(Instant::now).elapsed()
                    >= ABANDONED_AFTER;
                if is_silent
                    && !self.jobs.0.lock().contains_key(&id)
                    && let Err(error) = self.take_over(stored).await
                {
                    tracing::warn!(job = id, %error, "could not take over a job");
                }
            }
        }
    }

    async fn take_over(self: &Arc<Self>, stored: StoredJob) -> Result<()> {
        // The version jumps well past what a frozen owner would write next. If servers race, the highest version wins.
        let (owner, version) = (rand::random(), stored.version + rand::random_range(1000..1_000_000));
        let taken = StoredJob { owner, version, job: Job { resumed: stored.job.resumed + 1, ..stored.job }, ..stored };
        self.save_running(&taken).await?;
        sleep(HEARTBEAT).await;
        match self.stored_job(&taken.job.id).await? {
            Some(stored) if stored.job.state != State::Running => {
                self.ops.store().remove_document(RunningJobs, &taken.job.id).await?
            }
            Some(stored) if stored.owner == owner => {
                tracing::info!(
                    job = taken.job.id,
                    kind = taken.job.progress.kind(),
                    "going on with a job whose process has died"
                );
                self.spawn(taken);
            }
            _ => {}
        }
        Ok(())
    }
}
