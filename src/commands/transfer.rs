//! `import` and `export`.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use hookmill_admin::Download;
use hookmill_admin::apps::ListChannels;
use hookmill_admin::events::{BadLine, Export, Import, Imported};
use hookmill_admin::feed::ReadFeed;
use hookmill_ops::counted;
use serde_json::json;

use super::Context;
use crate::backends::Prepare;
use crate::output::note;

pub async fn import(context: &Context, request: Import, path: &Path) -> anyhow::Result<()> {
    context.start_pipeline().await?;
    if let Some(backends) = context.backends(Prepare::Nothing).await? {
        context.budget.lower_max_body(backends.check_topics(&context.settings, Prepare::Nothing).await?);
    }
    let (files, bar) = crate::input::open(path)?;
    let Imported { imported, bad, bad_lines } = context.call(Import { files, ..request }).await?;
    bar.finish_and_clear();
    bad_lines.iter().for_each(|BadLine { file, line, problem }| note(format_args!("{file}:{line}: {problem}")));
    context
        .out
        .result(format!("Imported {}.", counted(imported, "event")), &json!({ "imported": imported, "bad": bad }))?;
    ensure!(bad == 0, "bad lines left out: {bad}; mend them and import again, which doubles nothing");
    Ok(())
}

#[derive(clap::Args)]
pub struct ExportTo {
    /// Write to this file, whole or not at all, in place of standard output
    #[arg(long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Only what has changed since the run that wrote this file; a deletion is {"eventId": …, "deleted": true}
    #[arg(long, value_name = "FILE", conflicts_with_all = ["start_time", "until_time", "entity_type", "entity_id", "target_entity_type", "target_entity_id", "involving", "reversed", "origin", "limit", "properties", "format"])]
    cursor_file: Option<PathBuf>,
}

pub async fn write(context: &Context, download: Download, output: Option<&Path>) -> anyhow::Result<()> {
    match output.filter(|path| *path != "-") {
        Some(path) => super::backup::save(download, path).await.map(|_| ()),
        None => context.out.download(download).await,
    }
}

pub async fn export(
    context: &Context,
    request: Export,
    ExportTo { output, cursor_file }: ExportTo,
) -> anyhow::Result<()> {
    context.start_pipeline().await?;
    let channels = context.call(ListChannels { app: Some(request.app.clone()) }).await?;
    if request.conditions.channel.is_none() && !channels.is_empty() {
        let names = Vec::from_iter(channels.into_iter().map(|channel| channel.name)).join(", ");
        note(format_args!("This is the default channel only. Export the others with --channel: {names}"));
    }
    let Some(cursor_file) = cursor_file else {
        return write(context, context.call(request).await?, output.as_deref()).await;
    };
    let Export { app, conditions, .. } = request;
    let request = ReadFeed { app, channel: conditions.channel, events: conditions.events, ..ReadFeed::default() };
    super::feed::export_changes(context, request, &cursor_file, output.as_deref()).await
}
