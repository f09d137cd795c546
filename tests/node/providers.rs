use ring::hmac;
use serde_json::{Value, json};

use crate::support::*;

fn mac(secret: &str, text: &str) -> String {
    hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), text.as_bytes()))
}

fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

async fn accept(api: Api, accept: Value) -> Value {
    api.call("PATCH", "/topics/t", json!({ "accept": accept })).await.json(200)
}

#[tokio::test]
async fn an_event_is_verified_stored_once_and_signed_again_with_the_first_secret() {
    let ((_node, api), mut subscriber) = (node().await, Port::closed().open_healthy());
    let topic = accept(api, json!({ "kind": "stripe", "secrets": ["new", "old"] })).await;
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
    send("other", now(), "{}").await.json(401);
    send("old", now() - 400, "{}").await.json(401);
    api.send("POST /in/t", &[&format!("Nightdesk-Token: {TOKEN}")], "{}").await.json(401);
    assert_eq!(send("old", now() - 200, r#"{"id":"evt_1"}"#).await.json(200)["offset"], 0);
    assert_eq!(
        send("new", now(), r#"{"id":"evt_1","pending_webhooks":2}"#).await.json(200)["duplicate"],
        true
    );

    let got = subscriber.next().await;
    let (time, signature) =
        got.header("stripe-signature").unwrap()[2..].split_once(",v1=").unwrap();
    assert!(
        time.parse::<u64>().unwrap() > now() - 100
            && signature == mac("new", &format!("{time}.{}", got.text()))
    );
    assert_eq!(
        (api.stored().await, &api.get("/topics/t/events?key=evt_1").await["events"][0]["offset"]),
        (1, &json!(0))
    );
    api.call("PATCH", "/topics/t", json!({ "dedupe_window": null })).await.json(200);
    assert_eq!(
        accept(api, json!({ "kind": "github", "secrets": ["s"] })).await["dedupe_window"],
        "0s"
    );
}

#[tokio::test]
async fn handshakes_are_answered_and_are_not_events() {
    let (_node, api) = node().await;
    let echoes = |answer: Message, text: &str| {
        let kind = (answer.header("content-type"), answer.header("x-content-type-options"));
        assert_eq!(
            (answer.status(), kind, &*answer.text()),
            (200, (Some("text/plain"), Some("nosniff")), text)
        );
    };
    let signed = async |name: &str, secret, body: &str| {
        let time = now();
        let signature =
            format!("X-{name}-Signature: v0={}", mac(secret, &format!("v0:{time}:{body}")));
        api.send("POST /in/t", &[&signature, &format!("X-{name}-Request-Timestamp: {time}")], body)
            .await
    };
    accept(api, json!({ "kind": "slack", "secrets": ["s"] })).await;
    echoes(signed("Slack", "s", r#"{"type":"url_verification","challenge":"<b>"}"#).await, "<b>");

    accept(api, json!({ "kind": "zoom", "secrets": ["s"] })).await;
    let challenge = r#"{"event":"endpoint.url_validation","payload":{"plainToken":"p"}}"#;
    assert_eq!(
        signed("Zm", "s", challenge).await.json(200),
        json!({ "plainToken": "p", "encryptedToken": mac("s", "p") })
    );
    signed("Zm", "guess", challenge).await.json(401);

    accept(api, json!({ "kind": "meta", "secrets": ["s"], "verify_token": "v" })).await;
    echoes(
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
    echoes(api.send("POST /in/t?validationToken=a%3A+b", &[], "").await, "a: b");
    let answer = api.send("OPTIONS /in/t", &origin, "").await;
    assert_eq!(
        (answer.header("webhook-allowed-origin"), answer.header("webhook-allowed-rate")),
        (Some("events.example"), Some("*"))
    );
    assert_eq!(api.stored().await, 0);
}
