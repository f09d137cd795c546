//! Tests that secrets reach only the callers who are entitled to them, and that a token can do no
//! more than its scope (its rights and topics) allows. The secrets are senders' `Authorization` and
//! `Cookie` headers, and a subscription's URL, headers and filter values.

use nightdesk::Config;
use serde_json::{Value, json};

use crate::support::*;

const SUBSCRIPTIONS: &str = "/topics/t/subscriptions";
/// A sender's own credentials, which are meant for the subscriber.
const CREDENTIALS: [&str; 2] = ["Authorization: Basic c2VuZGVy", "Cookie: shop=1"];

/// Creates a token for `user` that has only these rights.
async fn scoped_token(api: Api, user: &str, rights: &[&str]) -> String {
    let settings = json!({ "name": "n", "user": user, "scope": { "rights": rights } });
    api.create("/tokens", settings).await["token"].as_str().unwrap().into()
}

/// Starts a node whose topic `t` is shared by three member users, and returns their session tokens.
/// `owner` owns it, `guest` may subscribe to it, and `manager` may subscribe and manage.
async fn start_with_shared_topic(config: Config) -> (nightdesk::Node, Api, [String; 3]) {
    let (node, api) = start_node_with(config).await;
    let sessions = [
        api.create_member("owner").await,
        api.create_member("guest").await,
        api.create_member("manager").await,
    ];
    let grants = json!({ "guest": ["subscribe"], "manager": ["subscribe", "manage"] });
    api.call("PATCH", "/topics/t", json!({ "owner": "owner", "grants": grants })).await.json(200);
    (node, api, sessions)
}

#[tokio::test]
async fn senders_credentials_go_to_admins_and_the_owner_unless_the_topic_shares_them() {
    let (_node, api, [owner, guest, manager]) =
        start_with_shared_topic(Config::in_memory().member_networks(["127.0.0.1"])).await;
    let callers = [
        (TOKEN.to_owned(), true),
        (scoped_token(api, "admin", &["subscribe", "manage"]).await, true),
        (owner.clone(), true),
        (scoped_token(api, "admin", &["subscribe"]).await, false),
        (scoped_token(api, "owner", &["subscribe"]).await, false),
        (guest.clone(), false),
        (manager.clone(), false),
    ];
    let mut subscribers = Vec::new();
    for (n, (caller, _)) in callers.iter().enumerate() {
        subscribers.push(Port::closed().open_healthy());
        api.call_as(
            caller,
            "POST",
            SUBSCRIPTIONS,
            json!({ "name": n.to_string(), "url": subscribers[n].url() }),
        )
        .await
        .json(201);
    }
    let guess = json!({ "name": "g", "url": subscribers[0].url(), "filter": { "headers": { "Cookie": ["shop=1"] } } });
    assert_eq!(api.call_as(&guest, "POST", SUBSCRIPTIONS, guess).await.status(), 400);
    let share = json!({ "share_credentials": true });
    assert_eq!(api.call_as(&manager, "PATCH", "/topics/t", share.clone()).await.status(), 403);
    for (round, is_shared) in [false, false, true].into_iter().enumerate() {
        if is_shared {
            api.call_as(&owner, "PATCH", "/topics/t", share.clone()).await.json(200);
        }
        api.send("POST /in/t", &CREDENTIALS, "x").await.json(202);
        for (n, (subscriber, (caller, is_entitled))) in
            subscribers.iter_mut().zip(&callers).enumerate()
        {
            let got = subscriber.next().await;
            let expected = *is_entitled || is_shared;
            assert_eq!(
                ["authorization", "cookie"].map(|it| got.header(it).is_some()),
                [expected; 2],
                "{n}"
            );
            api.wait_for_field(&format!("{SUBSCRIPTIONS}/{n}"), "delivered", round + 1).await;
            let mut socket = api.logged_in_socket(caller).await;
            let follow = json!({ "op": "subscribe", "channel": "topic/t", "from": 0, "raw": true });
            let sees_credential = socket.send_for_status(follow).await == "ok"
                && socket.text().await.contains("c2VuZGVy");
            assert_eq!(sees_credential, expected, "{n} on the socket");
        }
    }
    assert_eq!(api.alert_count("subscription.credentials_withheld").await, 4);
}

#[tokio::test]
async fn only_whoever_may_change_a_subscription_reads_its_secrets() {
    let (_node, api, [owner, guest, manager]) =
        start_with_shared_topic(Config::in_memory().member_networks(["127.0.0.1"])).await;
    let echo = Port::closed().open(|_| Some("200 OK\r\nContent-Length: 7\r\n\r\nhunter2".into()));
    let settings =
        json!({ "name": "s", "url": echo.url() + "/hunter2", "headers": { "X-Key": "hunter2" } });
    api.call_as(&guest, "POST", SUBSCRIPTIONS, settings).await.json(201);
    api.send("POST /in/t", &[], "x").await.json(202);
    api.wait_for_field(&format!("{SUBSCRIPTIONS}/s"), "delivered", 1).await;
    let reader = scoped_token(api, "admin", &["subscribe"]).await;
    for (caller, reads) in
        [(TOKEN, true), (&guest, true), (&owner, false), (&manager, false), (&reader, false)]
    {
        for path in [
            SUBSCRIPTIONS,
            &format!("{SUBSCRIPTIONS}/s"),
            "/statistics",
            "/topics/t/events/0/deliveries",
        ] {
            let text = api.call_as(caller, "GET", path, Value::Null).await.json(200).to_string();
            assert_eq!(
                (text.contains("hunter2"), text.contains("********")),
                (reads, !reads),
                "{path}: {text}"
            );
        }
    }
}

#[tokio::test]
async fn an_admins_token_without_manage_is_restricted_like_a_member() {
    let (_node, api) = start_node().await;
    let scoped = scoped_token(api, "admin", &["subscribe"]).await;
    let private = Port::closed().open_healthy();
    api.subscribe(private.url(), json!({ "headers": { "X-Key": "hunter2" } })).await;
    let own = json!({ "name": "own", "url": private.url() });
    let existing = format!("{SUBSCRIPTIONS}/s");
    assert_eq!(api.call_as(&scoped, "POST", SUBSCRIPTIONS, own).await.json(400)["field"], "url");
    let elsewhere = json!({ "url": "http://127.0.0.1:1" });
    for (method, action) in
        [("PATCH", ""), ("PUT", ""), ("DELETE", ""), ("POST", "/rotate-secret"), ("POST", "/pause")]
    {
        let answer =
            api.call_as(&scoped, method, &format!("{existing}{action}"), elsewhere.clone()).await;
        assert_eq!(answer.status(), 403, "{method} {action}");
    }
    // A host name passes the check at creation. Its address is checked when the node connects.
    let by_name = json!({ "name": "own", "url": private.url().replace("127.0.0.1", "LOCALHOST") });
    api.call_as(&scoped, "POST", SUBSCRIPTIONS, by_name).await.json(201);
    api.call("PATCH", "/topics/t", json!({ "retention": "1d" })).await.json(200);
    api.send("POST /in/t", &[], "x").await.json(202);
    api.wait_for_field(&format!("{SUBSCRIPTIONS}/own"), "state", "down").await;
    assert!(
        api.get(&format!("{SUBSCRIPTIONS}/own")).await["last_error"]
            .as_str()
            .unwrap()
            .contains("may not reach")
    );
    api.call_as(&scoped, "POST", &format!("{SUBSCRIPTIONS}/own/pause"), Value::Null)
        .await
        .json(200);
    let deployer = scoped_token(api, "admin", &["subscribe", "manage"]).await;
    api.call_as(&deployer, "PATCH", &existing, elsewhere).await.json(200);
}

#[tokio::test]
async fn a_removed_admins_subscriptions_are_paused() {
    let (_node, api) = start_node().await;
    let session = api.create_member("second").await;
    api.call("PATCH", "/users/second", json!({ "role": "admin" })).await.json(200);
    api.call_as(
        &session,
        "POST",
        SUBSCRIPTIONS,
        json!({ "name": "s", "url": "http://127.0.0.1:1" }),
    )
    .await
    .json(201);
    assert_eq!(api.call("DELETE", "/users/second", Value::Null).await.status(), 204);
    assert_eq!(api.get(&format!("{SUBSCRIPTIONS}/s")).await["state"], "paused");
}

#[tokio::test]
async fn the_last_way_to_log_in_as_an_admin_cannot_be_taken_away() {
    let (_node, api) = start_node().await;
    let own = format!("/tokens/{}", api.get("/sessions/current").await["id"].as_str().unwrap());
    scoped_token(api, "admin", &["manage", "subscribe", "publish", "monitor"]).await;
    api.create("/tokens", json!({ "name": "brief", "expires_in": "1h" })).await;
    api.create("/users", json!({ "name": "second", "role": "admin" })).await;
    for (method, path, body) in [
        ("DELETE", &*own, Value::Null),
        ("DELETE", "/users/admin", Value::Null),
        ("PATCH", "/users/admin", json!({ "role": "member" })),
    ] {
        assert_eq!(api.call(method, path, body).await.status(), 409, "{method} {path}");
    }
    api.call("PATCH", "/users/admin", json!({ "password": "long enough" })).await.json(200);
    let session = api.log_in(json!({ "user": "admin", "password": "long enough" })).await.json(201);
    assert_eq!(api.call("DELETE", &own, Value::Null).await.status(), 204);
    let answer = api
        .call_as(
            session["token"].as_str().unwrap(),
            "PATCH",
            "/users/admin",
            json!({ "password": null }),
        )
        .await;
    assert_eq!(answer.status(), 409);
}

#[tokio::test]
async fn a_grant_of_manage_changes_and_removes_the_topic() {
    let (_node, api, [_, guest, manager]) = start_with_shared_topic(Config::in_memory()).await;
    for (caller, changes, removes) in [(&guest, 403, 403), (&manager, 200, 204)] {
        let change =
            async |settings| api.call_as(caller, "PATCH", "/topics/t", settings).await.status();
        assert_eq!(
            [
                change(json!({ "retention": "1d" })).await,
                change(json!({ "owner": "manager" })).await
            ],
            [changes, 403]
        );
        assert_eq!(api.call_as(caller, "DELETE", "/topics/t", Value::Null).await.status(), removes);
    }
}

#[tokio::test]
async fn a_credential_does_not_leak_through_a_filter_or_an_echo() {
    let (_node, api, [owner, guest, manager]) =
        start_with_shared_topic(Config::in_memory().member_networks(["127.0.0.1"])).await;
    let echo = Port::closed().open(|_| Some("200 OK\r\nContent-Length: 6\r\n\r\nshop=1".into()));
    let filtered = |name| json!({ "name": name, "url": echo.url(), "filter": { "headers": { "Cookie": ["shop=1"] } } });
    api.call_as(&owner, "POST", SUBSCRIPTIONS, filtered("own")).await.json(201);
    api.call("PATCH", "/topics/t", json!({ "share_credentials": true })).await.json(200);
    api.call_as(&guest, "POST", SUBSCRIPTIONS, filtered("guess")).await.json(201);
    api.call("PATCH", "/topics/t", json!({ "share_credentials": false })).await.json(200);
    api.send("POST /in/t", &CREDENTIALS, "x").await.json(202);
    api.wait_for_field(&format!("{SUBSCRIPTIONS}/own"), "delivered", 1).await;
    api.wait_for_field(&format!("{SUBSCRIPTIONS}/guess"), "filtered", 1).await;
    let history_path = "/topics/t/events/0/deliveries";
    assert_eq!(
        column(
            &api.call_as(&guest, "GET", history_path, Value::Null).await.json(200)["deliveries"],
            "state"
        ),
        json!(["filtered"])
    );
    let reader = scoped_token(api, "owner", &["subscribe"]).await;
    for (caller, path) in [
        (&*manager, SUBSCRIPTIONS),
        (TOKEN, "/topics/_audit/events?contains=shop%3D1"),
        (&reader, history_path),
    ] {
        let text = api.call_as(caller, "GET", path, Value::Null).await.json(200).to_string();
        assert!(!text.contains("shop=1") && !text.contains("body_base64"), "{path}: {text}");
    }
}

#[tokio::test]
async fn a_member_gets_no_twilio_signature_and_no_secret_of_an_admins_by_taking_a_name() {
    let (_node, api, [_, guest, _]) =
        start_with_shared_topic(Config::in_memory().member_networks(["127.0.0.1"])).await;
    api.call("PATCH", "/topics/t", json!({ "accept": { "kind": "twilio", "secrets": ["s"] } }))
        .await
        .json(200);
    let own = json!({ "url": "http://127.0.0.1:1" });
    let path = format!("{SUBSCRIPTIONS}/s");
    assert_eq!(
        api.call_as(&guest, "PUT", &path, own).await.json(201)["sign"]["kind"],
        "standard-webhooks"
    );
    let by_provider = json!({ "sign": { "kind": "provider" } });
    assert_eq!(api.call_as(&guest, "PATCH", &path, by_provider).await.json(400)["field"], "sign");
    let admins = json!({ "url": "http://127.0.0.1:1", "headers": { "X-Key": "hunter2" } });
    assert_eq!(api.call("PUT", &path, admins).await.status(), 409);
}

#[tokio::test]
async fn a_scoped_token_reads_no_credential_from_a_filter_or_from_responses_that_it_has_restricted()
{
    let (_node, api, [owner, ..]) =
        start_with_shared_topic(Config::in_memory().member_networks(["127.0.0.1"])).await;
    let echo = Port::closed().open(|_| Some("200 OK\r\nContent-Length: 6\r\n\r\nshop=1".into()));
    let filter = json!({ "headers": { "Cookie": ["shop=1"] } });
    api.call_as(&owner, "POST", SUBSCRIPTIONS, json!({ "name": "s", "url": echo.url() }))
        .await
        .json(201);
    api.call_as(
        &owner,
        "POST",
        SUBSCRIPTIONS,
        json!({ "name": "f", "url": echo.url(), "filter": filter }),
    )
    .await
    .json(201);
    api.send("POST /in/t", &CREDENTIALS, "x").await.json(202);
    api.wait_for_field(&format!("{SUBSCRIPTIONS}/s"), "delivered", 1).await;
    let reader = scoped_token(api, "owner", &["subscribe"]).await;
    api.call_as(
        &reader,
        "PATCH",
        &format!("{SUBSCRIPTIONS}/s"),
        json!({ "headers": { "x": "1" } }),
    )
    .await
    .json(200);
    for path in [SUBSCRIPTIONS, "/topics/t/events/0/deliveries"] {
        let read = async |caller| {
            api.call_as(caller, "GET", path, Value::Null).await.json(200).to_string()
        };
        assert_eq!(
            [read(&owner).await.contains("shop=1"), read(&reader).await.contains("shop=1")],
            [true, false],
            "{path}"
        );
    }
}

#[tokio::test]
async fn an_admins_put_never_stores_secrets_where_a_less_privileged_caller_reads_them() {
    let (_node, api, [_, guest, _]) = start_with_shared_topic(Config::in_memory()).await;
    let scoped = scoped_token(api, "admin", &["subscribe"]).await;
    let url = "http://example.invalid";
    let with_header = json!({ "url": url, "headers": { "X-Key": "hunter2" } });
    let with_filter =
        json!({ "url": url, "filter": { "headers": { "Authorization": ["hunter2"] } } });
    for (name, less_privileged) in [("member", &guest), ("scoped", &scoped)] {
        let path = format!("{SUBSCRIPTIONS}/{name}");
        api.call_as(less_privileged, "PUT", &path, json!({ "url": url })).await.json(201);
        for settings in [&with_header, &with_filter] {
            assert_eq!(
                api.call("PUT", &path, settings.clone()).await.status(),
                409,
                "{name} {settings}"
            );
        }
    }
    for round in 0..20 {
        let path = format!("{SUBSCRIPTIONS}/race{round}");
        let (member, admin) = tokio::join!(
            api.call_as(&guest, "PUT", &path, json!({ "url": url })),
            api.call("PUT", &path, with_header.clone())
        );
        let statuses = [member.status(), admin.status()];
        assert!([[201, 409], [403, 201]].contains(&statuses), "{statuses:?}");
    }
}

#[tokio::test]
async fn a_dry_run_confirms_no_guess_at_another_users_url() {
    let (_node, api, [_, guest, _]) = start_with_shared_topic(Config::in_memory()).await;
    api.call_as(
        &guest,
        "PUT",
        &format!("{SUBSCRIPTIONS}/s"),
        json!({ "url": "http://example.invalid/a" }),
    )
    .await
    .json(201);
    let manager = scoped_token(api, "admin", &["manage"]).await;
    let guess = async |url: &str| {
        let topics = json!({ "t": { "subscriptions": { "s": { "url": url } } } });
        api.call_as(&manager, "POST", "/apply", json!({ "topics": topics, "dry_run": true }))
            .await
            .json(400)
    };
    let right = guess("http://example.invalid/a").await;
    assert_eq!(right["field"], "topics.t.subscriptions.s");
    assert_eq!(right, guess("http://example.invalid/b").await);
}

#[tokio::test]
async fn metrics_show_only_the_topics_in_a_tokens_scope() {
    let (_node, api) = start_node().await;
    api.create("/topics", json!({ "name": "other" })).await;
    let scope = json!({ "rights": ["monitor"], "topics": ["other"] });
    let made = api.create("/tokens", json!({ "name": "n", "scope": scope })).await;
    let bearer = format!("Authorization: Bearer {}", made["token"].as_str().unwrap());
    let text = api.send("GET /metrics", &[&bearer], "").await.text();
    assert!(text.contains("topic=\"other\"") && !text.contains("topic=\"t\""), "{text}");
}

#[tokio::test]
async fn a_grant_of_manage_rotates_a_providers_secret_but_cannot_use_it_in_another_scheme() {
    let (_node, api, [owner, _, manager]) = start_with_shared_topic(Config::in_memory()).await;
    let hmac = |header, secrets: &[&str]| json!({ "accept": { "kind": "hmac", "header": header, "secrets": secrets } });
    let github = json!({ "accept": { "kind": "github", "secrets": ["********"] } });
    let changes = [
        (&owner, hmac("authorization", &["real"]), 200),
        (&manager, hmac("x-leak", &["********"]), 403),
        (&manager, github.clone(), 403),
        (&manager, hmac("authorization", &["********", "next"]), 200),
        (&owner, github, 200),
        (&manager, hmac("Host", &["own"]), 400),
        (&manager, hmac("x-own", &["own"]), 200),
    ];
    for (caller, change, status) in changes {
        let answer = api.call_as(caller, "PATCH", "/topics/t", change.clone()).await;
        assert_eq!(answer.status(), status, "{change}");
    }
}

#[tokio::test]
async fn an_event_from_before_the_topic_had_a_provider_gets_no_provider_signature() {
    let (_node, api) = start_node_with(Config::in_memory()).await;
    api.send("POST /in/t", &[], "forged").await.json(202);
    let accept = json!({ "accept": { "kind": "github", "secrets": ["real"] } });
    api.call("PATCH", "/topics/t", accept).await.json(200);
    let mut subscriber = Port::closed().open_healthy();
    let sign = json!({ "kind": "provider" });
    let settings = json!({ "name": "s", "url": subscriber.url(), "start": 0, "sign": sign });
    api.create(SUBSCRIPTIONS, settings).await;
    assert_eq!(subscriber.next().await.header("x-hub-signature-256"), None);
}

#[tokio::test]
async fn responses_are_masked_again_when_a_topic_stops_sharing_credentials() {
    let (_node, api, [owner, guest, _]) =
        start_with_shared_topic(Config::in_memory().member_networks(["127.0.0.1"])).await;
    let echo = Port::closed().open(|_| Some("200 OK\r\nContent-Length: 6\r\n\r\nshop=1".into()));
    let share = async |shared: bool| {
        api.call_as(&owner, "PATCH", "/topics/t", json!({ "share_credentials": shared }))
            .await
            .json(200)
    };
    share(true).await;
    api.call_as(&guest, "POST", SUBSCRIPTIONS, json!({ "name": "s", "url": echo.url() }))
        .await
        .json(201);
    api.send("POST /in/t", &CREDENTIALS, "x").await.json(202);
    api.wait_for_field(&format!("{SUBSCRIPTIONS}/s"), "delivered", 1).await;
    for shared in [true, false] {
        share(shared).await;
        let history =
            api.call_as(&guest, "GET", "/topics/t/events/0/deliveries", Value::Null).await;
        assert_eq!(history.json(200).to_string().contains("shop=1"), shared);
    }
}

#[tokio::test]
async fn a_reply_that_a_member_has_written_cannot_run_as_a_page_of_the_node() {
    let (_node, api, [owner, ..]) = start_with_shared_topic(Config::in_memory()).await;
    let reply = json!({ "reply": { "content_type": "text/html", "body": "<script></script>" } });
    api.call_as(&owner, "PATCH", "/topics/t", reply).await.json(200);
    let answer = api.send("POST /in/t", &[], "x").await;
    assert_eq!(answer.header("content-security-policy"), Some("sandbox; default-src 'none'"));
    assert_eq!(answer.header("x-content-type-options"), Some("nosniff"));
}

#[tokio::test]
async fn a_token_is_not_stored_whatever_white_space_comes_before_it() {
    let (_node, api) = start_node_with(Config::in_memory()).await;
    let mut subscriber = Port::closed().open_healthy();
    api.create(SUBSCRIPTIONS, json!({ "name": "s", "url": subscriber.url() })).await;
    for space in [" ", "  ", " \t", "\t"] {
        api.send("POST /in/t", &[&format!("Authorization: Bearer{space}{TOKEN}")], "x")
            .await
            .json(202);
        assert_eq!(subscriber.next().await.header("authorization"), None, "{space:?}");
    }
}

#[tokio::test]
async fn an_admins_put_gives_no_provider_secret_to_a_member_unless_it_names_the_owner() {
    let (_node, api, _) = start_with_shared_topic(Config::in_memory()).await;
    let mut topic = json!({ "accept": { "kind": "stripe", "secrets": ["real"] } });
    assert_eq!(api.call("PUT", "/topics/t", topic.clone()).await.status(), 409);
    let refusal = api.call("POST", "/apply", json!({ "topics": { "t": topic } })).await.json(400);
    assert!(refusal["detail"].to_string().contains("belongs to a member user"), "{refusal}");
    api.call("PATCH", "/topics/t", topic.clone()).await.json(200);
    topic["accept"]["secrets"] = json!(["new", "********"]);
    assert_eq!(api.call("PUT", "/topics/t", topic.clone()).await.status(), 409);
    api.call("POST", "/apply", json!({ "topics": { "t": topic } })).await.json(400);
    topic["owner"] = json!("admin");
    assert_eq!(api.call("PUT", "/topics/t", topic).await.json(200)["owner"], "admin");
}

#[tokio::test]
async fn a_masked_secret_is_not_restored_after_it_has_been_replaced() {
    let (_node, api, [owner, _, manager]) = start_with_shared_topic(Config::in_memory()).await;
    let secrets = |secret| json!({ "accept": { "kind": "stripe", "secrets": [secret] } });
    api.call_as(&owner, "PATCH", "/topics/t", secrets("real")).await.json(200);
    let grants = json!({ "manager": ["subscribe", "manage"] });
    let mut topics = Value::from_iter((0..100).map(|n| (format!("a{n}"), json!({}))));
    topics["t"] =
        json!({ "grants": grants, "accept": { "kind": "stripe", "secrets": ["********", "b"] } });
    let apply = api.call_as(&manager, "POST", "/apply", json!({ "topics": topics }));
    let replace = async {
        wait_until(async || api.call("GET", "/topics/a0", Value::Null).await.status() == 200).await;
        api.call_as(&manager, "PATCH", "/topics/t", secrets("own")).await.json(200);
    };
    tokio::join!(apply, replace);
    // Whichever came first, only the replacement is left.
    let topic = api.call("GET", "/topics/t", Value::Null).await.json(200);
    assert_eq!(topic["accept"]["secrets"], json!(["********"]));
}

#[tokio::test]
async fn an_admins_put_does_not_keep_the_secret_of_a_members_orphaned_subscription() {
    let (_node, api, [.., manager]) = start_with_shared_topic(Config::in_memory()).await;
    let planted = json!({ "name": "s", "url": "https://member.example" });
    api.call_as(&manager, "POST", SUBSCRIPTIONS, planted).await.json(201);
    api.call_as(&manager, "PATCH", "/topics/t", json!({ "grants": { "manager": ["manage"] } }))
        .await
        .json(200);
    let path = format!("{SUBSCRIPTIONS}/s");
    let mut settings = json!({ "url": "https://admin.example" });
    assert_eq!(api.call("PUT", &path, settings.clone()).await.status(), 409);
    settings["secret"] = json!(format!("whsec_{}", "A".repeat(32)));
    api.call("PUT", &path, settings).await.json(200);
}
