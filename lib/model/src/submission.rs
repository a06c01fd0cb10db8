//! Reading an event in PredictionIO's JSON, as the Event API, an import and a filter give it.

use hookmill_proto::ConnectorError;

use crate::draft::check_name;
use crate::json::Object;
use crate::{Draft, EventId};

/// A parsed event that has not been validated yet.
#[derive(Debug)]
pub struct Submission<'a> {
    pub draft: Draft<'a>,
    /// The client's own `eventId`.
    pub id: Option<EventId>,
}

impl<'a> Submission<'a> {
    pub fn read(event: &Object<'a>) -> Result<Self, ConnectorError> {
        let target = match (event.text("targetEntityType")?, event.text("targetEntityId")?) {
            (Some(kind), Some(id)) => Some((kind, id)),
            (None, None) => None,
            (Some(_), None) => return Err(ConnectorError::missing("targetEntityId")),
            (None, Some(_)) => return Err(ConnectorError::missing("targetEntityType")),
        };
        let draft = Draft {
            event: event.required_text("event")?,
            entity_type: event.required_text("entityType")?,
            entity_id: event.required_text("entityId")?,
            target,
            properties: event.object("properties")?.unwrap_or_default(),
            time: event.time("eventTime")?,
            pr_id: event.text("prId")?,
        };
        let id = event.text("eventId")?.map(|id| check_name("eventId", &id).map(|()| id.into_owned().into()));
        Ok(Self { draft, id: id.transpose()? })
    }
}
