//! Tests that the API and the commands say what is wrong and why, and that a change does only what was asked.

use serde_json::{Value, json};

use crate::support::*;

const SUBSCRIPTION: &str = "/topics/t/subscriptions/s";

async fn delivery(api: Api, offset: u64) -> Value {
    api.get(&format!("/topics/t/events/{offset}/deliveries")).await["deliveries"][0].take()
}

async fn act(api: Api, action: &str, body: Value) -> Value {
    api.call("POST", &format!("{SUBSCRIPTION}/{action}"), body).await.json(200)
}

#[tokio::test]
async fn a_subscription_whose_keys_are_all_blocked_is_failing_until_the_blockers_are_cancelled() {
    let (_node, api) = start_node().await;
    let subscriber =
        Port::closed().open(|it| Some(if it.text() == "bad" { "500" } else { "200" }.into()));
    api.subscribe(subscriber.url(), json!({ "retry": { "waits": ["1h"] } })).await;
    assert_eq!(api.metric(r#"delivery_attempts_total{status="5xx"}"#).await, 0);
    for n in 0..300 {
        api.send(&format!("PUT /in/t/{}", n % 3), &[], if n < 3 { "bad" } else { "good" })
            .await
            .json(202);
    }
    api.wait_for_field(SUBSCRIPTION, "blocked_keys", 3).await;
    let view = api.get(SUBSCRIPTION).await;
    assert_eq!(
        json!([view["state"], view["retrying"], view["backlog"], view["oldest_pending"]]),
        json!(["failing", 3, 300, 0])
    );
    assert!(
        view["state_since"].as_str() >= view["oldest_pending_at"].as_str()
            && view["oldest_pending_at"].is_string()
    );
    let retries = api.get(&format!("{SUBSCRIPTION}/retries")).await["retries"].take();
    assert_eq!(
        (column(&retries, "offset"), column(&retries, "blocks_key")),
        (json!([0, 1, 2]), json!([true, true, true]))
    );
    assert_eq!(
        delivery(api, 1).await["waiting_for"],
        json!({ "reason": "retry", "until": retries[1]["until"] })
    );
    assert_eq!(delivery(api, 298).await["waiting_for"], json!({ "reason": "order", "offset": 1 }));
    assert!(api.command("event deliveries t 298", "").await.1.contains("the event at offset 1"));
    wait_until(async || api.alert_count("subscription.failing").await == 1).await;
    assert!(api.command("alerts", "").await.1.contains("subscription.failing"));
    assert!(api.command("status", "").await.1.contains("the answer was 500"));
    assert_eq!(api.metric(r#"delivery_attempts_total{status="5xx"}"#).await, 3);
    assert!(
        api.metric(r#"subscription_oldest_pending_seconds{topic="t",subscription="s"}"#).await > 0
    );

    assert_eq!(
        api.command("subscription cancel t s --since 2020-01-01 --dry-run", "").await.1,
        "Events that this would cancel: 300\n"
    );
    assert_eq!(act(api, "cancel", json!({ "from": 0, "to": 2 })).await["count"], 3);
    api.wait_for_field(SUBSCRIPTION, "backlog", 0).await;
    let view = api.get(SUBSCRIPTION).await;
    assert_eq!(
        json!([view["state"], view["delivered"], view["cancelled"]]),
        json!(["delivering", 297, 3])
    );
    assert_eq!(delivery(api, 1).await["state"], "cancelled");
    assert_eq!(act(api, "cancel", json!({ "from": 0 })).await["count"], 0);
}

#[tokio::test]
async fn cancelling_gives_up_events_that_are_parked_or_unread_and_no_others() {
    let (_node, api) = start_node().await;
    let subscriber =
        Port::closed().open(|it| Some(if it.text() == "bad" { "500" } else { "200" }.into()));
    api.subscribe(subscriber.url(), json!({ "retry": { "waits": ["1h"] } })).await;
    for n in 0..200 {
        api.send("PUT /in/t/key", &[], if n == 0 { "bad" } else { "good" }).await.json(202);
    }
    api.wait_for_field(SUBSCRIPTION, "retrying", 1).await;
    act(api, "pause", json!({})).await;
    for _ in 200..210 {
        api.send("POST /in/t", &[], "good").await.json(202);
    }
    assert_eq!(delivery(api, 209).await["waiting_for"], json!({ "reason": "pause" }));
    assert_eq!(act(api, "cancel", json!({ "from": 100, "to": 204 })).await["count"], 105);
    assert_eq!(act(api, "cancel", json!({ "from": 0, "to": 0 })).await["count"], 1);
    act(api, "resume", json!({})).await;
    api.wait_for_field(SUBSCRIPTION, "backlog", 0).await;
    let view = api.get(SUBSCRIPTION).await;
    assert_eq!(json!([view["delivered"], view["cancelled"]]), json!([104, 106]));
    for (offset, state) in
        [(99, "delivered"), (100, "cancelled"), (204, "cancelled"), (205, "delivered")]
    {
        assert_eq!(delivery(api, offset).await["state"], state, "{offset}");
    }
}

#[tokio::test]
async fn dead_letters_that_are_replayed_twice_while_paused_are_delivered_once() {
    let (_node, api) = start_node().await;
    let is_healthy = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
    let flag = is_healthy.clone();
    let subscriber = Port::closed().open(move |it| {
        let is_healthy = flag.load(std::sync::atomic::Ordering::SeqCst);
        Some(
            if it.text() == "invalid" {
                "422"
            } else if is_healthy {
                "200"
            } else {
                "410"
            }
            .into(),
        )
    });
    api.subscribe(subscriber.url(), json!({ "retry": { "reject_on": [422] } })).await;
    for body in ["a", "b", "invalid"] {
        api.send("POST /in/t", &[], body).await.json(202);
    }
    api.wait_for_field(SUBSCRIPTION, "backlog", 0).await;
    assert_eq!(
        (api.get(SUBSCRIPTION).await["rejected"].take(), delivery(api, 2).await["state"].take()),
        (json!(1), json!("rejected"))
    );
    act(api, "pause", json!({})).await;
    assert_eq!(act(api, "replay", json!({ "dead_letters": true })).await["count"], 2);
    act(api, "replay", json!({ "dead_letters": true })).await;
    is_healthy.store(true, std::sync::atomic::Ordering::SeqCst);
    act(api, "resume", json!({})).await;
    api.wait_for_field(SUBSCRIPTION, "dead", 0).await;
    api.wait_for_field(SUBSCRIPTION, "backlog", 0).await;
    assert_eq!(api.get(SUBSCRIPTION).await["delivered"], 2);
}

#[tokio::test]
async fn a_write_with_an_outdated_entity_tag_changes_nothing() {
    let (_node, api) = start_node().await;
    api.create("/users", json!({ "name": "u" })).await;
    api.subscribe(Port::closed().url(), json!({})).await;
    for (path, change) in [
        ("/users/u", json!({ "role": "admin" })),
        (SUBSCRIPTION, json!({ "rate": 1 })),
        ("/topics/t", json!({ "rate": 1 })),
    ] {
        let read = api.call("GET", path, Value::Null).await;
        let write = async |method, tag: &str, body: String| {
            let headers = [format!("Authorization: Bearer {TOKEN}"), format!("If-Match: {tag}")];
            api.send(&format!("{method} /api/v1{path}"), &[&headers[0], &headers[1]], body).await
        };
        let old = read.header("etag").unwrap();
        let changed = write("PATCH", old, change.to_string()).await;
        for (method, body) in
            [("PATCH", "{}".into()), ("PUT", read.text()), ("DELETE", String::new())]
        {
            assert_eq!(write(method, old, body).await.status(), 412, "{method} {path}");
        }
        assert_eq!(
            write("DELETE", changed.header("etag").unwrap(), String::new()).await.status(),
            204
        );
    }
}

#[tokio::test]
async fn a_default_sign_follows_the_topic_and_a_wrong_signature_is_counted() {
    let (_node, api) = start_node().await;
    let closed = Port::closed();
    let accept = async |accept: Value| {
        api.call("PATCH", "/topics/t", json!({ "accept": accept })).await.json(200)
    };
    api.subscribe(closed.url(), json!({})).await;
    accept(json!({ "kind": "stripe", "secrets": ["whsec_1"] })).await;
    assert_eq!(api.get(SUBSCRIPTION).await["sign"]["kind"], "provider");
    let series = r#"topic_refused_total{topic="t",cause="signature"}"#;
    assert_eq!(api.metric(series).await, 0);
    api.send("POST /in/t", &["Stripe-Signature: t=1,v1=00"], "{}").await.json(401);
    assert_eq!(api.metric(series).await, 1);
    api.create(
        "/topics/t/subscriptions",
        json!({ "name": "fixed", "url": closed.url(), "sign": "provider" }),
    )
    .await;
    assert!(accept(json!("open")).await["warnings"].to_string().contains("fixed"));
    assert_eq!(api.get(SUBSCRIPTION).await["sign"]["kind"], "standard-webhooks");
}

#[tokio::test]
async fn a_dry_run_shows_old_and_new_values_and_files_are_taken_as_people_type_them() {
    let (_node, api) = start_node().await;
    api.send("POST /in/t", &[], "old").await.json(202);
    let file = "[topics.t]\naccept = \"open\" # ${UNSET}\nretention = \"1s\"\nmax_body = \"1MiB\"\nrate = ${SEVEN}\n\
        [topics.t.subscriptions.s]\nurl = \"http://127.0.0.1:1\"\nconcurrency = \"${SEVEN}\"\nretry.give_up_on = [410, \"40${SEVEN}\"]\n";
    let dry_run = async || api.command("apply -f - --dry-run --exit-code", file).await;
    wait_until(async || dry_run().await.1.contains("stored events that this removes: 1")).await;
    let (code, output) = dry_run().await;
    assert!(
        code == 3
            && output.contains("retention: 7d -> 1s")
            && output.contains("max_body: 26214400 -> 1048576"),
        "{output}"
    );
    assert!(
        api.command("topic update t --retention 1s --dry-run", "").await.1.contains("removes: 1")
    );
    assert_eq!(api.get("/topics/t").await["retention"], "7d");
    assert_eq!(api.command("apply -f -", file).await.0, 0);
    assert_eq!(dry_run().await.0, 0);
    let view = api.get(SUBSCRIPTION).await;
    assert_eq!(
        json!([
            view["concurrency"],
            view["retry"]["give_up_on"],
            api.get("/topics/t").await["rate"]
        ]),
        json!([7, [410, 407], 7])
    );

    for (line, input, message) in [
        (
            "apply -f -",
            "[topics.t]\nreply = 5",
            "standard input, line 2: topics.t.reply: invalid type: integer `5`, expected an object",
        ),
        (
            "apply -f -",
            "[topics.t]\nmax_body = \"big\"",
            "line 2: topics.t.max_body: \"big\" is not a size",
        ),
        ("apply -f -", "[topics.t]\n\nrate = ${UNSET}", "line 3: the variable UNSET is not set"),
        (
            "serve -f -",
            "max_hops = ${SEVEN}\nrequest_memory = \"64MiB\"\ndata = 5",
            "line 3: data: invalid type: integer `5`, expected a string",
        ),
        (
            "serve -f -",
            "max_connections = \"many\"",
            "line 1: max_connections: \"many\" is not valid",
        ),
    ] {
        let (code, output) = api.command(line, input).await;
        assert!(code == 2 && output.contains(message), "{output}");
    }
}
