//! The routes. A GET changes nothing.

mod actions;
mod amend;
mod apps;
mod connectors;
mod deliveries;
mod destinations;
mod events;
mod filter;
mod find;
mod groups;
mod history;
mod jobs;
mod keys;
mod letter;
mod letters;
mod overview;
mod receipt;
mod refused;
mod settings;
pub mod sign_in;

use std::sync::Arc;

use axum::routing::{get, post};
use axum::{Extension, Router};
use hookmill_admin::apps::ListApps;
use hookmill_admin::connectors::ListConnectors;
use http::header::CONTENT_TYPE;

use crate::Console;
use crate::page_context::PageContext;
use crate::params::Params;
use crate::problem::Problem;

type WithContext = Extension<PageContext>;
type Fields = Extension<Params>;

const ASSETS: [(&str, &str, &str); 3] = [
    ("/assets/console.css", "text/css; charset=utf-8", include_str!("../../assets/console.css")),
    ("/assets/console.js", "text/javascript; charset=utf-8", include_str!("../../assets/console.js")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("../../assets/icon.svg")),
];

/// The routes that need no authentication: signing in, and the static assets.
pub fn open_routes() -> Router<Arc<Console>> {
    let routes = Router::new()
        .route("/sign-in", get(sign_in::show).post(sign_in::enter))
        .route("/sign-in/provider", get(sign_in::go_to_provider))
        .route(crate::oidc::CALLBACK_PATH, get(sign_in::come_back));
    ASSETS.into_iter().fold(routes, |routes, (path, media_type, text)| {
        routes.route(path, get(async move || ([(CONTENT_TYPE, media_type)], text)))
    })
}

pub fn routes() -> Router {
    Router::new()
        .route("/", get(overview::show))
        .route("/find", get(find::show))
        .route("/groups", get(groups::show))
        .route("/letters", get(letters::show))
        .route("/letters/{id}", get(letter::show))
        .route("/letters/{id}/body.bin", get(letter::download))
        .route("/filter", get(filter::show).post(filter::act))
        .route("/replay", get(amend::ask_to_replay))
        .route("/discard", get(amend::ask_to_discard))
        .route("/deliveries", get(deliveries::list))
        .route("/deliveries/{receipt}/body.bin", get(deliveries::download))
        .route("/reconvert", get(deliveries::ask_to_reconvert))
        .route("/refused", get(refused::list))
        .route("/refused/{id}", get(refused::show))
        .route("/refused/{id}/body.bin", get(refused::download))
        .route("/jobs", get(jobs::list))
        .route("/jobs/{id}", get(jobs::show))
        .route("/events", get(events::list))
        .route("/event", get(events::show))
        .route("/receipt", get(receipt::show))
        .route("/destinations", get(destinations::list))
        .route("/live", get(destinations::live))
        .route("/connectors", get(connectors::show))
        .route("/apps", get(apps::list).post(apps::create))
        .route("/app", get(keys::list).post(keys::create))
        .route("/history", get(history::show))
        .route("/settings", get(settings::show))
        .route("/actions/{name}", get(actions::show).post(actions::act))
        .route("/sign-out", post(sign_in::leave))
        .fallback(async || Problem::not_found("The console has no such page."))
}

async fn app_names(context: &PageContext) -> Vec<String> {
    context.read(ListApps {}).await.into_iter().flatten().map(|app| app.name).collect()
}

async fn connector_names(context: &PageContext) -> Vec<String> {
    let connectors = context.read(ListConnectors {}).await.into_iter().flatten();
    Vec::from_iter(std::collections::BTreeSet::from_iter(connectors.map(|connector| connector.name)))
}
