//! The filter editor: write a filter beside a body, try it, install it.

mod results;

use axum::Extension;
use axum::response::{IntoResponse, Redirect, Response};
use hookmill_admin::connectors::{
    FilterSource, ListConnectors, PutConnector, RemoveConnector, RollBackConnector, ShowConnector, TryConnector,
};
use hookmill_admin::deliveries::PreviewDeliveries;
use hookmill_admin::drafts::{SaveDraft, ShowDraft};
use hookmill_admin::letters::{ListLetters, PreviewLetters, ShowLetter};
use hookmill_admin::{ErrorKind, Span, Time, UseCase};
use http::StatusCode;
use maud::{Markup, Render, html};

use super::actions::BACK;
use super::{Fields, WithContext, letter};
use crate::chosen::{Chosen, SEARCH_TIME};
use crate::page_context::PageContext;
use crate::params::Params;
use crate::problem::{Problem, Result};
use crate::view::job;
use crate::view::page::{Page, Section};
use crate::view::parts::{Column, Tone, badge, card, notice, table};
use crate::view::text::{Text, sentence, timestamp};

const QUICK_PREVIEW_LETTERS: u64 = 2000;
/// The time limit for a preview, chosen to stay below proxies' usual timeouts.
const PREVIEW_TIME: Option<Span> = Some(Span(25_000));

const REPAIR_TEMPLATE: &str = "# Repairs the payload before the built-in connector reads it.\n\
    # For example: .userId = (.userId // .uid)\n.\n";
const CONNECTOR_TEMPLATE: &str = "# Each output is one event. With senderId, a sender's retry is stored once.\n{\n  event: .type,\n  \
    entityType: \"user\",\n  entityId: .user_id,\n  senderId: .id,\n  properties: .\n}\n";

/// What the editor shows beside what is installed.
#[derive(Default)]
struct Editing {
    /// The source to show instead of the installed one, and the version that it will replace.
    draft: Option<(String, u32)>,
    remark: Option<Markup>,
    result: Option<Markup>,
}

pub async fn show(Extension(context): WithContext, Extension(query): Fields) -> Result<Page> {
    let chosen = Chosen::of(&query);
    let name = chosen.get("connector");
    let installed = installed(&context, &chosen, None).await?;
    let in_use = installed.as_ref().map_or(0, |filter| filter.version);
    let draft = match query.parsed("open", str::parse)? {
        Some(version) => self::installed(&context, &chosen, Some(version)).await?.map(|old| (old.source, in_use)),
        None => context
            .read(ShowDraft { name: name.into(), app: app_of(&chosen) })
            .await
            .ok()
            .flatten()
            .map(|draft| (draft.source, draft.replaces)),
    };
    let remark = query.text("changed").map(|_| {
        notice(Tone::Good, html! {
            strong { @if in_use == 0 { "No filter is in use now. " } @else { "Version " (in_use) " is in use now. " } }
            "That goes for new deliveries. Dead letters need a replay, and others can be "
            a href=(all_deliveries(&chosen).link("/reconvert")) { "converted again" } "."
        })
    });
    editor(&context, &query, installed, Editing { draft, remark, result: None }).await
}

/// With one app chosen, the editor is about that app's own filter.
fn app_of(chosen: &Chosen) -> Option<String> {
    Some(chosen.get("app").to_owned()).filter(|app| !app.is_empty())
}

/// Selects all the deliveries that installing the filter affects.
fn all_deliveries(chosen: &Chosen) -> Chosen {
    Chosen::default().with("connector", chosen.get("connector")).with("app", chosen.get("app"))
}

async fn installed(context: &PageContext, chosen: &Chosen, version: Option<u32>) -> Result<Option<FilterSource>> {
    match context.read(ShowConnector { name: chosen.get("connector").into(), version, app: app_of(chosen) }).await {
        Err(Problem(error)) if error.kind == ErrorKind::NotFound => Ok(None),
        found => found.map(|found| Some(found).filter(|found| found.version > 0)),
    }
}

pub async fn act(Extension(context): WithContext, Extension(form): Fields) -> Result<Response> {
    context.caller.check(&PutConnector::ROUTE)?;
    let (chosen, source) = (Chosen::of(&form), form.exact("source").replace("\r\n", "\n"));
    let (name, mut replaces) = (chosen.get("connector").to_owned(), form.parsed("replaces", str::parse)?.unwrap_or(0));
    let keep = |source| context.read(SaveDraft { name: name.clone(), app: app_of(&chosen), source, replaces });
    // If the store is away, the page that follows still has the text.
    let kept = keep(Some(source.clone())).await;

    let on_traffic = async || {
        let request = all_deliveries(&chosen).request()?;
        let preview = context
            .act(PreviewDeliveries {
                filter: Some(source.clone()),
                limit: Some(QUICK_PREVIEW_LETTERS),
                within: SEARCH_TIME,
                ..request
            })
            .await
            .ok();
        let shown = |preview| html! { input type="hidden" form="editor" name="previewed" value=(blake3::hash(source.as_bytes())); (job::reconvert_preview(&preview)) };
        Ok::<_, Problem>(preview.filter(|preview| preview.deliveries > 0).map(shown))
    };
    let preview = async |limit| {
        let request = PreviewLetters { filter: Some(source.clone()), limit, within: PREVIEW_TIME, ..chosen.request()? };
        Ok(Some(html! { (results::preview(&context.act(request).await?)) (on_traffic().await?.unwrap_or_default()) }))
    };
    let done = match form.exact("do") {
        "keep" => return kept.map(|_| StatusCode::NO_CONTENT.into_response()),
        "drop" => return keep(None).await.map(|_| Redirect::to(&chosen.link("/filter")).into_response()),
        "preview" => preview(Some(QUICK_PREVIEW_LETTERS)).await,
        "preview-all" => preview(None).await,
        "try" => try_sample(&context, &chosen, &source, &form).await.map(Some),
        "install" => {
            let is_previewed = form.exact("previewed") == blake3::hash(source.as_bytes()).to_string();
            match if is_previewed { None } else { on_traffic().await? } {
                Some(preview) => Ok(Some(
                    html! { (notice(Tone::Warn, html! { "It is not installed yet. Look at what it does to recent deliveries, and then install it." })) (preview) },
                )),
                None => context
                    .act(PutConnector {
                        name: name.clone(),
                        source: source.clone(),
                        replaces: Some(replaces),
                        app: app_of(&chosen),
                    })
                    .await
                    .map(|_| None),
            }
        }
        _ => Err(Problem::invalid("The form does not say what to do.")),
    };
    if let Ok(None) = done {
        // A failure to delete the draft is harmless: it equals the installed source, and so is not shown.
        let _dropped = keep(None).await;
        return Ok(Redirect::to(&chosen.with("changed", "yes").link("/filter")).into_response());
    }
    let (installed, problem) = (installed(&context, &chosen, None).await?, done.as_ref().err());
    let mut remark = problem.map(Render::render);
    if let Some(problem) = problem.filter(|problem| problem.0.kind == ErrorKind::Conflict) {
        replaces = installed.as_ref().map_or(0, |filter| filter.version);
        let theirs = html! { pre.code { (Text(installed.as_ref().map_or("", |filter| &filter.source))) } };
        remark =
            Some(html! { (problem) (card("What is installed now", html! { "Install again to replace it" }, theirs)) });
    }
    let status = problem.map_or(StatusCode::OK, Problem::status);
    let editing = Editing { draft: Some((source, replaces)), remark, result: done.ok().flatten() };
    Ok(editor(&context, &form, installed, editing).await?.status(status).into_response())
}

async fn try_sample(context: &PageContext, chosen: &Chosen, source: &str, form: &Params) -> Result<Markup> {
    let headers = form
        .exact("headers")
        .lines()
        .filter_map(|line| line.split_once(':'))
        .map(|(name, value)| (name.trim().into(), value.trim().into()));
    let request = TryConnector {
        name: chosen.get("connector").into(),
        app: app_of(chosen),
        query: None,
        body: form.exact("body").into(),
        is_base64: false,
        headers: headers.collect(),
        filter: Some(source.into()),
    };
    Ok(results::tried(&context.act(request).await?))
}

/// Renders the editor even if the store is down, since the page may hold the only copy of what the operator typed.
async fn editor(
    context: &PageContext,
    fields: &Params,
    installed: Option<FilterSource>,
    editing: Editing,
) -> Result<Page> {
    let name = fields.text("connector").ok_or_else(|| Problem::invalid("Choose a connector first."))?;
    let mut listed = context.read(ListConnectors {}).await?;
    listed.retain(|connector| connector.name == name);
    let is_builtin = listed.iter().any(|connector| connector.is_builtin());
    let shared_version =
        listed.iter().find(|connector| connector.app.is_none()).and_then(|connector| connector.filter_version);
    let (chosen, can_edit) = (Chosen::of(fields), context.may::<PutConnector>());
    let for_all = chosen.clone().with("app", "");
    // An app's own filter takes the place of the shared one, so it starts from that.
    let shared = if installed.is_none() { self::installed(context, &for_all, None).await.ok().flatten() } else { None };
    let template =
        shared.as_ref().map_or(if is_builtin { REPAIR_TEMPLATE } else { CONNECTOR_TEMPLATE }, |shared| &shared.source);
    let (in_use, version) = installed.as_ref().map_or((template, 0), |filter| (&filter.source, filter.version));
    let draft = editing.draft.filter(|(source, _)| version == 0 || source != in_use);
    let (source, replaces) = draft.as_ref().map_or((in_use, version), |(source, replaces)| (source, *replaces));
    let sample = sample(context, &chosen, fields).await;
    let (has_letters, is_ready) = (matches!(sample, Ok(Some(_))), draft.is_some() && editing.result.is_some());
    let form = html! {
        form #editor method="post" action="/filter" {
            (context.proof()) (chosen.hidden_inputs())
            input type="hidden" name="sample" value=(fields.exact("sample"));
            input type="hidden" name="replaces" value=(replaces);
            // A browser drops one line break after the opening tag.
            textarea name="source" aria-label="jq filter" rows=((source.lines().count() + 1).clamp(8, 24)) readonly[!can_edit]
                spellcheck="false" autocapitalize="off" { "\n" (source) }
            @if can_edit {
                footer {
                    @if has_letters {
                        button.primary[!is_ready] name="do" value="preview" title="Ctrl+Enter" { "Preview" }
                        button name="do" value="preview-all" { "Preview all" }
                    } @else {
                        button.primary[!is_ready] name="do" value="try" title="Ctrl+Enter" { "Try it" }
                    }
                    span.gap {}
                    @if draft.is_some() { button name="do" value="drop" { "Drop the draft" } }
                    button.primary[is_ready] name="do" value="install" { "Install" }
                }
            }
        }
    };
    let state = match (&draft, version) {
        (Some(_), _) => badge(Tone::Warn, "Your draft, not installed"),
        (None, 0) if let Some(shared) = shared_version => {
            badge(Tone::Plain, format!("The shared version {shared} is in use"))
        }
        (None, 0) => badge(Tone::Plain, "None installed"),
        (None, version) => badge(Tone::Good, format!("Version {version} in use")),
    };
    let content = html! {
        @if let Some(remark) = editing.remark { (remark) }
        .split.even {
            .stack {
                (card("jq filter", state, form))
                @if let Some(result) = editing.result { (result) }
                p.quiet {
                    @match app_of(&chosen) {
                        Some(app) => {
                            "Installing changes " strong { (Text(&app)) } " alone. "
                            @if shared_version.is_some() { "Its own filter takes the place of the shared one. " }
                            @if context.caller.principal.app.is_none() { a href=(for_all.link("/filter")) { "Edit the filter that all apps share" } }
                        }
                        None => "Installing changes every app that has no filter of its own under this name.",
                    }
                }
                p.quiet {
                    code { "." } " is the body, beside " code { "$headers" } ", " code { "$query" } ", " code { "$method" } " and " code { "$receivedAt" } ". "
                    @if is_builtin { "The output goes to the built-in connector. " } @else { "Each output is an event. " }
                    "No output ignores the delivery, and " code { "error(\"…\")" } " makes a dead letter."
                }
                @if let Some(filter) = &installed { (versions(context, &chosen, filter)) }
            }
            .stack {
                @match sample { Ok(sample) => (sample.unwrap_or_default()), Err(problem) => (problem) }
                @if can_edit { (pasted_sample(fields)) }
            }
        }
    };
    // A replay runs the installed filter, so it is not offered while a draft is shown.
    let actions = html! {
        @if has_letters && can_edit && draft.is_none() {
            a.button.primary[fields.text("changed").is_some()] href=(chosen.link("/replay")) { "Replay…" }
        }
    };
    Ok(Page::new(Section::Connectors, format!("Filter for {name}"), content).lead(&chosen).actions(actions))
}

fn pasted_sample(fields: &Params) -> Markup {
    let content = html! {
        .padded {
            label { span { "Body" } textarea.boxed form="editor" name="body" rows="8" spellcheck="false" { "\n" (fields.exact("body")) } }
            label {
                span { "Headers" }
                textarea.boxed form="editor" name="headers" rows="2" placeholder="name: value" { "\n" (fields.exact("headers")) }
            }
        }
        footer { button form="editor" name="do" value="try" { "Try the sample" } }
    };
    card("A sample of your own", html! { "Nothing is stored" }, content)
}

fn versions(context: &PageContext, chosen: &Chosen, filter: &FilterSource) -> Markup {
    let back = chosen.clone().with("changed", "yes").link("/filter");
    let fields = [("name", &*filter.name), (BACK, &back), ("app", chosen.get("app"))];
    let row = |(at, installed): (usize, &Time)| {
        let number = (at + 1).to_string();
        [
            html! { a.title href=(chosen.clone().with("open", &number).link("/filter")) { "Version " (number) } },
            timestamp(*installed),
            match at + 1 == filter.version as usize {
                true => badge(Tone::Good, "In use"),
                false => context.button::<RollBackConnector>(
                    "Use this version",
                    &[fields[0], fields[1], fields[2], ("to", &number)],
                ),
            },
        ]
    };
    let listed = table(
        [Column::Main("Version"), Column::Short("First installed"), Column::Buttons],
        filter.versions.iter().enumerate().rev().map(row),
    );
    card("Versions", context.button::<RemoveConnector>("Remove the filter…", &fields), listed)
}

/// The letter asked for, or else the newest selected.
async fn sample(context: &PageContext, chosen: &Chosen, fields: &Params) -> Result<Option<Markup>> {
    let newest =
        context.read(ListLetters { limit: Some(1), within: SEARCH_TIME, ..chosen.request()? }).await?.letters.pop();
    let Some(id) = fields.parsed("sample", str::parse)?.or(newest.map(|letter| letter.id)) else { return Ok(None) };
    let letter = context.read(ShowLetter { id }).await?;
    let content = html! { @if let Some(message) = &letter.message { p.remark.error { (sentence(message)) } } (letter::marked_body(&letter)) };
    Ok(Some(card("A dead letter", html! { a href=(chosen.link("/letters")) { "See all" } }, content)))
}
