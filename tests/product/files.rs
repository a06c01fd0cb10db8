//! The embedded back end's files, as people copy, restore, remove and damage them.

use std::fs;
use std::os::unix::fs::FileExt;
use std::time::{Duration, SystemTime};

use hookmill_queue::Topic;

use crate::harness::*;

fn files(hookmill: &Hookmill) -> Vec<(String, Vec<u8>)> {
    let read = |entry: fs::DirEntry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap());
    fs::read_dir(hookmill.data_path("")).unwrap().map(Result::unwrap).map(read).collect()
}

/// The server is stopped, with two events. Returns each `*.db` file as it was when there was one.
fn stopped_with_older_files<'a>(hookmill: &'a Hookmill, flags: &str) -> (App<'a>, [Vec<u8>; 2]) {
    hookmill.start("serve");
    let app = hookmill.app();
    app.segment(&track("ana"));
    hookmill.stop();
    let older = ["store.db", "queue.db"].map(|file| fs::read(hookmill.data_path(file)).unwrap());
    hookmill.start(&format!("serve {flags}"));
    app.segment(&track("bo"));
    wait_until("a trim", || flags.is_empty() || app.events().len() == 2 && hookmill.topics().count(Topic::Events) == 0);
    hookmill.stop();
    (app, older)
}

#[test]
fn deleted_data_is_in_no_file_and_the_files_shrink() {
    embedded_only!();
    let hookmill = Hookmill::serving("");
    let (app, other) = (hookmill.app(), hookmill.app());
    other.segment(&json!([track("kept"), userless("kept")]));
    for _ in 0..40 {
        let name = format!("Zq7private{}", filler(100_000));
        app.segment(&json!([with(track("Zq7private"), json!({"event": name})), userless("Zq7private")]));
        app.write(&with(view("ana", 0), json!({"event": "Zq7private"})));
    }
    app.post("/webhooks/segmentio?name=Zq7private").json(&userless("x")).accepted();
    app.run("app data-delete APP --yes").succeeds();
    let records = Topic::PIPELINE.into_iter().flat_map(|topic| hookmill.topics().read(topic));
    let contents = Vec::from_iter(records.map(|record| record.payload.to_vec()));
    hookmill.stop();

    let files = files(&hookmill);
    assert!(files.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() < 1 << 20);
    for bytes in files.iter().map(|(_, bytes)| bytes).chain(&contents) {
        assert!(!String::from_utf8_lossy(bytes).contains("Zq7private"));
    }
    hookmill.run("rewind --to 1h").succeeds();
    assert_eq!((app.export("").len(), other.export("").len()), (0, 1));
    hookmill.run("audit").succeeds();
}

#[test]
fn after_a_stop_the_db_files_hold_everything_and_an_older_store_catches_up() {
    embedded_only!();
    let hookmill = Hookmill::unstarted();
    let (app, [store, _]) = stopped_with_older_files(&hookmill, "");
    for (name, _) in files(&hookmill).into_iter().filter(|(name, _)| !name.ends_with(".db")) {
        fs::remove_file(hookmill.data_path(&name)).unwrap();
    }
    assert_eq!(app.export("").len(), 2);
    fs::write(hookmill.data_path("store.db"), store).unwrap();
    hookmill.start("serve");
    assert_eq!((app.events().len(), app.stats().created), (2, 2));
}

#[test]
fn an_older_queue_or_a_store_older_than_the_queue_reaches_is_refused() {
    embedded_only!();
    for (at, file, flags) in [(0, "store.db", "--keep-processed 0s"), (1, "queue.db", "")] {
        let hookmill = Hookmill::unstarted();
        let (app, older) = stopped_with_older_files(&hookmill, flags);
        fs::write(hookmill.data_path(file), &older[at]).unwrap();
        assert_has(hookmill.run("serve").fails().stderr, "--accept-loss");
        hookmill.run("migrate --accept-loss --yes").succeeds();
        hookmill.start("serve");
        app.segment(&track("cy"));
        assert_eq!(app.events().len(), 2 + at);
    }
}

#[test]
fn a_server_whose_folder_is_gone_or_whose_store_is_damaged_accepts_nothing() {
    embedded_only!();
    for is_removed in [true, false] {
        let hookmill = Hookmill::serving("");
        let app = hookmill.app();
        app.segment(&track("ana"));
        if is_removed {
            fs::remove_dir_all(hookmill.data_path("")).unwrap();
            app.post("/events.json").json(&view("ana", 0)).expect(503);
        } else {
            hookmill.stop();
            let query = "SELECT (rootpage - 1) * (SELECT page_size FROM pragma_page_size) FROM sqlite_schema WHERE name = 'events'";
            let page: i64 = hookmill.sqlite("store.db").query_row(query, (), |row| row.get(0)).unwrap();
            fs::OpenOptions::new()
                .write(true)
                .open(hookmill.data_path("store.db"))
                .unwrap()
                .write_all_at(&[7; 4096], page as u64)
                .unwrap();
            hookmill.start("serve");
        }
        wait_until("a refusal", || app.post("/events.json").json(&view("ana", 0)).send().status == 503);
        hookmill.admin("/readyz").expect(503);
        wait_until("advice", || hookmill.log().contains("backup"));
    }
}

#[test]
fn a_changed_byte_in_an_event_or_a_body_is_an_error_that_costs_no_other() {
    embedded_only!();
    let hookmill = Hookmill::serving("");
    let app = hookmill.app();
    let [changed, intact] = ["ana", "bo"].map(|user| app.write(&view(user, 0)));
    let receipt = app.segment(&userless("ana"));
    app.await_stored();
    let store = hookmill.sqlite("store.db");
    for table in ["events", "bodies"] {
        let row = app.rows(table).into_iter().find(|row| row.holds("\"ana\"")).unwrap();
        let mut value = row.value;
        let at = value.windows(5).position(|bytes| bytes == b"\"ana\"").unwrap();
        value[at + 1] = b'A';
        store.execute(&format!("UPDATE {table} SET value = ? WHERE key = ?"), (value, row.key)).unwrap();
    }
    assert_has(app.by_id("GET", &changed).message(500), "checksum");
    assert!(app.event(&intact).is_some());
    app.run("export APP").fails();
    app.run(&format!("dead-letters show {receipt} --body")).fails();
    hookmill.run("rewind --to 1h").succeeds();
    assert_eq!(sorted(column(&app.events(), "entityId")), ["ana", "bo"]);
}

#[test]
fn a_command_in_the_wrong_folder_makes_none() {
    embedded_only!();
    let hookmill = Hookmill::unstarted();
    assert_has(hookmill.run("connector put orders -").stdin(".").fails().stderr, "no Hookmill here");
    assert!(!hookmill.data_path("").exists());
}

#[test]
fn the_first_key_does_not_stay_in_its_file() {
    embedded_only!();
    let hookmill = Hookmill::serving("");
    hookmill.stop();
    let file = hookmill.data_path("first-run.txt");
    fs::File::open(&file).unwrap().set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
    hookmill.start("serve");
    wait_until("the file to go", || !file.exists());
}

#[test]
fn a_removal_that_fails_shows_in_status_and_holds_up_no_other_app() {
    embedded_only!();
    let hookmill = Hookmill::serving("");
    let (broken, other) = (hookmill.app(), hookmill.app());
    let trigger = format!(
        "CREATE TRIGGER broken BEFORE DELETE ON events WHEN OLD.part LIKE '{}/%' BEGIN SELECT RAISE(ABORT, 'stuck'); END",
        broken.id
    );
    hookmill.sqlite("store.db").execute_batch(&trigger).unwrap();
    for app in [&broken, &other] {
        app.write(&view("ana", 0));
        app.await_stored();
        app.run("app set APP --retention 1s --yes").succeeds();
    }
    wait_until("the other app's rows to go", || other.rows("events").is_empty());
    wait_until("the metric", || hookmill.metric("hookmill_failing_chores", &["removal"]) == 1.0);
    assert_has(hookmill.run("status").succeeds().text(), format!("{:?} cannot be removed", broken.name));
}
