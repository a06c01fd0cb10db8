//! `deliveries`, `refused` and `erase`.

use std::path::PathBuf;

use anyhow::bail;
use clap::Subcommand;
use hookmill_admin::DeliverySelection;
use hookmill_admin::deliveries::{DownloadDelivery, ListDeliveries, PreviewDeliveries, Reconverted, ShowDelivery};
use hookmill_admin::jobs::{Admit, Erase, Erased, Progress, Reconvert};
use hookmill_admin::refused::{DownloadRefused, ListRefused, ShowRefused};
use hookmill_model::Receipt;
use hookmill_ops::counted;
use serde_json::json;

use super::Context;
use super::connectors::checked_filter;
use super::jobs::run_job;
use super::letters::{STEP, print_body, print_request};
use super::pages::{Listing, list};
use crate::output::{note, progress};
use crate::settings::read_text;

const OTHER_JOB: &str = "the server ran another kind of job";

#[derive(Subcommand)]
pub enum DeliveriesCommand {
    List(ListDeliveries),
    /// Show a delivery's headers and body, its key, and what it became
    Show {
        receipt: Receipt,
        /// Only the body, byte for byte
        #[arg(long)]
        body: bool,
    },
    /// Say what converting deliveries again would change; nothing is written
    Preview {
        /// A jq filter to try in place of the installed one
        #[arg(long, value_name = "FILE")]
        filter: Option<PathBuf>,
        #[command(flatten)]
        selection: DeliverySelection,
    },
    Reconvert(Reconvert),
}

impl DeliveriesCommand {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let out = context.out;
        context.start_pipeline().await?;
        match self {
            Self::List(request) => {
                let columns =
                    &["receipt", "receivedAt", "app", "connector", "version", "state", "events", "deadLetters"];
                let page = async |limit, before| {
                    let page = context.call(ListDeliveries { limit, before, within: STEP, ..request.clone() }).await?;
                    Ok((page.deliveries, page.next))
                };
                list(
                    out,
                    Listing { columns, if_empty: "There are no such deliveries.", flag: "--before" },
                    request.limit,
                    request.before,
                    page,
                )
                .await?;
                note_archive(context, request.selection).await?;
            }
            Self::Show { receipt, body: true } => {
                print_body(out, context.call(DownloadDelivery { receipt }).await?).await?
            }
            Self::Show { receipt, body: false } => {
                let mut shown = context.call(ShowDelivery { receipt }).await?;
                let request = shown.request.take_if(|_| !out.json);
                out.record(&shown)?;
                request.map_or(Ok(()), |request| print_request(out, &request))?;
            }
            Self::Preview { filter, selection } => {
                let filter = filter.as_deref().map(checked_filter).transpose()?;
                let request = PreviewDeliveries {
                    selection: selection.clone(),
                    filter,
                    within: STEP,
                    ..PreviewDeliveries::default()
                };
                let (bar, mut preview) = (progress(None), context.call(request.clone()).await?);
                while preview.reached.is_some() {
                    bar.set_message(format!("{} of {} would change", preview.changed, preview.deliveries));
                    preview
                        .extend(context.call(PreviewDeliveries { before: preview.reached, ..request.clone() }).await?);
                }
                bar.finish_and_clear();
                for sample in &preview.diffs {
                    out.result(format!("Delivery {}:\n{}", sample.receipt, sample.diff), sample)?;
                }
                if !preview.causes.is_empty() {
                    out.text("Would die:")?;
                    out.table(&preview.causes, &["count", "connector", "reason", "field", "message"], "")?;
                }
                summarize(context, selection, &preview, "would change").await?;
                out.text("Nothing was written.")?;
            }
            Self::Reconvert(request) => {
                let Progress::Reconvert(done) = run_job(context, request.clone()).await? else { bail!(OTHER_JOB) };
                summarize(context, request.selection, &done, "changed").await?;
            }
        }
        Ok(())
    }
}

async fn note_archive(context: &Context, selection: DeliverySelection) -> anyhow::Result<()> {
    // Only `archive_since` is needed, so the cursor is set to give an empty page.
    let request = ListDeliveries {
        selection: DeliverySelection { state: None, ..selection },
        before: Some(Receipt::first_at(0)),
        ..ListDeliveries::default()
    };
    if let Some(since) = context.call(request).await?.archive_since {
        note(format_args!(
            "The archive begins at {since}. Older deliveries have no body to search, show or convert again, unless they are dead letters."
        ));
    }
    Ok(())
}

async fn summarize(
    context: &Context,
    selection: DeliverySelection,
    counts: &Reconverted,
    verb: &str,
) -> anyhow::Result<()> {
    let Reconverted { deliveries, changed, unchanged, dead, ignored, skipped, .. } = counts;
    note_archive(context, selection).await?;
    if *skipped > 0 {
        note(format_args!("{skipped} more were left as they are, since their body or their connector is gone."));
    }
    let all = counted(*deliveries, "delivery");
    let sentence = format!("{changed} of {all} {verb}: {dead} to a dead letter, {ignored} to nothing.");
    let totals = json!({
        "deliveries": deliveries, "changed": changed, "unchanged": unchanged,
        "dead": dead, "ignored": ignored, "skipped": skipped,
    });
    Ok(context.out.result(sentence, &totals)?)
}

#[derive(Subcommand)]
pub enum RefusedCommand {
    List(ListRefused),
    /// Show a refused delivery's headers and body
    Show {
        id: Receipt,
        /// Only the body, byte for byte
        #[arg(long)]
        body: bool,
    },
    Admit(Admit),
}

impl RefusedCommand {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let out = context.out;
        match self {
            Self::List(request) => {
                let columns = &["id", "receivedAt", "app", "connector", "keyId", "message"];
                let page = async |limit, before| {
                    let page = context.call(ListRefused { limit, before, ..request.clone() }).await?;
                    Ok((page.refused, page.next))
                };
                list(
                    out,
                    Listing { columns, if_empty: "There are no such refused deliveries.", flag: "--before" },
                    request.limit,
                    request.before,
                    page,
                )
                .await?;
            }
            Self::Show { id, body: true } => print_body(out, context.call(DownloadRefused { id }).await?).await?,
            Self::Show { id, body: false } if out.json => out.record(&context.call(ShowRefused { id }).await?)?,
            Self::Show { id, body: false } => {
                let shown = context.call(ShowRefused { id }).await?;
                out.record(&shown.refused)?;
                print_request(out, &shown.request)?;
            }
            Self::Admit(request) => {
                let Progress::Admit(done) = run_job(context, request).await? else { bail!(OTHER_JOB) };
                out.result(format!("{} admitted, {} still refused.", done.admitted, done.still_refused), &done)?;
            }
        }
        Ok(())
    }
}

pub async fn erase(context: &Context, mut request: Erase, from: Option<PathBuf>) -> anyhow::Result<()> {
    let listed = from.as_deref().map(read_text).transpose()?.unwrap_or_default();
    request.entity_ids.extend(listed.split(['\n', '\r']).map(str::trim).filter(|id| !id.is_empty()).map(String::from));
    let Progress::Erase(done) = run_job(context, request).await? else { bail!(OTHER_JOB) };
    let gone_by = done.gone_by;
    context.out.result(format!("Erased {}.", done.in_words()), &done)?;
    if let Some(time) = gone_by {
        context
            .out
            .text(format!("The topics' copies are hidden now, and gone by {time}.\n{}", Erased::OUT_OF_REACH))?;
    }
    Ok(())
}
