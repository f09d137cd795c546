//! Tests subscriptions that are handed to other users, and quotas.

use futures_util::StreamExt;
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn each_of_2000_customers_sees_and_replays_only_their_own_deliveries() {
    const COUNT: usize = 2000;
    let (_node, api) =
        start_node_with(nightdesk::Config::in_memory().member_networks(["127.0.0.1"])).await;
    let mut subscriber = Port::closed().open_healthy();
    let url = &subscriber.url();
    let create = async |n| api.create_customer(&format!("c{n}"), &format!("{url}/c{n}")).await;
    let tokens: Vec<_> =
        futures_util::stream::iter(0..COUNT).map(create).buffered(16).collect().await;
    let mut ids = Vec::new();
    for n in 0..COUNT {
        ids.push(
            api.send("POST /in/t", &[], json!({ "to": format!("c{n}") }).to_string())
                .await
                .json(202)["id"]
                .take(),
        );
    }
    let mut each_gets_its_own = async || {
        let mut seen = std::collections::BTreeSet::new();
        while seen.len() < COUNT {
            let request = subscriber.next().await;
            let to = serde_json::from_str::<Value>(&request.text()).unwrap()["to"].take();
            assert_eq!(request.line, format!("POST /{} HTTP/1.1", to.as_str().unwrap()));
            assert!(seen.insert(request.line));
        }
    };
    each_gets_its_own().await;
    api.wait_for_field("/statistics", "delivered", COUNT).await;
    let check = async |(n, token): (usize, &String)| {
        let call = async |method, path: String, body| api.call_as(token, method, &path, body).await;
        let get = async |path| call("GET", path, Value::Null).await;
        let (other, own) = ((n + 1) % COUNT, json!([format!("c{n}")]));
        let replay = format!("/topics/t/subscriptions/c{n}/replay");
        get(format!("/topics/t/events/{other}")).await.json(404);
        // Each of these calls goes through all subscriptions or all events, which is slow without optimisation.
        if n % 100 == 0 {
            assert_eq!(
                column(&get("/subscriptions".into()).await.json(200)["subscriptions"], "name"),
                own
            );
            let deliveries = get(format!("/topics/t/events/{n}/deliveries")).await.json(200);
            assert_eq!(column(&deliveries["deliveries"], "subscription"), own);
            assert_eq!(
                column(&get("/topics/t/events".into()).await.json(200)["events"], "offset"),
                json!([n])
            );
            call("POST", format!("/topics/t/subscriptions/c{other}/replay"), json!({ "from": 0 }))
                .await
                .json(404);
            assert_eq!(
                call("POST", replay.clone(), json!({ "events": [ids[other]] })).await.json(200)["count"],
                0
            );
        }
        let selection =
            if n % 100 == 0 { json!({ "from": 0 }) } else { json!({ "events": [ids[n]] }) };
        assert_eq!(call("POST", replay, selection).await.json(200)["count"], 1);
    };
    futures_util::stream::iter(tokens.iter().enumerate()).for_each_concurrent(8, check).await;
    each_gets_its_own().await;
}

#[tokio::test]
async fn a_customer_controls_where_events_go_but_not_which_and_gets_their_own_alerts() {
    let (_node, api) =
        start_node_with(nightdesk::Config::in_memory().member_networks(["127.0.0.1"])).await;
    let closed = Port::closed();
    let [ann, bob] = [
        api.create_customer("ann", &closed.url()).await,
        api.create_customer("bob", &closed.url()).await,
    ];
    let path = "/topics/t/subscriptions/ann";
    for (patch, status) in [
        (json!({ "url": closed.url() + "/new", "headers": { "x-key": "1" } }), 200),
        (json!({ "filter": null }), 403),
        (json!({ "owner": "bob" }), 403),
        (json!({ "url": "http://10.0.0.1/" }), 400),
    ] {
        api.call_as(&ann, "PATCH", path, patch).await.json(status);
    }
    api.call_as(&ann, "GET", "/topics/t", Value::Null).await.json(404);
    api.call_as(&ann, "POST", "/topics", json!({ "name": "mine" })).await.json(403);

    api.send("POST /in/t", &[], r#"{"to":"ann"}"#).await.json(202);
    let alerts = async |token| {
        column(&api.call_as(token, "GET", "/alerts", Value::Null).await.json(200)["alerts"], "type")
    };
    wait_until(async || alerts(&ann).await == json!(["subscriber.down"])).await;
    assert_eq!(alerts(&bob).await, json!([]));

    let handed = api.call("PATCH", path, json!({ "owner": "bob" })).await.json(200);
    assert_eq!((&handed["owner"], &handed["headers"]), (&json!("bob"), &json!({})));
    api.call_as(&ann, "GET", path, Value::Null).await.json(404);
    api.call_as(&ann, "GET", "/topics/t/events/0", Value::Null).await.json(404);
}

#[tokio::test]
async fn a_quota_limits_topics_subscriptions_and_bytes_and_only_an_admin_sets_it() {
    let (_node, api) = start_node().await;
    let token = api.create_member("member").await;
    assert_eq!(
        api.command(
            "user update member --quota-topics 1 --quota-subscriptions 0 --quota-bytes 1KiB",
            ""
        )
        .await
        .0,
        0
    );
    let call = async |method, path, body| api.call_as(&token, method, path, body).await;
    call("PATCH", "/users/member", json!({ "quota": null })).await.json(403);
    call("POST", "/topics", json!({ "name": "one", "accept": "open" })).await.json(201);
    for (path, body) in [
        ("/topics", json!({ "name": "two" })),
        ("/topics/one/subscriptions", json!({ "name": "s", "url": "https://shop.example" })),
    ] {
        assert!(call("POST", path, body).await.json(403)["detail"].to_string().contains("quota"));
    }
    api.send("POST /in/one", &[], "x".repeat(600)).await.json(202);
    let refused = api.send("POST /in/one", &[], "x".repeat(600)).await;
    assert!(refused.status() >= 400 && refused.text().contains("quota"), "{refused:?}");
    assert_eq!(api.metric(r#"topic_refused_total{topic="one",cause="quota"}"#).await, 1);
    assert_eq!(api.command("user update member --unset quota", "").await.0, 0);
    api.send("POST /in/one", &[], "x".repeat(600)).await.json(202);
}

#[tokio::test]
async fn a_hand_over_passes_on_nothing_of_the_former_owner() {
    let (_node, api) =
        start_node_with(nightdesk::Config::in_memory().member_networks(["127.0.0.1"])).await;
    let mut subscriber =
        Port::closed().open(|_| Some("500 No\r\nContent-Length: 7\r\n\r\nprivate".into()));
    let ann = api.create_customer("ann", &subscriber.url()).await;
    let robert = api.create_member("robert").await;
    let path = "/topics/t/subscriptions/ann";
    let both = json!({ "retry": { "waits": ["1h", "1h"] }, "filter": { "json": { "/to": ["ann", "robert"] } } });
    api.call("PATCH", path, both).await.json(200);
    let secret = api
        .call_as(&ann, "POST", &format!("{path}/rotate-secret"), json!({}))
        .await
        .json(200)["secret"]
        .take();
    for to in ["ann", "robert"] {
        api.send(
            "POST /in/t",
            &["Authorization: Basic abc"][..usize::from(to == "ann")],
            json!({ "to": to }).to_string(),
        )
        .await
        .json(202);
        subscriber.next().await;
    }
    api.wait_for_field(path, "retrying", 2).await;
    let handed = api
        .call(
            "PATCH",
            path,
            json!({ "owner": "robert", "filter": { "json": { "/to": ["robert"] } } }),
        )
        .await
        .json(200);
    assert!(handed["secret"].is_string() && handed["secret"] != secret);
    let get = async |path: &str| api.call_as(&robert, "GET", path, Value::Null).await.json(200);
    assert_eq!(column(&get("/topics/t/events").await["events"], "offset"), json!([1]));
    assert_eq!(column(&get(&format!("{path}/retries")).await["retries"], "offset"), json!([1]));
    assert_eq!(
        get("/topics/t/events/1/deliveries").await["deliveries"][0]["attempts"][0]["response"],
        "********"
    );
    api.call_as(&robert, "POST", &format!("{path}/retry-now"), json!({})).await.json(200);
    api.wait_for_field(path, "cancelled", 1).await;
    assert_eq!(subscriber.next().await.text(), r#"{"to":"robert"}"#);

    // The URL is still the one that a customer chose.
    api.call("PATCH", path, json!({ "owner": "admin" })).await.json(200);
    api.send("POST /in/t/last", &["Authorization: Basic abc"], r#"{"to":"robert"}"#)
        .await
        .json(202);
    let last = loop {
        let request = subscriber.next().await;
        if request.line.contains("/last") {
            break request;
        }
    };
    assert_eq!(last.header("authorization"), None);
}

#[tokio::test]
async fn a_hand_over_gives_no_way_round_a_grant_a_quota_or_the_choice_of_signature() {
    let (_node, api) = start_node().await;
    let url = "https://shop.example";
    let (ann, owner) = (api.create_customer("ann", url).await, api.create_member("owner").await);
    let path = "/topics/t/subscriptions/ann";
    let patch = async |path, body| api.call("PATCH", path, body).await.json(200);
    patch(
        "/topics/t",
        json!({ "accept": { "kind": "github", "secrets": ["s"] }, "owner": "owner" }),
    )
    .await;
    patch(path, json!({ "sign": "standard-webhooks" })).await;
    api.call_as(&ann, "PATCH", path, json!({ "sign": null })).await.json(403);

    patch("/users/owner", json!({ "quota": { "subscriptions": 1 } })).await;
    api.call_as(
        &owner,
        "POST",
        "/topics/t/subscriptions",
        json!({ "name": "more", "url": url, "owner": "ann" }),
    )
    .await
    .json(403);

    patch("/topics/t", json!({ "grants": { "ann": ["subscribe"] } })).await;
    api.call_as(&ann, "PATCH", path, json!({ "filter": null })).await.json(200);
    patch("/topics/t", json!({ "grants": null })).await;
    api.wait_for_field(path, "state", "paused").await;
    api.call_as(&ann, "GET", "/topics/t/events", Value::Null).await.json(404);

    let reader =
        api.create("/tokens", json!({ "name": "r", "scope": { "rights": ["subscribe"] } })).await;
    api.call_as(
        reader["token"].as_str().unwrap(),
        "GET",
        "/topics/t/events?credentials=true",
        Value::Null,
    )
    .await
    .json(403);
}
