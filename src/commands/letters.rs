//! `dead-letters`.

use std::path::PathBuf;

use anyhow::bail;
use clap::Subcommand;
use hookmill_admin::jobs::{Discard, Progress, Replay, ReplayProgress};
use hookmill_admin::letters::{
    CountLetters, DownloadLetter, GroupLetters, ListLetters, Preview, PreviewLetters, RawRequest, ShowLetter,
    ShownLetter, StillFailing,
};
use hookmill_admin::{LetterSelection, Span};
use hookmill_model::LetterId;
use hookmill_ops::counted;
use serde_json::json;
use serde_json::value::RawValue;

use super::Context;
use super::connectors::checked_filter;
use super::jobs::run_job;
use super::pages::{Listing, list};
use crate::output::{Output, note, progress, value};

/// The time limit for each request of a long scan, so that no proxy times out and progress can be shown.
pub const STEP: Option<Span> = Some(Span(2000));
const NONE_SELECTED: &str = "There are no such dead letters.";

#[derive(Subcommand)]
pub enum LettersCommand {
    Groups(GroupLetters),
    List(ListLetters),
    /// Show a letter's error, headers and body
    Show {
        id: LetterId,
        /// Only the body, byte for byte
        #[arg(long)]
        body: bool,
    },
    /// Say what a replay would recover; nothing is written
    Preview {
        /// A jq filter to try in place of the installed one
        #[arg(long, value_name = "FILE")]
        filter: Option<PathBuf>,
        #[command(flatten)]
        selection: LetterSelection,
    },
    Replay(Replay),
    Discard(Discard),
}

impl LettersCommand {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let out = context.out;
        context.start_pipeline().await?;
        match self {
            Self::Groups(request) => {
                let columns = [
                    "group",
                    "app",
                    "connector",
                    "reason",
                    "field",
                    "count",
                    "firstSeen",
                    "lastSeen",
                    "example",
                    "message",
                ];
                out.table(&context.call(request).await?.groups, &columns, NONE_SELECTED)?;
            }
            Self::List(request) => {
                let columns = &["id", "received", "app", "connector", "reason", "attempts", "message"];
                let page = async |limit, before| {
                    let page = context.call(ListLetters { limit, before, within: STEP, ..request.clone() }).await?;
                    Ok((page.letters, page.next))
                };
                list(
                    out,
                    Listing { columns, if_empty: NONE_SELECTED, flag: "--before" },
                    request.limit,
                    request.before,
                    page,
                )
                .await?;
            }
            Self::Show { id, body: true } => print_body(out, context.call(DownloadLetter { id }).await?).await?,
            Self::Show { id, body: false } => show(out, context.call(ShowLetter { id }).await?)?,
            Self::Preview { filter, selection } => {
                let filter = filter.as_deref().map(checked_filter).transpose()?;
                preview(context, PreviewLetters { selection, filter, within: STEP, ..PreviewLetters::default() })
                    .await?;
            }
            Self::Replay(request) => {
                if context.would_ask() {
                    let counted =
                        context.call(CountLetters { selection: request.selection.clone(), within: STEP }).await?;
                    let (at_least, plural) =
                        (if counted.is_complete { "" } else { "at least " }, if counted.count == 1 { "" } else { "s" });
                    if counted.count > 0 || !counted.is_complete {
                        context
                            .confirm_on_terminal(format!("Replay {at_least}{} dead letter{plural}?", counted.count))?;
                    }
                }
                let ReplayProgress { recovered, ignored, still_dead, .. } = amended(run_job(context, request).await?)?;
                out.result(
                    format!("{recovered} recovered, {}{still_dead} still dead.", if_any(ignored, "ignored, ")),
                    &json!({ "recovered": recovered, "ignored": ignored, "stillDead": still_dead }),
                )?;
            }
            Self::Discard(Discard { selection, .. }) => {
                // The selection is frozen at the count, so letters that fail while the prompt is open are not
                // discarded.
                let counted = context.call(CountLetters { selection: selection.clone(), within: None }).await?;
                if counted.count > 0 {
                    context.confirm(Discard::question(counted.count))?;
                }
                let request = Discard {
                    selection: LetterSelection { as_of: counted.as_of, ..selection },
                    most: Some(counted.count),
                };
                let discarded = amended(run_job(context, request).await?)?.discarded;
                out.result(format!("{discarded} discarded."), &json!({ "discarded": discarded }))?;
            }
        }
        Ok(())
    }
}

fn amended(progress: Progress) -> anyhow::Result<ReplayProgress> {
    match progress {
        Progress::Replay(done) | Progress::Discard(done) => Ok(done),
        _ => bail!("the server ran another kind of job"),
    }
}

fn if_any(count: u64, words: &str) -> String {
    if count > 0 { format!("{count} {words}") } else { String::new() }
}

pub async fn print_body(out: Output, body: hookmill_admin::Download) -> anyhow::Result<()> {
    if body.file_name.ends_with(".compressed") {
        note("The body is compressed, as it was sent.");
    }
    out.download(body).await
}

fn show(out: Output, mut letter: ShownLetter) -> std::io::Result<()> {
    if out.json {
        return out.record(&letter);
    }
    let request = letter.request.take();
    let mut shown = value(letter);
    shown.as_object_mut().and_then(|members| members.shift_remove("location"));
    out.record(&shown)?;
    request.map_or(Ok(()), |request| print_request(out, &request))
}

pub fn print_request(out: Output, request: &RawRequest) -> std::io::Result<()> {
    request.method_and_query().map_or(Ok(()), |line| out.text(format!("\n{line}")))?;
    out.text(format!(
        "\n{}",
        String::from_iter(request.headers.iter().map(|(name, value)| format!("{name}: {value}\n")))
    ))?;
    out.text(request.json().map_or(request.body.clone(), hookmill_model::json::indented))
}

fn print_findings(out: Output, samples: &[Box<RawValue>], causes: &[StillFailing]) -> std::io::Result<()> {
    if !samples.is_empty() {
        out.text("Sample events:")?;
    }
    for sample in samples {
        out.raw(if out.json { format!("{{\"sample\":{sample}}}\n") } else { format!("{sample}\n") }.as_bytes())?;
    }
    if !causes.is_empty() {
        out.text("\nStill failing:")?;
        out.table(causes, &["count", "connector", "reason", "field", "message"], "")?;
    }
    Ok(())
}

async fn preview(context: &Context, request: PreviewLetters) -> anyhow::Result<()> {
    let (bar, mut preview) = (progress(None), context.call(request.clone()).await?);
    while preview.next.is_some() {
        bar.set_message(format!("{} of {} would recover", preview.recovered, preview.letters()));
        preview.extend(context.call(PreviewLetters { before: preview.next, ..request.clone() }).await?);
    }
    bar.finish_and_clear();
    print_findings(context.out, &preview.samples, &preview.causes)?;
    let Preview { recovered, ignored, still_dead, events, .. } = preview;
    let sentence = format!(
        "\n{recovered} would recover, as {}; {}{still_dead} would stay dead. Nothing was written.",
        counted(events, "event"),
        if_any(ignored, "would be ignored; ")
    );
    Ok(context.out.result(
        sentence,
        &json!({ "recovered": recovered, "ignored": ignored, "stillDead": still_dead, "events": events }),
    )?)
}
