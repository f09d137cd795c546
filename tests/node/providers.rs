//! Tests of topics that accept webhooks from a known provider, such as Stripe or Slack. They cover
//! signature checks, deduplication, signing the delivery again, and the handshakes with which
//! providers validate a URL.

use ring::hmac;
use serde_json::{Value, json};

use crate::support::*;

/// HMAC-SHA256, in hex.
fn mac(secret: &str, text: &str) -> String {
    hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), text.as_bytes()))
}

fn unix_seconds() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// Sets the `accept` setting of the topic `t`, and returns the topic.
async fn set_accept(api: Api, accept: Value) -> Value {
    api.call("PATCH", "/topics/t", json!({ "accept": accept })).await.json(200)
}

#[tokio::test]
async fn an_event_is_verified_stored_once_and_signed_again_with_the_first_secret() {
    let (_node, api) = start_node().await;
    let mut subscriber = Port::closed().open_healthy();
    let topic = set_accept(api, json!({ "kind": "stripe", "secrets": ["new", "old"] })).await;
    assert_eq!(topic["accept"]["secrets"], json!(["********", "********"]));
    api.call("PUT", "/topics/t", topic).await.json(200);
    api.subscribe(subscriber.url(), json!({})).await;
    let send = async |secret, time: u64, body: &str| {
        let signature = format!(
            "Stripe-Signature: t={time},v1=00,v1={}",
            mac(secret, &format!("{time}.{body}"))
        );
        api.send("POST /in/t", &[&signature], body).await
    };
    send("other", unix_seconds(), "{}").await.json(401);
    send("old", unix_seconds() - 400, "{}").await.json(401);
    api.send("POST /in/t", &[&format!("Nightdesk-Token: {TOKEN}")], "{}").await.json(401);
    assert_eq!(send("old", unix_seconds() - 200, r#"{"id":"evt_1"}"#).await.json(200)["offset"], 0);
    assert_eq!(
        send("new", unix_seconds(), r#"{"id":"evt_1","pending_webhooks":2}"#).await.json(200)["duplicate"],
        true
    );

    let got = subscriber.next().await;
    let (time, signature) =
        got.header("stripe-signature").unwrap()[2..].split_once(",v1=").unwrap();
    assert!(
        time.parse::<u64>().unwrap() > unix_seconds() - 100
            && signature == mac("new", &format!("{time}.{}", got.text()))
    );
    assert_eq!(
        (
            api.stored_count().await,
            &api.get("/topics/t/events?key=evt_1").await["events"][0]["offset"]
        ),
        (1, &json!(0))
    );
    api.call("PATCH", "/topics/t", json!({ "dedupe_window": null })).await.json(200);
    assert_eq!(
        set_accept(api, json!({ "kind": "github", "secrets": ["s"] })).await["dedupe_window"],
        "0s"
    );
}

#[tokio::test]
async fn handshakes_are_answered_and_are_not_events() {
    let (_node, api) = start_node().await;
    let assert_plain_text = |answer: Message, text: &str| {
        let kind = (answer.header("content-type"), answer.header("x-content-type-options"));
        assert_eq!(
            (answer.status(), kind, &*answer.text()),
            (200, (Some("text/plain"), Some("nosniff")), text)
        );
    };
    let send_signed = async |name: &str, secret, body: &str| {
        let time = unix_seconds();
        let signature =
            format!("X-{name}-Signature: v0={}", mac(secret, &format!("v0:{time}:{body}")));
        api.send("POST /in/t", &[&signature, &format!("X-{name}-Request-Timestamp: {time}")], body)
            .await
    };
    set_accept(api, json!({ "kind": "slack", "secrets": ["s"] })).await;
    assert_plain_text(
        send_signed("Slack", "s", r#"{"type":"url_verification","challenge":"<b>"}"#).await,
        "<b>",
    );

    set_accept(api, json!({ "kind": "zoom", "secrets": ["s"] })).await;
    let challenge = r#"{"event":"endpoint.url_validation","payload":{"plainToken":"p"}}"#;
    assert_eq!(
        send_signed("Zm", "s", challenge).await.json(200),
        json!({ "plainToken": "p", "encryptedToken": mac("s", "p") })
    );
    send_signed("Zm", "guess", challenge).await.json(401);

    set_accept(api, json!({ "kind": "meta", "secrets": ["s"], "verify_token": "v" })).await;
    assert_plain_text(
        api.send("GET /in/t?hub.mode=subscribe&hub.verify_token=v&hub.challenge=7", &[], "").await,
        "7",
    );
    api.send("GET /in/t?hub.mode=subscribe&hub.verify_token=s&hub.challenge=7", &[], "")
        .await
        .json(401);

    let origin = ["WebHook-Request-Origin: events.example"];
    api.send("POST /in/t?validationToken=a", &[], "").await.json(401);
    api.send("OPTIONS /in/t", &origin, "").await.json(405);
    api.call("PATCH", "/topics/t", json!({ "handshakes": ["microsoft-graph", "cloudevents"] }))
        .await
        .json(200);
    assert_plain_text(api.send("POST /in/t?validationToken=a%3A+b", &[], "").await, "a: b");
    let answer = api.send("OPTIONS /in/t", &origin, "").await;
    assert_eq!(
        (answer.header("webhook-allowed-origin"), answer.header("webhook-allowed-rate")),
        (Some("events.example"), Some("*"))
    );
    assert_eq!(api.stored_count().await, 0);
}
