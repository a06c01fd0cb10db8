//! Starting and stopping: the first run, the data folder, SIGTERM and `kill -9`.

use std::collections::HashSet;
use std::os::unix::fs::PermissionsExt;
use std::sync::Mutex;

use hookmill_model::Receipt;
use hookmill_proto::{Delivery, Record};
use hookmill_queue::{Outgoing, Topic};

use crate::harness::*;

#[test]
fn the_first_run_gives_requests_that_work_and_later_runs_make_no_more_apps() {
    embedded_only!();
    let hookmill = Hookmill::serving("");
    assert_has(hookmill.log(), "first-run.txt");
    let welcome = std::fs::read_to_string(hookmill.data_path("first-run.txt")).unwrap();
    let curls = Vec::from_iter(welcome.lines().filter(|line| line.trim_start().starts_with("curl ")));
    assert_has(hookmill.shell(curls[0]).succeeds().text(), "eventId");
    wait_until("the event", || hookmill.shell(curls[1]).succeeds().text().contains("Signed Up"));
    let key = curls[1].rsplit_once('=').unwrap().1.trim_end_matches('\'');
    assert!(!hookmill.log().contains(key));

    hookmill.run("app delete default --yes").succeeds();
    hookmill.stop();
    hookmill.start("serve");
    assert!(hookmill.run("app list").rows().is_empty());
}

#[test]
fn the_data_folder_is_its_owners_alone_and_takes_one_server() {
    embedded_only!();
    let hookmill = Hookmill::serving("");
    let app = hookmill.app();
    app.segment(&track("ana"));
    let files = hookmill.data_path("").read_dir().unwrap().map(|entry| entry.unwrap().path());
    for path in files.filter(|path| path.metadata().unwrap().len() > 0).chain([hookmill.data_path("")]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    }
    assert_has(hookmill.run("serve").fails().stderr, "another hookmill server");
    assert_eq!(app.events().len(), 1);
}

#[test]
fn a_bad_setting_is_refused_by_name() {
    embedded_only!();
    let hookmill = Hookmill::unstarted();
    for (line, named) in [
        ("serve --kafka 127.0.0.1:1", "--scylla"),
        ("serve --max-body 1TiB", "--max-body"),
        ("serve --listen 7070", "--listen"),
        ("serve --namespace a-b", "--namespace"),
        ("serve --public-url hooks.example", "--public-url"),
        ("converter", "--kafka"),
        ("app list", "--data-dir"),
        (&format!("serve --listen {}", shared().address()), "--listen"),
    ] {
        assert_has(hookmill.run(line).fails().stderr, named);
    }
}

#[test]
fn sigterm_finishes_the_request_in_hand_and_loses_nothing() {
    let hookmill = Hookmill::serving("");
    let (app, body) = (hookmill.app(), track("last").to_string());
    app.segment(&Value::from(vec![track("ana"); 300]));
    let mut in_hand = app.post("/webhooks/segmentio").await_body(body.len());
    hookmill.send_sigterm();
    wait_until("the drain to begin", || hookmill.admin("/readyz").send().status == 503);
    hookmill.admin("/healthz").expect(200);
    in_hand.write(body);
    let answer = in_hand.answer();
    assert_eq!((answer.status, answer.header("connection")), (201, Some("close")));
    assert!(hookmill.wait_for_exit().success());

    hookmill.start("serve");
    assert_eq!((app.events().len(), app.stats().created), (301, 301));
}

#[test]
fn what_was_acknowledged_before_kill_9_is_stored_once_and_counted_once() {
    let hookmill = Hookmill::serving("");
    let (app, acknowledged) = (hookmill.app(), Mutex::new(Vec::new()));
    // A killed member holds its partitions for some seconds, which makes a round on the cluster slow.
    for round in 1..=if is_cluster() { 1 } else { 3 } {
        let (webhook, write) = (app.post("/webhooks/segmentio"), app.post("/events.json"));
        at_once(5, |sender| {
            if sender == 4 {
                wait_until("traffic", || acknowledged.lock().unwrap().len() >= 150 * round);
                return hookmill.kill();
            }
            for number in 0..5000 {
                let user = format!("{round}-{sender}-{number}");
                let request = match sender {
                    0 => write.clone().json(&view(&user, 0)),
                    _ => webhook.clone().json(&json!([track(&user), userless(&user)])),
                };
                let Some(answer) = request.try_send() else { break };
                assert_eq!(answer.status, 201);
                acknowledged.lock().unwrap().push(user);
            }
        });
        hookmill.start("serve");
    }
    let (events, stats) = (app.events(), app.stats());
    let stored: HashSet<_> = column(&events, "entityId").into_iter().collect();
    assert!(acknowledged.lock().unwrap().iter().all(|user| stored.contains(&**user)));
    assert_eq!((stored.len(), stats.created), (events.len(), events.len() as u64));
    let deliveries = stats.by_event["track"];
    assert_eq!((stats.rejected, app.letters().len() as u64), (deliveries, deliveries));
    let audit = hookmill.run("audit").last_row();
    assert_eq!((&audit["accepted"], &audit["partial"]), (&json!(deliveries), &json!(deliveries)));
}

#[test]
fn commands_do_the_pipelines_work_on_a_folder_with_no_server() {
    embedded_only!();
    let hookmill = Hookmill::unstarted();
    let app = hookmill.app();
    at_once(3, |part| app.import(&Vec::from_iter((0..200).map(|at| view(&format!("u{part}"), at)))));
    assert_eq!(app.export("").len(), 600);

    hookmill.start("serve");
    hookmill.put_filter(&app, "orders", ORDERS_FILTER);
    (0..20).for_each(|_| drop(app.deliver("orders", &json!({"orders": [{"customer": "bo"}]}))));
    hookmill.kill();
    wait_until("the letters", || app.run("dead-letters list").rows().len() == 20);
    assert_eq!(hookmill.run("status").rows()[0]["workers"], 0);
    hookmill.run("connector put orders -").stdin(MENDED_FILTER).succeeds();
    at_once(2, |_| assert_eq!(app.run("dead-letters replay").last_row()["stillDead"], 0));
    assert_eq!((app.export("--event buy").len(), &hookmill.run("audit").last_row()["stored"]), (20, &json!(20)));

    hookmill.start("serve");
    assert_eq!((app.stats().created, app.letters().len()), (20, 0));
    hookmill.kill();
    app.run("app data-delete APP --yes").succeeds();
    assert_eq!(app.tables_in_use(&DATA_TABLES), [""; 0]);
}

#[test]
fn an_older_binary_refuses_a_newer_schema() {
    let hookmill = Hookmill::unstarted();
    let schema = hookmill.run("migrate").last_row()["schema"].clone();
    hookmill.run("migrate --check").succeeds();
    hookmill.edit_catalog("layout", &format!(r#""schema":{schema}"#), r#""schema":999"#);
    for line in ["serve", "migrate", "migrate --check", "app new shop", "status"] {
        let refusal = hookmill.run(line).fails().stderr;
        assert_has(&refusal, "999");
        assert_has(&refusal, "upgrade");
    }
}

#[test]
fn a_recreated_topic_stops_the_server_until_the_loss_is_accepted() {
    embedded_only!();
    let hookmill = Hookmill::serving("");
    let app = hookmill.app();
    app.segment(&track("ana"));
    app.write(&view_with_id("own", "before", 1));
    app.await_stored();
    hookmill.stop();
    hookmill.run("migrate --check").succeeds();
    for file in ["queue.db", "queue.db-wal", "queue.db-shm"] {
        let _ = std::fs::remove_file(hookmill.data_path(file));
    }
    assert_has(hookmill.run("serve").fails().stderr, "--accept-loss");
    hookmill.run("migrate --accept-loss --yes").succeeds();
    hookmill.start("serve");
    app.write(&view_with_id("own", "after", 1));
    app.segment(&track("ana"));
    assert_eq!((column(&app.events(), "entityId"), app.stats().created), (vec!["ana", "ana", "after"], 4));
}

#[test]
fn the_number_of_partitions_is_pinned() {
    cluster_only!();
    assert_has(shared().run("migrate --partitions 5").fails().stderr, "made with 4");
}

#[test]
fn a_write_through_one_gateway_is_read_at_once_through_another() {
    cluster_only!();
    let (second, app) = (Hookmill::gateway(""), shared().app());
    let mut elsewhere = app.clone();
    elsewhere.hookmill = &second;
    for round in 0..10 {
        let (writer, reader) = if round % 2 == 0 { (&app, &elsewhere) } else { (&elsewhere, &app) };
        writer.write(&view_with_id("own", "ana", round));
        assert_eq!(column(&reader.events(), "eventTime"), [time(round)]);
    }
}

#[test]
fn accepting_a_loss_skips_no_delivery_that_came_after_it() {
    embedded_only!();
    let hookmill = Hookmill::serving("");
    let app = hookmill.app();
    (0..3).for_each(|_| drop(app.segment(&track("before"))));
    app.await_stored();
    hookmill.stop();
    hookmill.run("migrate --check").succeeds();
    // The topic lost its records, and has since been given two, behind the converters' commit.
    let waiting = hookmill.topics().read(Topic::Deliveries).into_iter().take(2).map(|record| {
        let delivery = Delivery::read(record.payload).unwrap();
        let receipt = Receipt::new(delivery.received_at, delivery.app_id, 0).as_bytes().to_vec().into();
        Outgoing::new(Topic::Deliveries, 0, &Delivery { receipt, body: track("after").to_string().into(), ..delivery })
    });
    let waiting = waiting.collect();
    let truncate = "DELETE FROM records WHERE topic = 0; UPDATE topics SET end = 0 WHERE topic = 0";
    hookmill.sqlite("queue.db").execute_batch(truncate).unwrap();
    hookmill.topics().publish(waiting);

    hookmill.run("migrate --accept-loss --yes").succeeds();
    hookmill.start("serve");
    assert_eq!((app.query("entityType=user&entityId=after").len(), app.stats().created), (2, 5));
}

#[test]
fn migrate_makes_a_table_that_the_store_lacks() {
    let hookmill = Hookmill::unstarted();
    hookmill.run("migrate").succeeds();
    hookmill.drop_table("expiry");
    hookmill.run("migrate").succeeds();
    assert!(hookmill.table("expiry").is_empty());
}

#[test]
fn the_default_number_of_partitions_carries_every_kind_of_record() {
    cluster_only!();
    let hookmill = Hookmill::unstarted().with_partitions(None);
    hookmill.start("serve");
    assert_eq!(hookmill.run("migrate").last_row()["partitions"], 32);
    let app = hookmill.app();
    let calls =
        |ids: std::ops::Range<u32>| ids.map(|id| track_with_id(&format!("m{id}"), &format!("u{}", id % 7))).collect();
    for round in 0..40 {
        app.segment(&calls(round * 10..round * 10 + 20));
        app.segment(&userless("x"));
        app.write(&view_with_id(&format!("own{}", round % 5), "ana", round.into()));
    }
    assert_eq!((app.events().len(), app.pages("limit=50").concat()), (415, app.events()));
    assert_eq!((app.letters().len(), app.stats().created), (40, 840));
    hookmill.run("rewind --to 1h").succeeds();
    assert_eq!(
        (app.events().len(), app.stats().created, &hookmill.run("audit").last_row()["accepted"]),
        (415, 840, &json!(80))
    );
    app.run("app data-delete APP --yes").succeeds();
    assert_eq!(app.tables_in_use(&DATA_TABLES), [""; 0]);
}

#[test]
fn status_tells_the_rates_of_the_last_seconds_from_one_look() {
    let app = shared().app();
    let converter = wait_for("an idle converter that has just had work", || {
        app.segment(&track("ana"));
        app.await_stored();
        let converter = shared().run("status").rows().remove(0);
        (converter["backlog"] == 0 && converter["arrivalRate"].as_f64() > Some(0.0)).then_some(converter)
    });
    assert_eq!(converter["drainRate"], converter["arrivalRate"]);
}
