//! A request's fields, as its schema tells them: for reading a query or a form, and for drawing one.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Text,
    LongText,
    Secret,
    Number,
    Flag,
    List,
    Object,
}

#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    pub kind: Kind,
    pub is_required: bool,
    pub schema: Value,
}

/// The description and fields of a request, taken from its type's schema.
#[derive(Clone, Debug)]
pub struct Form {
    pub summary: String,
    pub fields: Vec<Field>,
}

impl Field {
    pub fn meaning(&self) -> &str {
        self.schema["description"].as_str().unwrap_or_default()
    }

    /// Returns the allowed values if the field is an enum, and otherwise nothing.
    pub fn choices(&self) -> Vec<&str> {
        self.schema["enum"].as_array().into_iter().flatten().filter_map(Value::as_str).collect()
    }

    fn kind_of(schema: &Value) -> Kind {
        match (schema["type"].as_str().or(schema["type"][0].as_str()), schema["format"].as_str()) {
            (Some("integer" | "number"), _) => Kind::Number,
            (Some("boolean"), _) => Kind::Flag,
            (Some("array"), _) => Kind::List,
            (Some("object"), _) => Kind::Object,
            (_, Some("password")) => Kind::Secret,
            (_, Some("multiline")) => Kind::LongText,
            _ => Kind::Text,
        }
    }
}

impl Form {
    pub fn of<Request: JsonSchema>() -> Self {
        let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
        let schema = settings.into_generator().into_root_schema_for::<Request>().to_value();
        let field = |(name, field): (&String, &Value)| Field {
            name: name.clone(),
            kind: Field::kind_of(field),
            is_required: schema["required"]
                .as_array()
                .is_some_and(|names| names.iter().any(|required| required == name)),
            schema: field.clone(),
        };
        let summary = schema["description"].as_str().unwrap_or_default().replace('\n', " ");
        Self { summary, fields: schema["properties"].as_object().into_iter().flatten().map(field).collect() }
    }

    pub fn field(&self, name: &str) -> Result<&Field> {
        self.fields.iter().find(|field| field.name == name).ok_or_else(|| {
            let names = Vec::from_iter(self.fields.iter().map(|field| &*field.name));
            Error::invalid(format!(
                "there is no field {}; this request has: {}",
                hookmill_proto::quote(name),
                names.join(", ")
            ))
        })
    }

    /// Adds fields that came as text. A list's field may repeat.
    pub fn add_text(&self, request: &mut Map<String, Value>, name: &str, text: &str) -> Result<()> {
        let json = |expected| text.parse::<Value>().map_err(|_| Error::in_field(name, format!("expected {expected}")));
        let value = match self.field(name)?.kind {
            Kind::Text | Kind::LongText | Kind::Secret => text.into(),
            Kind::Number => json("a whole number")?,
            Kind::Flag => json("true or false")?,
            Kind::Object => json("a JSON object")?,
            Kind::List => {
                let earlier = request.get_mut(name).and_then(Value::as_array_mut).map(std::mem::take);
                earlier.into_iter().flatten().chain([text.into()]).collect()
            }
        };
        request.insert(name.into(), value);
        Ok(())
    }

    /// An unknown field is refused, since passing over a misspelt condition would widen a selection.
    pub fn decode<Request: DeserializeOwned>(&self, request: Map<String, Value>) -> Result<Request> {
        request.keys().try_for_each(|name| self.field(name).map(|_| ()))?;
        if let Some(missing) = self.fields.iter().find(|field| field.is_required && !request.contains_key(&field.name))
        {
            return Err(Error::in_field(&missing.name, "it is required"));
        }
        let request = Value::Object(request);
        serde_path_to_error::deserialize(&request).map_err(|error| {
            // Serde reports no path inside a flattened struct. Its fields are all optional, so the faulty one is found
            // by removing each in turn.
            let is_at_fault = |field: &&Field| {
                let mut rest = request.clone();
                rest.as_object_mut().and_then(|fields| fields.remove(&field.name));
                !field.is_required
                    && Request::deserialize(rest)
                        .err()
                        .is_none_or(|other| other.to_string() != error.inner().to_string())
            };
            let field = error
                .path()
                .iter()
                .next()
                .map(ToString::to_string)
                .or_else(|| Some(self.fields.iter().find(is_at_fault)?.name.clone()));
            Error { field, ..Error::invalid(error.inner()) }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keys::CreateKey;

    fn read(pairs: &[(&str, &str)]) -> Result<CreateKey> {
        let (form, mut request) = (Form::of::<CreateKey>(), Map::new());
        pairs.iter().try_for_each(|(name, text)| form.add_text(&mut request, name, text))?;
        form.decode(request)
    }

    #[test]
    fn text_becomes_what_the_schema_says_and_a_fault_names_its_field() {
        let key = read(&[("app", "7"), ("events", "a"), ("events", "b"), ("readOnly", "true")]).unwrap();
        assert_eq!((&*key.app, key.events.join("+"), key.read_only), ("7", "a+b".into(), true));
        let field_at_fault = |pairs| read(pairs).err().unwrap().field;
        assert_eq!(field_at_fault(&[("app", "7"), ("readOnly", "1")]).as_deref(), Some("readOnly"));
        assert_eq!(field_at_fault(&[]).as_deref(), Some("app"));
        assert!(read(&[("app", "7"), ("readonly", "true")]).err().unwrap().message.contains("readOnly"));
    }
}
