//! The validator: the only way from a draft to an `Event`.

use std::borrow::Cow;
use std::collections::HashSet;

use hookmill_proto::{Change, ConnectorError, Event, Millis, Reason, Via, quote};

use crate::json::{Object, replace_half_surrogates};
use crate::{AppId, EntityHash, EventId, EventTime};

/// The longest event name, entity type or id.
pub const MAX_NAME_BYTES: usize = 8192;

const SPECIAL_EVENTS: [&str; 3] = ["$set", "$unset", "$delete"];

/// An event as a connector or a client proposes it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Draft<'a> {
    pub event: Cow<'a, str>,
    pub entity_type: Cow<'a, str>,
    pub entity_id: Cow<'a, str>,
    /// The target's type and id.
    pub target: Option<(Cow<'a, str>, Cow<'a, str>)>,
    pub properties: Object<'a>,
    /// The event's time. If it is None, the time of receipt is used.
    pub time: Option<EventTime>,
    pub pr_id: Option<Cow<'a, str>>,
}

/// The app and channel that an event belongs to, and when it was received.
#[derive(Clone, Copy, Debug)]
pub struct Envelope<'a> {
    pub app: AppId,
    pub channel: &'a str,
    pub received_at: Millis,
    /// The revision of the catalog that accepted it.
    pub revision: i64,
}

/// A draft that follows PredictionIO's rules and can be stored.
#[derive(Debug)]
pub struct ValidEvent<'a>(Draft<'a>);

impl<'a> Draft<'a> {
    /// `allowed_events` is the writing key's list; an empty one allows all.
    pub fn validate(self, allowed_events: &[String]) -> Result<ValidEvent<'a>, ConnectorError> {
        check_name("event", &self.event)?;
        check_type("entityType", &self.entity_type)?;
        check_name("entityId", &self.entity_id)?;
        if let Some((target_type, target_id)) = &self.target {
            check_type("targetEntityType", target_type)?;
            check_name("targetEntityId", target_id)?;
        }
        if let Some(pr_id) = &self.pr_id {
            check_length("prId", pr_id)?;
        }
        if is_reserved(&self.event) {
            self.check_special_event()?;
        }
        if let Some((name, _)) = self.properties.iter().find(|(name, _)| is_reserved(name)) {
            return Err(reserved("properties", "the property", name));
        }
        if !allowed_events.is_empty() && !allowed_events.iter().any(|allowed| *allowed == self.event) {
            return Err(ConnectorError::new(
                Reason::NotAllowed,
                "event",
                format!("{} events are not allowed", self.event),
            ));
        }
        Ok(ValidEvent(self))
    }

    /// Puts `_` before each property's name that is reserved, or more of them where that name is taken.
    pub fn escape_reserved_properties(&mut self) {
        if !self.properties.iter().any(|(name, _)| is_reserved(name)) {
            return;
        }
        let taken = HashSet::<String>::from_iter(self.properties.iter().map(|(name, _)| name.into()));
        let escaped = |mut name: Cow<'a, str>| {
            if is_reserved(&name) {
                while taken.contains(&*name) {
                    name.to_mut().insert(0, '_');
                }
            }
            name
        };
        self.properties =
            std::mem::take(&mut self.properties).into_iter().map(|(name, value)| (escaped(name), value)).collect();
    }

    /// Puts `_` before each name that `validate` would refuse as reserved.
    pub fn escape_reserved_names(&mut self) {
        self.escape_reserved_properties();
        if is_reserved(&self.event) && self.check_special_event().is_err() {
            self.event.to_mut().insert(0, '_');
        }
        for name in [&mut self.entity_type].into_iter().chain(self.target.as_mut().map(|(kind, _)| kind)) {
            if is_reserved_type(name) {
                name.to_mut().insert(0, '_');
            }
        }
    }

    fn check_special_event(&self) -> Result<(), ConnectorError> {
        if !SPECIAL_EVENTS.contains(&&*self.event) {
            Err(reserved("event", "the event", &self.event))
        } else if self.target.is_some() {
            Err(ConnectorError::invalid("targetEntityType", format!("cannot be given with {}", self.event)))
        } else if self.event == "$unset" && self.properties.is_empty() {
            Err(ConnectorError::invalid("properties", "cannot be empty for $unset"))
        } else {
            Ok(())
        }
    }
}

impl ValidEvent<'_> {
    /// Whether the sender gave a time, so that a retry will have the same one.
    pub fn has_own_time(&self) -> bool {
        self.0.time.is_some()
    }

    /// The time and entity hash that a located id encodes.
    pub fn time_and_entity(&self, envelope: Envelope<'_>) -> (Millis, EntityHash) {
        (self.time(envelope).millis(), EntityHash::of(&self.0.entity_type, &self.0.entity_id))
    }

    fn time(&self, envelope: Envelope<'_>) -> EventTime {
        self.0.time.unwrap_or_else(|| EventTime::utc(envelope.received_at))
    }

    /// The record that inserts this event. It is refused if it would take more than `max_bytes`.
    pub fn into_event(self, envelope: Envelope<'_>, id: &EventId, max_bytes: usize) -> Result<Event, ConnectorError> {
        let time = self.time(envelope);
        let Draft { event, entity_type, entity_id, target, properties, pr_id, .. } = self.0;
        let mut properties = properties.to_bytes();
        replace_half_surrogates(&mut properties);
        if properties.len() > max_bytes {
            let message =
                format!("the properties take {} bytes, and at most {max_bytes} are allowed", properties.len());
            return Err(ConnectorError::new(Reason::TooLarge, "properties", message));
        }
        let (target_entity_type, target_entity_id) = target.map(|(kind, id)| (kind.into(), id.into())).unzip();
        Ok(Event {
            event: event.into(),
            entity_type: entity_type.into(),
            entity_id: entity_id.into(),
            target_entity_type,
            target_entity_id,
            properties: properties.into(),
            event_time: time.millis(),
            event_time_offset_minutes: time.offset_minutes(),
            pr_id: pr_id.map(Cow::into_owned),
            creation_time: envelope.received_at,
            ..envelope.change(Change::Insert, id)
        })
    }
}

impl Envelope<'_> {
    /// The record that deletes an event.
    pub fn deletion(self, id: &EventId) -> Event {
        Event { via: Via::Api.into(), ..self.change(Change::Delete, id) }
    }

    fn change(self, change: Change, id: &EventId) -> Event {
        Event {
            format: hookmill_proto::format_under(self.revision),
            revision: self.revision,
            app_id: self.app,
            channel: self.channel.to_owned(),
            event_id: id.as_str().to_owned(),
            change: change.into(),
            received_at: self.received_at,
            ..Event::default()
        }
    }
}

fn is_reserved(name: &str) -> bool {
    name.starts_with('$') || name.starts_with("pio_")
}

fn is_reserved_type(name: &str) -> bool {
    is_reserved(name) && name != "pio_pr"
}

fn reserved(field: &str, what: &str, name: &str) -> ConnectorError {
    let message = format!("{what} {} is not allowed: names that start with $ or pio_ are reserved", quote(name));
    ConnectorError::new(Reason::ReservedName, field, message)
}

fn check_length(field: &str, text: &str) -> Result<(), ConnectorError> {
    if text.len() > MAX_NAME_BYTES {
        return Err(ConnectorError::new(
            Reason::TooLarge,
            field,
            format!("`{field}` is longer than {MAX_NAME_BYTES} bytes"),
        ));
    }
    Ok(())
}

pub(crate) fn check_name(field: &str, name: &str) -> Result<(), ConnectorError> {
    if name.is_empty() { Err(ConnectorError::invalid(field, "must not be empty")) } else { check_length(field, name) }
}

fn check_type(field: &str, name: &str) -> Result<(), ConnectorError> {
    if is_reserved_type(name) { Err(reserved(field, field, name)) } else { check_name(field, name) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Submission;

    fn verdict(members: &str) -> Result<(), (Reason, String)> {
        let body = format!(r#"{{"event":"view","entityType":"user","entityId":7,{members}}}"#);
        let draft = Submission::read(&Object::parse(&body).unwrap()).map(|submission| submission.draft);
        draft.and_then(|draft| draft.validate(&[])).map(drop).map_err(|error| (error.reason(), error.field))
    }

    #[test]
    fn each_rule_names_its_field() {
        for (members, reason, field) in [
            (r#""event":"""#, Reason::InvalidValue, "event"),
            (r#""entityId":null"#, Reason::MissingField, "entityId"),
            (r#""entityId":true"#, Reason::WrongType, "entityId"),
            (r#""targetEntityType":"item""#, Reason::MissingField, "targetEntityId"),
            (r#""event":"$view""#, Reason::ReservedName, "event"),
            (r#""entityType":"pio_user""#, Reason::ReservedName, "entityType"),
            (r#""event":"$unset""#, Reason::InvalidValue, "properties"),
            (r#""event":"$set","targetEntityType":"a","targetEntityId":"b""#, Reason::InvalidValue, "targetEntityType"),
            (r#""properties":{"pio_a":1}"#, Reason::ReservedName, "properties"),
            (r#""properties":[]"#, Reason::WrongType, "properties"),
            (r#""eventTime":"yesterday""#, Reason::InvalidValue, "eventTime"),
        ] {
            assert_eq!(verdict(members), Err((reason, field.to_owned())), "{members}");
        }
    }

    #[test]
    fn the_reserved_names_that_exist_pass() {
        for members in
            [r#""entityType":"pio_pr""#, r#""event":"$delete""#, r#""event":"$unset","properties":{"a":null}"#]
        {
            assert_eq!(verdict(members), Ok(()), "{members}");
        }
    }
}
