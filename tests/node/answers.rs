//! Tests of topics that stand in for an application: `respond`, links to answers, reads, `Nightdesk-Reply-To`,
//! `hosts` and `cors`.

use serde_json::{Value, json};

use crate::support::*;

/// Answers with the status in the path, such as `/201`, and with the request's body. `/big` gets too long a body.
fn echo(request: &Message) -> Option<String> {
    let (status, body) = match request.line.split(['/', ' ', '?']).nth(2).unwrap() {
        "big" => ("200", "x".repeat((1 << 20) + 1)),
        "hang" => return None,
        status => (status, request.text()),
    };
    let headers =
        "Content-Type: text/x-echo\r\nSet-Cookie: a=b; Path=/\r\nConnection: x-hop\r\nX-Hop: 1";
    Some(format!("{status} X\r\n{headers}\r\nContent-Length: {}\r\n\r\n{body}", body.len()))
}

async fn respond(api: Api, url: String, settings: Value) {
    api.subscribe(url, settings).await;
    let respond = json!({ "subscription": "s", "wait": "60s", "reads": true });
    api.call("PATCH", "/topics/t", json!({ "respond": respond })).await.json(200);
}

async fn follow(api: Api, accepted: &Message, query: &str) -> (u16, String, String) {
    assert_eq!(accepted.status(), 202, "{}", accepted.text());
    let answer =
        api.send(&format!("GET {}{query}", accepted.header("location").unwrap()), &[], "").await;
    (answer.status(), answer.header("nightdesk-state").unwrap_or_default().into(), answer.text())
}

#[tokio::test]
async fn a_caller_gets_a_final_answer_and_otherwise_a_link() {
    let (_node, api) = start_node().await;
    let subscriber = Port::closed().open(echo);
    respond(api, subscriber.url(), json!({ "retry": { "waits": ["1h"], "give_up_on": [501] } }))
        .await;
    let created = api.send("POST /in/t/201", &[], "one").await;
    assert_eq!(
        (created.status(), created.text(), created.header("x-hop")),
        (201, "one".into(), None)
    );
    assert_eq!(created.header("set-cookie"), Some("a=b; Path=/in/t"));
    assert_eq!(created.header("nightdesk-id"), api.get("/topics/t/events/0").await["id"].as_str());
    for status in [422, 410, 200, 501] {
        assert_eq!(api.send(&format!("PUT /in/t/{status}"), &[], "").await.status(), status);
    }
    assert!(
        api.send("POST /in/t/big", &[], "").await.json(502)["detail"]
            .as_str()
            .unwrap()
            .contains("larger")
    );
    assert_eq!(api.alert_count("events.rejected").await, 0);

    let retried = api.send("POST /in/t/500", &["Prefer: wait=1"], "").await;
    assert_eq!(follow(api, &retried, "").await.1, "pending");
    let offset = retried.json(202)["offset"].clone();
    api.call("POST", "/topics/t/subscriptions/s/cancel", json!({ "from": offset })).await.json(200);
    wait_until(async || follow(api, &retried, "").await.1 == "dead").await;
    let dead = api.send("POST /in/t/501", &["Prefer: respond-async"], "").await;
    assert_eq!(follow(api, &dead, "?wait=60").await.0, 502);
    let rejected = api.send("POST /in/t/422", &["Prefer: respond-async"], "why").await;
    assert_eq!(follow(api, &rejected, "?wait=60s").await, (422, "answered".into(), "why".into()));
    assert_eq!(api.alert_count("events.rejected").await, 1);

    let link = rejected.header("location").unwrap();
    let forged = format!("/answers/{}{}", if &link[9..10] == "A" { "B" } else { "A" }, &link[10..]);
    assert_eq!(api.send(&format!("GET {forged}"), &[], "").await.status(), 404);
    assert_eq!(api.budget_used("waiting_callers").await, 0);
}

#[tokio::test]
async fn a_repeat_gets_the_first_answer_only_with_the_same_credentials() {
    let (_node, api) = start_node().await;
    let subscriber = Port::closed().open(echo);
    respond(api, subscriber.url(), json!({})).await;
    for _ in 0..2 {
        assert_eq!(
            api.send("POST /in/t/201", &["Idempotency-Key: k", "Cookie: u=ann"], "mine")
                .await
                .text(),
            "mine"
        );
    }
    let other = api.send("POST /in/t/201", &["Idempotency-Key: k", "Cookie: u=bob"], "mine").await;
    assert_eq!(
        (other.json(202)["duplicate"].clone(), other.header("location")),
        (json!(true), None)
    );
    assert_eq!(api.get("/topics/t/subscriptions/s").await["delivered"], 1);
}

#[tokio::test]
async fn callers_wait_at_any_node_and_through_a_failover_and_an_erased_answer_leaves_the_disk() {
    let folder = tempfile::tempdir().unwrap();
    let mut nodes = start_three_nodes(folder.path()).await;
    let attempts = std::sync::atomic::AtomicUsize::new(0);
    let answer = "201 X\r\nContent-Length: 13\r\n\r\nsecret answer";
    let mut subscriber = Port::closed().open(move |_| {
        (attempts.fetch_add(1, std::sync::atomic::Ordering::SeqCst) > 0).then(|| answer.into())
    });
    let [one, other] = [nodes[1].api, nodes[2].api];
    respond(one, subscriber.url(), json!({})).await;
    let caller = tokio::spawn(one.send("POST /in/t", &["Idempotency-Key: k"], ""));
    subscriber.next().await;
    nodes.remove(0).signal_and_wait("KILL").await;
    assert_eq!(caller.await.unwrap().text(), "secret answer");
    assert_eq!(other.send("POST /in/t", &["Idempotency-Key: k"], "").await.text(), "secret answer");

    let second = one.send("POST /in/t", &["Prefer: respond-async"], "").await;
    assert_eq!(follow(other, &second, "?wait=60").await.0, 201);
    for offset in 0..2 {
        assert_eq!(
            one.call("DELETE", &format!("/topics/t/events/{offset}"), Value::Null).await.status(),
            204
        );
    }
    assert_eq!(follow(other, &second, "").await.0, 410);
    one.call("POST", "/compactions", Value::Null).await.json(200);
    for (path, bytes) in read_files(&folder.path().join("b")) {
        assert!(!bytes.windows(13).any(|it| it == b"secret answer"), "{path:?}");
    }
}

#[tokio::test]
async fn while_the_service_is_down_writes_get_a_link_at_once_and_reads_get_502() {
    let (_node, api) = start_node().await;
    let port = Port::closed();
    respond(api, port.url(), json!({ "filter": { "path_prefix": "/2" } })).await;
    assert_eq!(api.send("GET /in/t/200", &[], "").await.status(), 502);
    // The test would time out if either waited for its 60 s.
    let accepted =
        [api.send("POST /in/t/201", &[], "a").await, api.send("POST /in/t/201", &[], "b").await];
    let mut subscriber = port.open(echo);
    for (accepted, body) in accepted.iter().zip(["a", "b"]) {
        assert_eq!(follow(api, accepted, "?wait=50s").await, (201, "answered".into(), body.into()));
        assert_eq!(subscriber.next().await.header("nightdesk-wait-ms"), None);
    }
    assert_eq!(api.send("GET /in/t/203?q=1", &[], "").await.status(), 203);
    assert_eq!(subscriber.next().await.line, "GET /203?q=1 HTTP/1.1");
    assert_eq!(
        api.send("GET /in/t/500", &[], "").await.status(),
        404,
        "the filter applies to reads"
    );
    assert_eq!(api.send("POST /in/t/500", &[], "").await.header("location"), None);
    api.call("PATCH", "/topics/t", json!({ "accept": "token" })).await.json(200);
    assert_eq!(api.send("GET /in/t/200", &[], "").await.status(), 401);
    assert_eq!(
        api.send("GET /in/t/200", &[&format!("Nightdesk-Token: {TOKEN}")], "").await.status(),
        200
    );
    assert_eq!((api.stored_count().await, api.budget_used("answer_memory").await), (3, 0));
}

#[tokio::test]
async fn callers_beyond_the_budget_get_a_link_at_once() {
    let (_node, api) = start_node_with(nightdesk::Config::in_memory().max_connections(8)).await;
    let mut subscriber = Port::closed().open(echo);
    respond(api, subscriber.url(), json!({})).await;
    let _callers =
        Vec::from_iter((0..4).map(|_| tokio::spawn(api.send("POST /in/t/hang", &[], ""))));
    for _ in 0..4 {
        subscriber.next().await;
    }
    assert_eq!(
        follow(api, &api.send("POST /in/t/hang", &[], "").await, "?wait=60").await.1,
        "pending"
    );
}

#[tokio::test]
async fn an_answer_is_published_to_reply_to_if_the_sender_may_publish_there() {
    let (_node, api) = start_node().await;
    let (port, mut replies) = (Port::closed(), Port::closed().open_healthy());
    api.create("/topics", json!({ "name": "back" })).await;
    api.create("/topics/back/subscriptions", json!({ "name": "s", "url": replies.url() })).await;
    let (admin, target) =
        (format!("Nightdesk-Token: {TOKEN}"), "Nightdesk-Reply-To: back/done?x=1");
    api.send("POST /in/t/201", &[&admin, target], "").await.json(400);
    respond(api, port.url(), json!({ "order": "strict", "retry": { "give_up_on": [501] } })).await;
    let member = api.create_member("anna").await;
    let token = format!("Nightdesk-Token: {member}");
    for (headers, status) in [
        ([&*token, target], 403),
        (["X: 1", target], 403),
        ([&admin, "Nightdesk-Reply-To: back/../x"], 400),
        ([&admin, "Nightdesk-Reply-To: _audit"], 403),
    ] {
        api.send("POST /in/t/201", &headers, "").await.json(status);
    }
    api.call("PATCH", "/topics/back", json!({ "grants": { "anna": ["publish"] } })).await.json(200);
    api.send("POST /in/t/200", &[&token, target], "refused").await.json(202);
    api.call("PATCH", "/topics/back", json!({ "grants": null })).await.json(200);
    let id = api.send("POST /in/t/201", &[&admin, target], "paid").await.json(202)["id"].clone();

    let mut subscriber = port.open(echo);
    assert_eq!(subscriber.next().await.header("nightdesk-reply-to"), None);
    let reply = replies.next().await;
    assert_eq!(
        (&*reply.line, reply.text(), reply.header("content-type")),
        ("POST /done?x=1 HTTP/1.1", "paid".into(), Some("text/x-echo"))
    );
    assert_eq!(
        (reply.header("nightdesk-reply-to-id"), reply.header("nightdesk-reply-status")),
        (id.as_str(), Some("201"))
    );
    assert!(reply.header("user-agent").unwrap().starts_with("nightdesk/"));
    // The replay publishes no second reply.
    api.call("POST", "/topics/t/subscriptions/s/replay", json!({ "from": 1 })).await.json(200);
    api.wait_for_field("/topics/t/subscriptions/s", "delivered", 3).await;
    api.send("POST /in/t/501", &[&admin, target], "").await;
    assert_eq!(replies.next().await.header("nightdesk-reply-status"), Some("dead"));
    wait_until(async || api.alert_count("reply.refused").await == 1).await;
    assert_eq!(api.get("/topics/back?consistency=strong").await["next"], 2);
}

#[tokio::test]
async fn only_a_subscriptions_owner_chooses_it_and_only_an_admin_sets_hosts() {
    let (_node, api) = start_node().await;
    let [anna, bert] = [api.create_member("anna").await, api.create_member("bert").await];
    let call = async |token: &str, method, path, body| {
        api.call_as(token, method, path, body).await.status()
    };
    let subscription = |name| json!({ "name": name, "url": "https://service.example" });
    assert_eq!(
        call(&anna, "POST", "/topics", json!({ "name": "a", "hosts": ["a.example"] })).await,
        403
    );
    assert_eq!(
        call(&anna, "POST", "/topics", json!({ "name": "a", "grants": { "bert": ["subscribe"] } }))
            .await,
        201
    );
    api.create("/topics/a/subscriptions", subscription("admins")).await;
    assert_eq!(
        call(&anna, "PATCH", "/topics/a", json!({ "respond": { "subscription": "admins" } })).await,
        403
    );
    assert_eq!(
        call(&anna, "PATCH", "/topics/a", json!({ "respond": { "subscription": "later" } })).await,
        200
    );
    for (token, status) in [(&*bert, 409), (TOKEN, 409), (&anna, 201)] {
        assert_eq!(
            call(token, "POST", "/topics/a/subscriptions", subscription("later")).await,
            status
        );
    }
    assert_eq!(
        api.get("/topics/a/subscriptions/later").await["retry"]["reject_on"],
        json!(["4xx"])
    );
    for (settings, field) in [
        (json!({ "hosts": ["127.0.0.1"] }), "hosts[0]"),
        (json!({ "respond": { "subscription": "s", "wait": "61s" } }), "respond.wait"),
        (json!({ "cors": { "origins": ["shop.example"] } }), "cors.origins"),
        (json!({ "cors": { "origins": ["*"], "credentials": true } }), "cors.credentials"),
    ] {
        assert_eq!(api.call("PATCH", "/topics/t", settings).await.json(400)["field"], field);
    }
    assert_eq!(call(TOKEN, "PATCH", "/topics/a", json!({ "hosts": ["a.example"] })).await, 200);
    assert_eq!(call(TOKEN, "PATCH", "/topics/t", json!({ "hosts": ["A.example."] })).await, 409);
}

#[tokio::test]
async fn a_topics_host_serves_neither_the_api_nor_a_sandbox_and_preflights_need_no_service() {
    let (_node, api) = start_node().await;
    let port = Port::closed();
    respond(api, port.url(), json!({})).await;
    let cors = json!({ "origins": ["https://shop.example/"], "credentials": true });
    api.call("PATCH", "/topics/t", json!({ "hosts": ["app.example"], "cors": cors }))
        .await
        .json(200);
    let send = async |line: &str, headers: &str| {
        exchange(api.0, format!("{line} HTTP/1.1\r\nHost: App.example:8\r\nAuthorization: Bearer {TOKEN}\r\n{headers}\r\n").as_bytes()).await
    };
    let asks = |origin| {
        format!(
            "Origin: {origin}\r\nAccess-Control-Request-Method: PUT\r\nAccess-Control-Request-Headers: x-a\r\n"
        )
    };
    let allowed = send("OPTIONS /x", &asks("https://shop.example")).await;
    let granted = ["origin", "methods", "headers", "credentials"]
        .map(|it| allowed.header(&format!("access-control-allow-{it}")).unwrap());
    assert_eq!(granted, ["https://shop.example", "PUT", "x-a", "true"]);
    assert_eq!(
        send("OPTIONS /x", &asks("https://other.example"))
            .await
            .header("access-control-allow-origin"),
        None
    );
    assert_eq!(send("GET /api/v1/topics", "").await.status(), 502);
    let _subscriber = port.open(echo);
    let created = send("POST /201", "Origin: https://shop.example\r\n").await;
    assert_eq!(
        (created.status(), created.header("set-cookie"), created.header("content-security-policy")),
        (201, Some("a=b; Path=/"), None)
    );
    assert!(created.header("access-control-expose-headers").unwrap().contains("nightdesk-id"));
}

#[tokio::test]
async fn serve_with_respond_stands_in_for_the_service() {
    let (folder, subscriber) = (tempfile::tempdir().unwrap(), Port::closed().open(echo));
    let node =
        Process::serve(folder.path(), &["--forward-to", &subscriber.url(), "--respond"]).await;
    assert_eq!(
        node.api.get("/topics/default").await["respond"],
        json!({ "subscription": "default", "wait": "5s", "reads": true })
    );
    assert_eq!(node.api.send("GET /in/default/203", &[], "").await.status(), 203);
    assert_eq!(run(&mut nightdesk(folder.path(), &["serve", "--respond"])).await.0, 2);
}
