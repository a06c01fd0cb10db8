//! Open letters by their cause.

use std::time::Duration;

use axum::Extension;
use hookmill_ops::{LetterGroup, Ops, Selection};
use maud::{Markup, html};

use super::{Fields, Visitor, letters};
use crate::chosen::Chosen;
use crate::problem::Result;
use crate::view::frame::Page;
use crate::view::parts::{Column, card, cause, empty, table};
use crate::view::text::{Text, ago, counted, number, sentence};
use crate::visit::read;

const MAX_GROUPS: usize = 100;
const EXAMPLE_PATIENCE: Duration = Duration::from_millis(200);

pub async fn find(ops: &Ops, selection: &Selection) -> Result<Vec<LetterGroup>> {
    read(ops.letter_groups_within(selection, EXAMPLE_PATIENCE)).await
}

pub async fn show(Extension(visit): Visitor, Extension(query): Fields) -> Result<Page> {
    // Only for these two can the tallies answer, whatever the number of letters.
    let chosen = Chosen::default().with("app", query.exact("app")).with("connector", query.exact("connector"));
    let ops = visit.fresh().await;
    let groups = find(ops, &chosen.selection()?).await?;
    let total = groups.iter().map(|group| group.count).sum();
    let title = match total {
        0 => "Groups".to_owned(),
        _ => format!("{} in {}", counted(total, "open letter"), counted(groups.len() as u64, "group")),
    };
    let content = html! {
        form.filters action="/groups" { (letters::source_fields(ops, &chosen)) button { "Show" } }
        (card(&title, html! {}, html! {
            (listed(ops, &groups, MAX_GROUPS))
            @if groups.len() > MAX_GROUPS {
                p.remark { "These are the largest. Choose an app or a connector for others." }
            }
        }))
    };
    Ok(letters::desk("/groups", &chosen, total > 0, content))
}

pub fn listed(ops: &Ops, groups: &[LetterGroup], most: usize) -> Markup {
    let Some(largest) = groups.first() else {
        return empty("No dead letters", html! { "A delivery that cannot be converted waits here, with the reason." });
    };
    let row = |found: &LetterGroup| {
        let chosen = Chosen::group(ops, found);
        [
            html! {
                a.title href=(chosen.link("/letters")) { (cause(&found.group)) }
                @if let Some(letter) = &found.example {
                    p {
                        a.quiet href={ "/letters/" (letter.id) }
                            title="The newest letter" { (sentence(&letter.message)) }
                    }
                }
            },
            html! { div { (Text(&found.group.connector)) p.quiet { (Text(chosen.get("app"))) } } },
            html! { div { (ago(found.last_seen)) p.quiet { "first " (ago(found.first_seen)) } } },
            html! {
                div {
                    strong { (number(found.count)) }
                    progress.share aria-hidden="true" max=(largest.count) value=(found.count) {}
                }
            },
            html! { a.button.small href=(chosen.link("/filter")) { "Fix" } },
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
