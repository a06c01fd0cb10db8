//! Deliveries in any state, and the preview before they are converted again.

use axum::Extension;
use axum::extract::Path;
use axum::response::Response;
use hookmill_admin::deliveries::{Deliveries, DownloadDelivery, ListDeliveries, ListedDelivery, PreviewDeliveries};
use hookmill_admin::jobs::{Erase, Reconvert};
use hookmill_admin::{Span, Time};
use maud::{Markup, html};

use super::receipt::tone_and_meaning;
use super::{Fields, WithContext, app_names, connector_names};
use crate::chosen::{Chosen, SEARCH_TIME};
use crate::page_context::PageContext;
use crate::problem::{Problem, Result};
use crate::view::job;
use crate::view::page::{Page, Section};
use crate::view::parts::{Column, Tone, badge, card, empty, input, notice, select, table, tabs};
use crate::view::text::{Text, counted, timestamp};

pub const PAGE_ROWS: usize = 50;
const STATES: [&str; 6] = ["stored", "ignored", "dead", "partial", "discarded", "pending"];

/// Renders the layout that the accepted and refused deliveries share. `more` holds extra search fields.
pub async fn archive_page(
    context: &PageContext,
    path: &str,
    chosen: &Chosen,
    more: Markup,
    listed: Result<Markup>,
) -> Page {
    let views =
        [("Accepted", "/deliveries"), ("Refused", "/refused")].map(|(name, to)| (name, chosen.link(to), to == path));
    let (apps, connectors) = (app_names(context).await, connector_names(context).await);
    let content = html! {
        (tabs("Views", views))
        form.filters action=(path) role="search" {
            (input("Text in the body", "contains", chosen.get("contains"), ""))
            (select("App", "app", chosen.get("app"), Some("All"), apps))
            (select("Connector", "connector", chosen.get("connector"), Some("All"), connectors))
            (more)
            (input("Since", "since", chosen.get("since"), "2h, a date or a time"))
            (input("Until", "until", chosen.get("until"), "Now"))
            button { "Search" }
        }
        @match &listed { Ok(listed) => (listed), Err(problem) => (problem) }
    };
    Page::new(Section::Deliveries, "Deliveries", content)
        .status(listed.as_ref().err().map_or(http::StatusCode::OK, Problem::status))
}

pub async fn list(Extension(context): WithContext, Extension(query): Fields) -> Page {
    let chosen = Chosen::of(&query);
    let found = async {
        let before = query.parsed("before", str::parse)?;
        context.read(ListDeliveries { limit: Some(PAGE_ROWS), before, within: SEARCH_TIME, ..chosen.request()? }).await
    };
    let more = html! {
        (select("State", "state", chosen.get("state"), Some("All"), STATES.map(String::from).into()))
        (input("Filter version", "version", chosen.get("version"), "All"))
    };
    let actions = html! {
        (context.link_to::<Erase>("Erase a person…", &[("app", chosen.get("app"))]))
        @if context.may::<Reconvert>() { a.button href=(chosen.clone().frozen().link("/reconvert")) { "Convert again…" } }
    };
    let listed = found.await.map(|found| listed(&chosen, &found));
    archive_page(&context, "/deliveries", &chosen, more, listed)
        .await
        .lead("Every request that was accepted, and what became of it.")
        .actions(actions)
}

fn listed(chosen: &Chosen, Deliveries { deliveries, next, archive_since }: &Deliveries) -> Markup {
    let row = |it: &ListedDelivery| {
        [
            html! { a.title.id href={ "/receipt?id=" (it.receipt) } { (it.receipt) } p.quiet { (counted(it.events as u64, "event")) } },
            html! { div { (Text(&it.connector)) @if let Some(version) = it.version { ", version " (version) } p.quiet { (Text(&it.app)) } } },
            badge(tone_and_meaning(it.state).0, it.state.name()),
            timestamp(it.received_at),
        ]
    };
    let columns = [Column::Main("Receipt"), Column::Short("Source"), Column::Short("State"), Column::Short("Received")];
    let content = html! {
        @if !deliveries.is_empty() { (table(columns, deliveries.iter().map(row))) }
        @else if next.is_some() { (empty("No match so far", html! { "There are older deliveries still to search." })) }
        @else { (empty("No delivery matches", html! { a href="/deliveries" { "Clear the search" } })) }
        @if let Some(next) = next {
            footer {
                span.quiet { "Searched back to " (timestamp(Time(next.received_at()))) }
                a.button rel="next" href=(chosen.clone().with("before", next).link("/deliveries")) { "Older" }
            }
        }
    };
    html! {
        @if let Some(since) = archive_since {
            (notice(Tone::Plain, html! { "The archive begins at " (timestamp(*since)) ". Of older deliveries, only dead letters still have a body." }))
        }
        (card("Matching deliveries", html! { "Newest first" }, content))
    }
}

pub async fn download(Extension(context): WithContext, Path(receipt): Path<String>) -> Result<Response> {
    Ok(crate::transfer::send(
        context.read(DownloadDelivery { receipt: receipt.parse().map_err(Problem::invalid)? }).await?,
    ))
}

pub async fn ask_to_reconvert(Extension(context): WithContext, Extension(query): Fields) -> Result<Page> {
    let chosen = Chosen::of(&query).frozen();
    let preview = context.act(PreviewDeliveries { within: Some(Span(3000)), ..chosen.request()? }).await?;
    let form = html! {
        (chosen.hidden_inputs())
        input type="hidden" name="confirm" value="true";
        .padded {
            p { "Afterwards they have just the events that their connectors give now. What was deleted or replaced by hand stays so." }
            label { span { "Deliveries a second, at most" } input type="number" name="rate" min="1" placeholder="No limit"; }
        }
        footer { button.primary { "Convert again" } a.button href=(chosen.link("/deliveries")) { "Cancel" } }
    };
    let content = html! { (job::reconvert_preview(&preview)) .card { (context.form("/actions/Reconvert", form)) } };
    Ok(Page::new(Section::Deliveries, "Convert these deliveries again?", content).lead(chosen))
}
