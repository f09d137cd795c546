//! Tests of the HTTP API on one node: authentication, managing topics, validation errors, reading
//! events, the replies that senders get, and long polling.

use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::support::*;

#[tokio::test]
async fn only_the_health_checks_need_no_token() {
    let (_node, api) = start_node().await;
    for path in ["/node", "/topics", "/topics/t/events"] {
        for headers in
            [&[][..], &["Authorization: Bearer wrong"], &[&format!("Authorization: Basic {TOKEN}")]]
        {
            let answer = api.send(&format!("GET /api/v1{path}"), headers, "").await;
            assert_eq!(
                (answer.status(), answer.header("content-type")),
                (401, Some("application/problem+json"))
            );
        }
    }
    for probe in ["GET /healthz", "GET /readyz"] {
        assert_eq!(api.send(probe, &[], "").await.status(), 200);
    }
    let node = api.get("/node").await;
    let names = Vec::from_iter(
        node["subsystems"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()),
    );
    assert!(
        node["role"] == "leader"
            && ["storage", "topics", "delivery"].iter().all(|it| names.contains(it)),
        "{node}"
    );
}

#[tokio::test]
async fn a_topic_is_made_changed_listed_and_removed() {
    let (_node, api) = start_node().await;
    let mut created = api.create("/topics", json!({ "name": "a" })).await;
    let put = async |body| api.call("PUT", "/topics/a", body).await.json(200);
    let replaced = put(created.clone()).await;
    created["etag"] = replaced["etag"].clone();
    assert_eq!((put(replaced.clone()).await, replaced), (created.clone(), created.clone()));
    created["created_at"].take();
    created["etag"].take();
    let defaults = json!({
        "name": "a", "accept": { "kind": "token" }, "ack": "quorum", "retention": "7d", "delivery_retention": "7d", "max_body": 26214400, "dedupe_window": "24h",
        "reply": { "status": 202 }, "owner": "admin", "grants": {}, "share_credentials": false, "max_delay": "365d", "delayed": 0, "created_at": null, "first": 0, "next": 0, "events": 0, "bytes": 0,
        "rights": ["publish", "subscribe", "manage"], "etag": null,
    });
    assert_eq!(created, defaults);
    api.call("POST", "/topics", json!({ "name": "a" })).await.json(409);

    let changed = api
        .call("PATCH", "/topics/a", json!({ "retention": "1h", "dedupe_window": null }))
        .await
        .json(200);
    assert_eq!((&changed["retention"], &changed["dedupe_window"]), (&json!("1h"), &json!("1h")));
    api.call("PUT", "/topics/b", json!({})).await.json(201);
    let page = api.get("/topics?limit=1&from=b").await;
    assert_eq!((&page["topics"][0]["name"], &page["next"]), (&json!("b"), &json!("t")));

    assert_eq!(api.call("DELETE", "/topics/a", Value::Null).await.status(), 204);
    for method in ["GET", "PATCH", "DELETE"] {
        api.call(method, "/topics/a", json!({})).await.json(404);
    }
}

#[tokio::test]
async fn a_wrong_field_is_named_and_nothing_is_made() {
    let (_node, api) = start_node().await;
    let topics = [
        (json!({ "name": null }), "name"),
        (json!({ "name": "_mine" }), "name"),
        (json!({ "retension": "1h" }), "retension"),
        (json!({ "retention": "soon" }), "retention"),
        (json!({ "retention": "1h", "dedupe_window": "2h" }), "dedupe_window"),
        (json!({ "max_body": -1 }), "max_body"),
        (json!({ "accept": { "kind": "github", "secrets": [] } }), "accept.secrets"),
        (
            json!({ "accept": { "kind": "standard-webhooks", "secrets": ["whsec_?"] } }),
            "accept.secrets",
        ),
        (
            json!({ "accept": { "kind": "hmac", "secrets": ["s"], "header": "a b" } }),
            "accept.header",
        ),
        (json!({ "accept": { "kind": "anyone" } }), "accept.kind"),
        (json!({ "reply": { "content_type": "a\r\nb" } }), "reply.content_type"),
    ];
    let subscriptions = [
        (json!({}), "url"),
        (
            json!({ "url": "http://h", "order": { "kind": "json", "pointer": "id" } }),
            "order.pointer",
        ),
        (json!({ "url": "http://h", "order": { "kind": "header", "name": "" } }), "order.name"),
        (json!({ "url": "http://h", "filter": { "json": { "a": [1] } } }), "filter.json"),
        (json!({ "url": "http://h", "filter": { "methods": ["GET"] } }), "filter.methods"),
        (json!({ "url": "http://h", "headers": { "A": "b\r\nc: d" } }), "headers"),
        (json!({ "url": "http://h", "headers": { "Content-Length": "1" } }), "headers"),
        (json!({ "url": "http://h", "rate": 0 }), "rate"),
        (json!({ "url": "http://h", "success": [508] }), "success"),
        (json!({ "url": "http://h", "secret": "short" }), "secret"),
        (json!({ "url": "http://h", "sign": { "kind": "provider" } }), "sign"),
        (json!({ "url": "http://h", "ca": "none" }), "ca"),
        (json!({ "url": "localhost:3000" }), "url"),
        (json!({ "url": "http://h", "concurrency": 0 }), "concurrency"),
        (json!({ "url": "http://h", "start": 5 }), "start"),
        (json!({ "url": "http://h", "retry": { "waits": ["1s", "later"] } }), "retry.waits[1]"),
    ];
    for (path, cases) in [("/topics", &topics[..]), ("/topics/t/subscriptions", &subscriptions)] {
        for (fields, field) in cases {
            let mut body = json!({ "name": "x" });
            json_patch::merge(&mut body, fields);
            assert_eq!(api.call("POST", path, body).await.json(400)["field"], *field);
        }
        api.call("GET", &format!("{path}/x"), Value::Null).await.json(404);
    }
    api.call("POST", "/topics", json!(["x"])).await.json(400);
    api.call("POST", "/topics", json!({ "name": "x".repeat(70_000) })).await.json(413);
    for query in
        ["limit=501", "limit=0", "from=-1", "wait=1", "wait=1h", "consistency=eventual", "form=3"]
    {
        let detail = api
            .call("GET", &format!("/topics/t/events?{query}"), Value::Null)
            .await
            .json(400)["detail"]
            .to_string();
        assert!(detail.contains(query.split('=').next().unwrap()), "{detail}");
    }
}

#[tokio::test]
async fn events_are_read_by_page_offset_and_id_with_secrets_masked() {
    let (_node, api) = start_node().await;
    api.send("POST /in/t", &[], "").await.json(202);
    let receipt =
        api.send("PUT /in/t/a?b", &["Cookie: secret", "X: \u{e9}"], b"\xff").await.json(202);
    let answer = api.call("GET", "/topics/t/events?from=1&consistency=local", Value::Null).await;
    assert!(answer.header("nightdesk-tip").unwrap().parse::<u64>().unwrap() > 0);
    let page = answer.json(200);
    let event = &page["events"][0];
    assert_eq!(
        json!([page["first"], page["next"], event["method"], event["path"], event["query"]]),
        json!([0, 2, "PUT", "/a", "b"])
    );
    assert_eq!(
        json!([event["headers"][0], event["headers"][1], event["body_base64"]]),
        json!([["cookie", "********"], ["x", "\u{e9}"], "/w=="])
    );
    for offset_or_id in ["1", receipt["id"].as_str().unwrap()] {
        assert_eq!(api.get(&format!("/topics/t/events/{offset_or_id}")).await, *event);
        assert_eq!(
            api.call("GET", &format!("/topics/t/events/{offset_or_id}/body"), Value::Null)
                .await
                .body,
            b"\xff"
        );
    }
    for offset_or_id in ["2", "nde_00000000000000000000000000000000", "what"] {
        api.call("GET", &format!("/topics/t/events/{offset_or_id}"), Value::Null).await.json(404);
    }
}

#[tokio::test]
async fn expired_events_are_skipped_and_counted() {
    let (_node, api) = start_node().await;
    let closed = Port::closed();
    api.subscribe(closed.url(), json!({})).await;
    api.send("POST /in/t", &[], "").await.json(202);
    api.call("PATCH", "/topics/t", json!({ "retention": "1s" })).await.json(200);
    api.wait_for_field("/topics/t/subscriptions/s", "expired", 1).await;
    assert_eq!(
        api.get("/topics/t/events").await,
        json!({ "events": [], "first": 1, "next": 1, "skipped": 1 })
    );
}

#[tokio::test]
async fn a_topic_chooses_when_and_what_a_sender_is_answered() {
    let (_node, api) = start_node().await;
    api.call("PATCH", "/topics/t", json!({ "ack": "received" })).await.json(200);
    let receipt = api.send("POST /in/t", &[], "").await.json(202);
    assert_eq!(
        receipt,
        json!({ "id": api.get("/topics/t/events?wait=60s").await["events"][0]["id"] })
    );
    api.call(
        "PATCH",
        "/topics/t",
        json!({ "reply": { "status": 200, "content_type": "text/xml", "body": "<ok/>" } }),
    )
    .await
    .json(200);
    let answer = api.send("POST /in/t", &[], "").await;
    assert_eq!(
        (answer.status(), answer.header("content-type"), &*answer.text()),
        (200, Some("text/xml"), "<ok/>")
    );
}

#[tokio::test]
async fn a_long_poll_ends_with_an_event_or_with_the_node() {
    let (node, api) = start_node().await;
    let mut stream = BufReader::new(TcpStream::connect(api.0).await.unwrap());
    let poll = |from| {
        request(
            &format!("GET /api/v1/topics/t/events?wait=5m&from={from}"),
            &[&format!("Authorization: Bearer {TOKEN}")],
            b"",
        )
    };
    // Pipeline the two polls, so that the second is in progress as soon as the first is answered.
    stream.write_all(&[poll(0), poll(1)].concat()).await.unwrap();
    api.send("POST /in/t", &[], "").await.json(202);
    assert_eq!(with_timeout(Message::read(&mut stream)).await.unwrap().json(200)["next"], 1);
    node.stop().await.unwrap();
    assert_eq!(
        with_timeout(Message::read(&mut stream)).await.unwrap().json(200)["events"],
        json!([])
    );
}
