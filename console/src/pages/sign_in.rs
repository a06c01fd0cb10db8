//! Signing in with a token, a one-time link or an OIDC provider, and signing out.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{ConnectInfo, RawQuery, State};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use bytes::Bytes;
use hookmill_admin::{Error, ErrorKind, Principal, SESSION_SECONDS};
use http::header::WWW_AUTHENTICATE;
use http::{HeaderMap, StatusCode};
use maud::html;

use super::WithContext;
use crate::guard::{is_same_origin, own_path};
use crate::params::{Params, link};
use crate::problem::{Problem, Result};
use crate::view::page::{Page, Section};
use crate::{Console, cookies};

const PROVIDER_SECONDS: i64 = 600;

type Site = State<Arc<Console>>;

fn params(RawQuery(query): RawQuery) -> Params {
    Params::parse(query.unwrap_or_default().as_bytes())
}

/// Renders the sign-in page for an unauthenticated visitor. `target` is the page that they asked for.
pub fn ask(console: &Console, target: &str, error: Option<Error>) -> Response {
    let (target, problem) = (own_path(target), error.map(Problem));
    let content = html! {
        @if let Some(problem) = &problem { (problem) }
        @if console.oidc.is_some() {
            a.button.primary href=(link("/sign-in/provider", [("next", target)])) { "Sign in with your organisation" }
        }
        form.card.padded method="post" action="/sign-in" {
            input type="hidden" name="next" value=(target);
            label { span { "Token" } input type="password" name="token" autocomplete="current-password" required autofocus; }
            p.quiet { code { "hookmill token new NAME --role admin" } " makes one." }
            button.primary[console.oidc.is_none()] { "Sign in" }
        }
    };
    let status = problem.map_or(StatusCode::UNAUTHORIZED, |problem| problem.status());
    ([(WWW_AUTHENTICATE, "Bearer")], Page::new(Section::None, "Sign in", content).status(status)).into_response()
}

async fn open(
    console: &Console,
    headers: &HeaderMap,
    principal: Principal,
    token: Option<&str>,
    target: &str,
) -> Response {
    let is_tls = cookies::is_tls(headers) || console.oidc.as_ref().is_some_and(|oidc| oidc.is_tls(headers));
    let session =
        cookies::set(cookies::SESSION, &console.admin.open_session(principal, token).await, SESSION_SECONDS, is_tls);
    (AppendHeaders([session, cookies::set(cookies::SIGNING_IN, "", 0, is_tls)]), Redirect::to(own_path(target)))
        .into_response()
}

pub async fn show(State(console): Site, query: RawQuery, headers: HeaderMap) -> Response {
    let query = params(query);
    if let Some(principal) = query.text("code").and_then(|code| console.admin.use_link_code(code)) {
        return open(&console, &headers, principal, None, "/").await;
    }
    if let Some(cookie) = cookies::read(&headers, cookies::SESSION)
        && console.admin.session(&cookie).await.is_some()
    {
        return Redirect::to("/").into_response();
    }
    ask(
        &console,
        "/",
        query
            .text("code")
            .map(|_| ErrorKind::Unauthorized.because("This link has been used, or is more than an hour old.")),
    )
}

pub async fn enter(
    State(console): Site,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    form: Bytes,
) -> Response {
    if !is_same_origin(&headers) {
        return Problem::forbidden("This request came from another site, so nothing was done.").into_response();
    }
    let form = Params::parse(&form);
    let (token, target) = (form.exact("token"), form.exact("next"));
    match console.admin.authenticate(token, peer.ip()).await {
        Ok(principal) => open(&console, &headers, principal, Some(token), target).await,
        Err(error) => ask(&console, target, Some(error)),
    }
}

pub async fn go_to_provider(State(console): Site, query: RawQuery, headers: HeaderMap) -> Response {
    let (query, Some(oidc)) = (params(query), &console.oidc) else { return ask(&console, "/", None) };
    match oidc.begin(&headers, own_path(query.exact("next"))).await {
        Ok((url, cookie)) => {
            ([cookies::set(cookies::SIGNING_IN, &cookie, PROVIDER_SECONDS, oidc.is_tls(&headers))], Redirect::to(&url))
                .into_response()
        }
        Err(error) => ask(&console, query.exact("next"), Some(error)),
    }
}

pub async fn come_back(State(console): Site, query: RawQuery, headers: HeaderMap) -> Response {
    let (query, Some(oidc)) = (params(query), &console.oidc) else { return ask(&console, "/", None) };
    if let Some(error) = query.text("error") {
        return ask(
            &console,
            "/",
            Some(
                ErrorKind::Unauthorized
                    .because(format_args!("The sign-in provider answered {}.", hookmill_proto::quote(error))),
            ),
        );
    }
    let cookie = cookies::read(&headers, cookies::SIGNING_IN).unwrap_or_default();
    match oidc.finish(&cookie, query.exact("state"), query.exact("code")).await {
        Ok((principal, target)) => open(&console, &headers, principal, None, &target).await,
        Err(error) => ask(&console, "/", Some(error)),
    }
}

pub async fn leave(Extension(context): WithContext) -> Result<impl IntoResponse> {
    if let Some(cookie) = &context.session {
        context.caller.close_session(cookie).await?;
    }
    Ok(([cookies::set(cookies::SESSION, "", 0, false)], Redirect::to("/sign-in")))
}
