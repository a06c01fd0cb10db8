//! The OpenAPI description of these routes.

use hookmill_http::openapi::{Description, Parameter};
use hookmill_http::{Created, Message};
use hookmill_model::{EventJson, NewEventJson};
use serde_json::{Value, json};

use crate::receipts::Delivery;
use crate::stats::Stats;
use crate::writes::BatchResult;

const FRESH: Parameter = Parameter::of::<bool>("fresh", "`false` skips the wait for earlier writes.", "false");
const ORIGIN: Parameter = Parameter::of::<bool>("origin", "Adds to each event where it came from.", "true");

pub const EVENTS_PARAMETERS: [Parameter; 13] = [
    Parameter::CHANNEL,
    FRESH,
    ORIGIN,
    Parameter::of::<String>("startTime", "The earliest `eventTime`, included.", r#""2025-01-01T00:00:00Z""#),
    Parameter::of::<String>("untilTime", "The end, not included.", r#""2025-01-02T00:00:00Z""#),
    Parameter::of::<String>("entityType", "With `entityId`, it uses the entity's index.", r#""user""#),
    Parameter::of::<String>("entityId", "With `entityType`, it uses the entity's index.", r#""ana""#),
    Parameter::of::<Vec<String>>("event", "Any of these names.", r#"["buy"]"#),
    Parameter::of::<String>("targetEntityType", "Only targets of this type.", r#""item""#),
    Parameter::of::<String>("targetEntityId", "Only targets with this id.", r#""i1""#),
    Parameter::of::<i64>("limit", "20 unless given; -1 streams every match.", "5"),
    Parameter::of::<bool>("reversed", "Newest first.", "true"),
    Parameter::of::<String>("cursor", "From the `Link` header of the page before.", ""),
];

pub const FEED_PARAMETERS: [Parameter; 5] = [
    Parameter::CHANNEL,
    FRESH,
    Parameter::of::<String>(
        "cursor",
        "From the answer before, or `now`. Without it the feed begins at the start.",
        r#""now""#,
    ),
    Parameter::of::<u32>("limit", "1,000 unless given, and at most 10,000.", "5"),
    Parameter::of::<u32>("wait", "The most seconds to hold an empty answer, up to 55.", "0"),
];
const STALE: &[&str] = &["Hookmill-Stale"];
const READ_REFUSALS: &[u16] = &[400, 401, 403, 404, 503];
const WRITE_REFUSALS: &[u16] = &[400, 401, 403, 408, 413, 415, 429, 503];

/// Starts the public port's OpenAPI description, with no routes yet.
pub fn new_description() -> Description {
    let about = "Webhooks, their receipts, and Apache PredictionIO's Event API. A 2xx for a write means that it is durable. \
             Every GET also takes HEAD.";
    Description::new(
        "Hookmill",
        about,
        json!({
            "accessKey": { "type": "apiKey", "in": "query", "name": "accessKey" },
            "basic": { "type": "http", "scheme": "basic", "description": "The key is the user name." },
            "bearer": { "type": "http", "scheme": "bearer" },
        }),
    )
}

pub fn describe(api: &mut Description) {
    for (path, id, summary) in [
        ("/", "getStatus", "Check that the gateway answers"),
        ("/openapi.json", "getDescription", "Get this description"),
    ] {
        api.operation("GET", path, id, summary)
            .with("security", json!([]))
            .answers::<Value>(200, "The answer.", &[])
            .refuses(&[503]);
    }
    describe_writes(api);
    describe_reads(api);
}

fn describe_writes(api: &mut Description) {
    let example = json!({
        "event": "buy", "entityType": "user", "entityId": "ana", "targetEntityType": "item", "targetEntityId": "i1",
        "properties": { "price": 19.5 }, "eventTime": "2025-01-01T10:00:00.000+01:00",
    });
    api.operation("POST", "/events.json", "createEvent", "Write an event")
        .with("description", "An `eventId` that was written before replaces that event, also after a deletion.")
        .in_query(&[Parameter::CHANNEL])
        .takes::<NewEventJson>(example.clone())
        .answers::<Created<'_>>(201, "The event is durable.", &[])
        .refuses(WRITE_REFUSALS);
    api.operation("POST", "/batch/events.json", "createEvents", "Write up to 50 events")
        .in_query(&[Parameter::CHANNEL])
        .takes::<Vec<NewEventJson>>(json!([example, { "event": "$view", "entityType": "user", "entityId": 7 }]))
        .answers::<Vec<BatchResult<'_>>>(200, "One result for each item, in order.", &[])
        .refuses(WRITE_REFUSALS);
    api.operation("DELETE", "/events/{id}.json", "deleteEvent", "Delete an event, or every event of a delivery")
        .with("description", "While the pipeline is behind, finding nothing gives 503 in place of 404.")
        .in_path("id", "An event's id, or a receipt.")
        .in_query(&[Parameter::CHANNEL, FRESH])
        .answers::<Message<'_>>(200, "`Found`: the deletion is durable.", STALE)
        .refuses(READ_REFUSALS);
}

fn describe_reads(api: &mut Description) {
    api.operation("GET", "/feed.json", "readFeed", "Read every change to events, in stored order")
        .in_query(&FEED_PARAMETERS)
        .answers::<crate::feed::Changes>(200, "The next changes, perhaps none.", STALE)
        .refuses(&[400, 401, 403, 503]);
    api.operation("GET", "/events.json", "listEvents", "Query events")
        .with("description", "No match gives 404.")
        .in_query(&EVENTS_PARAMETERS)
        .answers::<Vec<EventJson>>(200, "The events, by `eventTime`.", &["Link", "Hookmill-Stale"])
        .refuses(READ_REFUSALS);
    api.operation("GET", "/events/{id}.json", "getEvent", "Get an event, or the first event of a delivery")
        .in_path("id", "An event's id, or a receipt.")
        .in_query(&[Parameter::CHANNEL, FRESH, ORIGIN])
        .answers::<EventJson>(200, "The event.", STALE)
        .refuses(READ_REFUSALS);
    api.operation("GET", "/deliveries/{receipt}.json", "getDelivery", "Get what became of a delivery")
        .in_path("receipt", "The `eventId` that a webhook was answered with.")
        .in_query(&[FRESH])
        .answers::<Delivery<'_>>(200, "Its outcome, or `pending` until that is stored.", STALE)
        .refuses(READ_REFUSALS);
    api.operation("GET", "/stats.json", "getStats", "Get the app's counts, over all of its channels")
        .in_query(&[FRESH])
        .answers::<Stats>(200, "The counts.", STALE)
        .refuses(&[400, 401, 403, 503]);
}
