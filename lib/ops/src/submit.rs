//! Writing and deleting events directly, with no delivery.

use hookmill_proto::json::Object;
use hookmill_proto::{Change, ConnectorError, Event, EventId, Origin, Submission, Via};
use hookmill_queue::{Outgoing, Pace};

use crate::{Ops, Result};

/// A valid event, not yet published.
pub struct Accepted {
    pub(crate) id: EventId,
    pub(crate) event: Event,
}

impl Accepted {
    pub fn id(&self) -> &str {
        self.id.as_str()
    }

    pub(crate) fn into_record(self, partitions: u16) -> Outgoing {
        Outgoing::event(&self.event, self.id, partitions)
    }
}

pub(crate) fn accept_as<Error: From<ConnectorError>>(
    json: &Object<'_>,
    origin: Origin<'_>,
    allowed_events: &[String],
    via: Via,
    new_id: impl FnOnce(&hookmill_proto::ValidEvent<'_>) -> std::result::Result<EventId, Error>,
) -> std::result::Result<Accepted, Error> {
    let Submission { draft, id } = Submission::read(json)?;
    let valid = draft.validate(allowed_events)?;
    let (change, id) = match id {
        Some(id) => (Change::Replace, id),
        None => (Change::Insert, new_id(&valid)?),
    };
    // The properties are no longer than the body or line that they came from, which has its own limit.
    let event = Event { change: change.into(), via: via.into(), ..valid.into_event(origin, &id, usize::MAX)? };
    Ok(Accepted { id, event })
}

impl Ops {
    /// An event as `POST /events.json` takes it. Its own id replaces the event of that id; without one, it is new.
    pub fn accept(
        &self,
        json: &Object<'_>,
        origin: Origin<'_>,
        allowed_events: &[String],
    ) -> std::result::Result<Accepted, ConnectorError> {
        let partition = self.queue.partition_in_turn(origin.received_at);
        accept_as(json, origin, allowed_events, Via::Api, |valid| {
            let (time, entity) = valid.time_and_entity(origin);
            Ok(EventId::random(time, entity, partition))
        })
    }

    /// Returns once the events are durable.
    pub async fn submit(&self, events: Vec<Accepted>) -> Result<()> {
        let partitions = self.queue.partitions();
        Ok(self
            .queue
            .publish(events.into_iter().map(|event| event.into_record(partitions)).collect(), Pace::Prompt)
            .await?)
    }

    /// Deletes the event with that id, or all events of the delivery with that receipt. False if there is none.
    pub async fn delete(&self, origin: Origin<'_>, id: &str) -> Result<bool> {
        let found = self.find(origin.app, origin.channel, id, usize::MAX).await?;
        let deletions: Vec<_> = found.into_iter().map(|(id, _)| Accepted { event: origin.deletion(&id), id }).collect();
        let is_found = !deletions.is_empty();
        self.submit(deletions).await.map(|()| is_found)
    }
}
