//! The list of open letters, and the search.

use axum::Extension;
use hookmill_admin::connectors::PutConnector;
use hookmill_admin::jobs::Replay;
use hookmill_admin::letters::{CountLetters, Letter, LetterCount, Letters, ListLetters};
use hookmill_admin::{Span, Time};
use hookmill_proto::Reason;
use maud::{Markup, Render, html};

use super::{Fields, WithContext, app_names, connector_names};
use crate::chosen::{Chosen, SEARCH_TIME};
use crate::page_context::PageContext;
use crate::params::Params;
use crate::problem::Result;
use crate::view::page::{Page, Section};
use crate::view::parts::{Column, card, empty, input, select, table, tabs};
use crate::view::text::{Text, counted, sentence, timestamp};

const PAGE_LETTERS: usize = 50;

/// Renders the layout that the groups and the list of letters share. `reasons` are those of the letters shown.
pub fn desk(
    context: &PageContext,
    path: &str,
    chosen: &Chosen,
    reasons: Vec<&str>,
    may_have_more: bool,
    content: Markup,
) -> Page {
    let views = [("Groups", "/groups"), ("Letters", "/letters")].map(|(name, to)| (name, chosen.link(to), to == path));
    let (chosen, can_be_fixed) = (
        chosen.clone().frozen(),
        context.may::<PutConnector>() && reasons.iter().any(|reason| Reason::named(reason).filter_can_help()),
    );
    let actions = html! {
        @if context.may::<Replay>() && (may_have_more || !reasons.is_empty()) {
            a.button.danger href=(chosen.link("/discard")) { "Discard…" }
            a.button href=(chosen.link("/replay")) { "Replay…" }
            @if can_be_fixed && !chosen.get("connector").is_empty() {
                a.button.primary href=(chosen.link("/filter")) { "Fix with a filter" }
            }
        }
    };
    Page::new(Section::Letters, "Dead letters", html! { (tabs("Views", views)) (content) })
        .lead("Deliveries that could not be converted. They are kept until they are replayed or discarded.")
        .actions(actions)
}

pub async fn search_form(path: &str, context: &PageContext, chosen: &Chosen) -> Markup {
    let (apps, connectors) = (app_names(context).await, connector_names(context).await);
    html! {
        form.filters action=(path) role="search" {
            (input("Text in the body", "contains", chosen.get("contains"), ""))
            (select("App", "app", chosen.get("app"), Some("All"), apps))
            (select("Connector", "connector", chosen.get("connector"), Some("All"), connectors))
            (input("Group", "group", chosen.get("group"), "All"))
            (input("Since", "since", chosen.get("since"), "2h, a date or a time"))
            (input("Until", "until", chosen.get("until"), "Now"))
            button { "Search" }
        }
    }
}

pub async fn show(Extension(context): WithContext, Extension(query): Fields) -> Page {
    let chosen = Chosen::of(&query).with("id", "");
    let (found, form) = (search(&context, &chosen, &query).await, search_form("/letters", &context, &chosen).await);
    let content = html! {
        (form)
        @match &found {
            Ok((found, total)) => (card(
                &if total.is_complete { counted(total.count, "open letter") } else { "Matching letters".into() },
                html! { "Newest first" },
                listed(&chosen, found, query.text("before").is_some()),
            )),
            Err(problem) => (problem),
        }
    };
    match found {
        Ok((found, _)) => desk(
            &context,
            "/letters",
            &chosen,
            found.letters.iter().map(|letter| &*letter.reason).collect(),
            found.next.is_some(),
            content,
        ),
        Err(problem) => desk(&context, "/letters", &chosen, Vec::new(), false, content).status(problem.status()),
    }
}

async fn search(context: &PageContext, chosen: &Chosen, query: &Params) -> Result<(Letters, LetterCount)> {
    let page = ListLetters {
        limit: Some(PAGE_LETTERS),
        before: query.parsed("before", str::parse)?,
        within: SEARCH_TIME,
        ..chosen.request()?
    };
    tokio::try_join!(context.read(page), context.read(CountLetters { within: Some(Span(50)), ..chosen.request()? }))
}

fn listed(chosen: &Chosen, Letters { letters, next }: &Letters, is_later_page: bool) -> Markup {
    let row = |letter: &Letter| {
        [
            html! {
                a.title href={ "/letters/" (letter.id) } { (sentence(&letter.message)) }
                p.quiet.id { (letter.id) }
            },
            html! { div { (Text(&letter.connector)) p.quiet { (Text(&letter.app)) } } },
            timestamp(letter.received),
            letter.attempts.render(),
        ]
    };
    let columns =
        [Column::Main("Error"), Column::Short("Source"), Column::Short("Received"), Column::Number("Attempts")];
    let is_cut_short = letters.len() < PAGE_LETTERS;
    html! {
        @if !letters.is_empty() {
            (table(columns, letters.iter().map(row)))
        } @else if next.is_some() {
            (empty("No match so far", html! { "There are older letters still to search." }))
        } @else if chosen.is_all() {
            (empty("No dead letters", html! { "Nothing is waiting for you." }))
        } @else {
            (empty("No open letter matches", html! { a href="/letters" { "Clear the search" } }))
        }
        @if is_later_page || next.is_some() {
            footer {
                @if is_later_page { a.button href=(chosen.link("/letters")) { "Newest" } }
                @if let Some(next) = next {
                    @if is_cut_short { span.quiet { "Searched back to " (timestamp(Time(next.receipt.received_at()))) } }
                    a.button rel="next" href=(chosen.clone().with("before", next).link("/letters")) {
                        @if is_cut_short { "Search further" } @else { "Older" }
                    }
                }
            }
        }
    }
}
