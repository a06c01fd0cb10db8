//! `status`, `audit` and `rewind`.

use anyhow::bail;
use hookmill_admin::jobs::{Audit, Progress, Rewind};
use hookmill_admin::status::{ListRefusals, Replication, ShowStatus};
use serde_json::json;

use super::Context;
use super::jobs::run_job;
use crate::output::note;

pub async fn status(context: &Context) -> anyhow::Result<()> {
    let (out, replication) = (context.out, context.settings.replication);
    let (status, refusals) = tokio::try_join!(context.call(ShowStatus { replication }), context.call(ListRefusals {}))?;
    let tenths = |number: f64| (number * 10.0).round() / 10.0;
    let stages = Vec::from_iter(status.sample.stages.iter().map(|stage| {
        json!({
            "stage": stage.stage, "workers": stage.workers, "backlog": stage.backlog,
            "oldestWaitingSeconds": tenths(stage.oldest_waiting_seconds), "arrivalRate": tenths(stage.arrival_rate),
            "drainRate": tenths(stage.drain_rate), "secondsToDrain": stage.seconds_to_drain().map(tenths),
        })
    }));
    out.table(
        &stages,
        &["stage", "workers", "backlog", "oldestWaitingSeconds", "arrivalRate", "drainRate", "secondsToDrain"],
        "",
    )?;
    out.text(
        "\nBacklogs and rates count records. The sink has one for each event, and more for outcomes and dead letters.",
    )?;
    if let Some(open) = status.sample.open_letters {
        out.text(format!("\nOpen dead letters: {open}"))?;
    }
    let (archive, since) =
        (&status.archive, status.archive_since.map(|time| format!(", since {time}")).unwrap_or_default());
    out.result(format!("Archive: {} records, about {}{since}", archive.records, bytesize::ByteSize(archive.bytes)), &json!({ "archiveRecords": archive.records, "archiveBytes": archive.bytes, "archiveSince": status.archive_since }))?;
    for row @ Replication { replication_of, replicas, members } in &status.replication {
        out.result(format!("Replication of the {replication_of}: {replicas}, on a cluster of {members}"), row)?;
    }
    for consumer in &status.consumers {
        out.result(
            format!("The consumer group {:?} has {} events to read", consumer.consumer_group, consumer.unread),
            consumer,
        )?;
    }
    if !status.destinations.is_empty() {
        out.result(format!("\nForwarders: {}", status.forwarders), &json!({ "forwarders": status.forwarders }))?;
        super::destinations::print(out, &status.destinations)?;
    }
    for problem in &status.sample.problems {
        out.result(format!("Problem: {problem}"), &json!({ "problem": problem }))?;
    }
    out.text("")?;
    Ok(out.table(
        &refusals,
        &["refusal", "key", "app", "count", "lastSeen", "message"],
        "No refusals in this hour or the last.",
    )?)
}

pub async fn audit(context: &Context, request: Audit) -> anyhow::Result<()> {
    let (out, progress) = (context.out, run_job(context, request).await?);
    let Progress::Audit(audit) = &progress else { bail!("the server ran another kind of job") };
    for gap in &audit.gaps {
        out.result(format!("{}: {}", gap.receipt, gap.problem), gap)?;
    }
    let counts = progress.counts();
    let terms = counts[1..].iter().filter(|(name, count)| *name != "missing" || *count > 0);
    let sum = Vec::from_iter(terms.map(|(name, count)| format!("{count} {name}"))).join(" + ");
    let members = serde_json::Value::from_iter(counts.iter().copied().chain([("removed", audit.removed)]));
    out.result(format!("{} accepted = {sum}", audit.accepted), &members)?;
    if audit.removed > 0 {
        out.text(format!(
            "{} more were left out, since their data was deleted or is past its retention.",
            audit.removed
        ))?;
    }
    if let Some(since) = audit.held_since {
        note(format_args!("This covers deliveries since {since} only: the topic no longer holds older ones."));
    }
    if audit.is_inconclusive {
        note(
            "warning: the sinks are behind, so whatever is not stored counts as pending; run this again once they catch up",
        );
    }
    if let Some(earliest) = audit.earliest_gap {
        bail!("deliveries that the store lacks: {}; `hookmill rewind --to {earliest}` restores them", audit.missing);
    }
    Ok(())
}

pub async fn rewind(context: &Context, request: Rewind) -> anyhow::Result<()> {
    let records = run_job(context, request).await?.done();
    Ok(context.out.result(
        format!("Processed {records} records again. `hookmill audit` checks the result."),
        &json!({ "records": records }),
    )?)
}
