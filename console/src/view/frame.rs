//! What surrounds every page: the head, the navigation and the heading.

use axum::response::Response;
use http::HeaderValue;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use maud::{DOCTYPE, Markup, html};

use super::page::{Page, Section};
use super::parts::{Tone, notice};
use super::text::plain;

use crate::page_context::PageContext;

/// The navigation entries: section, URL, label and the SVG path of the icon.
const NAVIGATION: [(Section, &str, &str, &str); 10] = [
    (Section::Overview, "/", "Overview", "M2 10h3l2.5-6 5 12 2.5-6h3"),
    (Section::Letters, "/groups", "Dead letters", "M3 5h14v10H3zM3 6l7 5 7-5"),
    (Section::Deliveries, "/deliveries", "Deliveries", "M3 11l2-7h10l2 7v5H3zm0 0h4l1 2h4l1-2h4"),
    (Section::Jobs, "/jobs", "Jobs", "M16.5 10a6.5 6.5 0 1 1-2-4.7M15 2v4h-4"),
    (Section::Events, "/events", "Events", "M3 5h1m3 0h10M3 10h1m3 0h10M3 15h1m3 0h10"),
    (Section::Destinations, "/destinations", "Destinations", "M3 10h11m-4-5 5 5-5 5m7-11v12"),
    (Section::Connectors, "/connectors", "Connectors", "M7 2v4m6-4v4M5 6h10v3a5 5 0 0 1-10 0zm5 8v4"),
    (Section::Apps, "/apps", "Apps and keys", "M3 3h5v5H3zm9 0h5v5h-5zM3 12h5v5H3zm9 0h5v5h-5z"),
    (Section::History, "/history", "History", "M17 10a7 7 0 1 1-14 0 7 7 0 0 1 14 0M10 6v4l3 2"),
    (Section::Settings, "/settings", "Settings", "M3 6h8m4 0h2M3 14h2m4 0h8M13 4v4M7 12v4"),
];

/// Fills in a response that is a `Page`, and leaves any other as it is.
pub fn around(context: Option<&PageContext>, mut response: Response) -> Response {
    if let Some(page) = response.extensions_mut().remove::<Page>() {
        response.headers_mut().remove(CONTENT_LENGTH);
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
        *response.body_mut() = document(context, page).into_string().into();
    }
    response
}

fn document(context: Option<&PageContext>, page: Page) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { (page.title) " · Hookmill" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/console.css";
                script src="/assets/console.js" defer {}
                @if page.reloads { noscript { meta http-equiv="refresh" content="2"; } }
            }
            body.outside[context.is_none()] {
                a.skip href="#main" { "Skip to the content" }
                header.side {
                    a.brand href="/" { img src="/assets/icon.svg" alt="" width="26" height="26"; "Hookmill" }
                    @if let Some(context) = context { (navigation(context, page.section)) }
                }
                main #main {
                    header.heading {
                        div { h1 { (page.title) } @if let Some(lead) = page.lead { .lead { (lead) } } }
                        @if let Some(actions) = page.actions { .actions { (actions) } }
                    }
                    #offline hidden {
                        (notice(Tone::Warn, html! { "This page is no longer updating. Reload it to see why." }))
                    }
                    @if context.is_some_and(|context| context.caller.is_stale()) {
                        (notice(Tone::Warn, html! {
                            "The pipeline is behind or a back end is away, so the latest changes may be missing here. "
                            a href="/" { "See the stages" }
                        }))
                    }
                    (page.content)
                }
            }
        }
    }
}

fn navigation(context: &PageContext, current: Section) -> Markup {
    html! {
        form.find action="/find" role="search" {
            input name="id" aria-label="Find any id" placeholder="Find any id" spellcheck="false" autocapitalize="off";
        }
        nav aria-label="Main" {
            @for (section, address, name, icon) in NAVIGATION {
                a href=(address) aria-current=[(section == current).then_some("page")] {
                    svg viewBox="0 0 20 20" aria-hidden="true" { path d=(icon) {} }
                    (name)
                }
            }
        }
        .foot {
            span title={ "Hookmill " (env!("CARGO_PKG_VERSION")) } {
                (plain(&context.caller.principal.name)) " · " (context.caller.principal.role)
            }
            @if context.session.is_some() {
                (context.form("/sign-out", html! { button.small { "Sign out" } }))
            }
        }
    }
}
