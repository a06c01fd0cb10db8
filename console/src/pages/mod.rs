//! The routes. A GET changes nothing.

mod amend;
mod apps;
mod connectors;
mod events;
mod filter;
mod groups;
mod jobs;
mod keys;
mod letter;
mod letters;
mod overview;
mod receipt;
pub mod sign_in;

use axum::routing::{get, post};
use axum::{Extension, Router};
use hookmill_ops::Snapshot;
use http::header::CONTENT_TYPE;

use crate::params::Params;
use crate::problem::Problem;
use crate::visit::Visit;

type Visitor = Extension<Visit>;
type Fields = Extension<Params>;

const ASSETS: [(&str, &str, &str); 3] = [
    ("/assets/console.css", "text/css; charset=utf-8", include_str!("../../assets/console.css")),
    ("/assets/console.js", "text/javascript; charset=utf-8", include_str!("../../assets/console.js")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("../../assets/icon.svg")),
];

pub fn routes() -> Router {
    let pages = Router::new()
        .route("/", get(overview::show))
        .route("/groups", get(groups::show))
        .route("/letters", get(letters::show))
        .route("/letters/{id}", get(letter::show))
        .route("/letters/{id}/body.bin", get(letter::download))
        .route("/filter", get(filter::show).post(filter::act))
        .route("/replay", get(amend::ask_to_replay).post(amend::replay))
        .route("/discard", get(amend::ask_to_discard).post(amend::discard))
        .route("/audit", post(jobs::audit))
        .route("/jobs", get(jobs::list))
        .route("/jobs/{id}", get(jobs::show))
        .route("/jobs/{id}/stop", post(jobs::stop))
        .route("/events", get(events::show))
        .route("/receipt", get(receipt::show))
        .route("/connectors", get(connectors::show))
        .route("/apps", get(apps::list).post(apps::create))
        .route("/apps/{id}", get(keys::list).post(keys::create))
        .route("/keys/{id}/delete", get(keys::ask_to_delete).post(keys::delete))
        .route(sign_in::PATH, get(sign_in::show).post(sign_in::enter))
        .route("/sign-out", post(sign_in::leave))
        .fallback(async || Problem::not_found("The console has no such page."));
    ASSETS.into_iter().fold(pages, |routes, (path, media_type, text)| {
        routes.route(path, get(async move || ([(CONTENT_TYPE, media_type)], text)))
    })
}

/// What signing in needs.
pub fn is_public(path: &str) -> bool {
    path == sign_in::PATH || ASSETS.iter().any(|(asset, ..)| *asset == path)
}

fn app_names(snapshot: &Snapshot) -> Vec<String> {
    snapshot.apps().map(|app| app.name.clone()).collect()
}

fn connector_names(snapshot: &Snapshot) -> Vec<String> {
    hookmill_ops::connectors(snapshot).into_iter().map(|connector| connector.name).collect()
}

fn is_builtin(snapshot: &Snapshot, name: &str) -> bool {
    hookmill_ops::connectors(snapshot).iter().any(|connector| connector.is_builtin && connector.name == name)
}
