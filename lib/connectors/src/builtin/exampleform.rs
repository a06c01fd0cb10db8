//! PredictionIO's example of a form connector: the JSON example's events, from text.

use hookmill_model::json::{Json, Kind, Object};
use hookmill_proto::{ConnectorError, Headers};

use super::examplejson::{Property, action, typed};
use crate::connector::FormConnector;
use crate::item::Item;

pub struct ExampleForm;

impl FormConnector for ExampleForm {
    fn convert<'a>(&self, form: Object<'a>, _: Headers<'a>) -> Result<Item<'a>, ConnectorError> {
        action(&form, |name, property| match property {
            Property::Context => context(&form),
            _ => read(&form, name, property),
        })
    }
}

fn context<'a>(form: &Object<'a>) -> Result<Option<Json<'a>>, ConnectorError> {
    let Some(sent) = form.object("context")? else { return Ok(None) };
    let all_required = form.required_text("type")? == "userActionItem";
    let mut context = Object::default();
    for (name, property) in [("ip", Property::Text), ("prop1", Property::Number), ("prop2", Property::Text)] {
        let path = format!("context.{name}");
        match read(&sent, &path, property)? {
            Some(value) => context.push(name, value),
            None if all_required => return Err(ConnectorError::missing(&path)),
            None => {}
        }
    }
    Ok(Some(Json::from(&context)))
}

/// Parses a form field as the property's type. A blank number or boolean counts as absent.
fn read<'a>(fields: &Object<'a>, path: &str, property: Property) -> Result<Option<Json<'a>>, ConnectorError> {
    let Some(value) = fields.get(path) else { return Ok(None) };
    let expected = match (property, value.kind()) {
        (Property::Integer, Kind::String) => "an integer",
        (Property::Number, Kind::String) => "a number",
        (Property::Boolean, Kind::String) => "true or false",
        _ => return typed(path, value, property).map(Some),
    };
    let text = value.text(path)?.trim().to_ascii_lowercase();
    if text.is_empty() {
        return Ok(None);
    }
    // JSON's own spelling is kept as written. Others, such as `+5`, `007` and `.5`, pass through Rust's numbers.
    let parsed = Json::parse(&text).ok().map(Json::into_owned);
    let parsed = parsed.or_else(|| text.parse::<i128>().ok().map(|integer| Json::of(&integer)));
    let parsed = parsed.or_else(|| text.parse::<f64>().ok().map(|number| Json::of(&number)));
    match parsed.and_then(|parsed| typed(path, &parsed, property).ok()) {
        Some(converted) => Ok(Some(converted)),
        None => Err(ConnectorError::wrong_type(path, expected, &value.quoted())),
    }
}
