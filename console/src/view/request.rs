//! A request as it was received, with its fault marked.

use hookmill_admin::fault::Location;
use hookmill_admin::letters::RawRequest;
use maud::{Markup, html};

use super::body;
use super::parts::card;
use super::text::{Text, clipped, counted};

const MAX_HEADERS: usize = 100;
const MAX_HEADER_BYTES: usize = 1024;

pub fn marked_body(request: &RawRequest, location: &Location) -> Markup {
    html! {
        @match request.json() {
            Some(json) => (body::json(json, location)),
            None => {
                p.remark { "This body cannot be read, so no filter can reach it." }
                (body::broken(&request.body, location))
            }
        }
    }
}

/// Renders the body and headers of a request that has no fault to mark.
pub fn cards(request: &RawRequest, address: &str) -> Markup {
    html! {
        (card("Body", download_link(request, address), marked_body(request, &Location::default())))
        (card("Headers", html! { "Without credentials" }, headers(request, None)))
    }
}

pub fn download_link(request: &RawRequest, address: &str) -> Markup {
    html! {
        a href=(address) { "Download " (counted(request.body_bytes as u64, "byte")) }
        @if request.is_compressed { ", compressed as they were sent" }
    }
}

pub fn headers(request @ RawRequest { headers, .. }: &RawRequest, at_fault: Option<&String>) -> Markup {
    html! {
        @if let Some(line) = request.method_and_query() { p.remark { code { (clipped(&line, MAX_HEADER_BYTES)) } } }
        dl.headers {
            @if let Some(name) = at_fault.filter(|name| !headers.contains_key(*name)) {
                dt { mark.missing { (Text(name)) " is missing" } } dd {}
            }
            @for (name, value) in headers.iter().take(MAX_HEADERS) {
                @let value = clipped(value, MAX_HEADER_BYTES);
                dt { (clipped(name, MAX_HEADER_BYTES)) }
                dd { @if at_fault == Some(name) { mark { (value) } } @else { (value) } }
            }
        }
        @if headers.is_empty() { p.remark { "None were kept." } }
        @if headers.len() > MAX_HEADERS { p.remark { "These are the first of " (headers.len()) "." } }
    }
}
