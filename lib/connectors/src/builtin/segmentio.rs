//! Segment, in today's camelCase and in the snake_case that PredictionIO read, to PredictionIO's event shape.

use std::collections::HashSet;

use hookmill_model::Draft;
use hookmill_model::json::{Json, Kind, Object};
use hookmill_proto::{ConnectorError, Reason};

use crate::body::Input;
use crate::connector::{Connector, find_object, unknown_type};
use crate::item::{FormerMapping, Item, SenderId, Sources};
use crate::items::{Items, is_array};

pub struct Segment;

/// A field in both of its spellings.
type Spellings = [&'static str; 2];

const USER_ID: Spellings = ["userId", "user_id"];
const ANONYMOUS_ID: Spellings = ["anonymousId", "anonymous_id"];
const MESSAGE_ID: Spellings = ["messageId", "message_id"];
const ORIGINAL_TIMESTAMP: Spellings = ["originalTimestamp", "original_timestamp"];
const GROUP_ID: Spellings = ["groupId", "group_id"];
const PREVIOUS_ID: Spellings = ["previousId", "previous_id"];

impl Connector for Segment {
    fn convert(&self, input: &Input<'_>, items: &mut Items<'_>) -> Result<(), ConnectorError> {
        let text = input.json()?;
        // Routes such as `/v1/track` give the call's type, so the body may omit it.
        let default_type = input.query.split('&').find_map(|field| field.strip_prefix("type="));
        if is_array(&text) {
            return items.many(&text, |call| convert_call(&call, None, default_type));
        }
        let body = Object::parse(&text)?;
        let Some(batch) = body.get("batch").filter(|_| body.get("type").is_none()) else {
            return items.only(convert_call(&body, None, default_type)?);
        };
        if batch.kind() != Kind::Array {
            return Err(batch.mismatch("batch", Kind::Array));
        }
        let shared = find_object(&body, "context").filter(|context| !context.is_empty());
        if let Some(context) = &shared {
            // The context is copied into every call, even one that then fails, so the total size is checked first.
            let (copy_bytes, mut total_bytes) = (context.to_bytes().len(), 0);
            Json::each_element(batch.as_str(), |_| {
                total_bytes += copy_bytes;
                items.check_room(total_bytes)
            })?;
        }
        items.many(batch.as_str(), |call| convert_call(&call, shared.as_ref(), default_type))
    }

    fn takes_lines(&self) -> bool {
        true
    }
}

/// The key that an SDK puts in its body.
pub fn segment_write_key(body: &[u8]) -> Option<String> {
    Some(Object::parse(&Input::new("", body).json().ok()?).ok()?.text("writeKey").ok()??.into_owned())
}

fn convert_call<'a>(
    call: &Object<'a>,
    shared_context: Option<&Object<'_>>,
    default_type: Option<&'a str>,
) -> Result<Item<'a>, ConnectorError> {
    let kind = match default_type.filter(|_| call.get("type").is_none()) {
        Some(kind) => kind.into(),
        None => call.required_text("type")?,
    };
    let (required, optional): (Option<Spellings>, &[&'static str]) = match &*kind {
        "track" => (Some(["event"; 2]), &["properties"]),
        "page" | "screen" => (None, &["name", "category", "properties"]),
        "identify" => (None, &["traits"]),
        "group" => (Some(GROUP_ID), &["traits"]),
        "alias" => (Some(PREVIOUS_ID), &[]),
        "delete" => (None, &[]),
        other => return Err(unknown_type(other, "identify, track, page, screen, group, alias or delete")),
    };
    let (user_field, user) =
        first_filled(call, USER_ID).or_else(|| first_filled(call, ANONYMOUS_ID)).ok_or_else(|| {
            ConnectorError::new(
                Reason::MissingField,
                "userId",
                "`userId` or `anonymousId` is required, but both are missing",
            )
        })?;
    let mut properties = Object::default();
    if let Some(spellings @ [camel_case, snake_case]) = required {
        let (field, value) = first_filled(call, spellings).ok_or_else(|| ConnectorError::missing(camel_case))?;
        properties
            .push(snake_case, if value.kind() == Kind::String { value.clone() } else { Json::of(&value.text(field)?) });
    }
    for name in optional {
        if let Some(value) = call.get(name) {
            properties.push(*name, value.clone());
        }
    }
    if let Some((_, id)) = first_filled(call, ANONYMOUS_ID).filter(|_| USER_ID.contains(&user_field)) {
        properties.push(ANONYMOUS_ID[1], id.clone());
    }
    if let Some(context) = context(call, shared_context) {
        properties.push("context", context);
    }
    let mut draft = Draft {
        event: kind,
        entity_type: "user".into(),
        entity_id: user.text(user_field)?,
        properties,
        time: call.time("timestamp")?,
        ..Draft::default()
    };
    let id = first_filled(call, MESSAGE_ID).map(|(field, id)| id.text(field)).transpose()?;
    // Segment recomputes `timestamp` from `originalTimestamp` at each attempt, so only the latter is constant. An
    // unreadable one must not fail the event.
    let original_time = first_filled(call, ORIGINAL_TIMESTAMP).and_then(|(field, time)| time.time(field).ok());
    let former = (draft.time.is_none() && original_time.is_some())
        .then(|| FormerMapping::of(&draft, SenderId::stable(id.clone())));
    draft.time = draft.time.or(original_time);
    Ok(Item {
        former,
        id: match (id, original_time.or(draft.time)) {
            (Some(id), Some(time)) => SenderId::Timed(id, time),
            (id, _) => SenderId::unstable(id),
        },
        draft,
        sources: Sources { event: "type", entity_id: user_field, ..Sources::EVENT },
        ..Item::default()
    })
}

/// Segment's libraries send an unknown id as `null` or as empty text.
fn first_filled<'c, 'a>(call: &'c Object<'a>, spellings: Spellings) -> Option<(&'static str, &'c Json<'a>)> {
    spellings.into_iter().find_map(|name| Some((name, call.get(name).filter(|value| value.as_str() != r#""""#)?)))
}

/// The call's own context, with the members of the batch's that it lacks.
fn context<'a>(call: &Object<'a>, shared: Option<&Object<'_>>) -> Option<Json<'a>> {
    let Some(shared) = shared else { return call.get("context").cloned() };
    let Some(own) = find_object(call, "context") else {
        return Some(call.get("context").cloned().unwrap_or_else(|| shared.into()));
    };
    let own_names: HashSet<&str> = own.iter().map(|(name, _)| name).collect();
    let members = shared.iter().filter(|(name, _)| !own_names.contains(name)).chain(own.iter());
    Some((&members.map(|(name, value)| (name.into(), value.clone())).collect::<Object<'_>>()).into())
}
