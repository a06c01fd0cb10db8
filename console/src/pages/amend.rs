//! Replaying and discarding: the question, then the job.

use std::num::NonZeroU32;
use std::sync::Arc;

use axum::Extension;
use axum::response::Redirect;
use hookmill_ops::ReplayProgress;
use maud::{Markup, html};

use super::jobs::follow;
use super::{Fields, Visitor};
use crate::chosen::{Chosen, Count, count};
use crate::jobs::{Job, Progress};
use crate::problem::{Problem, Result};
use crate::view::frame::{Page, Section};
use crate::view::parts::empty;
use crate::view::text::{counted, iso};
use crate::visit::{Visit, read};

pub async fn ask_to_replay(Extension(visit): Visitor, Extension(query): Fields) -> Result<Page> {
    let chosen = Chosen::of(&query);
    let count = read(count(visit.fresh().await, &chosen.selection()?)).await?;
    let content = html! {
        p {
            "They go through their connector as it is now. Those that fail again stay as they are, and no event is "
            "stored twice, so a replay is safe to stop and to repeat."
        }
        label { span { "Letters a second, at most" } input type="number" name="rate" min="1" placeholder="No limit"; }
    };
    Ok(question(&visit, "Replay", &chosen, count, content, html! { button.primary { "Replay" } }))
}

pub async fn ask_to_discard(Extension(visit): Visitor, Extension(query): Fields) -> Result<Page> {
    let chosen = Chosen::of(&query);
    let selection = chosen.selection()?;
    let until = selection.clone().up_to_now().until.map(iso).unwrap_or_default();
    let count = read(count(visit.fresh().await, &selection)).await?;
    let content = html! {
        p {
            strong { "They cannot be replayed afterwards." } " Their receipts will say " code { "discarded" }
            ". Deliveries that arrive from now on are left alone."
        }
        input type="hidden" name="asked_until" value=(until);
    };
    Ok(question(&visit, "Discard", &chosen, count, content, html! { button.primary.danger { "Discard for good" } }))
}

fn question(visit: &Visit, verb: &str, chosen: &Chosen, count: Count, content: Markup, button: Markup) -> Page {
    let (letters, total) = match count {
        Count::Exactly(0) => {
            let advice = html! { a href="/groups" { "Back to the dead letters" } };
            let content = html! { .card { (empty("No open letter matches", advice)) } };
            return Page::new(Section::Letters, format!("Nothing to {}", verb.to_lowercase()), content).lead(chosen);
        }
        Count::Exactly(count) => (counted(count, "dead letter"), Some(count)),
        Count::AtLeast(0) => ("every matching dead letter".to_owned(), None),
        Count::AtLeast(count) => (format!("at least {}", counted(count, "dead letter")), None),
    };
    let back = match chosen.get("id") {
        "" => chosen.link("/letters"),
        id => format!("/letters/{id}"),
    };
    let form = visit.form(
        &format!("/{}", verb.to_lowercase()),
        html! {
            (chosen.hidden_inputs())
            input type="hidden" name="total" value=[total];
            .padded { (content) }
            footer { (button) a.button href=(back) { "Cancel" } }
        },
    );
    Page::new(Section::Letters, format!("{verb} {letters}?"), html! { .card.narrow { (form) } }).lead(chosen)
}

pub async fn replay(Extension(visit): Visitor, Extension(form): Fields) -> Result<Redirect> {
    let (chosen, total) = (Chosen::of(&form), form.parsed("total", str::parse)?);
    let rate =
        form.parsed("rate", |rate| rate.parse::<NonZeroU32>().map_err(|_| "expected a whole number from 1 up"))?;
    let (ops, selection) = (visit.fresh().await.clone(), chosen.selection()?);
    let work = move |job: Arc<Job>| async move {
        let report = |so_far| job.report(Progress::Replay(so_far));
        ops.replay(&selection, rate, report).await.map(report)
    };
    let job = visit.console.jobs.start(chosen, total, Progress::Replay(ReplayProgress::default()), work)?;
    let pace = rate.map(|rate| format!(" at {rate} a second")).unwrap_or_default();
    visit.log("replay", format_args!("job {} over {}{pace}", job.id, job.chosen.link("/letters")));
    Ok(follow(&job).await)
}

pub async fn discard(Extension(visit): Visitor, Extension(form): Fields) -> Result<Redirect> {
    let until = form.text("asked_until").ok_or_else(|| Problem::invalid("A discard has to be confirmed first."))?;
    let (chosen, total) = (Chosen::of(&form).with("until", until), form.parsed("total", str::parse)?);
    let (ops, selection) = (visit.fresh().await.clone(), chosen.selection()?);
    let work = move |job: Arc<Job>| async move {
        let report = |so_far| job.report(Progress::Discard(so_far));
        ops.discard(&selection, report).await.map(report)
    };
    let job = visit.console.jobs.start(chosen, total, Progress::Discard(ReplayProgress::default()), work)?;
    visit.log("discard", format_args!("job {} over {}", job.id, job.chosen.link("/letters")));
    Ok(follow(&job).await)
}
