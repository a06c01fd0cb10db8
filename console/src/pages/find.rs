//! One search box for any id.

use axum::Extension;
use axum::response::{IntoResponse, Redirect, Response};
use hookmill_admin::events::{Find, Match};
use http::StatusCode;
use maud::html;

use super::{Fields, WithContext, app_names, events};
use crate::params::link;
use crate::problem::Result;
use crate::view::page::{Page, Section};
use crate::view::parts::{Column, app_address, card, channel_name, empty, select, table};
use crate::view::text::Text;

/// Returns a match's label and the URL of its page.
fn described(found: &Match) -> (String, String) {
    match found {
        Match::App { app } => (format!("The app {app}"), app_address(app)),
        Match::Key { app, .. } => (format!("A key of {app}"), app_address(app)),
        Match::Job { id } => ("A job".into(), format!("/jobs/{id}")),
        Match::Letter { id } => ("A dead letter".into(), format!("/letters/{id}")),
        Match::Delivery { receipt } => ("A delivery".into(), link("/receipt", [("id", &*receipt.to_string())])),
        Match::Event { app, channel, id } => {
            (format!("An event of {app}, channel {}", channel_name(channel)), events::address(app, channel, id))
        }
    }
}

pub async fn show(Extension(context): WithContext, Extension(query): Fields) -> Result<Response> {
    let id = query.exact("id").trim();
    let found = Vec::from_iter(context.read(Find { id: id.into() }).await?.iter().map(described));
    if let [(_, address)] = &found[..] {
        return Ok(Redirect::to(address).into_response());
    }
    let apps = app_names(&context).await;
    let person = html! {
        form.filters.padded action="/events" {
            input type="hidden" name="entityId" value=(id);
            (select("App", "app", "", None, apps))
            button { "Search its events" }
        }
    };
    let content = html! {
        .card {
            @if found.is_empty() {
                (empty("This id is unknown", html! { "No delivery, letter, event, key, job or app has it. It may be mistyped, deleted or expired." }))
            } @else {
                (table([Column::Main("It is the id of")], found.iter().map(|(what, address)| [html! { a.title href=(address) { (Text(what)) } }])))
            }
        }
        (card("Is it a customer's or an item's id?", html! {}, person))
    };
    let status = if found.is_empty() { StatusCode::NOT_FOUND } else { StatusCode::OK };
    Ok(Page::new(Section::None, "Find", content).lead(html! { span.id { (Text(id)) } }).status(status).into_response())
}
