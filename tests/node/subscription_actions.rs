//! Tests of operating a subscription through the API: its actions (pause, resume, retry now, replay
//! and secret rotation), its delivery history, event search and alerts.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::support::*;

const SUBSCRIPTION: &str = "/topics/t/subscriptions/s";

/// Performs an action on the subscription `s`, and returns the response.
async fn act(api: Api, action: &str, body: Value) -> Value {
    api.call("POST", &format!("{SUBSCRIPTION}/{action}"), body).await.json(200)
}

fn offsets(list: &Value) -> Vec<u64> {
    list.as_array().unwrap().iter().map(|it| it["offset"].as_u64().unwrap()).collect()
}

#[tokio::test]
async fn each_subscription_has_its_own_attempts_and_a_dead_letter_can_be_replayed() {
    let (_node, api) = start_node().await;
    let accepts = Arc::new(AtomicBool::new(false));
    let subscriber_accepts = accepts.clone();
    let refusal = format!("403 No\r\nContent-Length: 5000\r\n\r\n\0{}", "x".repeat(4999));
    let subscriber = Port::closed().open(move |_| {
        Some(if subscriber_accepts.load(SeqCst) { "200".into() } else { refusal.clone() })
    });
    api.subscribe(subscriber.url(), json!({ "retry": { "waits": ["1ms", "1ms", "1ms"] } })).await;
    api.create(
        "/topics/t/subscriptions",
        json!({ "name": "slow", "url": subscriber.url(), "retry": { "waits": ["1h"] } }),
    )
    .await;
    api.send("POST /in/t", &[], "x").await.json(202);
    api.wait_for_field(SUBSCRIPTION, "dead", 1).await;
    api.wait_for_field("/topics/t/subscriptions/slow", "last_error", "the answer was 403").await;
    let history = async || api.get("/topics/t/events/0/deliveries").await["deliveries"].take();
    let states = async || {
        Vec::from_iter(
            history()
                .await
                .as_array()
                .unwrap()
                .iter()
                .map(|it| json!([it["state"], it["attempts"].as_array().unwrap().len()])),
        )
    };
    assert_eq!(states().await, [json!(["dead", 4]), json!(["pending", 1])]);
    let attempt = history().await[0]["attempts"][0].take();
    assert_eq!(
        (&attempt["status"], attempt["response"].as_str().unwrap().len()),
        (&json!(403), 1024)
    );
    assert_eq!(
        offsets(&api.get(&format!("{SUBSCRIPTION}/dead-letters")).await["dead_letters"]),
        [0]
    );

    accepts.store(true, SeqCst);
    act(api, "replay", json!({ "dead_letters": true })).await;
    api.call("POST", "/topics/t/subscriptions/slow/retry-now", Value::Null).await.json(200);
    wait_until(async || states().await == [json!(["delivered", 5]), json!(["delivered", 2])]).await;
    assert_eq!(
        (
            &api.get(SUBSCRIPTION).await["dead"],
            &api.get(&format!("{SUBSCRIPTION}/dead-letters")).await["dead_letters"]
        ),
        (&json!(0), &json!([]))
    );
}

#[tokio::test]
async fn deliveries_obey_a_filter_a_json_order_key_custom_headers_and_a_pause() {
    let (_node, api) = start_node().await;
    let mut subscriber = Port::closed().open_healthy();
    let settings = json!({
        "filter": { "json": { "/kind": ["paid", 1] }, "headers": { "X-Shop": ["a"] } },
        "order": { "kind": "json", "pointer": "/order" },
        "headers": { "Host": "inside", "X-Shop": "ours" },
    });
    api.subscribe(subscriber.url(), settings).await;
    assert_eq!(act(api, "pause", Value::Null).await["state"], "paused");
    let mut last = Value::Null;
    for body in [
        "not JSON",
        r#"{"kind":"paid","order":7}"#,
        r#"{"kind":"due"}"#,
        r#"{"kind":1.0,"order":7}"#,
    ] {
        last = api.send("POST /in/t", &["X-Shop: a"], body).await.json(202)["id"].take();
    }
    assert_eq!(
        (subscriber.connections(), &act(api, "resume", Value::Null).await["state"]),
        (0, &json!("delivering"))
    );
    for (offset, replay) in [
        ("1", None),
        ("3", None),
        ("3", Some(json!({ "events": [last] }))),
        ("1", Some(json!({ "from": 0, "to": 2 }))),
    ] {
        if let Some(replay) = replay {
            act(api, "replay", replay).await;
        }
        let got = subscriber.next().await;
        assert_eq!(
            (got.header("nightdesk-offset"), &*got.headers[0].1, got.header_values("x-shop")),
            (Some(offset), "inside", vec!["ours"])
        );
    }
    api.wait_for_field(SUBSCRIPTION, "filtered", 2).await;
    assert_eq!(
        api.get("/topics/t/events/0/deliveries").await["deliveries"][0]["state"],
        "filtered"
    );
}

#[tokio::test]
async fn a_secret_is_shown_once_and_still_signs_during_the_rotation_overlap() {
    let (_node, api) = start_node().await;
    let mut subscriber = Port::closed().open_healthy();
    let first = api
        .create("/topics/t/subscriptions", json!({ "name": "s", "url": subscriber.url() }))
        .await["secret"]
        .take();
    assert!(
        api.get(SUBSCRIPTION).await.get("secret").is_none()
            && api
                .call("PATCH", SUBSCRIPTION, json!({ "rate": 99 }))
                .await
                .json(200)
                .get("secret")
                .is_none()
    );
    // Sends an event, and returns for each secret whether it verifies a signature of the delivery.
    let mut verified_by = async |secrets: &[&Value]| {
        api.send("POST /in/t", &["Webhook-Id: theirs"], "x").await.json(202);
        let got = subscriber.next().await;
        assert_eq!(got.header_values("webhook-id"), got.header_values("nightdesk-id"));
        let message = format!(
            "{}.{}.x",
            got.header("webhook-id").unwrap(),
            got.header("webhook-timestamp").unwrap()
        );
        let verify = |secret: &&Value, signature: &str| {
            let key = secret.as_str().unwrap().split_once('_').unwrap();
            let (_, signature) = signature.split_once(',').unwrap();
            let bytes = BASE64_STANDARD.decode(key.1).unwrap();
            let signature = BASE64_STANDARD.decode(signature).unwrap();
            match key.0 {
                "whpk" => ring::signature::UnparsedPublicKey::new(&ring::signature::ED25519, bytes)
                    .verify(message.as_bytes(), &signature),
                _ => ring::hmac::verify(
                    &ring::hmac::Key::new(ring::hmac::HMAC_SHA256, &bytes),
                    message.as_bytes(),
                    &signature,
                ),
            }
        };
        Vec::from_iter(secrets.iter().map(|secret| {
            got.header("webhook-signature").unwrap().split(' ').any(|it| verify(secret, it).is_ok())
        }))
    };
    let second = act(api, "rotate-secret", Value::Null).await["secret"].take();
    assert_eq!(verified_by(&[&first, &second]).await, [true, true]);
    let third = act(api, "rotate-secret", json!({ "overlap": "0s" })).await["secret"].take();
    assert_eq!(verified_by(&[&first, &second, &third]).await, [false, false, true]);
    let public = api
        .call("PATCH", SUBSCRIPTION, json!({ "sign": { "kind": "ed25519" } }))
        .await
        .json(200)["secret"]
        .take();
    assert_eq!(
        (verified_by(&[&third, &public]).await, &api.get(SUBSCRIPTION).await["public_key"]),
        (vec![false, true], &public)
    );
}

#[tokio::test]
async fn events_are_found_by_text_key_and_time_in_either_direction() {
    let (_node, api) = start_node().await;
    for n in 0..6 {
        let body = if n == 3 { "x".repeat(5 << 20) } else { format!("parity {}", n % 2) };
        api.send(
            &format!("PUT /in/t/{}", n / 2),
            &[&format!("Idempotency-Key: k{n}"), "Cookie: hidden"],
            body,
        )
        .await
        .json(202);
    }
    let time = api.get("/topics/t/events/5").await["received_at"].as_str().unwrap().to_owned();
    for (query, found, next) in [
        ("contains=parity+0", &[0, 2, 4][..], json!(6)),
        ("contains=parity+0&order=desc&limit=2", &[4, 2], json!(1)),
        ("contains=parity&order=desc&from=1", &[1, 0], json!(null)),
        ("order=desc", &[5, 4], json!(3)),
        ("contains=hidden", &[], json!(6)),
        ("key=k4", &[4], json!(6)),
        ("key=/2", &[4, 5], json!(6)),
        ("until=2001-01-01T00:00:00+01:00", &[], json!(0)),
        (&format!("since={time}&until={time}&from=5"), &[5], json!(6)),
    ] {
        let page = api.get(&format!("/topics/t/events?{query}")).await;
        assert_eq!((&offsets(&page["events"])[..], &page["next"]), (found, &next), "{query}");
    }
    assert_eq!(
        api.call("GET", "/topics/t/events?since=monday", Value::Null).await.json(400)["field"],
        "since"
    );
}

#[tokio::test]
async fn alerts_are_events_and_their_own_subscribers_cause_none() {
    let (_node, api) = start_node().await;
    let mut pager = Port::closed().open_healthy();
    let closed = Port::closed();
    api.create(
        "/topics/_alerts/subscriptions",
        json!({ "name": "broken", "url": "http://no-such-host.invalid" }),
    )
    .await;
    api.create("/topics/_alerts/subscriptions", json!({ "name": "pager", "url": pager.url(), "filter": { "json": { "/data/topic": ["t", "_alerts"] } } })).await;
    let mut next =
        async || serde_json::from_slice::<Value>(&pager.next().await.body).unwrap()["type"].take();
    api.subscribe(closed.url(), json!({})).await;
    api.send("POST /in/t", &[], "dies").await.json(202);
    api.send("POST /in/t", &[], "lives").await.json(202);
    assert_eq!(next().await, "subscriber.down");
    api.wait_for_field("/topics/_alerts/subscriptions/broken", "state", "down").await;
    let _subscriber =
        closed.open(|it| Some(if it.text() == "dies" { "410" } else { "200" }.into()));
    let both = [next().await, next().await];
    assert!(
        both.contains(&json!("dead_letter")) && both.contains(&json!("subscriber.back")),
        "{both:?}"
    );

    act(api, "pause", Value::Null).await;
    api.send("POST /in/t", &[], "expires").await.json(202);
    api.call("PATCH", "/topics/t", json!({ "retention": "1s" })).await.json(200);
    while next().await != "events.expired" {}
    api.send("POST /in/_alerts", &[&format!("Nightdesk-Token: {TOKEN}")], "").await.json(403);
    api.call("DELETE", "/topics/_alerts", Value::Null).await.json(403);
}
