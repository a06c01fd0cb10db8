//! CORS: pages on any origin may write, since the access key is what authorizes them. They may not read.
//!
//! A generic CORS layer would answer every OPTIONS request, including the CloudEvents handshake.

use http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, ORIGIN,
};
use http::{HeaderValue, Method, Request, StatusCode};

use crate::{Response, json_response};

pub fn is_write_from_a_page<Body>(request: &Request<Body>) -> bool {
    let path = request.uri().path();
    request.headers().contains_key(ORIGIN)
        && !matches!(*request.method(), Method::GET | Method::HEAD)
        && (path.starts_with("/webhooks/")
            || path.starts_with("/v1/")
            || matches!(path, "/events.json" | "/batch/events.json"))
}

/// The answer, if the request is a browser's preflight.
pub fn preflight<Body>(request: &Request<Body>) -> Option<Response> {
    let asked = request.headers();
    (request.method() == Method::OPTIONS && asked.contains_key(ACCESS_CONTROL_REQUEST_METHOD)).then(|| {
        let mut response = json_response(StatusCode::NO_CONTENT, "");
        let headers = response.headers_mut();
        headers.insert(ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("POST"));
        headers.insert(ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("86400"));
        headers.extend(
            asked.get(ACCESS_CONTROL_REQUEST_HEADERS).map(|names| (ACCESS_CONTROL_ALLOW_HEADERS, names.clone())),
        );
        response
    })
}

pub fn allow_any_origin(response: &mut Response) {
    response.headers_mut().insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
}
