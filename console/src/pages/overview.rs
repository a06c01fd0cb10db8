//! The pipeline at a glance. It waits for nothing, and each part fails alone.

use axum::Extension;
use hookmill_admin::apps::ListApps;
use hookmill_admin::keys::ListKeys;
use hookmill_admin::letters::Group;
use hookmill_admin::status::{ListRefusals, ListSamples, Refusals, SAMPLE_INTERVAL, Sample, StageStatus};
use hookmill_admin::tokens::ListTokens;
use hookmill_clock::now;
use hookmill_model::Millis;
use maud::{Markup, Render, html};

use super::{WithContext, groups};
use crate::chosen::Chosen;
use crate::page_context::PageContext;
use crate::view::chart::{Series, chart};
use crate::view::page::{Page, Section};
use crate::view::parts::{Column, Tone, app_address, app_link, badge, card, empty, notice, table};
use crate::view::text::{Text, ago, amount, counted, duration, number, sentence};

const GROUPS: usize = 4;
const REFUSALS: usize = 10;
const BEHIND_SECONDS: f64 = 2.0;
const SILENCE_MS: Millis = 4 * SAMPLE_INTERVAL.as_millis() as Millis;

const THROUGHPUT: [Series; 2] = [
    Series { name: "Arriving", colour: "first", value: |status| Some(status.stages.first()?.arrival_rate) },
    Series { name: "Handled", colour: "second", value: |status| Some(status.stages.first()?.drain_rate) },
];
const LETTERS: [Series; 1] =
    [Series { name: "Open", colour: "dead", value: |status| Some(status.open_letters? as f64) }];
const BACKLOG: [Series; 2] = [
    Series {
        name: "Both stages",
        colour: "first",
        value: |status| Some(status.stages.iter().map(|stage| stage.backlog as f64).sum()),
    },
    Series { name: "Sink", colour: "second", value: |status| Some(status.stages.last()?.backlog as f64) },
];

pub async fn show(Extension(context): WithContext) -> Page {
    context.caller.skip_waiting();
    let all = Chosen::default();
    let (groups, refusals, steps) =
        tokio::join!(groups::find(&context, &all), context.read(ListRefusals {}), next_steps(&context));
    let history = context.read(ListSamples {}).await.unwrap_or_default();
    let content = html! {
        #overview.stack data-live="/" data-every=(SAMPLE_INTERVAL.as_secs()) {
            (steps)
            @if context.may::<ListSamples>() {
                (warnings(history.last()))
                .charts {
                    (chart("Throughput", "deliveries a second", &history, &THROUGHPUT))
                    (chart("Dead letters", "open", &history, &LETTERS))
                    (chart("Backlog", "records waiting", &history, &BACKLOG))
                }
            }
            @match groups {
                Ok(found) => (largest(&context, &found.groups)),
                Err(problem) => (card("Why deliveries die", html! {}, html! { .padded { (problem) } })),
            }
            @if let Some(status) = history.last() { (card("Stages", ago(status.time), stages(status))) }
            (card("Refusals", html! { "This hour and the last" }, match refusals {
                Ok(refusals) => refused(&refusals),
                Err(problem) => html! { .padded { (problem) } },
            }))
        }
    };
    Page::new(Section::Overview, "Overview", content)
        .lead("The whole pipeline, as this server has seen it for up to an hour.")
}

/// Renders the getting-started steps, until a key has been used and there is a way to sign in again.
async fn next_steps(context: &PageContext) -> Markup {
    let (apps, keys) = (context.read(ListApps {}).await.unwrap_or_default(), context.read(ListKeys::default()).await);
    let is_unused = keys.is_ok_and(|keys| keys.iter().all(|key| key.last_used.is_none()));
    let needs_token = context.caller.principal.name == "sign-in-link"
        && context.read(ListTokens {}).await.is_ok_and(|tokens| tokens.is_empty());
    let steps = html! {
        ol.padded.steps {
            @match apps.first() {
                None => li { a href="/apps" { "Make an app" } ". It holds events, and has its own keys." },
                Some(app) if is_unused => {
                    li { a href=(app_address(&app.name)) { "Make a provider's key" } ", and paste its URL at the provider." }
                    li { "Send a webhook, and see it under " a href="/events" { "Events" } "." }
                }
                Some(_) => {}
            }
            @if needs_token { li { a href="/actions/CreateToken?role=admin" { "Make a token" } ", to sign in again later." } }
        }
    };
    html! { @if is_unused || needs_token { (card("What to do next", html! {}, steps)) } }
}

fn warnings(latest: Option<&Sample>) -> Markup {
    let Some(status) = latest else {
        return notice(Tone::Warn, html! { "The queue has not answered yet, so there is nothing to chart." });
    };
    html! {
        @if now() - status.time.0 > SILENCE_MS {
            (notice(Tone::Bad, html! {
                "The queue last answered " (ago(status.time)) ". The figures here are from then."
            }))
        }
        @for problem in &status.problems { (notice(Tone::Bad, sentence(problem))) }
        @for stage in status.stages.iter().filter(|stage| stage.oldest_waiting_seconds >= BEHIND_SECONDS) {
            (notice(Tone::Warn, html! {
                "The " (stage.stage) " is " (duration(stage.oldest_waiting_seconds))
                " behind. What waits for it is safe."
            }))
        }
    }
}

fn largest(context: &PageContext, groups: &[Group]) -> Markup {
    let all = html! { @if !groups.is_empty() { a href="/groups" { "See " (counted(groups.len() as u64, "group")) } } };
    card("Why deliveries die", all, groups::listed(context, &Chosen::default(), groups, GROUPS))
}

fn stages(status: &Sample) -> Markup {
    let columns = [
        Column::Main("Stage"),
        Column::Number("Workers"),
        Column::Number("Backlog"),
        Column::Number("Oldest waiting"),
        Column::Number("In / s"),
        Column::Number("Out / s"),
        Column::Number("Time to drain"),
    ];
    let row = |stage: &StageStatus| {
        let if_waiting =
            |text: String| if stage.oldest_waiting_seconds == 0.0 { "–".render() } else { text.render() };
        [
            html! { strong.stage { (stage.stage) } " " (health(stage)) },
            html! {
                (stage.workers) @if stage.workers_needed > stage.workers { " (needs " (stage.workers_needed) ")" }
            },
            number(stage.backlog).render(),
            if_waiting(duration(stage.oldest_waiting_seconds)),
            amount(stage.arrival_rate).render(),
            amount(stage.drain_rate).render(),
            if_waiting(stage.seconds_to_drain().map_or("not shrinking".into(), duration)),
        ]
    };
    table(columns, status.stages.iter().map(row))
}

fn health(stage: &StageStatus) -> Markup {
    if stage.workers == 0 {
        badge(Tone::Bad, "No workers")
    } else if stage.stalled_partitions > 0 {
        badge(Tone::Bad, counted(stage.stalled_partitions as u64, "stalled partition"))
    } else if stage.oldest_waiting_seconds >= BEHIND_SECONDS {
        badge(Tone::Warn, "Behind")
    } else {
        badge(Tone::Good, "Keeping up")
    }
}

fn refused(refusals: &[Refusals]) -> Markup {
    if refusals.is_empty() {
        return empty(
            "No refusals",
            html! { "Requests with a wrong key, a bad signature or too large a body show here." },
        );
    }
    let row = |refusal: &Refusals| {
        [
            html! { strong { (Text(&refusal.refusal)) } p.quiet { (sentence(&refusal.message)) } },
            html! {
                @if let Some((key, app)) = refusal.key.as_ref().zip(refusal.app.as_ref()) {
                    p { (app_link(app)) } span.id { (key) }
                } @else { "–" }
            },
            number(refusal.count).render(),
            ago(refusal.last_seen),
        ]
    };
    let columns = [Column::Main("Reason"), Column::Short("Key"), Column::Number("Requests"), Column::Number("Last")];
    html! {
        (table(columns, refusals.iter().take(REFUSALS).map(row)))
        @if refusals.len() > REFUSALS { p.remark { a href="/actions/ListRefusals" { "List all " (refusals.len()) } } }
    }
}
