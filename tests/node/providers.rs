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

const FORM: &str = "Content-Type: application/x-www-form-urlencoded";

#[tokio::test]
async fn a_providers_repeat_has_the_same_path_and_query() {
    let (_node, api) = start_node().await;
    set_accept(api, json!({ "kind": "stripe", "secrets": ["s"] })).await;
    let (time, body) = (unix_seconds(), r#"{"id":"evt_1"}"#);
    let signature =
        format!("Stripe-Signature: t={time},v1={}", mac("s", &format!("{time}.{body}")));
    for (target, offset) in
        [("?version=new", 0), ("", 1), ("/other", 2), ("?version=new", 0), ("", 1)]
    {
        assert_eq!(
            api.send(&format!("POST /in/t{target}"), &[&signature], body).await.json(200)["offset"],
            offset
        );
    }
}

#[tokio::test]
async fn any_one_of_several_hmac_signatures_is_enough() {
    let (_node, api) = start_node().await;
    let (right, wrong) = (mac("s", "body"), mac("other", "body"));
    for prefix in ["v1=", "", "v1,"] {
        set_accept(
            api,
            json!({ "kind": "hmac", "header": "X-Sig", "prefix": prefix, "secrets": ["s"] }),
        )
        .await;
        for (first, second, status) in
            [(&right, &wrong, 200), (&wrong, &right, 200), (&wrong, &wrong, 401)]
        {
            api.send("POST /in/t", &[&format!("X-Sig: {prefix}{first},{prefix}{second}")], "body")
                .await
                .json(status);
        }
    }
}

#[tokio::test]
async fn slacks_forms_get_an_empty_answer_and_their_payload_is_filtered() {
    let (_node, api) = start_node().await;
    let mut subscriber = Port::closed().open_healthy();
    set_accept(api, json!({ "kind": "slack", "secrets": ["s"] })).await;
    api.subscribe(
        subscriber.url(),
        json!({ "filter": { "json": { "/type": ["view submission"] } } }),
    )
    .await;
    let check = api.send("POST /in/t", &[FORM], "ssl_check=1&token=x").await;
    assert_eq!((check.status(), api.stored_count().await), (200, 0));
    for body in ["command=%2Fhelp", "payload=%7B%22type%22%3A%22view+submission%22%7D"] {
        let time = unix_seconds();
        let signature = format!("X-Slack-Signature: v0={}", mac("s", &format!("v0:{time}:{body}")));
        let answer = api
            .send(
                "POST /in/t",
                &[FORM, &signature, &format!("X-Slack-Request-Timestamp: {time}")],
                body,
            )
            .await;
        assert_eq!((answer.status(), answer.text()), (200, String::new()));
    }
    assert!(subscriber.next().await.text().starts_with("payload="));
}

#[tokio::test]
async fn twilio_gets_twiml_and_its_delivery_verifies_with_the_forwarded_host_too() {
    use base64::Engine;
    let sign = |url: &str| {
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, b"s");
        base64::prelude::BASE64_STANDARD.encode(hmac::sign(&key, format!("{url}Bodyhi").as_bytes()))
    };
    let (_node, api) = start_node().await;
    let mut subscriber = Port::closed().open_healthy();
    set_accept(api, json!({ "kind": "twilio", "secrets": ["s"] })).await;
    api.subscribe(subscriber.url() + "/sms", json!({})).await;
    let signature = format!("X-Twilio-Signature: {}", sign("https://front.example/in/t"));
    let answer = api.send("POST /in/t", &[FORM, &signature], "Body=hi").await;
    assert!(
        answer.header("content-type") == Some("text/xml")
            && answer.text().ends_with("<Response></Response>")
    );
    let delivery = subscriber.next().await;
    let header = |name| delivery.header(name).unwrap();
    for url in [
        format!("http://{}/sms", header("host")),
        format!("{}://{}/sms", header("x-forwarded-proto"), header("x-forwarded-host")),
    ] {
        assert_eq!(header("x-twilio-signature"), sign(&url));
    }
}

#[tokio::test]
async fn a_shared_secret_and_an_address_are_checked_and_the_secret_is_not_stored() {
    let (_node, api) = start_node().await;
    let mut subscriber = Port::closed().open_healthy();
    api.subscribe(subscriber.url(), json!({})).await;
    let kinds = [
        (
            json!({ "kind": "basic", "user": "u", "secrets": ["p"], "from": ["127.0.0.0/8"] }),
            "Authorization",
            "Basic dTpw",
        ),
        (json!({ "kind": "header", "name": "X-Key", "secrets": ["k"] }), "X-Key", "k"),
    ];
    for (accept, name, value) in kinds {
        let is_basic = accept["kind"] == "basic";
        assert_eq!(set_accept(api, accept).await["accept"]["from"], json!(["127.0.0.0/8"]));
        let refused = api.send("POST /in/t", &[&format!("{name}: {value}x")], "").await;
        assert_eq!(
            (refused.status(), refused.header("www-authenticate").unwrap().starts_with("Basic")),
            (401, is_basic)
        );
        let offset =
            api.send("POST /in/t", &[&format!("{name}: {value}")], "").await.json(202)["offset"]
                .clone();
        assert_eq!(subscriber.next().await.header(name), Some(value));
        assert!(
            !api.get(&format!("/topics/t/events/{offset}")).await["headers"]
                .to_string()
                .contains(&name.to_lowercase())
        );
    }
    api.call("PATCH", "/topics/t", json!({ "handshakes": ["probe"] })).await.json(200);
    assert_eq!(api.send("GET /in/t", &[], "").await.status(), 200);
    set_accept(api, json!({ "from": ["192.0.2.1"] })).await;
    api.send("POST /in/t", &["X-Key: k", "X-Forwarded-For: 192.0.2.1"], "").await.json(403);
    let unknown = api.call("PATCH", "/topics/t", json!({ "accept": { "form": [] } })).await;
    assert!(unknown.json(400)["detail"].as_str().unwrap().contains("form"));
}
