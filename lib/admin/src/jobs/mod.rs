//! Jobs: work that outlasts a request. A job is stored, so every replica sees it and can take it over if its owner
//! dies.

mod repairs;
mod runner;
mod work;

use std::num::NonZeroU32;
use std::time::Duration;

use clap::Args;
pub use hookmill_ops::ReplayProgress;
use hookmill_store::Collection;
use http::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::repairs::{Admit, Erase, Erased, Reconvert};
pub(crate) use self::runner::LocalJobs;
use self::runner::StoredJob;
use self::work::Work;
pub use self::work::{AuditReport, Gap, Progress};
use crate::caller::Action;
use crate::letters::CountLetters;
use crate::selection::Described;
use crate::{Caller, Error, ErrorKind, LetterSelection, Result, Role, Route, Span, Time, UseCase};

const MAX_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    Finished,
    Stopped,
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    pub id: String,
    pub state: State,
    pub actor: String,
    pub app: Option<String>,
    /// The conditions that chose what it works on.
    pub selection: Vec<(String, String)>,
    pub started: Time,
    pub ended: Option<Time>,
    /// How many letters or records it expects to deal with.
    pub total: Option<u64>,
    /// Why it failed.
    pub error: Option<String>,
    /// How often another process has taken it over. What was under way at such a time is done, but not counted.
    pub resumed: u32,
    #[serde(flatten)]
    pub progress: Progress,
}

/// Convert letters again; safe to interrupt and to repeat
#[derive(Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Replay {
    /// At most this many letters a second
    #[arg(long, value_name = "N")]
    pub rate: Option<NonZeroU32>,
    #[command(flatten)]
    #[serde(flatten)]
    pub selection: LetterSelection,
}

impl UseCase for Replay {
    type Response = Job;
    const ROUTE: Route = Route::create("/dead-letters/replay", Role::Operator);

    async fn run(self, caller: &Caller) -> Result<Job> {
        let app = self.selection.common.check_and_wait(caller).await?;
        let mut frozen = (&self.selection).into();
        if self.selection.as_of.is_none() {
            frozen = caller.ops.freeze(frozen).await?;
        }
        let total = caller.ops.count_letters(&frozen).await?;
        let action = Action::new("dead-letters replay", Described(&self.selection));
        let selection = LetterSelection { as_of: frozen.as_of, ..self.selection };
        caller.start_job(Work::Replay { selection, rate: self.rate }, total, action, app.as_deref()).await
    }
}

/// Close letters for good; their receipts then say `discarded`
#[derive(Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Discard {
    #[command(flatten)]
    #[serde(flatten)]
    pub selection: LetterSelection,
    /// The number that was confirmed, which a count gave together with `asOf`. No more are discarded
    #[arg(skip)]
    pub most: Option<u64>,
}

impl Discard {
    pub fn question(count: u64) -> String {
        format!("Discard {count} dead letter{}? They cannot be replayed afterwards.", if count == 1 { "" } else { "s" })
    }
}

impl UseCase for Discard {
    type Response = Job;
    const ROUTE: Route = Route::create("/dead-letters/discard", Role::Operator);

    async fn run(self, caller: &Caller) -> Result<Job> {
        let app = self.selection.common.check_and_wait(caller).await?;
        let (selection, most) = match (self.most, &self.selection.as_of) {
            (Some(most), Some(_)) => (self.selection, most),
            (None, None) => {
                let counted = caller.call(CountLetters { selection: self.selection.clone(), within: None }).await?;
                if counted.count > 0 {
                    caller.confirm(Self::question(counted.count))?;
                }
                (LetterSelection { as_of: counted.as_of, ..self.selection }, counted.count)
            }
            _ => return Err(Error::invalid("`most` and `asOf` come together, from a count")),
        };
        let action = Action::new("dead-letters discard", format!("{most} of {}", Described(&selection)));
        caller.start_job(Work::Discard { selection, most }, Some(most), action, app.as_deref()).await
    }
}

/// Recount the deliveries topic against the store, and name the receipts of any gap
#[derive(Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Audit {
    /// Only deliveries received at or after this time, or this long ago; by default all that the topic holds
    #[arg(long, value_name = "TIME")]
    pub since: Option<Time>,
}

impl UseCase for Audit {
    type Response = Job;
    const ROUTE: Route = Route::create("/audit", Role::Operator).spanning_apps();

    async fn run(self, caller: &Caller) -> Result<Job> {
        caller.start_job(Work::Audit { since: self.since }, None, Action::new("audit", Described(&self)), None).await
    }
}

/// Process again from a time on, after the store was restored from an older copy
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rewind {
    /// The time to start from, or how long ago; it reaches back as far as --keep-processed
    #[arg(long, value_name = "TIME")]
    pub to: Time,
}

impl UseCase for Rewind {
    type Response = Job;
    const ROUTE: Route = Route::create("/rewind", Role::Admin).spanning_apps();

    async fn run(self, caller: &Caller) -> Result<Job> {
        caller.start_job(Work::Rewind { to: self.to }, None, Action::new("rewind", self.to), None).await
    }
}

/// List the running jobs and the latest that have ended, newest first
#[derive(Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ListJobs {}

impl UseCase for ListJobs {
    type Response = Vec<Job>;
    const ROUTE: Route = Route::read("/jobs");

    async fn run(self, caller: &Caller) -> Result<Vec<Job>> {
        let store = caller.ops.store();
        // Running jobs are read first, so that a job which ends between the two reads is not missed.
        let mut jobs = store.documents::<StoredJob>(Collection::RunningJobs).await?;
        jobs.extend(store.documents(Collection::EndedJobs).await?);
        let mut jobs =
            Vec::from_iter(jobs.into_values().filter(|stored| stored.is_seen_by(caller)).map(|stored| stored.job));
        jobs.sort_by(|a, b| (b.started, &b.id).cmp(&(a.started, &a.id)));
        Ok(jobs)
    }
}

/// Show a job's progress, or its result
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShowJob {
    pub id: String,
    /// Wait up to this long for it to end, and at most 30 seconds
    #[arg(long, value_name = "DURATION")]
    pub wait: Option<Span>,
}

async fn find(caller: &Caller, id: &str, wait: Duration) -> Result<StoredJob> {
    let unknown = || ErrorKind::NotFound.because("there is no such job");
    let is_id = (1..=32).contains(&id.len());
    let found = if is_id { caller.admin.await_job(id, Duration::ZERO).await? } else { None };
    let found = found.filter(|stored| stored.is_seen_by(caller)).ok_or_else(unknown)?;
    if wait.is_zero() || found.job.state != State::Running {
        Ok(found)
    } else {
        caller.admin.await_job(id, wait).await?.ok_or_else(unknown)
    }
}

impl UseCase for ShowJob {
    type Response = Job;
    const ROUTE: Route = Route::read("/jobs/{id}");

    async fn run(self, caller: &Caller) -> Result<Job> {
        let wait = Duration::from_millis(self.wait.map_or(0, |span| span.0.unsigned_abs()));
        Ok(find(caller, &self.id, wait.min(MAX_WAIT)).await?.job)
    }
}

/// Stop a job. What it has already sent is still processed
#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StopJob {
    pub id: String,
}

impl UseCase for StopJob {
    type Response = Job;
    const ROUTE: Route = Route::new(Method::POST, "/jobs/{id}/stop", Role::Operator);

    async fn run(self, caller: &Caller) -> Result<Job> {
        let stored = find(caller, &self.id, Duration::ZERO).await?;
        if stored.job.state != State::Running {
            return Ok(stored.job);
        }
        caller
            .record(
                Action::new("jobs stop", &self.id)
                    .of(stored.app.and_then(|app| caller.snapshot().app(app).cloned()).as_deref()),
            )
            .await?;
        caller.admin.stop_job(stored).await
    }
}
