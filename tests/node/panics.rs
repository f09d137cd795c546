//! How far a panic reaches.

use std::collections::BTreeMap;

use futures_util::{SinkExt, StreamExt};
use nightdesk::{Config, Place, plant_panic};
use serde_json::json;

use crate::support::*;

/// Planted panics are for the whole process, so each test has a `marker` of its own.
async fn relay_through_panics(marker: &'static str, payloads: BTreeMap<String, Vec<u8>>) {
    let ((node, api), mut subscriber) = (node().await, Port::closed().open_healthy());
    api.create("/topics/t/subscriptions", json!({ "name": marker, "url": subscriber.url() })).await;
    let mut bystander = api.socket(TOKEN).await;
    for (n, (name, body)) in payloads.iter().enumerate() {
        api.send(&format!("POST /in/t/{name}"), &[], body).await.json(202);
        if n != payloads.len() / 2 {
            continue;
        }
        for target in ["POST /in/t", "GET /api/v1/topics"] {
            plant_panic(Place::Request, marker);
            assert_eq!(api.send(&format!("{target}/{marker}"), &[], "").await.status(), 500);
        }
        plant_panic(Place::Socket, marker);
        let mut socket = api.socket(TOKEN).await;
        socket.0.send(marker.into()).await.unwrap();
        assert!(!matches!(soon(socket.0.next()).await, Some(Ok(_))));
        plant_panic(Place::Subscription, marker);
    }
    let mut missing = payloads.clone();
    while !missing.is_empty() {
        let got = subscriber.next().await;
        let name = got.line.split([' ', '/']).nth(2).unwrap();
        assert!(got.body == payloads[name], "{name}");
        missing.remove(name);
    }
    let path = format!("/topics/t/subscriptions/{marker}");
    api.until(&path, "backlog", 0).await;
    api.until(&path, "state", "delivering").await;
    assert_eq!(api.panics().await, json!({ "delivery": 1, "http": 3 }));
    assert_eq!(api.metric(r#"subsystem_panics_total{subsystem="http"}"#).await, 3);
    assert_eq!(api.alerts("subscription.crashed").await, 1);
    assert_eq!(bystander.subscribe("request/a").await, "ok");
    node.stop().await.unwrap();
}

#[tokio::test]
async fn a_panic_in_a_request_a_socket_or_a_subscription_costs_no_event() {
    relay_through_panics(
        "made-up-marker",
        (0..40).map(|n| (format!("p{n}"), vec![n; 1000])).collect(),
    )
    .await;
}

#[tokio::test]
#[ignore = "needs GitHub's payloads from octokit/webhooks, in the folder that WEBHOOKS names"]
async fn nor_any_real_webhook() {
    relay_through_panics("real-marker", webhooks()).await;
}

#[tokio::test]
async fn a_panic_in_storage_stops_the_node_in_order() {
    let config = Config::in_memory();
    let (node, api) = node_with(config.clone()).await;
    api.send("POST /in/t", &[], "kept").await.json(202);
    plant_panic(Place::Storage, "storage-marker");
    assert!(node.topics().publish("t", "storage-marker").await.is_err());
    let error = node.stopped().await.unwrap_err();
    assert_eq!(error.to_string(), error.panic().unwrap().to_string(), "no subsystem was abandoned");
    assert_eq!(error.panic().unwrap().subsystem, "storage");
    let node = nightdesk::Node::start(config).await.unwrap();
    assert_eq!(
        node.topics().read("t", nightdesk::Offset(0), 9).await.unwrap().events[0].body(),
        "kept"
    );
}

#[tokio::test]
async fn a_hangup_signal_does_not_stop_a_node() {
    let folder = tempfile::tempdir().unwrap();
    let node = Process::serve(folder.path(), &[]).await;
    node.signal("HUP");
    assert_eq!(node.api.send("GET /readyz", &[], "").await.status(), 200);
    assert_eq!(node.end("TERM").await, Some(0));
}
