//! The confirmation pages for a replay and a discard.

use axum::Extension;
use hookmill_admin::UseCase;
use hookmill_admin::jobs::{Discard, Replay};
use hookmill_admin::letters::{CountLetters, LetterCount};
use maud::{Markup, html};

use super::{Fields, WithContext};
use crate::chosen::{Chosen, SEARCH_TIME};
use crate::page_context::PageContext;
use crate::problem::{Problem, Result};
use crate::view::page::{Page, Section};
use crate::view::parts::empty;
use crate::view::text::counted;

async fn count<Request: UseCase>(context: &PageContext, chosen: &Chosen) -> Result<LetterCount> {
    context.caller.check(&Request::ROUTE)?;
    context.read(CountLetters { within: SEARCH_TIME, ..chosen.request()? }).await
}

pub async fn ask_to_replay(Extension(context): WithContext, Extension(query): Fields) -> Result<Page> {
    let chosen = Chosen::of(&query).frozen();
    let count = count::<Replay>(&context, &chosen).await?;
    let content = html! {
        .padded {
            p {
                "They go through their connector as it is now. Those that fail again stay as they are, and no event is "
                "stored twice, so a replay is safe to stop and to repeat."
            }
            label { span { "Letters a second, at most" } input type="number" name="rate" min="1" placeholder="No limit"; }
        }
    };
    Ok(question(&context, "Replay", &chosen, &count, content, html! { button.primary { "Replay" } }))
}

pub async fn ask_to_discard(Extension(context): WithContext, Extension(query): Fields) -> Result<Page> {
    let chosen = Chosen::of(&query).frozen();
    let count = count::<Discard>(&context, &chosen).await?;
    if count.count == 0 && !count.is_complete {
        return Err(Problem::invalid("None of the newest letters matches. Narrow the selection by time or group."));
    }
    let content = html! {
        input type="hidden" name="most" value=(count.count);
        .padded {
            p {
                strong { "They cannot be replayed afterwards." } " Their receipts will say " code { "discarded" }
                ". Letters that die from now on are left alone."
            }
            @if !count.is_complete { p { "These are the newest that match. There may be older ones, which stay." } }
        }
    };
    // Only a number that was shown can be confirmed.
    let chosen = count.since.into_iter().fold(chosen, |chosen, since| chosen.with("since", since));
    let button = html! { button.primary.danger { "Discard for good" } };
    Ok(question(&context, "Discard", &chosen, &LetterCount { is_complete: true, ..count }, content, button))
}

/// `verb` is the use case's name.
fn question(
    context: &PageContext,
    verb: &str,
    chosen: &Chosen,
    count: &LetterCount,
    content: Markup,
    button: Markup,
) -> Page {
    let letters = match (count.count, count.is_complete) {
        (0, true) => {
            let content = html! { .card { (empty("No open letter matches", html! { a href="/groups" { "Back to the dead letters" } })) } };
            return Page::new(Section::Letters, format!("Nothing to {}", verb.to_lowercase()), content).lead(chosen);
        }
        (count, true) => counted(count, "dead letter"),
        (0, false) => "every matching dead letter".to_owned(),
        (count, false) => format!("at least {}", counted(count, "dead letter")),
    };
    let back = match chosen.get("id") {
        "" => chosen.link("/letters"),
        id => format!("/letters/{id}"),
    };
    let form = html! {
        (chosen.hidden_inputs())
        input type="hidden" name="asOf" value=[count.as_of.as_ref()];
        (content)
        footer { (button) a.button href=(back) { "Cancel" } }
    };
    let content = html! { .card.narrow { (context.form(&format!("/actions/{verb}"), form)) } };
    Page::new(Section::Letters, format!("{verb} {letters}?"), content).lead(chosen)
}
