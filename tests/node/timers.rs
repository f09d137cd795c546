//! Tests of delayed events and schedules, through the API, the commands and the console.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::support::*;

const TOKEN_HEADER: &str = "Nightdesk-Token: test-token";

fn time_in(delay: Duration) -> String {
    humantime::format_rfc3339_millis(SystemTime::now() + delay).to_string()
}

async fn delay(api: Api, headers: &[&str], body: &str) -> Value {
    api.send("POST /in/t/p", &[headers, &[TOKEN_HEADER]].concat(), body).await.json(202)
}

async fn cancel(api: Api, what: &str) -> u16 {
    api.call("DELETE", &format!("/topics/t/delayed/{what}"), Value::Null).await.status()
}

fn holds(folder: &std::path::Path, text: &str) -> bool {
    read_files(folder)
        .iter()
        .any(|(_, bytes)| memchr::memmem::find(bytes, text.as_bytes()).is_some())
}

#[tokio::test]
async fn events_join_in_order_of_due_time_and_never_early() {
    let large = "0123456789".repeat(900_000);
    let mut margin = 1000;
    // An event that is due when it is committed may overtake others. So try again until none is due that soon.
    let (_node, api, mut subscriber, receipts) = loop {
        let (node, api) = start_node().await;
        let subscriber = Port::closed().open_healthy();
        api.subscribe(subscriber.url(), json!({ "order": "strict" })).await;
        let mut receipts = Vec::new();
        for (ms, body) in [(900, &*large), (600, "b"), (300, "a")] {
            let header = format!("Nightdesk-Delay: {}ms", margin + ms);
            receipts.push((delay(api, &[&header, "X-Own: 1"], body).await, body));
        }
        let same_time =
            format!("Nightdesk-Not-Before: {}", time_in(Duration::from_millis(margin + 1000)));
        for body in ["1", "2", "3", "4"] {
            receipts.push((delay(api, &[&same_time, "X-Own: 1"], body).await, body));
        }
        receipts.sort_by_key(|(it, _)| it["due_at"].to_string());
        if receipts[0].0["due_at"].as_str() > Some(&time_in(Duration::ZERO)) {
            break (node, api, subscriber, receipts);
        }
        margin *= 2;
        assert!(margin < 60_000, "the events are never delayed");
    };
    for (receipt, body) in receipts {
        let arrived = subscriber.next().await;
        assert!(
            arrived.text() == body
                && arrived.header("nightdesk-received-at") >= receipt["due_at"].as_str()
        );
        assert_eq!(
            (
                arrived.header("nightdesk-id"),
                arrived.header("x-own"),
                arrived.header("nightdesk-delay")
            ),
            (receipt["id"].as_str(), Some("1"), None)
        );
        assert_eq!(
            api.get(&format!("/topics/t/events/{}?preview=0", receipt["id"].as_str().unwrap()))
                .await["path"],
            "/p"
        );
        assert_eq!(cancel(api, receipt["id"].as_str().unwrap()).await, 404);
    }
    assert_eq!(
        delay(api, &["Nightdesk-Not-Before: 2001-01-01T00:00:00+02:00"], "").await["offset"],
        7
    );
}

#[tokio::test]
async fn names_replace_keys_repeat_and_a_cancelled_event_frees_its_quota() {
    let (_node, api) = start_node().await;
    api.create("/users", json!({ "name": "anna", "quota": { "bytes": 5000 } })).await;
    api.call("PATCH", "/topics/t", json!({ "owner": "anna" })).await.json(200);
    let big = "x".repeat(3000);
    delay(api, &["Nightdesk-Delay: 1h", "Nightdesk-Timer: order/42"], &big).await;
    // A compaction seals, so the next lookup reads files.
    api.call("POST", "/compactions", Value::Null).await.json(200);
    let replacement = delay(api, &["Nightdesk-Delay: 3h", "Nightdesk-Timer: order/42"], &big).await;
    let keyed = ["Nightdesk-Delay: 2h", "Idempotency-Key: k"];
    let first = delay(api, &keyed, "").await;
    assert_eq!(
        delay(api, &keyed, "").await,
        json!({ "id": first["id"], "due_at": first["due_at"], "duplicate": true })
    );
    api.send("POST /in/t/p", &[TOKEN_HEADER, keyed[1]], "").await.json(422);
    api.send("POST /in/t", &[keyed[0]], &big).await.json(507);

    let page = api.get("/topics/t/delayed?limit=1").await;
    assert_eq!(
        (column(&page["delayed"], "id"), &page["next"]),
        (json!([first["id"]]), &replacement["id"])
    );
    let rest = api.get(&format!("/topics/t/delayed?from={}", page["next"].as_str().unwrap())).await;
    assert_eq!(
        (column(&rest["delayed"], "name"), column(&rest["delayed"], "path")),
        (json!(["order/42"]), json!(["/p"]))
    );
    assert_eq!(api.get("/topics/t?consistency=strong").await["delayed"], 2);
    assert_eq!([cancel(api, "order%2F42").await, cancel(api, "order%2F42").await], [204, 404]);
    api.send("POST /in/t", &[keyed[0]], &big).await.json(202);
    assert_eq!((api.metric("topic_delayed{topic=\"t\"}").await, api.stored_count().await), (2, 0));
}

#[tokio::test]
async fn a_bad_delay_or_schedule_is_refused_by_name() {
    let (_node, api) = start_node().await;
    api.create(
        "/topics",
        json!({ "name": "hooks", "accept": { "kind": "github", "secrets": ["s"] } }),
    )
    .await;
    for (topic, headers, field) in [
        ("t", &["Nightdesk-Delay: 30"][..], "Nightdesk-Delay"),
        ("t", &["Nightdesk-Delay: 8d"], "Nightdesk-Delay"),
        ("t", &["Nightdesk-Delay: 1s", "Nightdesk-Delay: 2s"], "Nightdesk-Delay"),
        ("t", &["Nightdesk-Not-Before: 2030-01-01T00:00:00"], "Nightdesk-Not-Before"),
        ("t", &["Nightdesk-Not-Before: 9999-01-01T00:00:00Z"], "Nightdesk-Not-Before"),
        ("t", &["Nightdesk-Delay: 1s", "Nightdesk-Timer: stranger"], "Nightdesk-Timer"),
        ("t", &[TOKEN_HEADER, "Nightdesk-Timer: alone"], "Nightdesk-Timer"),
        ("hooks", &["Nightdesk-Delay: 1s"], "Nightdesk-Delay"),
    ] {
        assert_eq!(
            api.send(&format!("POST /in/{topic}"), headers, "").await.json(400)["field"],
            field,
            "{headers:?}"
        );
    }
    for (settings, field) in [
        (json!({ "cron": "0 0 30 2 *" }), "cron"),
        (json!({ "cron": "* * * * * *" }), "cron"),
        (json!({ "cron": "@reboot" }), "cron"),
        (json!({ "cron": "@daily", "every": "1h" }), "cron"),
        (json!({ "cron": "@daily", "time_zone": "Mars/Olympus" }), "time_zone"),
        (json!({ "every": "999ms" }), "every"),
        (json!({ "every": "1h", "method": "GET" }), "method"),
        (json!({ "every": "1h", "path": "/../x" }), "path"),
        (json!({ "every": "1h", "headers": { "Nightdesk-Encrypted": "age" } }), "headers"),
    ] {
        assert_eq!(
            api.call("PUT", "/topics/t/schedules/s", settings.clone()).await.json(400)["field"],
            field,
            "{settings}"
        );
    }
}

#[tokio::test]
async fn a_delayed_event_outlives_retention_a_kill_and_a_restore_and_an_erased_one_leaves_the_disk()
{
    let folder = tempfile::tempdir().unwrap();
    let node = Process::serve(folder.path(), &["--data", "a"]).await;
    let api = node.api;
    api.create("/topics", json!({ "name": "t", "retention": "1s" })).await;
    delay(api, &["Nightdesk-Delay: 300d", "Nightdesk-Timer: kept"], "next year").await;
    let erased = delay(api, &["Nightdesk-Delay: 1d"], "a secret").await;
    delay(api, &[], "short-lived").await;
    api.wait_for_field("/topics/t?consistency=strong", "first", 1).await;
    api.call("POST", "/compactions", Value::Null).await.json(200);
    assert_eq!(["short-lived", "a secret"].map(|it| holds(folder.path(), it)), [false, true]);
    let path = format!("/topics/t/events/{}", erased["id"].as_str().unwrap());
    assert_eq!(api.call("DELETE", &path, Value::Null).await.status(), 204);
    std::fs::write(folder.path().join("backup"), api.backup().await).unwrap();
    api.call("POST", "/compactions", Value::Null).await.json(200);
    assert!(!holds(folder.path(), "a secret"));
    delay(api, &["Nightdesk-Delay: 301d", "Nightdesk-Timer: later"], "").await;
    node.signal_and_wait("KILL").await;

    assert_eq!(
        run(&mut nightdesk(folder.path(), &["restore", "--data", "b", "backup"])).await.0,
        0
    );
    for (data, names) in [("a", json!(["kept", "later"])), ("b", json!(["kept"]))] {
        let node = Process::serve(folder.path(), &["--data", data]).await;
        assert_eq!(column(&node.api.get("/topics/t/delayed").await["delayed"], "name"), names);
    }
}

#[tokio::test]
async fn an_encrypted_topic_encrypts_delayed_and_scheduled_events() {
    let (_node, api) = start_node().await;
    #[allow(deprecated)]
    let key = age::x25519::Identity::generate().to_public().to_string();
    api.call("PATCH", "/topics/t", json!({ "encrypt_to": [key] })).await.json(200);
    delay(api, &["Nightdesk-Delay: 50ms"], "plain").await;
    api.create("/topics/t/schedules", json!({ "name": "s", "every": "1s", "body": "plain" })).await;
    api.call("POST", "/topics/t/schedules/s/run-now", Value::Null).await.json(200);
    wait_until(async || api.stored_count().await >= 3).await;
    for offset in 0..3 {
        assert!(
            api.call("GET", &format!("/topics/t/events/{offset}/body"), Value::Null)
                .await
                .body
                .starts_with(b"age-encryption")
        );
    }
}

#[tokio::test]
async fn a_schedule_makes_each_run_once_across_a_failover() {
    let folder = tempfile::tempdir().unwrap();
    let mut nodes = start_three_nodes(folder.path()).await;
    let (api, mut subscriber) = (nodes[1].api, Port::closed().open_healthy());
    api.subscribe(subscriber.url(), json!({})).await;
    let settings = json!({ "name": "s", "every": "1s", "missed": "skip", "method": "PUT", "path": "/r?a=1", "headers": { "X-A": "b" }, "body": "go" });
    api.create("/topics/t/schedules", settings).await;
    let first = subscriber.next().await;
    assert_eq!(
        (&*first.line, first.text(), first.header("x-a"), first.header("nightdesk-schedule")),
        ("PUT /r?a=1 HTTP/1.1", "go".into(), Some("b"), Some("s"))
    );
    nodes.remove(0).signal_and_wait("KILL").await;
    api.get("/topics/t/events?from=3&wait=50s&consistency=local").await;
    let paused = api.call("POST", "/topics/t/schedules/s/pause", Value::Null).await.json(200);
    let events = api.get("/topics/t/events?consistency=strong").await["events"].take();
    let times = Vec::from_iter(
        events.as_array().unwrap().iter().map(|it| it["headers"][2][1].as_str().unwrap()),
    );
    assert_eq!(
        (paused["last_run"].as_str(), &paused["next_runs"]),
        (times.last().copied(), &json!([]))
    );
    let times = Vec::from_iter(times.into_iter().map(|it| humantime::parse_rfc3339(it).unwrap()));
    assert!(
        times.len() > 3 && times.windows(2).all(|it| it[0] + Duration::from_secs(1) == it[1]),
        "{times:?}"
    );
}

#[tokio::test]
async fn the_commands_and_apply_files_manage_delays_and_schedules() {
    let (_node, api) = start_node().await;
    assert!(api.command("event send t --delay 1h --timer n", "body").await.1.contains("due_at"));
    assert!(api.command("event delayed t", "").await.1.contains("  n  "));
    assert_eq!(
        [api.command("event cancel t n", "").await.0, api.command("event cancel t n", "").await.0],
        [0, 1]
    );
    let file = "[topics.t]\naccept = 'open'\n[topics.t.schedules.night]\ncron = '30 2 * * *'\ntime_zone = 'Europe/Berlin'\n";
    assert_eq!(api.command("schedule create t extra --every 1h", "").await.0, 0);
    assert_eq!(api.command("apply -f - --prune", file).await.0, 0);
    assert_eq!(api.command("apply -f - --prune --dry-run --exit-code", file).await.0, 0);
    assert_eq!(
        column(&api.get("/topics/t/schedules").await["schedules"], "name"),
        json!(["night"])
    );
    let (_, error) = api.command("apply -f -", &file.replace("Berlin", "Bern")).await;
    assert!(error.contains("5") && error.contains("schedules.night.time_zone"), "{error}");
    let (_, shown) =
        api.command("schedule get t night --after 2027-03-27T12:00:00+01:00", "").await;
    assert!(
        shown.contains(r#"["2027-03-28T01:00:00.000Z","2027-03-29T00:30:00.000Z","#),
        "{shown}"
    );
    assert_eq!(api.command("schedule update t night --every 1h", "").await.0, 0);
    assert_eq!(api.get("/topics/t/schedules/night").await["cron"], Value::Null);
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_console_shows_what_is_due_and_previews_a_schedule() {
    let (_node, api) = start_node().await;
    delay(api, &["Nightdesk-Delay: 1h", "Nightdesk-Timer: <b>n</b>"], "").await;
    let browser = Browser::logged_in(api, TOKEN, "/topics/t").await;
    browser.wait_for_text("<b>n</b>").await;
    browser.click("New schedule").await;
    browser.set("cron", "0 0 30 2 *").await;
    browser.wait_for_text("never runs").await;
    browser.set("cron", "0 0 28 2 *").await;
    browser.wait_for_text("Next run: ").await;
    browser.fill(&[("name", "yearly")]).await;
    browser.wait_for_text("0 0 28 2 * (UTC)").await;
    browser.click("Run now").await;
    api.wait_for_field("/topics/t", "next", 1).await;
}
