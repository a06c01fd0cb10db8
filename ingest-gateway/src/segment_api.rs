//! The routes that Segment's and RudderStack's SDKs call, such as `/v1/batch`. Each request is a `segmentio` delivery.

use std::sync::Arc;

use axum::extract::{Request, State};
use hookmill_connectors::{blank_in_json, segment_write_key};
use hookmill_http::openapi::{Description, Parameter};
use hookmill_http::{Cause, Need, Refusal, Response, json_response};
use hookmill_model::AppId;
use http::StatusCode;
use http::header::AUTHORIZATION;
use serde_json::json;

use crate::Gateway;
use crate::webhooks::receipt_header;

const CONNECTOR: &str = "segmentio";
/// The names under `/v1/`. The browser SDK abbreviates each to its first letter.
const CALLS: [&str; 8] = ["alias", "batch", "group", "identify", "import", "page", "screen", "track"];
/// When the key is in the body, the body is read before its app is known. Such bodies share this id's memory budget.
const UNKNOWN_APP: AppId = 0;

pub async fn call(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    answer(&gateway, request).await.unwrap_or_else(|refusal| gateway.port.refuse(refusal))
}

async fn answer(gateway: &Gateway, request: Request) -> Result<Response, Refusal> {
    let ((mut request, body), port, need) =
        (request.into_parts(), &gateway.port, Need::Deliver { connector: CONNECTOR });
    let name = request.uri.path().strip_prefix("/v1/").unwrap_or_default();
    let call = CALLS.into_iter().find(|call| *call == name || call[..1] == *name).ok_or(Cause::UnknownRoute)?;
    let app = match port.authorize(&request, need).await {
        Err(Refusal { cause: Cause::MissingKey, .. }) => None,
        access => Some(access?.app.id),
    };
    let mut body = port.budget.read(app.unwrap_or(UNKNOWN_APP), &request.headers, body).await?;
    if app.is_none() {
        let key = segment_write_key(&body.inflated).ok_or(Cause::MissingKey)?;
        request.headers.insert(AUTHORIZATION, format!("Bearer {key}").parse().map_err(|_| Cause::InvalidKey)?);
    }
    body.replace(blank_in_json(&body.inflated, &["writeKey".into(), "batch.writeKey".into()]).into());
    if !matches!(call, "batch" | "import") {
        // The body may omit `type`, so the route's name goes into the query, which is stored with the delivery.
        let target = format!("{}?type={call}&{}", request.uri.path(), request.uri.query().unwrap_or_default());
        request.uri = target.parse().map_err(|_| Cause::Invalid("The URL is too long.".into()))?;
    }
    let access = port.authorize(&request, need).await?;
    let answer = gateway.deliver(&access, CONNECTOR, &request, body).await.map_err(|refusal| access.blame(refusal))?;
    let Some(receipt) = answer.receipt else { return Ok(answer.response) };
    // The SDKs treat any status but 200 as a failure, and would retry.
    let mut response = json_response(StatusCode::OK, r#"{"success":true}"#);
    response.headers_mut().extend([receipt_header(receipt)]);
    Ok(response)
}

pub fn describe(description: &mut Description) {
    let body = "A call or a batch in Segment's format. Its `writeKey` may be the access key.";
    description
        .operation("POST", "/v1/{call}", "deliverSegmentCall", "Take a call from an SDK of Segment's or RudderStack's")
        .in_path("call", "`batch`, `import`, `track`, `identify`, `page`, `screen`, `group` or `alias`.")
        .in_query(&[Parameter::CHANNEL])
        .with("requestBody", json!({ "description": body, "content": { "application/json": {} } }))
        .answers_with(200, "The delivery is durable.", None, &[])
        .refuses(&[401, 403, 404, 408, 413, 415, 429, 503]);
}
