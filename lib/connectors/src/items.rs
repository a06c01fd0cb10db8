//! Collects a delivery's items: validates each, gives it its id, and keeps the whole within its caps.

use hookmill_model::json::{Json, Kind, Object};
use hookmill_model::{Envelope, EventId};
use hookmill_proto::{ConnectorError, Delivery, Event, Origin, Reason, max_derived_bytes};
use prost::Message;

use crate::ids::{IdFormat, Identified};
use crate::item::{Item, ReservedNames};

pub const MAX_ITEMS: u32 = 100_000;

/// The most that a delivery's events and errors may take together.
pub fn max_total_bytes(delivery: &Delivery) -> usize {
    /// A small body may expand into many events, but not enough to exhaust a worker's memory.
    const MAX_FAN_OUT_BYTES: usize = 64 << 20;
    let derived = max_derived_bytes(delivery.body.len());
    (8 * derived).min(MAX_FAN_OUT_BYTES).max(derived)
}

pub fn too_many_items() -> ConnectorError {
    ConnectorError::new(Reason::TooLarge, "", format!("the delivery gives more than {MAX_ITEMS} items"))
}

pub fn too_many_bytes(max_bytes: usize) -> ConnectorError {
    ConnectorError::new(Reason::TooLarge, "", format!("the delivery's events would take more than {max_bytes} bytes"))
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConvertedEvent {
    /// Its position among the delivery's items.
    pub item: u32,
    pub id: EventId,
    pub event: Event,
}

/// What became of one delivery. With neither events nor errors, it was ignored.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conversion {
    /// How many items the body gave, skipped ones included; 0 when it died whole.
    pub item_count: u32,
    pub events: Vec<ConvertedEvent>,
    pub errors: Vec<ConnectorError>,
}

impl Conversion {
    /// Estimates its size in memory.
    pub fn bytes(&self) -> usize {
        let events =
            self.events.iter().map(|it| size_of_val(it) + it.event.properties.len() + it.event.entity_id.len());
        events.chain(self.errors.iter().map(|error| size_of_val(error) + error.message.len())).sum()
    }

    /// Builds the result for a body that failed as a whole. In a replay of some items, only those items get the error.
    pub(crate) fn failed(delivery: &Delivery, error: ConnectorError) -> Self {
        if delivery.items.is_empty() {
            return Self { errors: vec![error], ..Self::default() };
        }
        let errors = delivery.items.iter().map(|item| ConnectorError { item: Some(*item), ..error.clone() }).collect();
        Self { item_count: delivery.item_count, events: Vec::new(), errors }
    }
}

/// Where a connector puts its items. An error from any method must end the conversion.
pub struct Items<'d> {
    delivery: &'d Delivery,
    /// The sorted positions of the items being replayed. Empty means all items.
    selected: Vec<u32>,
    /// Whether a filter wrote the body, so that `null` stands for an item to skip.
    filtered: bool,
    ids: IdFormat,
    spent_bytes: usize,
    done: Conversion,
}

impl<'d> Items<'d> {
    pub(crate) fn new(delivery: &'d Delivery, filtered: bool, ids: IdFormat) -> Self {
        let mut selected = delivery.items.clone();
        selected.sort_unstable();
        Self { delivery, selected, filtered, ids, spent_bytes: 0, done: Conversion::default() }
    }

    /// Adds the event of a body that is not a batch. If it is invalid, the whole body is.
    pub fn only(&mut self, item: Item<'_>) -> Result<(), ConnectorError> {
        if self.is_next_selected() {
            let converted = self.build(item)?;
            self.keep(converted);
        }
        self.advance()
    }

    /// Adds each element of the JSON array in `text` as an item that succeeds or fails independently.
    pub fn many<'a>(
        &mut self,
        text: &'a str,
        mut convert: impl FnMut(Object<'a>) -> Result<Item<'a>, ConnectorError>,
    ) -> Result<(), ConnectorError> {
        Json::each_element(text, |element| {
            if !self.is_next_selected() || (self.filtered && element.kind() == Kind::Null) {
                return self.advance();
            }
            match element.object("").and_then(&mut convert).and_then(|item| self.build(item)) {
                Ok(converted) => {
                    self.keep(converted);
                    self.advance()
                }
                Err(error) => self.fail_next(error),
            }
        })
    }

    /// `many` for an array, `only` for an object.
    pub fn one_or_many<'a>(
        &mut self,
        text: &'a str,
        mut convert: impl FnMut(Object<'a>) -> Result<Item<'a>, ConnectorError>,
    ) -> Result<(), ConnectorError> {
        if is_array(text) { self.many(text, convert) } else { self.only(convert(Object::parse(text)?)?) }
    }

    /// Fails if `bytes` more output would exceed the delivery's limit, so that a connector can stop early.
    pub fn check_room(&self, bytes: usize) -> Result<(), ConnectorError> {
        let max_bytes = max_total_bytes(self.delivery);
        if self.spent_bytes.saturating_add(bytes) > max_bytes { Err(too_many_bytes(max_bytes)) } else { Ok(()) }
    }

    /// Records an error for the next item only. If the delivery is over a limit, this returns an error too, so that the
    /// whole conversion ends.
    pub(crate) fn fail_next(&mut self, error: ConnectorError) -> Result<(), ConnectorError> {
        if self.is_next_selected() {
            self.spent_bytes += error.encoded_len();
            self.done.errors.push(ConnectorError { item: Some(self.done.item_count), ..error });
        }
        self.advance()
    }

    /// Moves on to the next position.
    pub(crate) fn advance(&mut self) -> Result<(), ConnectorError> {
        self.done.item_count += 1;
        if self.done.item_count > MAX_ITEMS { Err(too_many_items()) } else { self.check_room(0) }
    }

    pub(crate) fn finish(self) -> Result<Conversion, ConnectorError> {
        let (before, now) = (self.delivery.item_count, self.done.item_count);
        if self.selected.is_empty() || before == now {
            return Ok(self.done);
        }
        let message = format!(
            "the filter changed the number of items from {before} to {now}, so the dead ones cannot be told from \
             the stored ones: output null to skip an item"
        );
        Err(ConnectorError::new(Reason::FilterError, "", message))
    }

    fn is_next_selected(&self) -> bool {
        self.selected.is_empty() || self.selected.binary_search(&self.done.item_count).is_ok()
    }

    fn keep(&mut self, converted: ConvertedEvent) {
        self.spent_bytes += converted.event.encoded_len();
        // Most deliveries give one event, and `push` alone would make room for four.
        self.done.events.reserve_exact(usize::from(self.done.events.is_empty()));
        self.done.events.push(converted);
    }

    fn build(
        &self,
        Item { mut draft, mut id, sources, reserved_names, mut former }: Item<'_>,
    ) -> Result<ConvertedEvent, ConnectorError> {
        let (delivery, item) = (self.delivery, self.done.item_count);
        let Delivery { app_id: app, ref channel, received_at, revision, .. } = *delivery;
        let envelope = Envelope { app, channel, received_at, revision };
        // During an upgrade, old and new converters have to agree on the id.
        if let Some(former) = former.take_if(|_| self.ids == IdFormat::Format1) {
            (draft.entity_type, draft.entity_id, draft.time, id) =
                (former.entity_type, former.entity_id, former.time, former.id);
        }
        match reserved_names {
            ReservedNames::Escape => draft.escape_reserved_names(),
            ReservedNames::EscapeInProperties => draft.escape_reserved_properties(),
            ReservedNames::Refuse => {}
        }
        let valid = draft.validate(&delivery.allowed_events).map_err(|error| sources.blame(error))?;
        let Identified { id, mut former_ids, is_unique } = self.ids.identify(delivery, item, &valid, envelope, id);
        former_ids.extend(
            former
                .and_then(|former| self.ids.former_id(delivery, &former))
                .filter(|former| EventId::from(*former) != id),
        );
        let event = Event {
            origin: Some(Origin {
                receipt: delivery.receipt.clone(),
                connector: delivery.connector.clone(),
                filter_hash: delivery.filter_hash.clone(),
                key_id: delivery.key_id.clone(),
                verified: delivery.verified,
            }),
            generation: delivery.generation,
            replayed_at: delivery.replayed_at,
            has_unique_id: is_unique,
            former_ids: former_ids.iter().map(|id| id.as_bytes().to_vec().into()).collect(),
            ..valid.into_event(envelope, &id, max_derived_bytes(delivery.body.len()))?
        };
        Ok(ConvertedEvent { item, id, event })
    }
}

pub fn is_array(json: &str) -> bool {
    json.trim_ascii_start().starts_with('[')
}
