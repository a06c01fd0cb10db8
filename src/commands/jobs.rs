//! `jobs`, and following a job to its end.

use std::time::{Duration, Instant};

use anyhow::bail;
use clap::Subcommand;
use hookmill_admin::jobs::{Job, ListJobs, Progress, ShowJob, State, StopJob};
use hookmill_admin::{Span, UseCase};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use super::Context;
use crate::output::{Output, progress, value};

const POLL_MS: i64 = 500;
/// How long to keep polling an unreachable server, since one that restarts resumes its jobs.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Subcommand)]
pub enum JobsCommand {
    List(ListJobs),
    Show(ShowJob),
    Stop(StopJob),
}

fn counts(progress: &Progress) -> String {
    Vec::from_iter(progress.counts().into_iter().map(|(name, count)| format!("{count} {name}"))).join(", ")
}

fn for_people(job: &Job) -> Value {
    let selection = Vec::from_iter(job.selection.iter().map(|(name, value)| format!("{name}={value}")));
    json!({
        "id": job.id, "kind": job.progress.kind(), "state": job.state, "actor": job.actor, "selection": selection,
        "started": job.started, "ended": job.ended, "counts": counts(&job.progress), "total": job.total,
        "resumed": (job.resumed > 0).then(|| format!("{} times; what was under way then is done, but not counted", job.resumed)), "error": job.error,
    })
}

fn shown(out: Output, job: &Job) -> Value {
    if out.json { value(job) } else { for_people(job) }
}

impl JobsCommand {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let out = context.out;
        match self {
            Self::List(request) => {
                let jobs = Vec::from_iter(context.call(request).await?.iter().map(|job| shown(out, job)));
                out.table(
                    &jobs,
                    &["id", "kind", "state", "actor", "started", "selection", "counts"],
                    "There are no jobs.",
                )?;
            }
            Self::Show(request) => out.record(&shown(out, &context.call(request).await?))?,
            Self::Stop(request) => out.record(&shown(out, &context.call(request).await?))?,
        }
        Ok(())
    }
}

fn is_outage(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<hookmill_admin::Error>()
        .is_none_or(|error| error.kind == hookmill_admin::ErrorKind::Unavailable)
}

/// Starts a job, and returns its result. Ctrl-C stops it; if this process is killed, a server goes on with it.
pub async fn run_job(context: &Context, request: impl UseCase<Response = Job>) -> anyhow::Result<Progress> {
    context.start_pipeline().await?;
    let mut job = context.call(request).await?;
    let (bar, mut answered) = (progress(job.total), Instant::now());
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    while job.state == State::Running {
        let id = job.id.clone();
        let latest = tokio::select! {
            latest = context.call(ShowJob { id: id.clone(), wait: Some(Span(POLL_MS)) }) => latest,
            _ = interrupt.recv() => Ok(context.call(StopJob { id }).await?),
            _ = terminate.recv() => Ok(context.call(StopJob { id }).await?),
        };
        match latest {
            Ok(latest) => (job, answered) = (latest, Instant::now()),
            Err(error) if answered.elapsed() > OUTAGE_PATIENCE || !is_outage(&error) => {
                return Err(error.context(format!("lost sight of the job {}", job.id)));
            }
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        }
        bar.set_position(job.progress.done());
        bar.set_message(counts(&job.progress));
    }
    match (job.state, job.error) {
        (_, Some(error)) => bail!(error),
        (State::Stopped, _) => bail!("the job was stopped after {}", counts(&job.progress)),
        _ => Ok(job.progress),
    }
}
