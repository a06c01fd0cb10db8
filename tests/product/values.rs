//! Values survive exactly, by every way in and out.

use crate::harness::*;

const EXACT: &str = concat!(
    r#"{"big":123456789012345678901234567890,"low":-9223372036854775809,"price":1.10,"tiny":1.0E-400,"#,
    r#""nul":"a\u0000b","scripts":"żółć 漢字 🦀 עברית","":{"empty":[{},[],""]},"quoted":"'\"\\"}"#
);
const OFFSET_TIME: &str = "2025-03-30T02:30:00.250+05:45";

#[test]
fn numbers_text_and_the_offset_survive_every_way_in_and_out() {
    let (app, name) = (shared().app(), unique("same"));
    shared().put_filter(&app, &name, ".");
    let event = format!(
        r#"{{"event":"e","entityType":"t","entityId":"i","eventTime":"{OFFSET_TIME}","properties":{{"x":{EXACT}}}}}"#
    );
    let call = format!(r#"{{"type":"page","userId":"i","timestamp":"{OFFSET_TIME}","properties":{EXACT}}}"#);
    app.post("/events.json").body(&*event).accepted();
    app.post("/batch/events.json").body(format!("[{event}]")).expect(200);
    app.post(&format!("/webhooks/{name}")).body(&*event).accepted();
    app.post("/webhooks/segmentio").body(call).accepted();
    app.run("import APP").stdin(&event).succeeds();

    let served = app.get("/events.json").expect(200).text;
    for output in [&served, app.run("export APP").succeeds().text()] {
        assert_eq!((output.matches(EXACT).count(), output.matches(OFFSET_TIME).count()), (5, 5), "{output}");
    }
}

#[test]
fn any_text_can_name_an_entity_and_finds_it_again() {
    let app = shared().app();
    let names = ["a\0b", "🦀", "é", "e\u{301}", "a b+c&d=e#f%20", "'; DROP TABLE events; --", " ana", "ana", "ANA"];
    let longest = "x".repeat(8192);
    for name in names.into_iter().chain([&*longest]) {
        app.write(&json!({"event": name, "entityType": name, "entityId": name}));
    }
    for name in names.into_iter().chain([&*longest]) {
        let found = app.query(&format!("entityType={0}&entityId={0}", escaped(name)));
        assert_eq!(column(&found, "event"), [name]);
        assert_eq!(app.stats().by_event[name], 1);
    }
}

#[test]
fn a_large_number_for_an_id_is_taken_as_its_digits() {
    let app = shared().app();
    let body = r#"{"event":"view","entityType":"user","entityId":98765432109876543210,"eventId":9007199254740993}"#;
    assert_eq!(app.post("/events.json").body(body).accepted(), "9007199254740993");
    assert_eq!(column(&app.events(), "entityId"), ["98765432109876543210"]);
}

#[test]
fn half_a_surrogate_pair_does_not_cost_its_event() {
    let app = shared().app();
    let call = r#"{"type":"page","userId":"ana\ud83d","name":"cut \ud83d","properties":{"k\udc00":1}}"#;
    assert_eq!(app.state(&app.post("/webhooks/segmentio").body(call).accepted()), "stored");
    let event = r#"{"event":"$set","entityType":"user","entityId":"bo\ud83d","properties":{"k\udc00":"\ud83d"}}"#;
    app.post("/events.json").body(event).accepted();
    assert_eq!(app.get("/events.json?entityType=user").expect(200).text.matches("eventId").count(), 2);
    assert_eq!(app.run("export APP --properties user").succeeds().text().lines().count(), 1);
}

#[test]
fn a_pretty_printed_event_is_still_one_line_of_an_export() {
    let app = shared().app();
    let properties = json!({"nested": {"list": [1, {"text": "two  spaces\nand a line"}]}});
    let pretty = format!("{:#}", with(view("ana", 0), json!({"properties": properties}))).replace('\n', "\r\n");
    app.post("/events.json").body(pretty).accepted();
    assert_eq!(app.export("")[0]["properties"], properties);
}

#[test]
fn times_from_the_first_century_to_the_last_sort_by_instant() {
    let app = shared().app();
    let times = [
        "0001-01-01T00:00:00.000Z",
        "1969-12-31T23:59:59.999Z",
        "1970-01-01T00:00:00.000Z",
        "2025-01-01T12:00:00.000+14:00",
        "2024-12-31T23:00:00.000Z",
        "2024-12-31T12:00:00.000-12:00",
        "9999-01-01T00:00:00.000Z",
    ];
    times.iter().rev().for_each(|time| drop(app.write(&with(view("ana", 0), json!({"eventTime": time})))));
    for route in ["", "&entityType=user&entityId=ana"] {
        assert_eq!(column(&app.pages(&format!("limit=2{route}")).concat(), "eventTime"), times);
    }
}
