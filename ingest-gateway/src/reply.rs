//! Responses.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{Either, Full};

/// Whole, or streamed. A stream that fails breaks the connection, so that a client cannot take part for all.
pub type Body = Either<Full<Bytes>, UnsyncBoxBody<Bytes, std::io::Error>>;

pub type Response = http::Response<Body>;

pub fn json_response(status: StatusCode, json: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Either::Left(Full::new(json.into())));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

pub fn message_response(status: StatusCode, message: &str) -> Response {
    json_response(status, serde_json::json!({ "message": message }).to_string())
}
