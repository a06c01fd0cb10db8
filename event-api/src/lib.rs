//! PredictionIO's Event API and the receipts, on the public port.
//!
//! It turns requests into calls of `ops`, and knows nothing of topics or tables.

mod description;
mod feed;
mod reads;
mod receipts;
mod stats;
mod writes;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::routing::{MethodFilter, MethodRouter, get, on};
use hookmill_http::openapi::Parameter;
use hookmill_http::{
    Access, Body, Cause, Need, Pool, PublicPort, Query, Refusal, Response, json_response, marked_stale,
    message_response,
};
use hookmill_ops::{Freshness, Ops, OpsError};
use http::StatusCode;
use http::request::Parts;
use percent_encoding::percent_decode_str;

pub use crate::description::{describe, new_description};

struct Api {
    port: Arc<PublicPort>,
    ops: Ops,
    /// The memory budgets for responses being read or sent. With two, long responses cannot block short ones.
    long_answers: Arc<Pool>,
    short_answers: Arc<Pool>,
}

#[derive(Clone, Copy)]
enum Operation {
    Write,
    WriteBatch,
    Delete,
    Events,
    Event,
    Delivery,
    Stats,
    Feed,
}

impl Operation {
    fn on(self, methods: MethodFilter) -> MethodRouter<Arc<Api>> {
        on(methods, async move |State(api): State<Arc<Api>>, request: Request| {
            let (request, body) = request.into_parts();
            api.authorized(self, &request, body).await.unwrap_or_else(|refusal| api.port.refuse(refusal))
        })
    }

    /// The query parameters whose misspellings are refused.
    fn parameters(self) -> &'static [Parameter] {
        match self {
            Self::Events => &description::EVENTS_PARAMETERS,
            Self::Feed => &description::FEED_PARAMETERS,
            _ => &[Parameter::CHANNEL],
        }
    }

    fn need(self) -> Need<'static> {
        match self {
            Self::Write | Self::WriteBatch | Self::Delete => Need::Write,
            Self::Events | Self::Event | Self::Delivery | Self::Stats | Self::Feed => Need::Read,
        }
    }
}

/// `openapi` is the description of the whole port.
pub fn router(port: Arc<PublicPort>, ops: Ops, openapi: String) -> Router {
    use MethodFilter as Method;
    let fixed = |json: bytes::Bytes| port.only("GET, HEAD", get(async move || json_response(StatusCode::OK, json)));
    Router::new()
        .route("/", fixed(r#"{"status":"alive"}"#.into()))
        .route("/openapi.json", fixed(openapi.into()))
        .route(
            "/events.json",
            port.only("GET, HEAD, POST", Operation::Events.on(Method::GET).merge(Operation::Write.on(Method::POST))),
        )
        .route("/batch/events.json", port.only("POST", Operation::WriteBatch.on(Method::POST)))
        .route(
            "/events/{*id}",
            port.only(
                "GET, HEAD, DELETE",
                Operation::Event.on(Method::GET).merge(Operation::Delete.on(Method::DELETE)),
            ),
        )
        .route("/deliveries/{*receipt}", port.only("GET, HEAD", Operation::Delivery.on(Method::GET)))
        .route("/feed.json", port.only("GET, HEAD", Operation::Feed.on(Method::GET)))
        .route("/stats.json", port.only("GET, HEAD", Operation::Stats.on(Method::GET)))
        .with_state(Arc::new(Api {
            port,
            ops,
            long_answers: Pool::new(reads::LONG_ANSWERS_BYTES),
            short_answers: Pool::new(reads::SHORT_ANSWERS_BYTES),
        }))
}

impl Api {
    async fn authorized(&self, operation: Operation, request: &Parts, body: Body) -> Result<Response, Refusal> {
        let path = request.uri.path().strip_suffix(".json").ok_or(Cause::UnknownRoute)?;
        let (access, query) = (self.port.authorize(request, operation.need()).await?, Query::of(&request.uri));
        query.check_spelling(operation.parameters()).map_err(|cause| access.blame(cause.into()))?;
        let answered = match operation {
            Operation::Write => self.write(&access, request, body).await,
            Operation::WriteBatch => self.write_batch(&access, request, body).await,
            // Boxed, so that the future of every write is not as large as that of a read.
            _ => Box::pin(self.read(&access, operation, path, query)).await,
        };
        answered.map_err(|refusal| access.blame(refusal))
    }

    async fn read(
        &self,
        access: &Access<'_>,
        operation: Operation,
        path: &str,
        query: Query<'_>,
    ) -> Result<Response, Refusal> {
        let freshness = if query.flag("fresh", true)? { Some(self.ops.fresh(Some(access.app.id)).await) } else { None };
        let id = percent_decode_str(path.splitn(3, '/').nth(2).unwrap_or_default()).decode_utf8_lossy();
        let response = match operation {
            Operation::Events => self.events(access, query).await?,
            Operation::Event => self.event(access, &id, query).await?,
            Operation::Delete => self.delete(access, &id, freshness).await?,
            Operation::Delivery => self.delivery(access, &id).await?,
            Operation::Stats => self.stats(access).await?,
            Operation::Feed => self.feed(access, query).await?,
            Operation::Write | Operation::WriteBatch => unreachable!("not a read"),
        };
        Ok(marked_stale(response, freshness == Some(Freshness::Stale)))
    }
}

/// A 404 for a valid request that matched nothing. It is not counted or logged as a refusal.
fn not_found() -> Response {
    message_response(StatusCode::NOT_FOUND, "Not Found")
}

fn cause(error: OpsError) -> Cause {
    match error {
        OpsError::Invalid(problem) | OpsError::NotFound(problem) | OpsError::Conflict(problem) => {
            Cause::Invalid(problem)
        }
        OpsError::Queue(error) => error.into(),
        OpsError::Forbidden(problem) => Cause::Forbidden(problem),
        OpsError::Store(_) if error.is_damaged_row() => Cause::Damaged(error.to_string()),
        OpsError::Store(_) | OpsError::Failed(_) => Cause::Outage { what: "store", detail: error.to_string() },
    }
}
