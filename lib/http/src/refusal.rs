//! Every reason to refuse a request, and the HTTP status of each.

use std::sync::Arc;

use hookmill_catalog::Key;
use hookmill_connectors::SignatureError;
use http::header::{ALLOW, RETRY_AFTER};
use http::{HeaderValue, StatusCode};

use crate::{Response, message_response};

/// Why a request is refused. Where PredictionIO has the same error, the message is PredictionIO's.
#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("Missing accessKey.")]
    MissingKey,
    #[error("Invalid accessKey.")]
    InvalidKey,
    #[error("Invalid channel '{0}'.")]
    InvalidChannel(String),
    #[error(transparent)]
    Signature(#[from] SignatureError),
    #[error("{0}")]
    Forbidden(String),
    #[error("webhooks connection for {0} is not supported.")]
    UnknownConnector(String),
    #[error("Not Found")]
    UnknownRoute,
    /// Holds the methods that the route allows.
    #[error("This route takes only {0}.")]
    Method(&'static str),
    #[error("{0}")]
    Invalid(String),
    #[error("The body did not arrive in time.")]
    SlowBody,
    #[error("The body is larger than the limit of {0} bytes, counted after inflating.")]
    TooLarge(usize),
    #[error("The Content-Encoding {0} cannot be read: use gzip, deflate, br or zstd.")]
    UnknownEncoding(String),
    #[error("The body is not intact {0}, as its Content-Encoding says.")]
    DamagedEncoding(String),
    #[error("The body is larger than the queue takes.")]
    TooLargeToQueue,
    #[error("This app is past its limit of {0} requests a second.")]
    RateLimit(u32),
    /// Holds the name of the exhausted resource.
    #[error("The gateway is at its limit of {0}. Nothing was kept; send it again.")]
    Overloaded(&'static str),
    /// The detail goes to the log only, since it may name hosts.
    #[error("Hookmill cannot reach its {what}. Send the request again.")]
    Outage { what: &'static str, detail: String },
    #[error("Hookmill cannot reach its queue, and its spool is full. Send the request again.")]
    SpoolFull,
    #[error("Stored data that this request needs is damaged: {0}")]
    Damaged(String),
    #[error("The pipeline is behind, so the event may not be stored yet. Send the request again.")]
    Behind,
}

impl Cause {
    /// Returns the HTTP status, and a label from a fixed set for metrics and logs.
    pub(crate) fn classify(&self) -> (StatusCode, &'static str) {
        match self {
            Self::MissingKey => (StatusCode::UNAUTHORIZED, "missing_key"),
            Self::InvalidKey => (StatusCode::UNAUTHORIZED, "invalid_key"),
            Self::InvalidChannel(_) => (StatusCode::UNAUTHORIZED, "invalid_channel"),
            Self::Signature(error) => (StatusCode::UNAUTHORIZED, error.name()),
            Self::Forbidden(_) => (StatusCode::FORBIDDEN, "forbidden"),
            Self::UnknownConnector(_) => (StatusCode::NOT_FOUND, "unknown_connector"),
            Self::UnknownRoute => (StatusCode::NOT_FOUND, "unknown_route"),
            Self::Method(_) => (StatusCode::METHOD_NOT_ALLOWED, "method"),
            Self::Invalid(_) => (StatusCode::BAD_REQUEST, "invalid_request"),
            Self::SlowBody => (StatusCode::REQUEST_TIMEOUT, "slow_body"),
            Self::TooLarge(_) | Self::TooLargeToQueue => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::UnknownEncoding(_) | Self::DamagedEncoding(_) => (StatusCode::UNSUPPORTED_MEDIA_TYPE, "encoding"),
            Self::RateLimit(_) => (StatusCode::TOO_MANY_REQUESTS, "rate_limit"),
            Self::Overloaded(_) => (StatusCode::SERVICE_UNAVAILABLE, "overloaded"),
            Self::Outage { .. } => (StatusCode::SERVICE_UNAVAILABLE, "outage"),
            Self::SpoolFull => (StatusCode::SERVICE_UNAVAILABLE, "spool_full"),
            Self::Damaged(_) => (StatusCode::INTERNAL_SERVER_ERROR, "damaged"),
            Self::Behind => (StatusCode::SERVICE_UNAVAILABLE, "behind"),
        }
    }
}

impl From<hookmill_queue::QueueError> for Cause {
    fn from(error: hookmill_queue::QueueError) -> Self {
        match error {
            hookmill_queue::QueueError::TooLarge => Self::TooLargeToQueue,
            error => Self::Outage { what: "queue", detail: error.to_string() },
        }
    }
}

#[derive(Debug)]
pub struct Refusal {
    pub cause: Cause,
    /// The request's key, if it got as far as being authenticated.
    pub key: Option<Arc<Key>>,
}

impl<T: Into<Cause>> From<T> for Refusal {
    fn from(cause: T) -> Self {
        Self { cause: cause.into(), key: None }
    }
}

impl Refusal {
    pub(crate) fn into_response(self) -> Response {
        let (status, _) = self.cause.classify();
        let mut response = message_response(status, &self.cause.to_string());
        if let Cause::Method(methods) = self.cause {
            response.headers_mut().insert(ALLOW, HeaderValue::from_static(methods));
        }
        if matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS) {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}
