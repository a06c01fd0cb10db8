//! From a request with a valid key to a durable delivery.

use std::time::Instant;

use foldhash::HashMap;

use hookmill_clock::now;
use hookmill_connectors::Reply;
use hookmill_http::{Access, Cause, Content, HELD, ReadBody, Refusal, Response, Sent, json_response};
use hookmill_model::Receipt;

use hookmill_queue::{Outgoing, PublishMode, Topic};
use http::request::Parts;
use http::{HeaderName, HeaderValue, StatusCode};

use parking_lot::RwLock;

use crate::Gateway;

/// The response to a webhook, and the receipt if a delivery was accepted.
pub struct Answer {
    pub response: Response,
    pub receipt: Option<Receipt>,
}

/// The metrics of accepted deliveries.
pub struct Intake {
    accepted: RwLock<HashMap<String, metrics::Counter>>,
    publish_seconds: metrics::Histogram,
}

impl Default for Intake {
    fn default() -> Self {
        Self { accepted: RwLock::default(), publish_seconds: metrics::histogram!("hookmill_publish_seconds") }
    }
}

impl Intake {
    fn count(&self, connector: &str) {
        if let Some(counter) = self.accepted.read().get(connector) {
            return counter.increment(1);
        }
        let counter = metrics::counter!("hookmill_deliveries_accepted_total", "connector" => connector.to_owned());
        self.accepted.write().entry(connector.to_owned()).or_insert(counter).increment(1);
    }
}

impl Gateway {
    /// Verifies a request and publishes it as a delivery. `access` must have been granted for `connector`.
    pub(crate) async fn deliver(
        &self,
        access: &Access<'_>,
        connector: &str,
        request: &Parts,
        mut read: ReadBody,
    ) -> Result<Answer, Refusal> {
        let received_at = now();
        let receipt = Receipt::new(received_at, access.app.id, self.queue.partition_in_turn(received_at));
        let sent = Sent {
            request,
            body: &read,
            public_url: &self.port.url,
            access_key: Some(&access.presented_key),
            received_at,
        };
        let answer = |reply| Ok(Answer { response: response_of(reply), receipt: None });
        let keep =
            |reason, message| Box::pin(self.port.keep_refused(access, connector, &sent, receipt, reason, message));
        let (mut delivery, reply) = match sent.checked(&access.snapshot, &access.key, connector, received_at).await {
            Ok(Content::Delivery(delivery, reply)) => (delivery, reply),
            Ok(Content::Handshake(reply)) => return answer(reply),
            Ok(Content::Held(reply)) => {
                let is_kept = keep(HELD, "a handshake that an admin has to read".into()).await;
                return if is_kept {
                    answer(reply)
                } else {
                    Err(Cause::Outage { what: "store", detail: "a handshake could not be kept".into() }.into())
                };
            }
            Err(Cause::Signature(error)) => {
                // The sender is refused whether or not the request could be kept.
                keep(error.name(), error.to_string()).await;
                let usual = self.port.refuse(access.blame(error.into()));
                let own = access
                    .snapshot
                    .provider(connector, Some(access.app.id))
                    .and_then(|provider| provider.refusal.clone());
                return Ok(Answer { response: own.map_or(usual, response_of), receipt: None });
            }
            Err(cause) => return Err(cause.into()),
        };
        // The rate limit comes after the signature check, so that forgeries cannot use up the real sender's quota.
        self.port.check_rate(access)?;
        (delivery.receipt, delivery.channel) = (receipt.as_bytes().to_vec().into(), access.channel.clone());
        read.free_bytes();

        let started = Instant::now();
        match &self.spool {
            Some(spool) => Box::pin(spool.publish(receipt, delivery)).await?,
            None => {
                let record = Outgoing::new(Topic::Deliveries, receipt.partition(), &delivery);
                drop(delivery);
                self.queue.publish(vec![record], PublishMode::Prompt).await?
            }
        }
        self.intake.publish_seconds.record(started.elapsed());
        self.intake.count(connector);
        self.port.note_delivery(access);
        let response = match reply {
            Some(mut reply) => {
                reply.headers.push(receipt_header(receipt));
                response_of(reply)
            }
            None => json_response(StatusCode::CREATED, format!(r#"{{"eventId":"{receipt}"}}"#)),
        };
        Ok(Answer { response, receipt: Some(receipt) })
    }
}

fn response_of(reply: Reply) -> Response {
    let mut response = Response::new(reply.body.into());
    *response.status_mut() = reply.status;
    response.headers_mut().extend(reply.headers);
    response
}

/// Carries the receipt in a header, for responses whose body the provider dictates.
pub fn receipt_header(receipt: Receipt) -> (HeaderName, HeaderValue) {
    (
        HeaderName::from_static("hookmill-receipt"),
        HeaderValue::try_from(receipt.to_string()).expect("letters and digits"),
    )
}
