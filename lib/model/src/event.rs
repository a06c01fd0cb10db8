//! Values derived from a record of the events topic.

use hookmill_proto::{Change, Event, EventKind, Via};

use crate::json::write_text;
use crate::{EntityHash, EventId, EventTime, Receipt, Write};

/// The delivery that the event came from.
pub fn receipt(event: &Event) -> Option<Receipt> {
    Receipt::from_bytes(&event.origin.as_ref()?.receipt)
}

/// Converts the record at `offset` to the `Write` that `resolve` takes.
pub fn write(event: &Event, id: &EventId, offset: i64) -> Write {
    let row_key = || id.row_key(event.event_time, EntityHash::of(&event.entity_type, &event.entity_id));
    Write {
        change: event.change(),
        is_amendment: event.is_amendment,
        position: event.repeat.filter(|_| event.via() != Via::Webhook).map_or(offset, |repeat| repeat.offset),
        row_key: (event.change() != Change::Delete).then(row_key),
        receipt: receipt(event),
        received_at: event.received_at.max(event.replayed_at),
    }
}

/// Whether the stats count this record directly. A webhook's events are counted from their delivery's outcome instead.
pub fn is_counted_alone(event: &Event) -> bool {
    event.via() == Via::Api && event.change() != Change::Delete && event.repeat.is_none()
}

pub fn kind(event: &Event) -> EventKind {
    EventKind {
        event: event.event.clone(),
        entity_type: event.entity_type.clone(),
        target_entity_type: event.target_entity_type.clone(),
    }
}

pub fn is_of(event: &Event, kind: &EventKind) -> bool {
    (&event.event, &event.entity_type, &event.target_entity_type)
        == (&kind.event, &kind.entity_type, &kind.target_entity_type)
}

/// PredictionIO's JSON, on one line. This text is what the store keeps and the API serves.
pub fn to_json(event: &Event) -> Vec<u8> {
    let mut out = Vec::with_capacity(event.properties.len() + 320);
    for (opening, text) in [
        ("{\"eventId\":", Some(&event.event_id)),
        (",\"event\":", Some(&event.event)),
        (",\"entityType\":", Some(&event.entity_type)),
        (",\"entityId\":", Some(&event.entity_id)),
        (",\"targetEntityType\":", event.target_entity_type.as_ref()),
        (",\"targetEntityId\":", event.target_entity_id.as_ref()),
        (",\"prId\":", event.pr_id.as_ref()),
    ] {
        if let Some(text) = text {
            out.extend_from_slice(opening.as_bytes());
            write_text(&mut out, text);
        }
    }
    out.extend_from_slice(b",\"properties\":");
    out.extend_from_slice(&event.properties);
    out.extend_from_slice(b",\"eventTime\":\"");
    EventTime::at_offset(event.event_time, event.event_time_offset_minutes).write(&mut out);
    out.extend_from_slice(b"\",\"creationTime\":\"");
    EventTime::utc(event.creation_time).write(&mut out);
    out.extend_from_slice(b"\"}");
    out
}
