//! What every page's request goes through: who is asking, and whether a form is one of the console's own.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{ConnectInfo, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use hookmill_admin::{Caller, Error, ErrorKind, InputFiles, Via};
use http::{HeaderMap, HeaderValue};

use crate::page_context::{ACTION_ID, FORM_TOKEN, PageContext};
use crate::params::Params;
use crate::problem::{Problem, Result};
use crate::view::frame;
use crate::{Console, cookies, guard, pages, transfer};

const MAX_FORM_BYTES: usize = 16 << 20;
const SAFETY_HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    // Under `no-referrer`, browsers send `Origin: null` with the console's own forms.
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
];

pub async fn add_safety_headers(mut response: Response) -> Response {
    for (name, value) in SAFETY_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

pub async fn pass(
    State(console): State<Arc<Console>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    match identify(&console, request.headers(), peer).await {
        Ok(context) => {
            frame::around(Some(&context), answer(&console, context.clone(), request, next).await.into_response())
        }
        Err(problem) => {
            let target = request
                .uri()
                .path_and_query()
                .filter(|_| request.method().is_safe())
                .map_or("/", |target| target.as_str());
            frame::around(None, pages::sign_in::ask(&console, target, problem))
        }
    }
}

/// Authenticates a request by its cookie or bearer token. The error is None if it has no live session and no token.
async fn identify(
    Console { admin, .. }: &Console,
    headers: &HeaderMap,
    peer: SocketAddr,
) -> std::result::Result<PageContext, Option<Error>> {
    let context = |principal, credential: &str, session| {
        PageContext::new(Caller::new(admin, principal, Via::Console), admin.public_url(), credential, session)
    };
    // The cookie comes first, since a proxy in front may add a token of its own.
    if let Some(cookie) = cookies::read(headers, cookies::SESSION)
        && let Some(principal) = admin.session(&cookie).await
    {
        return Ok(context(principal, &cookie, Some(cookie.clone())));
    }
    let token = guard::bearer(headers).ok_or(None)?;
    Ok(context(admin.authenticate(token, peer.ip()).await?, token, None))
}

async fn answer(console: &Console, mut context: PageContext, request: Request, next: Next) -> Result<Response> {
    let (mut parts, body) = request.into_parts();
    if parts.method.is_safe() {
        parts.extensions.insert(Params::parse(parts.uri.query().unwrap_or_default().as_bytes()));
        parts.extensions.insert(context);
        return Ok(next.run(Request::from_parts(parts, body)).await);
    }
    if !guard::is_same_origin(&parts.headers) {
        return Err(Problem::forbidden("This request came from another site, so nothing was done."));
    }
    let (form, files) = if transfer::boundary(&parts.headers).is_some() {
        transfer::receive(&parts.headers, body).await?
    } else {
        let too_large = |_| ErrorKind::TooLarge.because("The form was cut short, or is larger than 16 MiB.");
        (Params::parse(&axum::body::to_bytes(body, MAX_FORM_BYTES).await.map_err(too_large)?), InputFiles::default())
    };
    if !context.is_form_token(form.exact(FORM_TOKEN)) {
        return Err(Problem::forbidden(
            "This form has no valid form token, so nothing was done. Go back, reload the page and send it again.",
        ));
    }
    let whole = blake3::hash(crate::params::link(parts.uri.path(), form.pairs()).as_bytes());
    let may_repeat = form.text(ACTION_ID).is_some();
    if may_repeat {
        context.caller.identify_request(whole.as_bytes());
    }
    context.caller.is_confirmed = form.exact("confirm") == "true";
    *context.files.lock() = files;
    parts.extensions.insert(form);
    parts.extensions.insert(context);
    let (repeats, act) = (console.repeats.clone(), next.run(Request::from_parts(parts, Body::empty())));
    // On a task of its own, an action is finished even if the browser hangs up.
    Ok(tokio::spawn(async move { if may_repeat { repeats.answer(whole, act).await } else { act.await } })
        .await
        .map_err(Error::from)?)
}
