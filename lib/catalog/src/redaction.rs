//! Taking deleted data out of the records that the embedded queue still holds.

use std::sync::Arc;

use bytes::Bytes;
use hookmill_model::{Arrival, Receipt};
use hookmill_proto::{DeadLetter, Delivery, Event, EventKind, Origin, Outcome, Outcomes, Record};
use hookmill_queue::{Partition, Queue, Topic};
use prost::Message;

use crate::{Catalog, Result, Snapshot};

impl Catalog {
    /// Leaves no copy of deleted data in the embedded back end's files, and shrinks them.
    pub async fn scrub(&self, queue: &Queue) -> Result<()> {
        let snapshot = self.refresh_with_cuts(queue).await?;
        queue
            .redact(Arc::new(move |partition, offset, payload| {
                snapshot.redacted(partition, offset, payload).map(Bytes::from)
            }))
            .await?;
        Ok(self.0.store.scrub().await?)
    }
}

impl Snapshot {
    /// Returns a record with its deleted data stripped, keeping the fields that show it was deleted. Returns None if
    /// the record has no deleted data.
    fn redacted(&self, (topic, partition): Partition, offset: i64, payload: Bytes) -> Option<Vec<u8>> {
        let emptied = |delivery: Delivery, offset| {
            let is_deleted = self.scope_of(Arrival::of_delivery(&delivery, partition, offset)).is_none();
            is_deleted.then(|| Delivery { reconversion: None, ..delivery.without_request() })
        };
        match topic {
            Topic::Deliveries => Some(emptied(Delivery::read(payload).ok()?, offset)?.encode_to_vec()),
            Topic::DeadLetters => {
                let letter = DeadLetter::read(payload).ok()?;
                let delivery = Some(emptied(letter.delivery?, letter.offset.unwrap_or(-1))?);
                Some(DeadLetter { delivery, errors: Vec::new(), ..letter }.encode_to_vec())
            }
            Topic::Events => {
                let event = Event::read(payload)
                    .ok()
                    .filter(|event| self.scope_of(Arrival::of_event(event, partition, offset)).is_none())?;
                let Event {
                    format,
                    app_id,
                    channel,
                    received_at,
                    via,
                    origin,
                    revision,
                    generation,
                    delivery_offset,
                    ..
                } = event;
                let origin = origin.map(|origin| Origin { receipt: origin.receipt, ..Origin::default() });
                Some(
                    Event {
                        format,
                        app_id,
                        channel,
                        received_at,
                        via,
                        origin,
                        revision,
                        generation,
                        delivery_offset,
                        ..Event::default()
                    }
                    .encode_to_vec(),
                )
            }
            Topic::Outcomes => {
                let mut record = Outcomes::read(payload).ok()?;
                let is_deleted = |outcome: &mut Outcome| {
                    Receipt::from_bytes(&outcome.receipt)
                        .is_some_and(|it| self.scope_of(Arrival::of_outcome(outcome, it, partition)).is_none())
                };
                record.outcomes.extract_if(.., is_deleted).last()?;
                let mut kinds = vec![EventKind::default(); record.kinds.len()];
                for converted in record.outcomes.iter().flat_map(|outcome| &outcome.converted) {
                    if let Some(kind) = kinds.get_mut(converted.kind as usize) {
                        kind.clone_from(&record.kinds[converted.kind as usize]);
                    }
                }
                Some(Outcomes { kinds, ..record }.encode_to_vec())
            }
            Topic::Catalog => None,
        }
    }
}
