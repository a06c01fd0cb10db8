//! `/webhooks/NAME`: its route, `wait=true`, and its description.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::routing::{get, post};
use hookmill_http::openapi::{Description, Parameter};
use hookmill_http::{Access, Body, Created, Need, Query, Refusal, Response, marked_stale, serialized};
use hookmill_model::Dead;
use http::StatusCode;
use http::request::Parts;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use crate::webhooks::Answer;
use crate::{Gateway, segment_api};

const WAIT: Parameter =
    Parameter::of::<bool>("wait", "Wait up to 8 s for the outcome, and answer 400 if any item died.", "true");

#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Rejection {
    message: String,
    /// Given if an item died. Its letter is kept.
    receipt: Option<String>,
}

pub fn router(gateway: Arc<Gateway>) -> Router {
    let methods = get(webhook).post(webhook).put(webhook).patch(webhook).options(webhook);
    let route = gateway.port.only("GET, HEAD, POST, PUT, PATCH, OPTIONS", methods);
    let segment_api = gateway.port.only("POST", post(segment_api::call));
    Router::new().route("/webhooks/{*connector}", route).route("/v1/{call}", segment_api).with_state(gateway)
}

/// Misspelled parameters are not refused here, since a sender may add any of its own and may never retry.
async fn webhook(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let (request, body) = request.into_parts();
    let name = request.uri.path().strip_prefix("/webhooks/").unwrap_or_default();
    let name = name.trim_matches('/');
    let connector = name.strip_suffix(".json").or(name.strip_suffix(".form")).unwrap_or(name);
    let answered = match gateway.port.authorize(&request, Need::Deliver { connector }).await {
        Ok(access) => gateway.answer(&access, connector, &request, body).await.map_err(|refusal| access.blame(refusal)),
        Err(refusal) => Err(refusal),
    };
    answered.unwrap_or_else(|refusal| gateway.port.refuse(refusal))
}

impl Gateway {
    async fn answer(
        &self,
        access: &Access<'_>,
        connector: &str,
        request: &Parts,
        body: Body,
    ) -> Result<Response, Refusal> {
        let waits = Query::of(&request.uri).flag(WAIT.name, false)?;
        let body = self.port.budget.read(access.app.id, &request.headers, body).await?;
        let Answer { response, receipt } = self.deliver(access, connector, request, body).await?;
        let Some(receipt) = receipt.filter(|_| waits) else { return Ok(response) };
        // The delivery is durable, so not learning its outcome is no reason to make the sender send it again.
        let Some(delivery_status) = (self.await_outcome)(receipt).await else {
            return Ok(marked_stale(response, true));
        };
        let Some(Dead { error, .. }) = delivery_status.dead.values().next() else { return Ok(response) };
        let message = match (delivery_status.dead.len(), delivery_status.stored.len()) {
            (1, 0) => error.to_string(),
            (dead, stored) => format!("{error} (items dead: {dead}, stored: {stored})"),
        };
        Ok(serialized(StatusCode::BAD_REQUEST, &Rejection { message, receipt: Some(receipt.to_string()) }))
    }
}

pub fn describe(description: &mut Description) {
    segment_api::describe(description);
    for (method, id, summary) in [
        ("POST", "deliver", "Deliver a webhook"),
        ("PUT", "deliverByPut", "The same as POST"),
        ("PATCH", "deliverByPatch", "The same as POST"),
        ("GET", "probeWebhook", "Check a webhook URL, or deliver for a provider that sends its fields in the query"),
    ] {
        let mut operation = description.operation(method, "/webhooks/{connector}", id, summary);
        operation
            .in_path("connector", "A built-in connector or an installed filter, with or without `.json` or `.form`.")
            .in_query(&[Parameter::CHANNEL])
            .answers_with(
                200,
                "`Ok`, or the reply that the provider needs, such as Slack's challenge or Twilio's XML.",
                None,
                &[],
            )
            .refuses(&[401, 403, 404, 503]);
        if method == "GET" {
            operation.refuses(&[405]);
        } else {
            let body = "Any bytes, which may be compressed. What cannot be converted becomes a dead letter.";
            operation
                .in_query(&[WAIT])
                .with("requestBody", json!({ "description": body, "content": { "*/*": {} } }))
                .answers::<Created<'_>>(
                    201,
                    "The delivery is durable, and `eventId` is its receipt.",
                    &["Hookmill-Stale"],
                )
                .answers::<Rejection>(400, "A parameter is invalid. Or, with `wait=true`, an item died.", &[])
                .refuses(&[408, 413, 415, 429]);
        }
    }
}
