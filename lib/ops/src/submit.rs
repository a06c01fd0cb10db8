//! Writing and deleting events directly, with no delivery.

use hookmill_model::json::Object;
use hookmill_model::{Envelope, EventId, Submission};
use hookmill_proto::{Change, ConnectorError, Event, Origin, Via};
use hookmill_queue::{Outgoing, PublishMode, Topic};
use hookmill_store::{EventRow, StoreError};

use crate::{Found, Key, Ops, OpsError, Result};

/// A valid event, not yet published.
pub struct Accepted {
    pub(crate) id: EventId,
    pub(crate) event: Event,
}

impl Accepted {
    pub fn id(&self) -> &str {
        self.id.as_str()
    }

    /// Whether `check_replacement` is needed: the event replaces by id, and the key may write only some event names.
    pub fn needs_check(&self, key: &Key) -> bool {
        !key.events.is_empty() && self.event.change() == Change::Replace
    }

    pub(crate) fn into_record(self, partitions: u16) -> Outgoing {
        // Every change of one id goes to one partition, and so reaches one sink in order.
        Outgoing::new(Topic::Events, self.id.partition(partitions), &self.event).keyed(String::from(self.id))
    }
}

pub(crate) fn accept_as<Error: From<ConnectorError>>(
    json: &Object<'_>,
    envelope: Envelope<'_>,
    allowed_events: &[String],
    via: Via,
    new_id: impl FnOnce(&hookmill_model::ValidEvent<'_>) -> std::result::Result<EventId, Error>,
) -> std::result::Result<Accepted, Error> {
    let Submission { draft, id } = Submission::read(json)?;
    let valid = draft.validate(allowed_events)?;
    let (change, id) = match id {
        Some(id) => (Change::Replace, id),
        None => (Change::Insert, new_id(&valid)?),
    };
    // The properties are no longer than the body or line that they came from, which has its own limit.
    let event = Event { change: change.into(), via: via.into(), ..valid.into_event(envelope, &id, usize::MAX)? };
    Ok(Accepted { id, event })
}

impl Ops {
    /// Validates an event sent to `POST /events.json`. With an `eventId` it replaces that event, and otherwise it is
    /// new.
    pub fn accept(
        &self,
        json: &Object<'_>,
        envelope: Envelope<'_>,
        key: &Key,
    ) -> std::result::Result<Accepted, ConnectorError> {
        let partition = self.queue.partition_in_turn(envelope.received_at);
        let mut accepted = accept_as(json, envelope, &key.events, Via::Api, |valid| {
            let (time, entity) = valid.time_and_entity(envelope);
            Ok::<_, ConnectorError>(EventId::random(time, entity, partition))
        })?;
        accepted.event.has_unique_id = accepted.event.change() == Change::Insert;
        accepted.event.origin = Some(Origin { key_id: key.id.clone(), ..Origin::default() });
        Ok(accepted)
    }

    /// Refuses a replacement whose key may not write the event that it would replace. To be called after `fresh`.
    pub async fn check_replacement(&self, accepted: &Accepted, key: &Key) -> Result<()> {
        let found = self.find(accepted.event.app_id, &accepted.event.channel, accepted.id(), 1).await?.pop();
        match found {
            Some((_, row)) => self.check_may_change(row, key).await,
            None => Ok(()),
        }
    }

    async fn check_may_change(&self, row: EventRow, key: &Key) -> Result<()> {
        let json = Found::read(&self.store, row).await?.json;
        let event =
            Object::parse(str::from_utf8(&json).unwrap_or_default()).and_then(|event| event.required_text("event"));
        let name = event.map_err(|_| StoreError::Corrupt("an event"))?;
        if key.may_write(&name) {
            Ok(())
        } else {
            Err(OpsError::Forbidden(format!("{name} events are not allowed, and that id is one")))
        }
    }

    /// Returns once the events are durable.
    pub async fn submit(&self, events: Vec<Accepted>) -> Result<()> {
        let partitions = self.queue.partitions();
        Ok(self
            .queue
            .publish(events.into_iter().map(|event| event.into_record(partitions)).collect(), PublishMode::Prompt)
            .await?)
    }

    /// Deletes the event with that id, or all events of the delivery with that receipt. False if there is none.
    pub async fn delete(&self, envelope: Envelope<'_>, id: &str, key: &Key) -> Result<bool> {
        let found = self.find(envelope.app, envelope.channel, id, usize::MAX).await?;
        for (_, row) in found.iter().filter(|_| !key.events.is_empty()) {
            self.check_may_change(row.clone(), key).await?;
        }
        let deletions: Vec<_> =
            found.into_iter().map(|(id, _)| Accepted { event: envelope.deletion(&id), id }).collect();
        let is_found = !deletions.is_empty();
        self.submit(deletions).await.map(|()| is_found)
    }
}
