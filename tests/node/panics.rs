//! Tests of how much of a node a panic stops. A panic in a request, a WebSocket or a subscription
//! must affect nothing else, and one in storage must stop the node cleanly. `plant_panic` makes the
//! node panic at the given place when it meets the given marker text.

use std::collections::BTreeMap;

use futures_util::{SinkExt, StreamExt};
use nightdesk::{Config, Place, plant_panic};
use serde_json::json;

use crate::support::*;

/// Sends the payloads, causes panics halfway through, and checks that every payload is delivered.
/// Planted panics apply to the whole process, so each test needs its own `marker`.
async fn relay_through_panics(marker: &'static str, payloads: BTreeMap<String, Vec<u8>>) {
    let (node, api) = start_node().await;
    let mut subscriber = Port::closed().open_healthy();
    api.create("/topics/t/subscriptions", json!({ "name": marker, "url": subscriber.url() })).await;
    let mut other_socket = api.logged_in_socket(TOKEN).await;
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
        let mut socket = api.logged_in_socket(TOKEN).await;
        socket.0.send(marker.into()).await.unwrap();
        assert!(!matches!(with_timeout(socket.0.next()).await, Some(Ok(_))));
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
    api.wait_for_field(&path, "backlog", 0).await;
    api.wait_for_field(&path, "state", "delivering").await;
    assert_eq!(api.panics().await, json!({ "delivery": 1, "http": 3 }));
    assert_eq!(api.metric(r#"subsystem_panics_total{subsystem="http"}"#).await, 3);
    assert_eq!(api.alert_count("subscription.crashed").await, 1);
    assert_eq!(other_socket.subscribe("request/a").await, "ok");
    node.stop().await.unwrap();
}

#[tokio::test]
async fn a_panic_in_a_request_a_socket_or_a_subscription_loses_no_event() {
    relay_through_panics(
        "made-up-marker",
        (0..40).map(|n| (format!("p{n}"), vec![n; 1000])).collect(),
    )
    .await;
}

#[tokio::test]
#[ignore = "needs GitHub's payloads from octokit/webhooks, in the folder that WEBHOOKS names"]
async fn a_panic_loses_no_real_webhook() {
    relay_through_panics("real-marker", real_webhooks()).await;
}

#[tokio::test]
async fn a_panic_in_storage_stops_the_node_in_order() {
    let config = Config::in_memory();
    let (node, api) = start_node_with(config.clone()).await;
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
    assert_eq!(node.signal_and_wait("TERM").await, Some(0));
}
