//! Open letters by their cause.

use axum::Extension;
use hookmill_admin::Span;
use hookmill_admin::connectors::PutConnector;
use hookmill_admin::letters::{Group, GroupLetters, Groups};
use hookmill_proto::Reason;
use maud::{Markup, html};

use super::{Fields, WithContext, letters};
use crate::chosen::{Chosen, SEARCH_TIME};
use crate::page_context::PageContext;
use crate::problem::Result;
use crate::view::page::Page;
use crate::view::parts::{Column, card, cause, empty, table};
use crate::view::text::{Text, ago, counted, number, sentence};

const MAX_GROUPS: usize = 100;
/// The timeout for finding each group's newest letter, when the counts come from tallies.
const EXAMPLE_TIME: Option<Span> = Some(Span(200));

pub async fn find(context: &PageContext, chosen: &Chosen) -> Result<Groups> {
    let is_search = ["since", "until", "contains"].iter().any(|name| !chosen.get(name).is_empty());
    context.read(GroupLetters { within: if is_search { SEARCH_TIME } else { EXAMPLE_TIME }, ..chosen.request()? }).await
}

pub async fn show(Extension(context): WithContext, Extension(query): Fields) -> Result<Page> {
    let chosen = Chosen::of(&query).with("id", "");
    let Groups { groups, is_complete } = find(&context, &chosen).await?;
    let title = match groups.iter().map(|group| group.count).sum() {
        0 => "Groups".to_owned(),
        total => format!("{} in {}", counted(total, "open letter"), counted(groups.len() as u64, "group")),
    };
    let search = letters::search_form("/groups", &context, &chosen).await;
    let content = html! {
        (search)
        (card(&title, html! {}, html! {
            (listed(&context, &chosen, &groups, MAX_GROUPS))
            @if !is_complete { p.remark { "These counts are of the newest letters only. Narrow the search to count all." } }
            @if groups.len() > MAX_GROUPS { p.remark { "These are the largest. Choose an app or a connector for others." } }
        }))
    };
    Ok(letters::desk(
        &context,
        "/groups",
        &chosen,
        groups.iter().map(|found| &*found.reason).collect(),
        !is_complete,
        content,
    ))
}

pub fn listed(context: &PageContext, chosen: &Chosen, groups: &[Group], most: usize) -> Markup {
    let Some(largest) = groups.first() else {
        return empty("No dead letters", html! { "A delivery that cannot be converted waits here, with the reason." });
    };
    let row = |found: &Group| {
        let chosen = chosen.clone().in_group(found);
        let can_be_fixed = context.may::<PutConnector>() && Reason::named(&found.reason).filter_can_help();
        [
            html! {
                a.title href=(chosen.link("/letters")) { (cause(&found.reason, &found.field)) }
                @if let Some((id, message)) = found.example.zip(found.message.as_ref()) {
                    p { a.quiet href={ "/letters/" (id) } title="The newest letter" { (sentence(message)) } }
                }
            },
            html! { div { (Text(&found.connector)) p.quiet { (Text(&found.app)) } } },
            html! { div { (ago(found.last_seen)) p.quiet { "first " (ago(found.first_seen)) } } },
            html! { div { strong { (number(found.count)) } progress.share aria-hidden="true" max=(largest.count) value=(found.count) {} } },
            html! { @if can_be_fixed { a.button.small href=(chosen.link("/filter")) { "Fix" } } },
        ]
    };
    let columns = [
        Column::Main("Cause"),
        Column::Short("Source"),
        Column::Short("Last seen"),
        Column::Number("Letters"),
        Column::Buttons,
    ];
    table(columns, groups.iter().take(most).map(row))
}
