//! Building an OpenAPI description, whose schemas come from the types that are sent.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use crate::Message;

pub struct Description {
    document: Value,
    schemas: SchemaGenerator,
}

impl Description {
    pub fn new(title: &str, about: &str, security_schemes: Value) -> Self {
        let security =
            Value::from_iter(security_schemes.as_object().into_iter().flatten().map(|(name, _)| json!({ name: [] })));
        let text = |description| json!({ "description": description, "schema": { "type": "string" } });
        let document = json!({
            "openapi": "3.1.0",
            "info": { "title": title, "version": "1", "description": about, "license": { "name": "Apache-2.0", "identifier": "Apache-2.0" } },
            "security": security,
            "paths": {},
            "components": {
                "securitySchemes": security_schemes,
                "headers": {
                    "Hookmill-Stale": text("`true` if the wait for the pipeline ran out, so that recent writes may be missing."),
                    "Link": text("The next page, as `rel=\"next\"`, if there is one. The URL has no key."),
                    "Retry-After": { "description": "In seconds.", "required": true, "schema": { "type": "integer" } },
                },
            },
        });
        let settings = SchemaSettings::draft2020_12().with(|settings| {
            (settings.definitions_path, settings.meta_schema) = ("/components/schemas".into(), None);
        });
        Self { document, schemas: settings.into_generator() }
    }

    pub fn schemas(&mut self) -> &mut SchemaGenerator {
        &mut self.schemas
    }

    pub fn operation(&mut self, method: &str, path: &str, id: &str, summary: &str) -> Operation<'_> {
        let spec = &mut self.document["paths"][path][method.to_ascii_lowercase()];
        *spec = json!({ "operationId": id, "summary": summary, "parameters": [], "responses": {} });
        Operation { spec, schemas: &mut self.schemas }
    }

    pub fn finish(mut self) -> String {
        self.document["components"]["schemas"] = self.schemas.take_definitions(true).into();
        self.document.to_string()
    }
}

#[derive(Clone, Copy)]
pub struct Parameter {
    pub name: &'static str,
    pub meaning: &'static str,
    pub schema: fn(&mut SchemaGenerator) -> Schema,
    /// An example value as JSON, or empty if there is none.
    pub example: &'static str,
}

impl Parameter {
    pub const CHANNEL: Self =
        Self::of::<String>("channel", "By default the key's own channel, or else the app's default one.", "");

    pub const fn of<T: JsonSchema>(name: &'static str, meaning: &'static str, example: &'static str) -> Self {
        Self { name, meaning, schema: SchemaGenerator::subschema_for::<T>, example }
    }
}

pub struct Operation<'a> {
    spec: &'a mut Value,
    schemas: &'a mut SchemaGenerator,
}

impl Operation<'_> {
    /// Sets any other member of OpenAPI's Operation Object.
    pub fn with(&mut self, member: &str, value: impl Into<Value>) -> &mut Self {
        self.spec[member] = value.into();
        self
    }

    pub fn parameter(&mut self, parameter: Value) -> &mut Self {
        self.spec["parameters"].as_array_mut().expect("made as an array").push(parameter);
        self
    }

    pub fn in_path(&mut self, name: &str, meaning: &str) -> &mut Self {
        self.parameter(json!({ "name": name, "in": "path", "required": true, "description": meaning, "schema": { "type": "string" } }))
    }

    pub fn in_query(&mut self, parameters: &[Parameter]) -> &mut Self {
        for Parameter { name, meaning, schema, example } in parameters {
            let mut parameter =
                json!({ "name": name, "in": "query", "description": meaning, "schema": schema(self.schemas) });
            if let Ok(example) = example.parse::<Value>() {
                parameter["example"] = example;
            }
            self.parameter(parameter);
        }
        self
    }

    pub fn takes<T: JsonSchema>(&mut self, example: Value) -> &mut Self {
        let schema = self.schemas.subschema_for::<T>();
        self.with(
            "requestBody",
            json!({ "required": true, "content": { "application/json": { "schema": schema, "example": example } } }),
        )
    }

    /// Adds a response. `schema` is None for a body that need not be JSON.
    pub fn answers_with(&mut self, status: u16, meaning: &str, schema: Option<Schema>, headers: &[&str]) -> &mut Self {
        let content = schema.map_or(json!({ "*/*": {} }), |schema| json!({ "application/json": { "schema": schema } }));
        let headers = Value::from_iter(
            headers.iter().map(|name| (*name, json!({ "$ref": format!("#/components/headers/{name}") }))),
        );
        self.spec["responses"][status.to_string()] =
            json!({ "description": meaning, "headers": headers, "content": content });
        self
    }

    pub fn answers<T: JsonSchema>(&mut self, status: u16, meaning: &str, headers: &[&str]) -> &mut Self {
        let schema = self.schemas.subschema_for::<T>();
        self.answers_with(status, meaning, Some(schema), headers)
    }

    /// Adds the public port's standard error responses for these statuses.
    pub fn refuses(&mut self, statuses: &[u16]) -> &mut Self {
        let refusals: [(u16, &str, &[&str]); 10] = [
            (400, "The body or a parameter is invalid.", &[]),
            (401, "The key, the channel or the signature is missing or wrong.", &[]),
            (403, "The key may not do this.", &[]),
            (404, "There is no such event, delivery or connector.", &["Hookmill-Stale"]),
            (405, "The connector takes no data in a GET's query.", &[]),
            (408, "The body did not arrive in time.", &[]),
            (413, "The body is past `--max-body`, counted after inflating.", &[]),
            (415, "The body's `Content-Encoding` is unknown, or the body is damaged.", &[]),
            (429, "The app is past its rate limit.", &["Retry-After"]),
            (503, "The gateway is at a limit, or cannot reach a back end. Send the request again.", &["Retry-After"]),
        ];
        for (status, meaning, headers) in refusals.into_iter().filter(|(status, ..)| statuses.contains(status)) {
            self.answers::<Message<'_>>(status, meaning, headers);
        }
        self
    }
}
