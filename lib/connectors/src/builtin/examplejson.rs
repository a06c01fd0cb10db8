//! PredictionIO's example of a JSON connector: a user's action, alone or on an item.

use hookmill_model::Draft;
use hookmill_model::json::{Json, Kind, Object};
use hookmill_proto::{ConnectorError, Headers};

use crate::connector::{JsonConnector, unknown_type};
use crate::item::{Item, ReservedNames, SenderId, Sources};

pub struct ExampleJson;

impl JsonConnector for ExampleJson {
    fn convert<'a>(&self, payload: Object<'a>, _: Headers<'a>) -> Result<Item<'a>, ConnectorError> {
        action(&payload, |name, kind| payload.get(name).map(|value| typed(name, value, kind)).transpose())
    }
}

/// The type of one of the example's properties.
#[derive(Clone, Copy)]
pub enum Property {
    Context,
    Integer,
    Number,
    Boolean,
    Text,
}

/// Builds the event for both the JSON and the form example. `read` returns a property as its type, if it was sent.
pub fn action<'a>(
    payload: &Object<'a>,
    read: impl Fn(&str, Property) -> Result<Option<Json<'a>>, ConnectorError>,
) -> Result<Item<'a>, ConnectorError> {
    use Property::{Boolean, Context, Integer, Number, Text};
    let (on_item, required, others) = match &*payload.required_text("type")? {
        "userAction" => (false, "anotherProperty1", [("anotherProperty1", Integer), ("anotherProperty2", Text)]),
        "userActionItem" => (true, "context", [("anotherPropertyA", Number), ("anotherPropertyB", Boolean)]),
        other => return Err(unknown_type(other, "userAction or userActionItem")),
    };
    let mut draft = Draft {
        entity_type: "user".into(),
        entity_id: payload.required_text("userId")?,
        event: payload.required_text("event")?,
        target: if on_item { Some(("item".into(), payload.required_text("itemId")?)) } else { None },
        time: Some(payload.required("timestamp")?.time("timestamp")?),
        ..Draft::default()
    };
    for (name, kind) in [("context", Context)].into_iter().chain(others) {
        match read(name, kind)? {
            Some(value) => draft.properties.push(name, value),
            None if name == required => return Err(ConnectorError::missing(name)),
            None => {}
        }
    }
    Ok(Item {
        draft,
        id: SenderId::None,
        sources: Sources { entity_id: "userId", target_id: "itemId", ..Sources::EVENT },
        reserved_names: ReservedNames::Refuse,
        former: None,
    })
}

pub fn typed<'a>(field: &str, value: &Json<'a>, property: Property) -> Result<Json<'a>, ConnectorError> {
    match (property, value.kind()) {
        (Property::Context, Kind::Object) | (Property::Number, Kind::Number) | (Property::Boolean, Kind::Boolean) => {}
        (Property::Text, Kind::String) => {}
        (Property::Text, _) => return Ok(Json::of(&value.text(field)?)),
        (Property::Integer, Kind::Number) if is_whole(value.as_str()) => {}
        (Property::Integer, Kind::Number) => {
            return Err(ConnectorError::wrong_type(field, "an integer", value.as_str()));
        }
        (Property::Integer, found) => return Err(ConnectorError::wrong_type(field, "an integer", found.described())),
        (Property::Context, _) => return Err(value.mismatch(field, Kind::Object)),
        (Property::Number, _) => return Err(value.mismatch(field, Kind::Number)),
        (Property::Boolean, _) => return Err(value.mismatch(field, Kind::Boolean)),
    }
    Ok(value.clone())
}

/// Accepts integers written as `100.0` or `1e+21`, since some languages print every number that way.
fn is_whole(number: &str) -> bool {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (integer, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    // The places after the point that the digits need. Zeros at their end make it negative.
    let digits = [integer.trim_start_matches('-'), fraction].concat();
    let significant = digits.trim_end_matches('0');
    let decimals = fraction.len() as i64 - (digits.len() - significant.len()) as i64;
    significant.is_empty() || exponent.parse().is_ok_and(|exponent: i64| exponent >= decimals)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_number_may_be_written_in_any_way() {
        assert_eq!(["7", "-100.0", "1e+21", "1.5E1", "100e-2", "0e-9"].map(is_whole), [true; 6]);
        assert_eq!(["0.5", "1.25e1", "100e-3"].map(is_whole), [false; 3]);
    }
}
