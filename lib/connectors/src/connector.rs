//! What a connector implements. It is a pure function: no network, clock or randomness, so that a replay gives the
//! same events with the same ids.

use std::borrow::Cow;

use hookmill_model::EventTime;
use hookmill_model::json::{Json, Kind, Object};
use hookmill_proto::{ConnectorError, Headers, Reason, quote};

use crate::body::Input;
use crate::item::Item;
use crate::items::Items;

/// Turns a delivery into any number of items.
pub trait Connector: Sync {
    /// Adding no item means that the delivery was understood and has nothing to store. An error fails the whole input.
    fn convert(&self, input: &Input<'_>, items: &mut Items<'_>) -> Result<(), ConnectorError>;

    /// Whether each line of a JSON Lines body can be converted on its own. It must be false if the id comes from a
    /// header, which all lines would share.
    fn takes_lines(&self) -> bool {
        false
    }
}

/// One JSON object in, one event out. The body may also be an array of such objects, each of which is an item.
pub trait JsonConnector: Sync {
    fn convert<'a>(&self, payload: Object<'a>, headers: Headers<'a>) -> Result<Item<'a>, ConnectorError>;
}

/// One form in, as a nested object of text, and one event out.
pub trait FormConnector: Sync {
    fn convert<'a>(&self, form: Object<'a>, headers: Headers<'a>) -> Result<Item<'a>, ConnectorError>;
}

/// Makes a `Connector` of a `JsonConnector`.
pub struct FromJson<Inner>(pub Inner);

impl<Inner: JsonConnector> Connector for FromJson<Inner> {
    fn convert(&self, input: &Input<'_>, items: &mut Items<'_>) -> Result<(), ConnectorError> {
        items.one_or_many(&input.json()?, |payload| self.0.convert(payload, input.headers))
    }

    fn takes_lines(&self) -> bool {
        true
    }
}

/// Makes a `Connector` of a `FormConnector`.
pub struct FromForm<Inner>(pub Inner);

impl<Inner: FormConnector> Connector for FromForm<Inner> {
    fn convert(&self, input: &Input<'_>, items: &mut Items<'_>) -> Result<(), ConnectorError> {
        let form = input.form()?;
        items.only(self.0.convert(Object::parse(&form)?, input.headers)?)
    }
}

/// The text or number at a dotted path. Anything else, and empty text, is `None`: a provider's optional parts change
/// shape between event types, and that must not cost the event.
pub fn find_text<'a>(object: &Object<'a>, path: &str) -> Option<Cow<'a, str>> {
    match path.split_once('.') {
        Some((name, rest)) => {
            plain_text(&rest.split('.').try_fold(object.get(name)?.clone(), |value, name| value.member(name))?)
        }
        None => object.get(path).and_then(plain_text),
    }
}

pub fn find_object<'a>(object: &Object<'a>, name: &str) -> Option<Object<'a>> {
    object.get(name).filter(|value| value.kind() == Kind::Object)?.object(name).ok()
}

/// Returns the id in a member that is either the id itself or an object with an `id`.
pub fn find_id<'a>(object: &Object<'a>, name: &str) -> Option<Cow<'a, str>> {
    find_text(object, name).or_else(|| plain_text(&object.get(name)?.member("id")?))
}

fn plain_text<'a>(value: &Json<'a>) -> Option<Cow<'a, str>> {
    matches!(value.kind(), Kind::String | Kind::Number).then(|| value.text("").ok())?.filter(|text| !text.is_empty())
}

/// A time that the provider documents as Unix seconds. Other spellings are read too.
pub fn unix_time(object: &Object<'_>, path: &str) -> Result<Option<EventTime>, ConnectorError> {
    match object.text(path)?.and_then(|text| EventTime::from_unix_seconds(&text)) {
        Some(time) => Ok(Some(time)),
        None => object.time(path),
    }
}

pub fn parse_time(field: &str, text: &str) -> Result<EventTime, ConnectorError> {
    text.parse().map_err(|problem| ConnectorError::invalid(field, problem))
}

/// A header that is there and not empty.
pub fn find_header<'a>(headers: Headers<'a>, name: &str) -> Option<&'a str> {
    headers.get(name).filter(|value| !value.is_empty())
}

pub fn missing_header(name: &str) -> ConnectorError {
    ConnectorError::new(Reason::MissingField, name, format!("the header `{name}` is required, but it is missing"))
        .in_header()
}

/// `known` lists the values of `type` that the connector takes.
pub fn unknown_type(found: &str, known: &str) -> ConnectorError {
    ConnectorError::new(Reason::UnknownType, "type", format!("`type` is {}, expected {known}", quote(found)))
}
