//! What became of one delivery.

use axum::Extension;
use futures::future::join_all;
use hookmill_admin::deliveries::ShowDelivery;
use hookmill_admin::events::{Outcome, ShowEvent, ShowReceipt};
use hookmill_model::{DeliveryState, LetterId, Receipt};
use maud::{Markup, Render, html};

use super::{Fields, WithContext, events};
use crate::page_context::PageContext;
use crate::problem::{Problem, Result};
use crate::view::page::{Page, Section};
use crate::view::parts::{Column, Tone, app_link, badge, card, channel_name, facts, table};
use crate::view::request;
use crate::view::text::{Text, counted, sentence, timestamp};

/// The page size for both events and letters.
const PAGE_ITEMS: usize = 100;

pub fn tone_and_meaning(state: DeliveryState) -> (Tone, &'static str) {
    match state {
        DeliveryState::Pending => (Tone::Busy, "No outcome is stored. If it was accepted, it is still on its way."),
        DeliveryState::Stored => (Tone::Good, "All of it became events."),
        DeliveryState::Ignored => (Tone::Plain, "It was understood and had nothing to store, as with a ping."),
        DeliveryState::Dead => (Tone::Bad, "It could not be converted."),
        DeliveryState::Partial => (Tone::Warn, "Some of its items became events, and some died."),
        DeliveryState::Discarded => (Tone::Plain, "What died of it was discarded."),
    }
}

pub async fn show(Extension(context): WithContext, Extension(query): Fields) -> Result<Page> {
    let LetterId { receipt, .. } =
        query.exact("id").trim().trim_matches('"').to_lowercase().parse().map_err(Problem::invalid)?;
    let (outcome, from) =
        (context.read(ShowReceipt { receipt }).await?, query.parsed("from", str::parse::<usize>)?.unwrap_or(0));
    // The page is of use even while the queue is away.
    let shown = context.read(ShowDelivery { receipt }).await.ok();
    let ((tone, meaning), is_known) = (tone_and_meaning(outcome.state), outcome.state != DeliveryState::Pending);
    let details = facts([
        ("State", Some(html! { (badge(tone, outcome.state.name())) " " (meaning) })),
        ("Received", Some(timestamp(outcome.received))),
        ("App", Some(app_link(&outcome.app))),
        ("Channel", is_known.then(|| channel_name(&outcome.channel).render())),
        ("Connector", is_known.then(|| Text(&outcome.connector).render())),
        ("Filter version", shown.as_ref().and_then(|it| it.version).map(|version| version.render())),
        (
            "Key",
            shown
                .as_ref()
                .and_then(|it| Some(html! { (it.key_id.as_ref()?) @if it.verified == Some(true) { ", signed" } })),
        ),
        ("Body", shown.as_ref().and_then(|it| it.remark.as_deref()).map(sentence)),
    ]);
    let (events, next) = (stored(&context, &outcome, from).await, from.saturating_add(PAGE_ITEMS));
    let content = html! {
        (card("Delivery", html! {}, details))
        (letters(receipt, &outcome, from))
        (events)
        @if next < outcome.event_ids.len().max(outcome.dead.len() + outcome.discarded.len()) {
            .actions { a.button rel="next" href={ "/receipt?id=" (receipt) "&from=" (next) } { "The next " (PAGE_ITEMS) } }
        }
        @if let Some(request) = shown.and_then(|it| it.request) { (request::cards(&request, &format!("/deliveries/{receipt}/body.bin"))) }
    };
    Ok(Page::new(Section::Deliveries, "Delivery", content).lead(html! { span.id { (receipt) } }))
}

fn letters(receipt: Receipt, outcome: &Outcome, from: usize) -> Markup {
    let open = outcome.dead.iter().map(|error| (error, badge(Tone::Bad, "open")));
    let discarded = outcome.discarded.iter().map(|error| (error, badge(Tone::Plain, "discarded")));
    let rows = open.chain(discarded).skip(from).take(PAGE_ITEMS).map(|(error, state)| {
        let link = html! { a.title href={ "/letters/" (LetterId { receipt, item: error.item }) } { (sentence(&error.message)) } };
        [link, error.item.map_or("Whole body".render(), |item| item.render()), state]
    });
    let total = outcome.dead.len() + outcome.discarded.len();
    let table = table([Column::Main("Error"), Column::Short("Item"), Column::Short("State")], rows);
    html! { @if total > from { (card(&counted(total as u64, "dead letter"), html! {}, table)) } }
}

async fn stored(context: &PageContext, outcome: &Outcome, from: usize) -> Markup {
    let rows = outcome.event_ids.iter().skip(from).take(PAGE_ITEMS).map(|id| async move {
        let found = context
            .read(ShowEvent { app: outcome.app.clone(), channel: Some(outcome.channel.clone()), id: id.clone() })
            .await;
        html! {
            @if outcome.duplicate_ids.contains(id) {
                p.remark { "This delivery brought a copy of " code { (Text(id)) } ", which changed nothing." }
            }
            @match found {
                Ok(found) => (events::row(&outcome.app, &outcome.channel, found.event.get())),
                Err(problem) => p.remark { (sentence(&problem.0.message)) },
            }
        }
    });
    let rows = join_all(Vec::from_iter(rows)).await;
    let total = outcome.event_ids.len();
    html! { @if total > from { (card(&counted(total as u64, "event"), html! {}, html! { @for row in rows { (row) } })) } }
}
