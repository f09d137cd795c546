//! Tests of pull subscriptions, through the API, the commands and the console.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::support::*;

const SUB: &str = "/topics/t/subscriptions/s";

async fn create(api: Api, mut settings: Value) {
    (settings["name"], settings["kind"]) = (json!("s"), json!("pull"));
    api.create("/topics/t/subscriptions", settings).await;
}

async fn call(api: Api, verb: &str, body: Value) -> Value {
    api.call("POST", &format!("{SUB}/{verb}"), body).await.json(200)
}

async fn receive(api: Api) -> Value {
    call(api, "receive", json!({ "wait": "50s", "lease": "5m" })).await["events"][0].clone()
}

#[tokio::test]
async fn a_worker_receives_refuses_and_acknowledges() {
    let (_node, api) = start_node().await;
    create(api, json!({ "filter": { "path_prefix": "/a" } })).await;
    assert_eq!(call(api, "receive", json!({})).await, json!({ "events": [] }));
    for path in ["/a", "/b", "/a"] {
        api.send(&format!("PUT /in/t{path}"), &[], "x").await.json(202);
    }
    let first = receive(api).await;
    assert_eq!(
        (&first["offset"], &first["attempt"], &first["body_base64"]),
        (&json!(0), &json!(1), &json!("eA=="))
    );
    assert_eq!(column(&api.get(&format!("{SUB}/leases")).await["leases"], "offset"), json!([0]));
    let refusal = json!({ "leases": [first["lease"]], "delay": "0s", "error": "busy" });
    assert_eq!(call(api, "nack", refusal).await, json!({ "stale": [] }));
    let second = receive(api).await;
    assert_eq!((&second["offset"], &second["attempt"]), (&json!(0), &json!(2)));
    let next =
        call(api, "receive", json!({ "ack": [first["lease"], second["lease"]], "wait": "50s" }))
            .await;
    assert_eq!(
        (&next["stale"], &next["events"][0]["offset"]),
        (&json!([first["lease"]]), &json!(2))
    );
    call(api, "nack", json!({ "leases": [next["events"][0]["lease"]], "give_up": true })).await;
    let view = api.get(SUB).await;
    assert_eq!(
        ["delivered", "dead", "leased", "backlog"].map(|it| view[it].as_u64()),
        [1, 1, 0, 0].map(Some)
    );
    let history = &api.get("/topics/t/events/0/deliveries").await["deliveries"][0];
    assert_eq!(
        (&history["state"], column(&history["attempts"], "error")),
        (&json!("delivered"), json!(["busy", null]))
    );
    api.call("POST", &format!("{SUB}/replay"), json!({ "dead_letters": true })).await.json(200);
    assert_eq!(receive(api).await["offset"], 2);
}

#[tokio::test]
async fn bad_settings_and_calls_name_their_field() {
    let (_node, api) = start_node().await;
    create(api, json!({})).await;
    for (method, path, body, field) in [
        ("PATCH", "", json!({ "url": "http://localhost" }), "url"),
        ("PATCH", "", json!({ "concurrency": 3 }), "concurrency"),
        ("POST", "/receive", json!({ "max": 501 }), "max"),
        ("POST", "/receive", json!({ "lease": "0s" }), "lease"),
        ("POST", "/ack", json!({ "leases": ["7"] }), "leases[0]"),
    ] {
        assert_eq!(api.call(method, &format!("{SUB}{path}"), body).await.json(400)["field"], field);
    }
    api.call("PUT", SUB, api.get(SUB).await).await.json(200);
}

#[tokio::test]
async fn a_worker_that_hangs_up_costs_no_retry() {
    let (_node, api) = start_node().await;
    create(api, json!({})).await;
    let mut stream = tokio::net::TcpStream::connect(api.0).await.unwrap();
    let wish = request(
        &format!("POST /api/v1{SUB}/receive"),
        &[&format!("Authorization: Bearer {TOKEN}")],
        br#"{"wait":"5m","lease":"1h"}"#,
    );
    stream.write_all(&wish).await.unwrap();
    wait_until(async || api.get(SUB).await["last_worker_at"].is_string()).await;
    drop(stream);
    wait_until(async || api.budget_used("waiting_callers").await == 0).await;
    api.send("POST /in/t", &[], "").await.json(202);
    assert_eq!(receive(api).await["attempt"], 1);
}

#[tokio::test]
async fn a_lease_and_a_waiting_worker_outlast_the_leader() {
    let folder = tempfile::tempdir().unwrap();
    let mut nodes = start_three_nodes(folder.path()).await;
    let (b, c) = (nodes[1].api, nodes[2].api);
    create(b, json!({})).await;
    for body in ["1", "2"] {
        b.send("PUT /in/t/key", &[], body).await.json(202);
    }
    let held = receive(b).await;
    let waiting = tokio::spawn(receive(c));
    nodes.remove(0).signal_and_wait("KILL").await;
    assert_eq!(
        call(c, "extend", json!({ "leases": [held["lease"]], "lease": "5m" })).await["stale"],
        json!([])
    );
    assert!(!waiting.is_finished());
    call(b, "ack", json!({ "leases": [held["lease"]] })).await;
    let next = waiting.await.unwrap();
    assert_eq!((&next["offset"], &next["attempt"]), (&json!(1), &json!(1)));
}

#[tokio::test]
async fn work_runs_commands_records_failures_and_finishes_its_jobs_on_sigterm() {
    let ((_node, api), folder) = (start_node().await, tempfile::tempdir().unwrap());
    create(api, json!({ "retry": { "waits": [] } })).await;
    let script = r#"cat > "$NIGHTDESK_EVENT_OFFSET"; [ "$NIGHTDESK_EVENT_PATH" = '/$(x)' ] && { echo broken >&2; exit 3; }
        until [ -e go ]; do sleep 0.02; done"#;
    let mut work = nightdesk(
        folder.path(),
        &["work", "t", "s", "--concurrency", "2", "--", "/bin/sh", "-c", script],
    );
    work.envs([
        ("NIGHTDESK_URL", format!("http://{}", api.0)),
        ("NIGHTDESK_TOKEN", TOKEN.into()),
        ("PATH", std::env::var("PATH").unwrap()),
    ]);
    let mut work =
        work.stderr(std::fs::File::create(folder.path().join("log")).unwrap()).spawn().unwrap();
    for path in ["/$(x)", "/a", "/b"] {
        api.send(&format!("POST /in/t{path}"), &[], path).await.json(202);
    }
    let read = |name: &str| std::fs::read_to_string(folder.path().join(name)).unwrap_or_default();
    wait_until(async || read("1") == "/a" && read("2") == "/b").await;
    run(tokio::process::Command::new("sh").args(["-c", &format!("kill {}", work.id().unwrap())]))
        .await;
    wait_until(async || read("log").contains("finishing")).await;
    std::fs::write(folder.path().join("go"), "").unwrap();
    assert!(with_timeout(work.wait()).await.unwrap().success());
    assert_eq!(api.get(SUB).await["delivered"], 2);
    assert_eq!(
        column(&api.get(&format!("{SUB}/dead-letters")).await["dead_letters"], "error"),
        json!(["exit status: 3\nbroken"])
    );
}

#[tokio::test]
async fn listen_forwards_a_subscription_and_acknowledges() {
    let (_node, api) = start_node().await;
    assert_eq!(api.command("subscription create t s --kind pull", "").await.0, 0);
    let mut service = Port::closed().open_healthy();
    let arguments =
        ["listen", "t", "--subscription", "s", "--forward-to", &service.url(), "--token", TOKEN];
    let mut listen = nightdesk(&std::env::temp_dir(), &arguments);
    let _listen = listen
        .env("NIGHTDESK_URL", format!("http://{}", api.0))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    api.send("PUT /in/t/p?q", &[], "body").await.json(202);
    let arrived = service.next().await;
    assert_eq!((&*arrived.line, &*arrived.text()), ("PUT /p?q HTTP/1.1", "body"));
    api.wait_for_field(SUB, "delivered", 1).await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_console_creates_a_pull_subscription_and_shows_its_leases() {
    let (_node, api) = start_node().await;
    let browser = Browser::logged_in(api, TOKEN, "/topics/t").await;
    browser.click("New subscription").await;
    browser.fill(&[("kind", "pull"), ("name", "s")]).await;
    wait_until(async || api.call("GET", SUB, Value::Null).await.status() == 200).await;
    api.send("POST /in/t/job", &[], "").await.json(202);
    receive(api).await;
    browser.open(api, SUB).await;
    for text in ["Leased events", "POST /job", "Last worker"] {
        browser.wait_for_text(text).await;
    }
}
