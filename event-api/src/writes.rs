//! Writing and deleting events.

use hookmill_clock::now;
use hookmill_http::{Access, Body, Cause, Created, ReadBody, Refusal, Response, message_response, serialized};
use hookmill_model::json::{self, Json, Object};
use hookmill_ops::{Accepted, Freshness, OpsError};
use hookmill_proto::{ConnectorError, Reason};
use http::StatusCode;
use http::request::Parts;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Api, cause, not_found};

const MAX_BATCH_EVENTS: usize = 50;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BatchResult<'a> {
    /// 201, 400 or 403.
    status: u16,
    /// With 201.
    #[serde(skip_serializing_if = "Option::is_none")]
    event_id: Option<&'a str>,
    /// With the others.
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'a str>,
}

impl<'a> BatchResult<'a> {
    fn of(item: &'a Result<Accepted, ConnectorError>) -> Self {
        match item {
            Ok(event) => Self { status: 201, event_id: Some(event.id()), message: None },
            Err(error) => Self {
                status: if error.reason() == Reason::NotAllowed { 403 } else { 400 },
                event_id: None,
                message: Some(&error.message),
            },
        }
    }
}

fn refusal_of(error: ConnectorError) -> Cause {
    if error.reason() == Reason::NotAllowed { Cause::Forbidden(error.message) } else { Cause::Invalid(error.message) }
}

fn text_of(body: &ReadBody) -> Result<&str, Cause> {
    json::text_of(&body.inflated).map_err(refusal_of)
}

impl Api {
    /// Fails if the pipeline is behind, since stale data cannot show which events a key may replace or delete.
    async fn fresh_or_refuse(&self, access: &Access<'_>) -> Result<(), Cause> {
        if self.ops.fresh(Some(access.app.id)).await == Freshness::Fresh { Ok(()) } else { Err(Cause::Behind) }
    }

    /// Turns into an error each item that would replace an event which the key may not replace.
    async fn check_replacements(
        &self,
        access: &Access<'_>,
        items: &mut [Result<Accepted, ConnectorError>],
    ) -> Result<(), Cause> {
        self.fresh_or_refuse(access).await?;
        let check = async |item: &mut Result<Accepted, _>| {
            let Some(event) = item.as_ref().ok().filter(|event| event.needs_check(&access.key)) else { return Ok(()) };
            match self.ops.check_replacement(event, &access.key).await {
                Err(OpsError::Forbidden(problem)) => {
                    *item = Err(ConnectorError::new(Reason::NotAllowed, "eventId", problem))
                }
                checked => checked.map_err(cause)?,
            }
            Ok(())
        };
        futures::future::try_join_all(items.iter_mut().map(check)).await.map(drop)
    }

    pub(crate) async fn write(&self, access: &Access<'_>, request: &Parts, body: Body) -> Result<Response, Refusal> {
        self.port.check_rate(access)?;
        let body = self.port.budget.read(access.app.id, &request.headers, body).await?;
        let event = Object::parse(text_of(&body)?)
            .and_then(|event| self.ops.accept(&event, access.envelope(now()), &access.key))
            .map_err(refusal_of)?;
        if event.needs_check(&access.key) {
            Box::pin(self.fresh_or_refuse(access)).await?;
            Box::pin(self.ops.check_replacement(&event, &access.key)).await.map_err(cause)?;
        }
        let answer = serialized(StatusCode::CREATED, &Created { event_id: event.id() });
        self.ops.submit(vec![event]).await.map_err(cause)?;
        Ok(answer)
    }

    pub(crate) async fn write_batch(
        &self,
        access: &Access<'_>,
        request: &Parts,
        body: Body,
    ) -> Result<Response, Refusal> {
        self.port.check_rate(access)?;
        let body = self.port.budget.read(access.app.id, &request.headers, body).await?;
        let too_many =
            || Cause::Invalid(format!("Batch request must have less than or equal to {MAX_BATCH_EVENTS} events"));
        let items = Json::parse_array(text_of(&body)?).map_err(refusal_of)?;
        if items.len() > MAX_BATCH_EVENTS {
            return Err(too_many().into());
        }

        let envelope = access.envelope(now());
        let accept = |item: &Json<'_>| item.object("").and_then(|event| self.ops.accept(&event, envelope, &access.key));
        let mut items = Vec::from_iter(items.iter().map(accept));
        if items.iter().flatten().any(|event| event.needs_check(&access.key)) {
            Box::pin(self.check_replacements(access, &mut items)).await?;
        }
        let answer = serialized(StatusCode::OK, &Vec::from_iter(items.iter().map(BatchResult::of)));
        self.ops.submit(items.into_iter().flatten().collect()).await.map_err(cause)?;
        Ok(answer)
    }

    pub(crate) async fn delete(
        &self,
        access: &Access<'_>,
        id: &str,
        freshness: Option<Freshness>,
    ) -> Result<Response, Cause> {
        if !access.key.events.is_empty() && freshness != Some(Freshness::Fresh) {
            self.fresh_or_refuse(access).await?;
        }
        match self.ops.delete(access.envelope(now()), id, &access.key).await.map_err(cause)? {
            true => Ok(message_response(StatusCode::OK, "Found")),
            // A 404 would claim that the event does not exist, but it may still be in the pipeline.
            false if freshness == Some(Freshness::Stale) => Err(Cause::Behind),
            false => Ok(not_found()),
        }
    }
}
