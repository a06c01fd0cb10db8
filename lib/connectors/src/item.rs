//! What a connector makes of one part of a delivery.

use std::borrow::Cow;

use hookmill_model::{Draft, EventId, EventTime};
use hookmill_proto::ConnectorError;

/// One event, as a connector proposes it.
#[derive(Default)]
pub struct Item<'a> {
    pub draft: Draft<'a>,
    pub id: SenderId<'a>,
    pub sources: Sources,
    pub reserved_names: ReservedNames,
    /// Set if format 1 mapped the item differently, so that a retry of an event stored before the upgrade is
    /// recognised.
    pub former: Option<FormerMapping<'a>>,
}

/// What becomes of a name that starts with `$` or `pio_`.
#[derive(Clone, Copy, Default)]
pub enum ReservedNames {
    /// Escapes all such names. A provider does not know the rule, so its events must not fail because of it.
    #[default]
    Escape,
    /// Escapes only property names. The filter's author chose the other names, and gets an error for them.
    EscapeInProperties,
    Refuse,
}

/// The parts of an item that went into its id in format 1.
pub struct FormerMapping<'a> {
    pub entity_type: Cow<'a, str>,
    pub entity_id: Cow<'a, str>,
    pub time: Option<EventTime>,
    pub id: SenderId<'a>,
}

impl<'a> FormerMapping<'a> {
    pub fn of(draft: &Draft<'a>, id: SenderId<'a>) -> Self {
        Self { entity_type: draft.entity_type.clone(), entity_id: draft.entity_id.clone(), time: draft.time, id }
    }
}

/// What tells a sender's retry from a new event. An empty id counts as none.
#[derive(Default)]
pub enum SenderId<'a> {
    /// Each delivery is a new event.
    #[default]
    None,
    /// A retry has this id, and the same time and entity.
    Stable(Cow<'a, str>),
    /// A retry has this id and the same entity. Its event's time may differ, but this other time does not.
    Timed(Cow<'a, str>, EventTime),
    /// A retry has this id, and its time or entity may differ. It costs the sink a read of its own.
    Unstable {
        id: Cow<'a, str>,
        /// Whether each sender chooses its own ids, so that equal ids from two senders are two events.
        is_senders_choice: bool,
        /// Format 1 took it to be `Stable`.
        was_stable: bool,
    },
    /// The event's own id, kept as it is.
    Kept(EventId),
}

impl<'a> SenderId<'a> {
    pub fn stable(id: Option<impl Into<Cow<'a, str>>>) -> Self {
        id.map_or(Self::None, |id| Self::Stable(id.into()))
    }

    /// Builds an `Unstable` id that the provider keeps unique across all senders.
    pub fn unstable(id: Option<impl Into<Cow<'a, str>>>) -> Self {
        id.map_or(Self::None, |id| Self::Unstable { id: id.into(), is_senders_choice: false, was_stable: false })
    }
}

/// The sender's names for the fields that a draft was made from, so that an error from the validator names those.
#[derive(Clone, Copy)]
pub struct Sources {
    pub event: &'static str,
    pub entity_type: &'static str,
    pub entity_id: &'static str,
    pub target_id: &'static str,
}

impl Default for Sources {
    fn default() -> Self {
        Self::EVENT
    }
}

impl Sources {
    /// The Event's own field names, used where no single field of the sender's is the source.
    pub const EVENT: Self =
        Self { event: "event", entity_type: "entityType", entity_id: "entityId", target_id: "targetEntityId" };

    pub(crate) fn blame(self, error: ConnectorError) -> ConnectorError {
        let source = match error.field.as_str() {
            "event" => self.event,
            "entityType" => self.entity_type,
            "entityId" => self.entity_id,
            "targetEntityId" => self.target_id,
            _ => return error,
        };
        let message = error.message.replacen(&format!("`{}`", error.field), &format!("`{source}`"), 1);
        ConnectorError::new(error.reason(), source, message)
    }
}
