//! `migrate`.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::ensure;
use hookmill_clock::Clock;
use hookmill_ops::Ops;
use hookmill_proto::HistoryEntry;
use hookmill_queue::{Checkpoint, FolderLock, Group, KafkaAdmin, Position};
use hookmill_store::Progress;
use serde_json::json;

use super::Context;
use crate::backends::{Backends, Named, Prepare, new_topics};
use crate::context::user_name;
use crate::output::{note, progress};

/// How often an upgrade logs its progress when standard error is not a terminal.
const REPORT_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct Migrate {
    /// Change nothing: print the CQL and the Kafka commands, for whoever has the right to run them
    #[arg(long)]
    print: bool,
    /// Change nothing: exit 1, with the fix, unless the topics and the schema are fit
    #[arg(long)]
    check: bool,
    /// End an upgrade, once no process of the older release remains. Safe to interrupt and to run again
    #[arg(long)]
    finish: bool,
    /// Go on after a topic was recreated or truncated. Stop every stage first
    #[arg(long)]
    accept_loss: bool,
}

impl Migrate {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let Context { settings, out, .. } = context;
        ensure!(settings.server.is_none(), "`migrate` needs the back ends' own settings, not --server");
        if self.print {
            return print(context).await;
        }
        if self.check && settings.cluster()?.is_none() {
            // Opening the folder would upgrade it.
            let layout = Named::by(settings, Prepare::Nothing, &Clock::default())?.connection.layout().await?;
            ensure!(
                layout.is_none_or(|layout| !layout.holds_format_1()),
                "the folder needs an upgrade: run `hookmill migrate`"
            );
        }
        let prepare = if self.check { Prepare::Nothing } else { Prepare::Everything };
        let mut backends = Backends::open(settings, prepare).await?;
        let max_body_bytes = backends.check_topics(settings, prepare).await?;
        if max_body_bytes < settings.max_body_bytes() {
            note(format_args!("The topics can carry bodies of up to {max_body_bytes} bytes, so that is the limit."));
        }
        if let Some(kafka) = backends.kafka.clone().filter(|_| !self.check) {
            for command in KafkaAdmin::new(kafka).limit_segments().await? {
                note(format_args!(
                    "Trimmed records stay on the brokers' disks for long. Whoever has the right should run: {command}"
                ));
            }
        }
        let problems = backends.ops.health().await?.replication_problems(settings.replication);
        ensure!(!self.check || problems.is_empty(), problems.join("\n"));
        problems.iter().for_each(note);
        if self.accept_loss {
            accept_loss(context, &backends).await?;
            backends = Backends::open(settings, prepare).await?;
        }
        let Backends { ops, queue, .. } = &backends;
        ops.check_continuity().await?;
        if self.finish && ops.needs_upgrade().await? {
            finish_upgrade(ops).await?;
        }

        let is_upgrading = ops.needs_upgrade().await?;
        if !self.check && !is_upgrading {
            match ops
                .catalog()
                .edit(|edit| {
                    edit.attribute(history_entry("migrate"));
                    edit.encrypt_secrets_again()
                })
                .await?
            {
                0 => {}
                keys => note(format_args!("Encrypted the signing secrets of {keys} keys with the first secrets key.")),
            }
        }
        let schema = hookmill_store::SCHEMA;
        let sentence = match is_upgrading {
            true => "The topics and the schema are ready for both releases. Once no process of the older one remains, \
                     run `hookmill migrate --finish`."
                .into(),
            false => format!("The topics and the schema (version {schema}) are ready."),
        };
        Ok(out.result(
            sentence,
            &json!({ "schema": schema, "partitions": queue.partitions(), "upgrading": is_upgrading }),
        )?)
    }
}

fn history_entry(action: &str) -> HistoryEntry {
    HistoryEntry {
        time: hookmill_clock::now(),
        id: rand::random(),
        actor: user_name(),
        via: "cli".into(),
        action: action.into(),
        ..HistoryEntry::default()
    }
}

async fn print(Context { settings, out, .. }: &Context) -> anyhow::Result<()> {
    ensure!(settings.cluster()?.is_some(), "--print is for a cluster: the embedded back end prepares itself");
    let Named { connection, kafka } = Named::by(settings, Prepare::Nothing, &Clock::default())?;
    let mut lines = connection.schema(settings.replication).await?;
    if let Some(kafka) = kafka {
        // As comments, so that the whole output can go to cqlsh.
        let commands = KafkaAdmin::new(kafka).commands(new_topics(settings)).await?;
        lines.extend(commands.iter().map(|command| format!("-- {command}")));
    }
    Ok(out.raw((lines.join("\n") + "\n").as_bytes())?)
}

/// Finishes the upgrade, showing its progress on standard error.
pub async fn finish_upgrade(ops: &Ops) -> anyhow::Result<()> {
    let (bar, mut last_report, mut done) = (progress(None), None::<Instant>, 0);
    let report = |rows| {
        let text = format!("Upgrading from format 1: {rows} rows of events so far");
        if !std::io::stderr().is_terminal() && last_report.is_none_or(|last| last.elapsed() > REPORT_INTERVAL) {
            note(&text);
            last_report = Some(Instant::now());
        }
        bar.set_message(text);
        done = rows;
    };
    ops.finish_upgrade(report).await?;
    drop(bar);
    note(format_args!("Upgraded from format 1: {done} rows of events."));
    Ok(())
}

/// Raises the base of all offsets, so that new records follow those already stored.
async fn accept_loss(context: &Context, backends: &Backends) -> anyhow::Result<()> {
    let Backends { ops, queue, kafka, .. } = backends;
    let shortened = ops.shortened_topics().await?;
    let gaps = ops.gaps_in_store().await?;
    if shortened.is_empty() && gaps.is_empty() {
        return Ok(());
    }
    for group in Group::ALL {
        ensure!(queue.workers(group).await? == 0, "a {} is still running: stop every stage first", group.name());
    }
    let _lock = kafka.is_none().then(|| FolderLock::take(&context.settings.data_dir)).transpose()?;
    context.confirm("Records are lost, and stats may count again those that the topics still hold. Go on?")?;

    let rewinds = ops.snapshot().rewinds.len() as u32;
    let set_progress = async |Checkpoint { partition: (topic, partition), offset, .. }: &Checkpoint| {
        backends.store.set_progress(&topic.partition_name(*partition), Progress { rewinds, next_offset: *offset }).await
    };
    for gap in &gaps {
        set_progress(gap).await?;
    }
    if shortened.is_empty() {
        return Ok(());
    }

    let (namespace, snapshot) = (ops.rebased_namespace().await?, ops.snapshot());
    let rebased = queue.with_base(namespace.offset_base);
    for group in Group::ALL {
        let starts = rebased.offsets(group.topics(), Position::Start).await?;
        // A commit from before the loss may lie among the records that have come since, which would then be skipped.
        let resumed = |(Checkpoint { partition, offset, .. }, start)| {
            let offset = if shortened.contains(&partition.0) { start } else { offset };
            hookmill_sink::synced_checkpoint(partition, offset, &snapshot)
        };
        let checkpoints = Vec::from_iter(rebased.checkpoints(group).await?.into_iter().zip(starts).map(resumed));
        for checkpoint in checkpoints.iter().filter(|_| group == Group::Sink) {
            set_progress(checkpoint).await?;
        }
        rebased.set_checkpoints(group, checkpoints).await?;
    }
    let rebase = |edit: &mut hookmill_catalog::Edit<'_>| {
        edit.set_namespace(namespace);
        edit.attribute(history_entry("migrate --accept-loss"));
        Ok(())
    };
    Ok(ops.catalog().edit(rebase).await?)
}
