//! `tail`, and `export --cursor-file`.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::Context as _;
use futures::StreamExt;
use hookmill_admin::feed::{FeedPage, ReadFeed};
use hookmill_admin::{Download, Span};
use hookmill_model::json::Object;

use super::Context;
use super::backup::save;

#[derive(clap::Args)]
pub struct Tail {
    app: String,
    /// By default the app's default channel
    #[arg(long)]
    channel: Option<String>,
    /// Only these event names, and deletions
    #[arg(long = "event", visible_alias = "events", value_name = "A,B", value_delimiter = ',')]
    events: Vec<String>,
}

impl Tail {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let Self { app, channel, events } = self;
        let mut request =
            ReadFeed { app, channel, events, cursor: Some("now".into()), limit: None, wait: Some(Span(25_000)) };
        loop {
            let page = context.call(request.clone()).await?;
            context.out.raw(String::from_iter(page.changes.iter().map(|change| format!("{change}\n"))).as_bytes())?;
            request.cursor = Some(page.cursor);
        }
    }
}

/// Formats each change as one line: the event as `export` writes it, or a deletion marker.
fn lines_of(page: &FeedPage) -> anyhow::Result<String> {
    let line = |change: &str| {
        let change = Object::parse(change)?;
        anyhow::Ok(match change.get("event") {
            Some(event) => format!("{}\n", event.as_str()),
            None => format!("{{\"eventId\":{},\"deleted\":true}}\n", change.required("eventId")?.as_str()),
        })
    };
    page.changes.iter().map(|change| line(change.get())).collect()
}

/// The cursor's file is written last, so a run that fails is made again in full.
pub async fn export_changes(
    context: &Context,
    mut request: ReadFeed,
    cursor_file: &Path,
    output: Option<&Path>,
) -> anyhow::Result<()> {
    request.cursor = match std::fs::read_to_string(cursor_file) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        text => Some(text.with_context(|| cursor_file.display().to_string())?.trim().into()),
    };
    let (chunks, mut receiver) = tokio::sync::mpsc::channel(1);
    let read = async move {
        loop {
            let page = context.call(request.clone()).await?;
            if page.is_at_end {
                return anyhow::Ok(page.cursor);
            }
            chunks.send(Ok(lines_of(&page)?.into())).await?;
            request.cursor = Some(page.cursor);
        }
    };
    let lines = Download {
        file_name: String::new(),
        chunks: futures::stream::poll_fn(move |context| receiver.poll_recv(context)).boxed(),
    };
    // The read is polled first, so that its failure ends the run before the output is saved as complete.
    let (cursor, ()) = tokio::try_join!(biased; read, super::transfer::write(context, lines, output))?;
    save(Download::whole(String::new(), format!("{cursor}\n").into()), cursor_file).await.map(|_| ())
}
