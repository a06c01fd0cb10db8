//! `GET /events.json`: filters, limits and cursors.

use crate::harness::*;

fn sizes(pages: &[Vec<Value>]) -> Vec<usize> {
    pages.iter().map(Vec::len).collect()
}

#[test]
fn a_page_has_20_events_unless_a_limit_says_otherwise() {
    let app = shared().app();
    app.import(&Vec::from_iter((0..25).map(|at| view("ana", at))));
    assert_eq!(sizes(&app.pages("")), [20, 5]);
    for limit in ["25", "26", "-1", "2147483647", "18446744073709551615"] {
        assert_eq!(sizes(&app.pages(&format!("limit={limit}"))), [25], "limit={limit}");
    }
    assert_eq!(column(&app.query("limit=2&reversed=True"), "eventTime"), [time(24), time(23)]);
    app.get("/events.json?limit=0").expect(404);
}

#[test]
fn the_start_is_included_and_the_end_is_not() {
    let app = shared().app();
    app.import(&[59, 60, 119, 120].map(|at| view("ana", at)));
    for route in ["", "&entityType=user&entityId=ana"] {
        let within = |start: &str, until: &str| app.query(&format!("startTime={start}&untilTime={until}{route}"));
        assert_eq!(column(&within(&time(60), &time(120)), "eventTime"), [time(60), time(119)]);
        // A plus sign that the client did not escape.
        assert_eq!(within("2025-01-01T01:01:00+01:00", "2025-01-01T01:02:00%2B01:00"), within(&time(60), &time(120)));
        assert!(within(&time(60), &time(60)).is_empty());
        assert!(within(&time(120), &time(0)).is_empty());
    }
}

#[test]
fn a_bad_parameter_gets_400_naming_it() {
    let app = shared().app();
    for (name, value) in [
        ("limit", "ten"),
        ("limit", "-2"),
        ("reversed", "1"),
        ("startTime", "yesterday"),
        ("untilTime", "2025-01-01T00:00:00"),
        ("cursor", "page2"),
        ("fresh", "no"),
    ] {
        assert_has(app.get(&format!("/events.json?{name}={value}")).message(400), format!("`{name}`"));
    }
}

#[test]
fn cursors_pass_through_equal_times_in_both_directions_without_a_gap_or_a_repeat() {
    let app = shared().app();
    let web = app.new_channel("web");
    // Equal times on both sides of a minute's edge, and years apart.
    let times = [-40_000_000, 59, 60, 60, 60, 120, 90_000_000];
    let events = Vec::from_iter((0..49).map(|number| view(["ana", "bo"][number % 2], times[number % 7])));
    web.post("/batch/events.json").json(&events.into()).expect(200);
    for (filter, count) in [("", 49), ("&entityType=user&entityId=ana", 25), ("&entityId=bo&event=view", 24)] {
        let mut all = web.query(&format!("limit=-1{filter}"));
        assert_eq!(all.len(), count);
        assert_eq!(web.pages(&format!("limit=4{filter}")).concat(), all);
        all.reverse();
        assert_eq!(web.pages(&format!("limit=4&reversed=true{filter}")).concat(), all);
    }
}

#[test]
fn a_cursor_keeps_its_place_while_events_come_and_go() {
    let app = shared().app();
    app.import(&[10, 20, 30, 40].map(|at| view("ana", at)));
    let first = app.get("/events.json?limit=2").expect(200);
    first.events().iter().for_each(|event| assert!(app.delete(text(&event["eventId"]))));
    app.import(&[5, 25].map(|at| view("ana", at)));
    assert_eq!(column(&app.next_page(&first).unwrap().events(), "eventTime"), [time(25), time(30)]);
}

#[test]
fn pages_of_many_megabytes_end_where_the_next_begins() {
    let (app, padding) = (shared().app(), json!({"properties": {"padding": filler(4000)}}));
    app.import(&Vec::from_iter((0..1500).map(|at| with(view("ana", at / 3), padding.clone()))));
    let all = app.events();
    let mut ids = column(&all, "eventId");
    for order in ["false", "true"] {
        let pages = app.pages(&format!("limit=1400&reversed={order}"));
        assert_eq!(sizes(&pages), [1400, 100]);
        assert!(column(&pages.concat(), "eventId") == ids);
        ids.reverse();
    }
}

#[test]
fn a_rare_match_is_found_behind_many_others() {
    let app = shared().app();
    let mut events = Vec::from_iter((0..1200).map(|at| view("ana", at)));
    events[1100]["event"] = "buy".into();
    events[3]["event"] = "rate".into();
    app.import(&events);
    assert_eq!(column(&app.query("event=buy&limit=1"), "eventTime"), [time(1100)]);
    let both = app.pages("event=buy&event=rate&entityType=user&entityId=ana&reversed=true&limit=1");
    assert_eq!(column(&both.concat(), "event"), ["buy", "rate"]);
}
