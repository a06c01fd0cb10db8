//! Code for destinations that the forwarder and the use cases share: sending, progress and dead letters.

mod client;

use std::sync::Arc;

use bytes::Bytes;
use hookmill_catalog::Destination;
use hookmill_connectors::Converter;
use hookmill_model::json::Object;
use hookmill_model::{DESTINATION_PREFIX, EventId, LetterId, LetterState, Millis, Receipt, Scope};
use hookmill_proto::{ConnectorError, Delivery, Headers, Purpose, Reason, Reconversion};
use hookmill_queue::{Outgoing, PublishMode, Topic};
use hookmill_store::{Collection, Retry};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::client::{Endpoint, Failure, parse_headers, parse_url};
use crate::letters::bodiless;
use crate::{EventFilter, Found, Ops, OpsError, Result, blocking};

/// A destination's progress, as its forwarder stores it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Forwarded {
    /// The feed cursor, or None until it first advances. Every earlier change was delivered, skipped or set aside.
    pub cursor: Option<String>,
    pub sent: u64,
    pub retrying: u64,
    pub is_down: bool,
    pub last_success: Option<Millis>,
    pub last_failure: Option<(Millis, String)>,
    /// Rises with each save.
    pub version: i64,
}

impl Forwarded {
    pub fn state(&self, destination: &Destination) -> &'static str {
        if destination.is_paused {
            "paused"
        } else if self.is_down {
            "down"
        } else {
            "active"
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Forwarding {
    pub destination: String,
    /// What has become of the event's latest change there, as a sentence.
    pub state: String,
    pub letter: Option<LetterId>,
}

/// Runs a destination's filter on changes. Each has its own filter process, so a slow filter delays no other.
#[derive(Default)]
pub struct Reshaper(Arc<Mutex<Converter>>);

impl Reshaper {
    /// For each change the body to send, or None to skip it.
    pub async fn reshape(
        &self,
        filter: &str,
        changes: Vec<Bytes>,
    ) -> Result<Vec<std::result::Result<Option<Bytes>, ConnectorError>>> {
        let (converter, filter) = (self.0.clone(), filter.to_owned());
        let run = move || {
            converter
                .lock()
                .reshape(&filter, changes)
                .map_err(|error| OpsError::Failed(format!("could not run the filter: {error}")))
        };
        let body = |outputs: Vec<u8>| match outputs.trim_ascii_end() {
            b"" | b"null" => Ok(None),
            output if output.contains(&b'\n') => Err(ConnectorError::new(
                Reason::FilterError,
                "",
                "the filter gives several outputs, expected one or none",
            )),
            output => Ok(Some(Bytes::copy_from_slice(output))),
        };
        Ok(blocking(run).await?.into_iter().map(|outputs| outputs.and_then(body)).collect())
    }
}

impl Ops {
    pub async fn forwarded(&self, destination: &Destination) -> Result<Forwarded> {
        Ok(self.store.document(Collection::Destinations, &destination.id.to_string()).await?.unwrap_or_default())
    }

    /// Returns every destination's progress, keyed by its id.
    pub async fn all_forwarded(&self) -> Result<foldhash::HashMap<String, Forwarded>> {
        Ok(self.store.documents(Collection::Destinations).await?)
    }

    /// Counts the forwarders with a heartbeat in the last minute. Clock skew can make the count wrong, but affects
    /// nothing else.
    pub async fn forwarders(&self) -> Result<usize> {
        if self.queue.is_embedded() {
            return Ok(self.queue.workers(hookmill_queue::Group::Sink).await?);
        }
        let beats = self.store.documents::<i64>(Collection::Forwarders).await?;
        Ok(beats.values().filter(|micros| self.clock.now() - **micros / 1000 < 60_000).count())
    }

    /// Opens the feed at the destination's cursor, or at its starting point if it has no cursor yet.
    pub async fn feed_for(&self, destination: &Destination, progress: &Forwarded) -> Result<crate::Feed> {
        self.feed(destination.app, &destination.channel, progress.cursor.as_deref().or(destination.start.as_deref()))
            .await
    }

    /// Turns a change that could not be delivered into a dead letter. It is idempotent.
    pub async fn give_up(
        &self,
        scope: Scope,
        destination: &Destination,
        retry: &Retry,
        error: ConnectorError,
    ) -> Result<()> {
        let receipt = Receipt::from_bytes(&retry.receipt).ok_or(hookmill_store::StoreError::Corrupt("a retry"))?;
        let mut headers = Vec::new();
        Headers::append(&mut headers, "webhook-id", retry.webhook_id.as_bytes());
        let letter = Delivery {
            headers: headers.into(),
            body: retry.change.clone(),
            ..bodiless(scope, receipt, &format!("{DESTINATION_PREFIX}{}", destination.name))
        };
        let record = self.with_outcome(
            scope,
            Purpose::GivenUp,
            letter,
            Some(ConnectorError { attempts: retry.attempts, ..error }),
        );
        self.queue
            .publish(vec![Outgoing::new(Topic::Deliveries, receipt.partition(), &record)], PublishMode::Bulk)
            .await?;
        Ok(self
            .store
            .put_retry(
                scope,
                destination.id,
                &Retry { change: Bytes::new(), reshaped: None, last_failure: String::new(), ..retry.clone() },
            )
            .await?)
    }

    fn with_outcome(
        &self,
        scope: Scope,
        purpose: Purpose,
        letter: Delivery,
        error: Option<ConnectorError>,
    ) -> Delivery {
        let reconversion = Some(Reconversion { errors: Vec::from_iter(error), ..Reconversion::default() }.into());
        Delivery {
            format: self.snapshot().record_format(),
            purpose: purpose.into(),
            generation: Some(scope.generation()),
            reconversion,
            ..letter
        }
    }

    /// Whether the change's event has since been rewritten or deleted, so that sending it would give the receiver stale
    /// data.
    async fn is_superseded(&self, scope: Scope, change: &[u8]) -> Result<bool> {
        let parsed = || {
            let change = Object::parse(str::from_utf8(change).ok()?).ok()?;
            Some((
                change.required_text("eventId").ok()?.into_owned(),
                change.get("event").map(|event| event.as_str().to_owned()),
            ))
        };
        let (id, event) = parsed().ok_or(hookmill_store::StoreError::Corrupt("a change"))?;
        let found = self.store.look_up(&[(scope, id.into())]).await?.remove(0);
        Ok(match &found.event {
            Some(row) => Some(&self.store.event_json(row).await?[..]) != event.as_ref().map(String::as_bytes),
            None => found.is_deleted() && event.is_some(),
        })
    }

    /// Whether a change is about someone who was erased after the change was read from the feed.
    pub async fn is_erased_since(&self, scope: Scope, change: &[u8]) -> Result<bool> {
        let snapshot = self.snapshot();
        let is_theirs = snapshot
            .erasures
            .values()
            .any(|erasure| erasure.app == scope.app() && crate::erase::is_about_erased(change, erasure));
        Ok(is_theirs && self.is_superseded(scope, change).await?)
    }

    /// Resends a letter's change with the destination's current settings, and returns a record of the outcome.
    pub(crate) async fn send_again(&self, scope: Scope, letter: Delivery, reshaper: &Reshaper) -> Result<Delivery> {
        let undelivered = |message: String| ConnectorError::new(Reason::Undelivered, "", message);
        let destination = self
            .snapshot()
            .find_destination(scope.app(), letter.connector.trim_start_matches(DESTINATION_PREFIX))
            .cloned();
        let is_superseded = self.is_superseded(scope, &letter.body).await?;
        let error = match destination.map_err(|error| error.to_string()).and_then(Endpoint::of) {
            _ if is_superseded => None,
            Err(problem) => Some(undelivered(problem)),
            Ok(endpoint) => {
                let body = match &endpoint.destination.filter {
                    Some(filter) => reshaper.reshape(filter, vec![letter.body.clone()]).await?.remove(0),
                    None => Ok(Some(letter.body.clone())),
                };
                match body {
                    Ok(Some(body)) => endpoint
                        .send(Headers(&letter.headers).get("webhook-id").unwrap_or_default(), body)
                        .await
                        .err()
                        .map(|failure| undelivered(failure.message)),
                    skipped_or_failed => skipped_or_failed.err(),
                }
            }
        };
        Ok(self.with_outcome(scope, Purpose::Reconvert, letter, error))
    }

    /// Reports the state of an event at each destination of its channel.
    pub async fn forwardings(&self, scope: Scope, event: &Found) -> Result<Vec<Forwarding>> {
        let (snapshot, id, position) = (self.snapshot(), EventId::from(event.id()?), event.row.position()?);
        let mut forwardings = Vec::new();
        for destination in
            snapshot.destinations.values().filter(|it| it.app == scope.app() && it.channel == scope.channel())
        {
            let has_passed = async |progress| {
                Ok::<_, OpsError>(self.feed_for(destination, &progress).await?.cursor().has_passed(
                    &id,
                    event.row_key,
                    position,
                ))
            };
            let is_wanted = EventFilter { events: destination.events.clone(), ..EventFilter::default() }
                .matches(&event.json)
                && destination.since.is_none_or(|since| event.row.is_kept_since(since).unwrap_or(true))
                && !has_passed(Forwarded::default()).await?;
            let retry = self
                .store
                .retry(scope, destination.id, id.claim_key())
                .await?
                .filter(|retry| retry.offset == position.unwrap_or(-1));
            let letter = retry
                .as_ref()
                .filter(|retry| retry.is_given_up())
                .and_then(|retry| Receipt::from_bytes(&retry.receipt));
            let state = match (letter, retry) {
                (Some(receipt), _)
                    if self.delivery_status_in(scope, receipt).await?.letter_state(None) == LetterState::Recovered =>
                {
                    "It was given up, and then taken in a replay".into()
                }
                (Some(_), _) => "It was given up, and became a dead letter".into(),
                (None, Some(retry)) => {
                    format!("It will be sent again. At attempt {}, {}", retry.attempts, retry.last_failure)
                }
                _ if !is_wanted => "It is not among those that this destination gets".into(),
                _ if !has_passed(self.forwarded(destination).await?).await? => "It is waiting to be sent".into(),
                _ if destination.filter.is_some() => "It was taken, or the filter skipped it".into(),
                _ => "It was taken".into(),
            };
            forwardings.push(Forwarding {
                destination: destination.name.clone(),
                state,
                letter: letter.map(|receipt| LetterId { receipt, item: None }),
            });
        }
        Ok(forwardings)
    }
}
