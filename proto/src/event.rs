//! An `Event` as users read it.

use crate::json::write_text;
use crate::{EntityHash, Event, EventKind, EventTime};

impl Event {
    pub fn entity(&self) -> EntityHash {
        EntityHash::of(&self.entity_type, &self.entity_id)
    }

    pub fn kind(&self) -> EventKind {
        EventKind {
            event: self.event.clone(),
            entity_type: self.entity_type.clone(),
            target_entity_type: self.target_entity_type.clone(),
        }
    }

    pub fn is_of(&self, kind: &EventKind) -> bool {
        (&self.event, &self.entity_type, &self.target_entity_type)
            == (&kind.event, &kind.entity_type, &kind.target_entity_type)
    }

    /// PredictionIO's JSON, on one line. This text is what the store keeps and the API serves.
    pub fn to_json(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.properties.len() + 320);
        for (opening, text) in [
            ("{\"eventId\":", Some(&self.event_id)),
            (",\"event\":", Some(&self.event)),
            (",\"entityType\":", Some(&self.entity_type)),
            (",\"entityId\":", Some(&self.entity_id)),
            (",\"targetEntityType\":", self.target_entity_type.as_ref()),
            (",\"targetEntityId\":", self.target_entity_id.as_ref()),
            (",\"prId\":", self.pr_id.as_ref()),
        ] {
            if let Some(text) = text {
                out.extend_from_slice(opening.as_bytes());
                write_text(&mut out, text);
            }
        }
        out.extend_from_slice(b",\"properties\":");
        out.extend_from_slice(&self.properties);
        out.extend_from_slice(b",\"eventTime\":\"");
        EventTime::at_offset(self.event_time, self.event_time_offset_minutes).write(&mut out);
        out.extend_from_slice(b"\",\"creationTime\":\"");
        EventTime::utc(self.creation_time).write(&mut out);
        out.extend_from_slice(b"\"}");
        out
    }
}
