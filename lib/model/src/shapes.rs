//! The JSON that users see of events and errors. For speed, events are written and read without these types, and tests
//! check them against these schemas.

use hookmill_proto::{ConnectorError, Reason};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Number, Value};

use crate::{EventTime, Receipt};

#[derive(JsonSchema)]
#[schemars(rename = "Event", rename_all = "camelCase", deny_unknown_fields)]
pub struct EventJson {
    pub event_id: String,
    pub event: String,
    pub entity_type: String,
    pub entity_id: String,
    pub target_entity_type: Option<String>,
    pub target_entity_id: Option<String>,
    pub pr_id: Option<String>,
    /// Numbers are as they were written, whatever their size.
    pub properties: Map<String, Value>,
    /// In milliseconds, with the offset that it came with.
    pub event_time: EventTime,
    /// The time of receipt.
    pub creation_time: EventTime,
    /// If it was asked for.
    pub origin: Option<OriginJson>,
}

/// Where an event came from. What does not apply, or was not recorded, is left out.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename = "Origin", rename_all = "camelCase", deny_unknown_fields)]
pub struct OriginJson {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipt: Option<Receipt>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connector: Option<String>,
    /// Of the connector's filter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_id: Option<String>,
    /// Whether the delivery's signature was checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verified: Option<bool>,
}

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
pub enum TextOrNumber {
    Text(String),
    Number(Number),
}

/// Names and ids take 1 to 8192 bytes, and a number is taken as its digits. Names that start with `$` or `pio_` are
/// reserved. Other members are ignored.
#[derive(JsonSchema)]
#[schemars(rename = "NewEvent", rename_all = "camelCase")]
pub struct NewEventJson {
    /// Of the reserved names, only `$set`, `$unset` and `$delete` exist.
    pub event: TextOrNumber,
    /// Of the reserved names, only `pio_pr` exists.
    pub entity_type: TextOrNumber,
    pub entity_id: TextOrNumber,
    /// Given with `targetEntityId`.
    pub target_entity_type: Option<TextOrNumber>,
    pub target_entity_id: Option<TextOrNumber>,
    /// No top-level name may be reserved.
    pub properties: Option<Map<String, Value>>,
    /// ISO 8601 with an offset, RFC 2822, or Unix time. By default the time of receipt.
    pub event_time: Option<TextOrNumber>,
    pub pr_id: Option<TextOrNumber>,
    /// Kept as the event's id.
    pub event_id: Option<TextOrNumber>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename = "ConnectorError", deny_unknown_fields)]
pub struct ErrorJson {
    #[schemars(extend("enum" = Vec::from_iter(Reason::all().map(Reason::name))))]
    pub reason: String,
    /// The field's path, or empty.
    pub field: String,
    pub message: String,
    /// The position in a batch, from 0. Absent if the whole body died.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub item: Option<u32>,
}

impl From<&ConnectorError> for ErrorJson {
    fn from(error: &ConnectorError) -> Self {
        Self {
            reason: error.reason().name().into(),
            field: error.field.clone(),
            message: error.message.clone(),
            item: error.item,
        }
    }
}
