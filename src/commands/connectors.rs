//! `connector`.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::Subcommand;
use hookmill_admin::connectors::{
    InUse, ListConnectors, PutConnector, RemoveConnector, RollBackConnector, ShowConnector, TryConnector,
};
use hookmill_catalog::Snapshot;
use hookmill_connectors::{check_connector, is_provider_file};

use super::Context;
use crate::output::{Output, note};
use crate::settings::read_text;

#[derive(Subcommand)]
pub enum ConnectorCommand {
    List(ListConnectors),
    /// Convert a file as a delivery would be, and print the events or the errors; nothing is stored
    Try {
        name: String,
        /// The body (`-` for standard input)
        file: PathBuf,
        /// A header of the request; may be repeated
        #[arg(long = "header", short = 'H', value_name = "NAME: VALUE", value_parser = header)]
        headers: Vec<(String, String)>,
        /// The sender's own parameters, as in `a=b&c=d`
        #[arg(long)]
        query: Option<String>,
        /// As this app has the connector
        #[arg(long)]
        app: Option<String>,
        /// A provider's file or a jq filter to run in place of the installed one
        #[arg(long, value_name = "FILE")]
        filter: Option<PathBuf>,
    },
    /// Install a provider's file or a jq filter. Under a built-in connector's name, a filter repairs its input
    Put {
        name: String,
        file: PathBuf,
        /// For this app alone
        #[arg(long)]
        app: Option<String>,
    },
    Show(ShowConnector),
    Rollback(RollBackConnector),
    Remove(RemoveConnector),
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    text.split_once(':').map(|(name, value)| (name.trim().into(), value.trim().into())).ok_or("expected NAME: VALUE")
}

fn print_in_use(out: Output, in_use: &InUse) -> std::io::Result<()> {
    let state = match (in_use.version, in_use.shared_version) {
        (Some(version), _) => format!("uses version {version}"),
        (None, Some(version)) => format!("uses the shared version {version}"),
        (None, None) => "has no filter".into(),
    };
    out.result(format!("{} now {state}.", in_use.name), in_use)
}

impl ConnectorCommand {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let out = context.out;
        match self {
            Self::List(request) => {
                let rows = if context.has_back_end()? {
                    context.call(request).await?
                } else {
                    ListConnectors::in_catalog(&Snapshot::default())
                };
                out.table(&rows, &["name", "app", "kind", "format", "filterVersion", "description"], "")?;
            }
            Self::Try { name, file, headers, query, app, filter } => {
                let (filter, body) = (filter.as_deref().map(checked_filter).transpose()?, read_body(context, &file)?);
                try_body(
                    context,
                    TryConnector {
                        name,
                        body,
                        is_base64: true,
                        headers: BTreeMap::from_iter(headers),
                        query,
                        app,
                        filter,
                    },
                )
                .await?;
            }
            Self::Put { name, file, app } => print_in_use(
                out,
                &context.call(PutConnector { name, source: checked_filter(&file)?, replaces: None, app }).await?,
            )?,
            Self::Show(request) => {
                let shown = if context.has_back_end()? {
                    context.call(request).await?
                } else {
                    request.in_catalog(&Snapshot::default(), None)?
                };
                if let Some(installed) = shown.installed.filter(|_| !out.json) {
                    note(format_args!("Version {} of {}, installed {installed}:", shown.version, shown.versions.len()));
                }
                out.result(shown.source.replace("\r\n", "\n").trim_end(), &shown)?;
            }
            Self::Rollback(request) => print_in_use(out, &context.call(request).await?)?,
            // It can be undone, so a script needs no --yes.
            Self::Remove(request) if !context.would_ask() => print_in_use(out, &context.call_as(request, true).await?)?,
            Self::Remove(request) => print_in_use(out, &context.call(request).await?)?,
        }
        Ok(())
    }
}

pub fn checked_filter(file: &Path) -> anyhow::Result<String> {
    let source = read_text(file)?;
    // A `.toml` file is parsed as a provider's file however it starts, so that it gets TOML errors and not jq errors.
    let checked = match file.extension().is_some_and(|kind| kind == "toml") && !is_provider_file(&source) {
        true => hookmill_connectors::parse_provider_file(&source).map(drop),
        false => check_connector(&source),
    };
    checked.map_err(|problem| anyhow!("{}: {problem}", file.display()))?;
    Ok(source)
}

/// Reads a sample body from a file or standard input, and returns it in base64.
fn read_body(context: &Context, file: &Path) -> anyhow::Result<String> {
    let (mut body, limit, named) = (Vec::new(), context.settings.max_body_bytes(), || file.display().to_string());
    let source: Box<dyn Read> =
        if file == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(file).with_context(named)?) };
    source.take(limit as u64 + 1).read_to_end(&mut body).with_context(named)?;
    ensure!(body.len() <= limit, "{} is larger than the limit of {limit} bytes (--max-body)", file.display());
    Ok(STANDARD.encode(body))
}

async fn try_body(context: &Context, request: TryConnector) -> anyhow::Result<()> {
    let tried = match context.has_back_end()? {
        true => context.call(request).await?,
        false => request.in_catalog(&Snapshot::default(), None, &context.budget).await?,
    };
    for event in &tried.events {
        context.out.raw(format!("{event}\n").as_bytes())?;
    }
    for error in &tried.errors {
        if context.out.json {
            context.out.lines([serde_json::json!({ "reason": error.reason, "field": error.field, "item": error.item, "message": error.message })])?;
        }
        note(format_args!(
            "{}: {}{}",
            error.reason,
            error.item.map(|item| format!("item {item}: ")).unwrap_or_default(),
            error.message
        ));
    }
    if tried.is_handshake {
        note("No events: this is a handshake, which the gateway answers itself.");
    } else if tried.events.is_empty() && tried.errors.is_empty() {
        note("No events: this delivery would be ignored.");
    }
    ensure!(tried.errors.is_empty(), "this delivery would leave {} dead", tried.errors.len());
    Ok(())
}
