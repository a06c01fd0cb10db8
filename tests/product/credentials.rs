//! Keys, secrets and credentials are written nowhere.

use base64::prelude::{BASE64_STANDARD, Engine};
use hookmill_queue::Topic;

use crate::harness::*;

const SECRET: &str = "signing-secret-9f41";
const FOREIGN: &str = "foreign-credential-77c2";

fn with_credentials(request: Request, key: &str) -> Request {
    let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{key}:")));
    let named = ["cookie", "x-api-key", "x-auth-token", "proxy-authorization", "x-gitlab-token"];
    let request = named.iter().fold(request, |request, name| request.header(name, FOREIGN));
    request
        .header("authorization", &basic)
        .header("x-original-uri", &format!("/webhooks/x?accessKey={key}"))
        .header("referer", &format!("https://shop.example/?to=%2F%3FaccessKey%3D{}", escaped(key)))
        .header("x-shop", "north")
}

#[test]
fn no_credential_reaches_a_topic_a_table_a_log_a_metric_or_a_commands_output() {
    let hookmill = Hookmill::serving("--log trace,scylla=warn");
    let app = hookmill.app();
    let echo = r#"{event: "echo", entityType: "user", entityId: "ana", properties: {headers: $headers, body: .}}"#;
    hookmill.put_filter(&app, "echo", echo);
    with_credentials(app.post("/webhooks/echo"), &app.key).json(&json!({})).accepted();
    let dead = with_credentials(app.post("/webhooks/segmentio"), &app.key).body("{").accepted();
    with_credentials(app.post("/events.json"), &app.key).json(&view("ana", 0)).accepted();
    app.get("/webhooks/twilio?MessageSid=SM1&MessageStatus=sent&From=%2B15550100&To=%2B15550101").expect(200);

    let slack = app.new_signed_key("--connector slack", SECRET);
    let callback = json!({"token": FOREIGN, "type": "event_callback", "event": {"type": "message", "user": "U1"}});
    let bodies = [
        callback.to_string(),
        format!(r#"{{"token":"{FOREIGN}","type":"event_callback"}}"#),
        format!(r#"{{"token": "{FOREIGN}", "cut short"#),
        format!("token={FOREIGN}&command=%2Fship&user_id=U1"),
        format!("payload={}", escaped(&callback.to_string())),
    ];
    for body in bodies {
        let now = jiff::Timestamp::now().as_second().to_string();
        let request = (with_credentials(slack.post("/webhooks/slack"), &slack.key))
            .header("x-slack-request-timestamp", &now)
            .header("x-slack-signature", &format!("v0={}", signature(SECRET, format!("v0:{now}:{body}"))));
        assert!(matches!(request.clone().body(body).send().status, 200 | 201));
        request.body("{}").expect(401);
    }
    app.in_channel(&app.key).post("/webhooks/echo").expect(401);
    assert_eq!((app.events().len(), app.letters().len()), (6, 3));

    let lossy = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut places = vec![
        ("the log".to_owned(), hookmill.log()),
        ("the metrics".to_owned(), hookmill.admin("/metrics").expect(200).text),
        ("a link".to_owned(), app.get("/events.json?limit=1").expect(200).header("link").unwrap().to_owned()),
    ];
    let topics = hookmill.topics();
    for topic in Topic::ALL {
        places.push((topic.name().into(), topics.read(topic).iter().map(|record| lossy(&record.payload)).collect()));
    }
    for table in DATA_TABLES {
        places.push((format!("table {table}"), hookmill.table(table).iter().map(|row| lossy(&row.value)).collect()));
    }
    for line in ["export APP", "app show APP", "key list --json", "status", &format!("dead-letters show {dead}")] {
        places.push((line.into(), app.run(line).succeeds().text().into()));
    }
    let basic = BASE64_STANDARD.encode(format!("{}:", app.key));
    for (place, content) in &places {
        for credential in [&app.key[3..], &slack.key[3..], &basic, SECRET, FOREIGN] {
            assert!(!content.contains(credential), "{credential} is in {place}");
        }
    }
    // The same search does find a harmless header, so it reads these places in the clear.
    let with_header = places.iter().filter(|(_, content)| content.contains("north")).map(|(place, _)| &**place);
    let expected = ["deliveries", "events", "dead-letters", "table events", "table bodies", "export APP"];
    assert_eq!(Vec::from_iter(with_header.take(6)), expected);
    assert!(!hookmill.table("catalog").iter().any(|row| row.holds(&app.key) || row.holds(&slack.key)));
}
