//! Sends malformed and extreme input to a node's API and WebSocket. The node must answer with an
//! error, and never panic. The random cases come from seeds, so a failure can be repeated.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn a_duration_that_overflows_is_an_error_frame() {
    let (_node, api) = start_node().await;
    let frame = r#"{"op":"auth","ttl":"18446744073709551615s1000ms"}"#;
    let answer = api.open_socket(&[]).await.unwrap().send_and_receive(frame).await;
    assert_eq!((&answer["op"], api.panics().await), (&json!("error"), json!({})));
}

#[tokio::test]
async fn a_filter_that_is_too_deep_is_refused_with_its_limit() {
    let (_node, api) = start_node().await;
    for (depth, status) in [(122, 400), (119, 400), (101, 400), (100, 201)] {
        let settings = json!({ "name": "s", "url": "http://127.0.0.1:1", "filter": { "json": { "/a": [nested_arrays(depth)] } } });
        let answer = api.call("POST", "/topics/t/subscriptions", settings).await.json(status);
        assert!(
            status == 201
                || answer["detail"] == "filter.json: a value may be nested at most 100 deep"
        );
    }
}

/// serde_json parses a string under the key `$serde_json::private::RawValue` as JSON, with a fresh
/// limit on depth. Repeating that wrapper could overflow the stack.
#[tokio::test]
async fn json_cannot_be_nested_past_the_limit_by_wrapping_it() {
    let mut text = String::from("0");
    while text.len() < 58_000 {
        let inner = text.replace('\\', r"\u005c").replace('"', r"\u0022");
        text = format!(
            r#"{}{{"$serde_json::private::RawValue":"{inner}"}}{}"#,
            "[".repeat(120),
            "]".repeat(120)
        );
    }
    let (_node, api) = start_node().await;
    let answer = api.send("POST /api/v1/sessions", &[], format!(r#"{{"user":{text}}}"#)).await;
    assert!(answer.json(400)["detail"].as_str().unwrap().contains("reserved"));
    api.subscribe("http://127.0.0.1:1".into(), json!({ "filter": { "json": { "": [1] } } })).await;
    api.send("POST /in/t", &[], text).await.json(202);
    api.wait_for_field("/topics/t/subscriptions/s", "filtered", 1).await;
}

/// Durations, times, sizes, URLs and names that are at or beyond their limits.
fn edge_values() -> Vec<Value> {
    let texts = "0 -1 0s 1ns 99y 1e999 18446744073709551615 18446744073709551616 9223372036854775807 \
        18446744073709551615s1000ms 18446744073709551615ns 0.00000000000000000001s 1.5µs \
        9999-12-30T22:00:00.999999999Z -009999-01-02T01:59:59Z 1970-01-01T00:00:00Z 2016-12-31T23:59:60Z \
        http://127.0.0.1:65536 http://[ http://127.0.0.1:1/%?%# http://127.0.0.1:1?é https://127.0.0.1:1 \
        nde_ffffffffffffffffffffffffffffffff nde_00000000000000000000000000000000 whsec_ whsk_AA age1 ssh-ed25519 \
        / /~ ~1 * _audit _attempts.t .. é\u{0}\u{202e} t s admin";
    let numbers = [
        json!(0),
        json!(-1),
        json!(u64::MAX),
        json!(i64::MIN),
        json!(u32::MAX),
        json!(1e308),
        json!(5e-324),
    ];
    let others = [
        json!(null),
        json!(true),
        json!(""),
        json!("x".repeat(9000)),
        json!([]),
        json!({}),
        nested_arrays(120),
    ];
    texts.split(' ').map(Value::from).chain(numbers).chain(others).collect()
}

/// Replaces one random part of `value`, at any depth, with one of `edge_values`.
fn mutate(value: &mut Value, rng: &mut SmallRng, edge_values: &[Value]) {
    let mut parts: Vec<&mut Value> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    if parts.is_empty() || rng.random_bool(0.03) {
        *value = edge_values.choose(rng).unwrap().clone();
    } else {
        mutate(parts.swap_remove(rng.random_range(..parts.len())), rng, edge_values);
    }
}

/// API calls to mutate, as method, path and body. An edge value replaces each `@` in a path.
fn calls() -> Vec<(&'static str, &'static str, Value)> {
    let topic = json!({
        "accept": { "kind": "twilio", "secrets": ["s"], "url": "http://127.0.0.1:1" }, "retention": "99y", "delivery_retention": "1d",
        "max_body": 9, "dedupe_window": "1h", "rate": 5, "reply": { "status": 200, "content_type": "a/b" }, "grants": { "a": ["manage"] },
    });
    let subscription = json!({
        "url": "http://127.0.0.1:1", "concurrency": 2, "rate": 5, "timeout": "1s", "retry": { "waits": ["1ms", "1s"], "give_up_on": [410] },
        "order": { "kind": "json", "pointer": "/a" }, "filter": { "json": { "/a": [1] } }, "headers": { "host": "b" },
    });
    let subscription_path = "/topics/t/subscriptions/s";
    vec![
        ("PUT", "/topics/other", topic.clone()),
        (
            "PATCH",
            "/topics/t",
            json!({ "delivery_retention": "1d", "dedupe_window": "1h", "rate": 1000 }),
        ),
        ("PATCH", subscription_path, subscription.clone()),
        (
            "POST",
            "/topics/t/subscriptions",
            json!({ "name": "new", "url": "http://127.0.0.1:1", "start": 0, "ca": null, "secret": null }),
        ),
        ("DELETE", "/topics/t/subscriptions/new", Value::Null),
        ("POST", "/topics/t/subscriptions/s/replay", json!({ "from": 0, "to": 0 })),
        ("POST", "/topics/t/subscriptions/s/replay", json!({ "events": [0] })),
        (
            "POST",
            "/topics/t/subscriptions/s/rotate-secret",
            json!({ "overlap": "1s", "secret": null }),
        ),
        (
            "POST",
            "/apply",
            json!({ "dry_run": false, "topics": { "a": topic, "b": { "encrypt_to": [0], "subscriptions": { "s": subscription } } } }),
        ),
        (
            "POST",
            "/tokens",
            json!({ "name": "n", "expires_in": "1h", "scope": { "rights": ["publish"], "subjects": ["a"] } }),
        ),
        ("PUT", "/users/u", json!({ "public_key": null })),
        (
            "POST",
            "/sessions",
            json!({ "user": "admin", "challenge": "nightdesk-login.1.1.1", "signature": "AA" }),
        ),
        ("GET", "/topics/t/events?from=@", Value::Null),
        ("GET", "/topics/t/events?order=desc&from=@", Value::Null),
        ("GET", "/topics/t/events?limit=@", Value::Null),
        ("GET", "/topics/t/events?wait=@", Value::Null),
        ("GET", "/topics/t/events?since=@&until=@", Value::Null),
        ("GET", "/topics/t/events/@", Value::Null),
        ("GET", "/topics/t/events/@/deliveries", Value::Null),
        ("GET", "/topics/t/subscriptions/s/dead-letters?from=@", Value::Null),
        ("GET", "/topics/@", Value::Null),
        ("GET", "/tokens/@", Value::Null),
        ("GET", "/tokens?from=@", Value::Null),
    ]
}

/// How many random cases to run. The variable `FUZZ_ROUNDS` overrides the default.
fn rounds() -> u64 {
    std::env::var("FUZZ_ROUNDS").map_or(1500, |it| it.parse().unwrap())
}

#[tokio::test]
async fn no_call_of_the_api_panics() {
    let (_node, api) = start_node().await;
    let edge_values = edge_values();
    let calls = calls();
    api.subscribe("http://127.0.0.1:1".into(), json!({})).await;
    let mut accepted = 0;
    for seed in 0..rounds() {
        let mut rng = SmallRng::seed_from_u64(seed);
        if seed % 100 == 0 {
            api.send("POST /in/t", &["Idempotency-Key: k"], r#"{"a":1}"#).await;
        }
        let (method, path, mut body) = calls.choose(&mut rng).unwrap().clone();
        let edge = edge_values.choose(&mut rng).unwrap();
        let edge = edge.as_str().map_or_else(|| edge.to_string(), String::from);
        let path = path.replace(
            '@',
            &percent_encoding::utf8_percent_encode(&edge, percent_encoding::NON_ALPHANUMERIC)
                .to_string(),
        );
        if !body.is_null() {
            mutate(&mut body, &mut rng, &edge_values);
        }
        let answer = api.call(method, &path, body.clone()).await;
        assert!(answer.status() < 500, "seed {seed}: {method} {path} {body}: {}", answer.text());
        accepted += u64::from(answer.status() < 300);
    }
    assert!(accepted > rounds() / 20, "only {accepted} calls got past the checks");
    assert_eq!(api.panics().await, json!({}));
}

#[tokio::test]
async fn no_frame_of_the_socket_panics() {
    let (_node, api) = start_node().await;
    let edge_values = edge_values();
    api.send("POST /in/t", &[], "x").await.json(202);
    let frames = [
        json!({ "op": "auth", "token": "x", "ttl": "1s" }),
        json!({ "op": "publish", "channel": "request/a", "id": "i", "ttl": "1s", "data": 1 }),
        json!({ "op": "publish", "channel": "offer/i", "id": "o", "ttl": "1s", "to": "admin" }),
        json!({ "op": "subscribe", "channel": "topic/t", "from": 0, "raw": true }),
        json!({ "op": "subscribe", "channel": "request/*" }),
    ];
    for seed in 0..rounds() / 2 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let mut frame = frames.choose(&mut rng).unwrap().clone();
        mutate(&mut frame, &mut rng, &edge_values);
        if frame.is_object() {
            frame["ref"] = json!(1);
        }
        let answer = api.logged_in_socket(TOKEN).await.send_and_receive(&frame).await;
        assert!(answer["op"].is_string(), "seed {seed}: {frame}: {answer}");
    }
    assert_eq!(api.panics().await, json!({}));
}
