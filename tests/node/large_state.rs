//! Tests of state that is kept in tables: retries and dead letters through a backup, many filters on one
//! topic, the history after a change of filter, and the metrics of many subscriptions.

use nightdesk::Config;
use serde_json::{Value, json};

use crate::support::*;

const SUBSCRIPTION: &str = "/topics/t/subscriptions/s";

#[tokio::test]
async fn a_backup_has_the_retries_and_dead_letters() {
    let (_node, api) = start_node().await;
    let subscriber = Port::closed().open(|it| Some(it.text()));
    let retry = json!({ "waits": ["1h", "1h"], "give_up_on": [410] });
    api.subscribe(subscriber.url(), json!({ "retry": retry, "order": { "kind": "none" } })).await;
    for status in ["410", "200", "500", "200"].repeat(3) {
        api.send("POST /in/t", &[], status).await.json(202);
    }
    api.wait_for_field(SUBSCRIPTION, "dead", 3).await;
    api.wait_for_field(SUBSCRIPTION, "backlog", 3).await;

    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("backup"), api.backup().await).unwrap();
    assert_eq!(
        run(&mut nightdesk(folder.path(), &["restore", "backup", "--data", "d"])).await.0,
        0
    );
    let restored = Process::serve(folder.path(), &["--data", "d"]).await;
    let mut healthy = Port::closed().open_healthy();
    let api = restored.api;
    api.call("PATCH", SUBSCRIPTION, json!({ "url": healthy.url() })).await.json(200);
    let replay = format!("{SUBSCRIPTION}/replay");
    api.call("POST", &replay, json!({ "dead_letters": true })).await.json(200);
    let mut bodies = Vec::new();
    for _ in 0..6 {
        bodies.push(healthy.next().await.text());
    }
    bodies.sort();
    assert_eq!(bodies, ["410", "410", "410", "500", "500", "500"]);
    api.wait_for_field(SUBSCRIPTION, "backlog", 0).await;
    assert_eq!(api.get(SUBSCRIPTION).await["dead"], 0);
}

#[tokio::test]
async fn an_event_costs_nothing_for_the_subscriptions_that_do_not_want_it() {
    let (_node, api) = start_node_with(Config::in_memory().metrics_subscriptions(10)).await;
    let subscriber =
        Port::closed().open(|it| Some(if it.text() == "7" { "200" } else { "400" }.into()));
    for n in 0..50 {
        let filter = json!({ "json": { "": [n] } });
        let settings =
            json!({ "name": format!("s{n}"), "url": subscriber.url(), "filter": filter });
        api.create("/topics/t/subscriptions", settings).await;
    }
    let before = api.metric("applied").await;
    api.send("POST /in/t", &[], "7").await.json(202);
    api.wait_for_field("/topics/t/subscriptions/s7", "delivered", 1).await;
    assert!(api.metric("applied").await - before <= 3);
    let other = api.get("/topics/t/subscriptions/s8").await;
    assert_eq!((&other["filtered"], &other["backlog"]), (&json!(1), &json!(0)));

    // Past `metrics_subscriptions`, only a subscription in trouble has series of its own.
    api.send("POST /in/t", &[], "8").await.json(202);
    api.wait_for_field("/topics/t/subscriptions/s8", "last_error", "the answer was 400").await;
    assert_eq!(api.metric("subscription_backlog{topic=\"t\",subscription=\"s8\"}").await, 1);
    assert_eq!(api.metric("subscriptions_unlisted").await, 49);
    assert_eq!(api.metric("subscriptions_delivered").await, 1);
}

#[tokio::test]
async fn an_event_that_was_skipped_does_not_read_delivered_after_the_filter_is_widened() {
    let (_node, api) = start_node().await;
    let subscriber = Port::closed().open_healthy();
    api.subscribe(subscriber.url(), json!({ "filter": { "path_prefix": "/a" } })).await;
    for path in ["b", "a", "b"] {
        api.send(&format!("POST /in/t/{path}"), &[], "x").await.json(202);
    }
    api.wait_for_field(SUBSCRIPTION, "delivered", 1).await;
    api.call("PATCH", SUBSCRIPTION, json!({ "filter": null })).await.json(200);
    api.send("POST /in/t/b", &[], "x").await.json(202);
    api.wait_for_field(SUBSCRIPTION, "delivered", 2).await;
    let mut states = Vec::new();
    for offset in 0..4 {
        let mut history = api.get(&format!("/topics/t/events/{offset}/deliveries")).await;
        states.push(history["deliveries"][0]["state"].take());
    }
    assert_eq!(Value::from(states), json!(["filtered", "delivered", "filtered", "delivered"]));
    assert_eq!(api.get(SUBSCRIPTION).await["filtered"], 2);
}

#[tokio::test]
async fn a_catalog_of_several_megabytes_is_whole_after_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let node = Process::serve(folder.path(), &[]).await;
    node.api.create("/topics", json!({ "name": "t" })).await;
    let headers = Value::from_iter((0..7).map(|n| (format!("x-{n}"), "v".repeat(8000))));
    for n in 0..50 {
        let settings =
            json!({ "name": format!("s{n}"), "url": "http://127.0.0.1:1", "headers": headers });
        node.api.create("/topics/t/subscriptions", settings).await;
    }
    node.api.call("POST", "/compactions", Value::Null).await.json(200);
    let before = node.api.get("/topics/t/subscriptions").await;
    node.signal_and_wait("KILL").await;
    let node = Process::serve(folder.path(), &[]).await;
    assert!(node.api.get("/topics/t/subscriptions").await == before);
}
