//! Tests of logging in (by password, by signed challenge and by cookie), of the addresses that a
//! member user's subscription may reach, and of what ends when a user loses a right or is removed.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use nightdesk::Config;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn a_failed_login_does_not_reveal_whether_the_user_exists_and_is_rate_limited() {
    let (_node, api) = start_node().await;
    api.create_member("alice").await;
    let guess = async |user| api.log_in(json!({ "user": user, "password": "a wrong one" })).await;
    assert_eq!(guess("alice").await.json(401), guess("nobody").await.json(401));
    for user in ["alice", "nobody"] {
        wait_until(async || guess(user).await.status() == 429).await;
    }
}

#[tokio::test]
async fn a_signed_challenge_logs_its_user_in_once() {
    let (_node, api) = start_node().await;
    let key = Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap();
    for name in ["alice", "twin"] {
        api.create(
            "/users",
            json!({ "name": name, "public_key": BASE64_STANDARD.encode(key.public_key()) }),
        )
        .await;
    }
    let challenge = api
        .send("POST /api/v1/sessions/challenges", &[], r#"{"user":"alice"}"#)
        .await
        .json(201)["challenge"]
        .take();
    let challenge = challenge.as_str().unwrap();
    let respelled = challenge.replacen('.', ".+", 1);
    for (user, challenge, signed, status) in [
        ("alice", challenge, "other", 401),
        ("twin", challenge, challenge, 401),
        ("alice", challenge, challenge, 201),
        ("alice", challenge, challenge, 401),
        ("alice", &respelled, &respelled, 401),
    ] {
        api.log_in(json!({ "user": user, "challenge": challenge, "signature": BASE64_STANDARD.encode(key.sign(signed.as_bytes())) })).await.json(status);
    }
}

#[tokio::test]
async fn a_session_cookie_works_only_from_the_same_origin_and_is_never_relayed() {
    let (_node, api) = start_node().await;
    api.create_member("alice").await;
    let answer = api.log_in(json!({ "user": "alice", "password": "alicealice" })).await;
    let (cookie, attributes) = answer.header("set-cookie").unwrap().split_once(';').unwrap();
    assert!(attributes.contains("HttpOnly") && attributes.contains("SameSite=Strict"));
    let cookie = format!("Cookie: theme=dark; {cookie}");
    for (from, status) in [
        ("Origin: http://front.example", 200),
        ("Origin: http://front.example:3000", 401),
        ("Origin: null", 401),
        ("Sec-Fetch-Site: same-site", 401),
    ] {
        api.send("GET /api/v1/topics", &[&cookie, from], "").await.json(status);
    }
    let mut subscriber = Port::closed().open_healthy();
    api.subscribe(subscriber.url(), json!({})).await;
    api.send("POST /in/t", &[&cookie], "").await.json(202);
    assert_eq!(subscriber.next().await.header_values("cookie"), ["theme=dark"]);
}

#[tokio::test]
async fn a_members_subscription_reaches_loopback_only_where_a_setting_allows_it() {
    let config = Config::in_memory();
    let mut subscriber = Port::closed().open_healthy();
    let (node, api) = start_node_with(config.clone().member_networks(["127.0.0.0/8", "::1"])).await;
    let member = api.create_member("alice").await;
    api.call("PATCH", "/topics/t", json!({ "grants": { "alice": ["subscribe"] } })).await.json(200);
    for (name, host) in [("address", "127.0.0.1"), ("name", "localhost")] {
        api.call_as(
            &member,
            "POST",
            "/topics/t/subscriptions",
            json!({ "name": name, "url": subscriber.url().replace("127.0.0.1", host) }),
        )
        .await
        .json(201);
    }
    api.send("POST /in/t", &[], "allowed").await.json(202);
    assert_eq!([subscriber.next().await.text(), subscriber.next().await.text()], ["allowed"; 2]);
    node.stop().await.unwrap();

    let node = nightdesk::Node::start(config.listen(([127, 0, 0, 1], 0).into())).await.unwrap();
    let api = Api(node.address().unwrap());
    api.send("POST /in/t", &[], "refused").await.json(202);
    for name in ["address", "name"] {
        wait_until(async || {
            api.get(&format!("/topics/t/subscriptions/{name}")).await["last_error"]
                .to_string()
                .contains("special address")
        })
        .await;
    }
    assert_eq!(subscriber.connections(), 2);
    assert_eq!(
        api.call_as(
            &member,
            "PUT",
            "/topics/t/subscriptions/new",
            json!({ "url": subscriber.url() })
        )
        .await
        .json(400)["field"],
        "url"
    );
}

#[tokio::test]
async fn access_ends_with_the_right_and_a_new_user_of_the_same_name_inherits_nothing() {
    let (_node, api) = start_node_with(Config::in_memory().member_networks(["127.0.0.1"])).await;
    let closed = Port::closed();
    let first = api.create_member("alice").await;
    api.call("PATCH", "/topics/t", json!({ "grants": { "alice": ["subscribe"] } })).await.json(200);
    api.call_as(&first, "PUT", "/topics/t/subscriptions/s", json!({ "url": closed.url() }))
        .await
        .json(201);
    api.call_as(&first, "PUT", "/topics/own", json!({})).await.json(201);
    api.call("PATCH", "/topics/t", json!({ "grants": { "alice": ["publish"] } })).await.json(200);
    assert_eq!(api.get("/topics/t/subscriptions/s").await["state"], "paused");
    api.call("PATCH", "/users/alice", json!({ "password": "another one" })).await.json(200);
    api.call_as(&first, "GET", "/topics", Value::Null).await.json(401);
    assert_eq!(api.call("DELETE", "/users/alice", Value::Null).await.status(), 204);
    assert_eq!(
        api.call_as(&api.create_member("alice").await, "GET", "/topics", Value::Null)
            .await
            .json(200)["topics"],
        json!([])
    );
    api.call("DELETE", "/users/admin", Value::Null).await.json(409);

    let page = api.get("/topics/_audit/events?contains=own%22").await;
    let entry: Value = serde_json::from_slice(
        &BASE64_STANDARD.decode(page["events"][0]["body_base64"].as_str().unwrap()).unwrap(),
    )
    .unwrap();
    assert_eq!((&entry["type"], &entry["user"]), (&json!("topic.put"), &json!("alice")));
}

#[tokio::test]
async fn the_command_logs_in_by_password_or_key_and_regains_a_lost_token() {
    let folder = tempfile::tempdir().unwrap();
    let node = Process::serve(folder.path(), &[]).await;
    let dir = folder.path();
    let key = ssh_key::PrivateKey::from(ssh_key::private::Ed25519Keypair::from_seed(&[7; 32]));
    std::fs::write(dir.join("key"), key.to_openssh(ssh_key::LineEnding::CRLF).unwrap()).unwrap();
    std::fs::write(dir.join("key.pub"), key.public_key().to_openssh().unwrap() + " a comment\n")
        .unwrap();
    std::fs::write(dir.join("typed"), "a password\r\n").unwrap();
    let client = async |api: Api, line: &str| {
        let mut command = nightdesk(dir, &Vec::from_iter(line.split(' ')));
        run(command
            .env("NIGHTDESK_URL", format!("http://{}", api.0))
            .env("HOME", dir)
            .stdin(std::fs::File::open(dir.join("typed")).unwrap()))
        .await
    };
    assert_eq!(
        client(
            node.api,
            &format!("user create alice --password --public-key key.pub --token {TOKEN}")
        )
        .await
        .0,
        0
    );
    for login in ["login alice", "login alice --key key"] {
        assert_eq!(client(node.api, login).await.0, 0);
        assert!(client(node.api, "token create ci --rights publish").await.1.contains("ndt_"));
        assert_eq!(
            (client(node.api, "logout").await.0, client(node.api, "user list").await.0),
            (0, 1)
        );
    }
    node.signal_and_wait("TERM").await;
    let node = Process::start(&mut nightdesk(
        dir,
        &["serve", "--listen", "127.0.0.1:0", "--reset-admin-token"],
    ))
    .await;
    assert!(client(node.api, "user list").await.1.contains("alice"));
    node.api.call("GET", "/users", Value::Null).await.json(401);
}
