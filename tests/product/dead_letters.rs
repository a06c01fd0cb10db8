//! Finding out why deliveries died: groups, lists, search, show, and discarding.

use crate::harness::*;

fn of_type(kind: &str) -> Value {
    json!({"type": kind, "userId": "ana"})
}

#[test]
fn letters_are_grouped_by_connector_reason_and_field_and_not_by_message() {
    let (app, other) = (shared().app(), shared().app());
    let first = app.segment(&of_type("wave"));
    let since = dividing_time();
    app.new_channel("web").segment(&json!([of_type("nod"), userless("x")]));
    dividing_time();
    let last = app.segment(&of_type("wink"));
    app.deliver("examplejson", &of_type("wave"));
    other.segment(&of_type("wave"));

    let groups = app.desk("groups").rows();
    let summary =
        |group: &Value| format!("{} {} {} {}", group["count"], group["connector"], group["reason"], group["field"]);
    let expected = [
        r#"1 "examplejson" "unknown_type" "type""#,
        r#"1 "segmentio" "missing_field" "userId""#,
        r#"3 "segmentio" "unknown_type" "type""#,
    ];
    assert_eq!(sorted(groups.iter().map(summary).collect()), expected);
    let largest = &groups[0];
    let members = app.desk(&format!("list --group {}", text(&largest["group"]))).rows();
    assert_eq!(
        (text(&members[0]["id"]), text(&members[2]["id"]), text(&largest["example"])),
        (&*last, &*first, &*last)
    );
    assert_eq!((&largest["firstSeen"], &largest["lastSeen"]), (&members[2]["received"], &members[0]["received"]));
    assert_eq!(members[1]["channel"], "web");
    assert_eq!(app.desk(&format!("groups --since {since}")).rows()[0]["count"], 2);
    assert_ne!(other.desk("groups").last_row()["group"], largest["group"]);
}

#[test]
fn a_selection_narrows_by_connector_time_text_and_id() {
    let app = shared().app();
    let escaped_json = app.post("/webhooks/segmentio").body(r#"{"note":"Malm\u00f6 \/ south"}"#).accepted();
    let between = dividing_time();
    let form = app.post("/webhooks/mailchimp").body("note=Malm%C3%B6+%2F+south").accepted();
    dividing_time();
    let batch = app.segment(&json!([userless("Lund"), track("ana"), userless("Ystad")]));
    let (item_0, item_2) = (format!("{batch}-0"), format!("{batch}-2"));
    let selected = |flags: &str, expected: &[&str]| {
        assert_eq!(column(&app.desk(&format!("list {flags}")).rows(), "id"), expected, "{flags}");
    };
    selected("--connector mailchimp", &[&form]);
    selected(&format!("--until {between}"), &[&escaped_json]);
    selected(&format!("--since {between} --connector segmentio"), &[&item_2, &item_0]);
    selected("--since 1h --contains Lund", &[&item_0]);
    selected("--contains Kiruna", &[]);
    selected(&format!("{form} {item_0}"), &[&item_0, &form]);
    let found = app.desk("list").arg("--contains=Malmö / south").rows();
    assert_eq!(column(&found, "id"), [&form, &escaped_json]);
}

#[test]
fn a_list_pages_through_every_letter_once() {
    let app = shared().app();
    for _ in 0..3 {
        app.segment(&(0..400).map(|item| if item % 3 == 0 { of_type("wave") } else { userless("x") }).collect());
    }
    let (all, mut paged) = (app.letters(), app.desk("list --limit 333").rows());
    for _ in 0..3 {
        paged.extend(app.desk(&format!("list --limit 333 --before {}", text(&paged.last().unwrap()["id"]))).rows());
    }
    assert!(all.len() == 1200 && paged == all);
    let table = app.desk("list").succeeds();
    assert_eq!(table.text().lines().count(), 51);
    assert_has(table.stderr, format!("--before {}", text(&all[49]["id"])));
}

#[test]
fn show_gives_the_error_the_headers_and_a_readable_body() {
    let app = shared().app();
    let request = app.post("/webhooks/examplejson").header("x-shop", "north");
    let receipt = request.json(&with(of_type("userAction"), json!({"event": ["a"]}))).accepted();
    app.await_stored();
    let shown = app.run(&format!("dead-letters show {receipt}")).succeeds();
    for part in ["wrong_type", "`event` is an array", "x-shop: north", "\n  \"userId\": \"ana\",\n", &app.name] {
        assert_has(shown.text(), part);
    }
    let shown = app.run(&format!("dead-letters show {receipt}")).last_row();
    assert_eq!(
        (text(&shown["state"]), text(&shown["field"]), text(&shown["headers"]["x-shop"])),
        ("open", "event", "north")
    );

    let stored = app.segment(&track("ana"));
    assert_has(app.run(&format!("dead-letters show {stored}")).fails().stderr, "no dead letter");
    assert_has(app.run("dead-letters list --app nobody").fails().stderr, "nobody");
}

#[test]
fn discarding_closes_only_the_selected_letters_and_the_receipt_says_so() {
    let app = shared().app();
    let (whole, batch) =
        (app.segment(&of_type("wave")), app.segment(&json!([track("ana"), userless("x"), userless("y")])));
    assert_eq!(app.desk(&format!("discard --yes {whole} {batch}-1")).last_row()["discarded"], 2);
    assert_eq!([&whole, &batch].map(|receipt| app.state(receipt)), ["discarded", "partial"]);
    assert_eq!(column(&app.letters(), "id"), [format!("{batch}-2")]);
    assert_eq!(app.run(&format!("dead-letters show {whole}")).last_row()["state"], "discarded");

    assert_eq!(app.desk("discard --yes").last_row()["discarded"], 1);
    assert_eq!((app.replay(""), app.desk("groups").rows(), app.events().len()), ((0, 0), vec![], 1));
    assert_eq!(app.receipt(&batch)["errors"].as_array().unwrap().len(), 2);
}

#[test]
fn a_list_finds_the_open_letters_on_both_sides_of_many_closed_ones() {
    let app = shared().app();
    let send = |letters: usize| {
        app.segment(&vec![of_type("wave"); letters].into());
        dividing_time()
    };
    let since = send(100);
    send(500);
    let until = send(500);
    send(100);
    let all = app.letters();
    assert_eq!(app.desk(&format!("discard --yes --since {since} --until {until}")).last_row()["discarded"], 1000);
    assert_eq!(app.letters(), [&all[..100], &all[1100..]].concat());
    assert_eq!(app.desk(&format!("list --limit 1 --before {}", text(&all[99]["id"]))).rows(), [all[1100].clone()]);
}
