//! Twilio's callbacks, as a form or as a GET, and its Event Streams, which are arrays of CloudEvents.

use std::borrow::Cow;

use hookmill_model::Draft;
use hookmill_model::json::Object;
use hookmill_proto::{ConnectorError, Headers, Reason};

use crate::body::Input;
use crate::connector::{Connector, find_header, find_object, find_text};
use crate::item::{FormerMapping, Item, SenderId, Sources};
use crate::items::Items;

pub struct Twilio;

/// What a callback can be about.
struct Subject {
    kind: &'static str,
    sid_field: &'static str,
    status_fields: &'static [&'static str],
}

const fn subject(kind: &'static str, sid_field: &'static str, status_fields: &'static [&'static str]) -> Subject {
    Subject { kind, sid_field, status_fields }
}

const MESSAGES_AND_CALLS: &[Subject] = &[
    subject("message", "MessageSid", &["MessageStatus", "SmsStatus"]),
    subject("message", "SmsSid", &["MessageStatus", "SmsStatus"]),
    subject("call", "CallSid", &["CallStatus"]),
];

/// A call's own callback may carry these SIDs too. One of them is the subject only if the callback has its status
/// field, or names no call or message.
const PARTS_OF_CALLS: &[Subject] = &[
    subject("transcription", "TranscriptionSid", &["TranscriptionStatus", "TranscriptionEvent"]),
    subject("recording", "RecordingSid", &["RecordingStatus"]),
    subject("conference", "ConferenceSid", &["StatusCallbackEvent"]),
    subject("queue", "QueueSid", &["QueueResult"]),
];

/// What tells apart two callbacks that have the same SID and status.
const PARTICULARS: [&str; 8] = [
    "SequenceNumber",
    "Digits",
    "SpeechResult",
    "DialCallSid",
    "RecordingSid",
    "RecordingStatus",
    "TranscriptionSid",
    "StatusCallbackEvent",
];

impl Connector for Twilio {
    fn convert(&self, input: &Input<'_>, items: &mut Items<'_>) -> Result<(), ConnectorError> {
        items.one_or_many(&input.form()?, |fields| match fields.get("specversion") {
            Some(_) => streamed_event(fields),
            None => callback(fields, input.headers),
        })
    }
}

struct Found<'a> {
    subject: &'static Subject,
    sid: Cow<'a, str>,
    status: Option<Cow<'a, str>>,
}

fn find<'a>(subjects: &'static [Subject], form: &Object<'a>) -> impl Iterator<Item = Found<'a>> {
    subjects.iter().filter_map(|subject| {
        let sid = find_text(form, subject.sid_field)?;
        Some(Found { subject, sid, status: subject.status_fields.iter().find_map(|field| find_text(form, field)) })
    })
}

fn callback<'a>(form: Object<'a>, headers: Headers<'a>) -> Result<Item<'a>, ConnectorError> {
    let whole = find(MESSAGES_AND_CALLS, &form).next();
    let part = find(PARTS_OF_CALLS, &form)
        .filter(|part| part.status.is_some() || whole.is_none())
        .min_by_key(|part| part.status.is_none());
    let Some(Found { subject, sid, status }) = part.as_ref().or(whole.as_ref()) else {
        let message = "`MessageSid` or `CallSid` is required, but both are missing";
        return Err(ConnectorError::new(Reason::MissingField, "MessageSid", message));
    };
    let (time, token) = (
        form.get("Timestamp").filter(|time| time.as_str() != r#""""#),
        find_header(headers, "i-twilio-idempotency-token").map(Cow::from),
    );
    let time = time.map(|time| time.time("Timestamp")).transpose()?;
    let id_of = |Found { sid, status, .. }: &Found<'a>| {
        SenderId::unstable(token.clone().or_else(|| Some(derived_id(&form, sid, status.as_ref()?).into())))
    };
    let call = whole.as_ref().filter(|_| part.is_some());
    let what_happened = status
        .as_deref()
        .map(|status| status.strip_prefix(subject.kind).and_then(|rest| rest.strip_prefix('-')).unwrap_or(status));
    Ok(Item {
        id: match &part {
            // No single field identifies these callbacks, but a retry repeats every field, so the whole form serves as
            // the id.
            Some(_) => {
                SenderId::unstable(token.clone().or_else(|| String::from_utf8(form.to_bytes()).ok().map(Cow::from)))
            }
            None => whole.as_ref().map(id_of).unwrap_or_default(),
        },
        former: call.map(|call| FormerMapping {
            entity_type: call.subject.kind.into(),
            entity_id: call.sid.clone(),
            time,
            id: id_of(call),
        }),
        draft: Draft {
            event: what_happened.map_or(subject.kind.into(), |status| [subject.kind, status].join(".").into()),
            entity_type: subject.kind.into(),
            entity_id: sid.clone(),
            target: call.map(|call| (call.subject.kind.into(), call.sid.clone())),
            time,
            properties: form,
            pr_id: None,
        },
        sources: Sources { event: subject.status_fields[0], entity_id: subject.sid_field, ..Sources::EVENT },
        ..Item::default()
    })
}

fn streamed_event(event: Object<'_>) -> Result<Item<'_>, ConnectorError> {
    let data = find_object(&event, "data").unwrap_or_default();
    let sid_of = |kind| find_text(&data, &format!("{kind}Sid")).or_else(|| find_text(&data, &format!("{kind}_sid")));
    let entity =
        ["message", "recording", "conference", "call"].into_iter().find_map(|kind| Some((kind, sid_of(kind)?)));
    let (entity_type, entity_id) = entity.unwrap_or(("system", "twilio".into()));
    Ok(Item {
        id: SenderId::unstable(event.text("id")?),
        draft: Draft {
            event: event.required_text("type")?,
            entity_type: entity_type.into(),
            entity_id,
            time: event.time("time")?,
            properties: event,
            ..Draft::default()
        },
        sources: Sources { event: "type", ..Sources::EVENT },
        ..Item::default()
    })
}

fn derived_id(form: &Object<'_>, sid: &str, status: &str) -> String {
    let particulars = PARTICULARS.into_iter().filter_map(|name| Some((name, find_text(form, name)?)));
    form_urlencoded::Serializer::new(String::new()).append_pair(sid, status).extend_pairs(particulars).finish()
}
