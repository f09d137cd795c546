//! Tests of the WebSocket endpoint, `/ws`: malformed frames, slow readers, each way to authenticate
//! (token, cookie, anonymous and JWT), and following a topic's events.

use base64::prelude::*;
use futures_util::SinkExt;
use nightdesk::Config;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn a_bad_frame_gets_an_error_and_data_is_passed_on_byte_for_byte() {
    let (_node, api) = start_node().await;
    let mut socket = api.logged_in_socket(TOKEN).await;
    let large = "x".repeat(300_000);
    for (frame, code) in [
        (json!({}), "malformed"),
        (json!({ "op": "dance" }), "unknown_op"),
        (json!({ "op": "subscribe", "channel": "offer/*" }), "unknown_channel"),
        (json!({ "op": "subscribe", "channel": 7 }), "malformed"),
        (json!({ "op": "subscribe", "channel": "topic/none" }), "not_found"),
        (json!({ "op": "publish", "channel": "request/*", "id": "r" }), "unknown_channel"),
        (json!({ "op": "publish", "channel": "request/a" }), "malformed"),
        (json!({ "op": "publish", "channel": "request/a", "id": "r", "ttl": "25h" }), "limit"),
        (json!({ "op": "publish", "channel": "request/a", "id": "r", "data": large }), "limit"),
    ] {
        assert_eq!(socket.send_for_status(frame).await, code);
    }
    assert_eq!(socket.send_and_receive("[".repeat(100_000)).await["code"], "malformed");
    socket.subscribe("request/a").await;
    let data = r#"{ "b":1.50, "a":"\u00e9", "b":1e400 }"#;
    socket
        .0
        .send(format!(r#"{{"op":"publish","channel":"request/a","id":"r","data":{data}}}"#).into())
        .await
        .unwrap();
    assert!(socket.text().await.ends_with(&format!(r#""cached":false,"data":{data}}}"#)));
    assert_eq!(socket.send_and_receive(large.repeat(10)).await["code"], "limit");
    assert_eq!(socket.next().await["closed"], "a frame cannot be read");
}

#[tokio::test]
async fn a_reader_that_cannot_keep_up_is_told_why_it_is_closed() {
    let (_node, api) = start_node().await;
    let mut slow = api.logged_in_socket(TOKEN).await;
    let mut buyer = api.logged_in_socket(TOKEN).await;
    let data = "x".repeat(200_000);
    slow.subscribe("request/*").await;
    for _ in 0..150 {
        assert_eq!(
            buyer
                .send_for_status(
                    json!({ "op": "publish", "channel": "request/a", "id": "r", "data": data })
                )
                .await,
            "ok"
        );
    }
    wait_until(async || slow.next().await["closed"] == "it reads too slowly").await;
}

#[tokio::test]
async fn a_socket_needs_a_credential_ignores_a_cross_origin_cookie_and_closes_on_logout() {
    let (_node, api) = start_node().await;
    assert_eq!(api.open_socket(&[("authorization", "Bearer wrong")]).await.err(), Some(401));
    let session = api.create_member("alice").await;
    let own = format!("http://{}", api.0);
    let cookie = format!("nightdesk_session={session}");
    let mut foreign = api
        .open_socket(&[("cookie", &cookie), ("origin", "http://elsewhere.example")])
        .await
        .unwrap();
    assert_eq!(foreign.subscribe("request/*").await, "unauthorized");
    assert_eq!(
        foreign.send_for_status(json!({ "op": "auth", "token": "nda_made-up" })).await,
        "unauthorized"
    );
    assert_eq!(
        foreign.send_and_receive(json!({ "op": "auth", "token": session })).await,
        json!({ "op": "ready", "identity": "alice" })
    );
    let mut page = api.open_socket(&[("cookie", &cookie), ("origin", &own)]).await.unwrap();
    assert_eq!(page.next().await["identity"], "alice");
    page.subscribe("request/*").await;

    api.call_as(&session, "DELETE", "/sessions/current", Value::Null).await;
    api.logged_in_socket(TOKEN).await.publish("request/a", "r", "1m").await;
    for mut socket in [page, foreign] {
        assert_eq!(socket.next().await["closed"], "its credential has expired or been revoked");
    }
}

#[tokio::test]
async fn an_anonymous_buyer_comes_back_with_its_token_and_reads_no_topic() {
    let (_node, api) = start_node_with(Config::in_memory().allow_anonymous()).await;
    let mut buyer = api.open_socket(&[]).await.unwrap();
    let ready = buyer.send_and_receive(json!({ "op": "auth" })).await;
    buyer.publish("request/a", "r", "1m").await;
    assert_eq!(buyer.subscribe("topic/t").await, "forbidden");
    api.logged_in_socket(TOKEN).await.publish("offer/r", "o", "1m").await;
    let mut again = api.logged_in_socket(ready["token"].as_str().unwrap()).await;
    let mut other = api.logged_in_socket("nda_other").await;
    again.subscribe("offer/r").await;
    assert_eq!(
        [again.next_id_and_sender().await, other.publish("request/a", "r", "1m").await],
        ["o from admin", "conflict"]
    );
}

#[tokio::test]
async fn a_jwt_is_checked_in_full_and_its_keys_can_change() {
    let base64url = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
    let keys = [1, 2].map(|seed| Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap());
    let jwks = |n: usize| {
        json!({ "keys": [{ "kty": "OKP", "crv": "Ed25519", "kid": n.to_string(), "x": base64url(keys[n].public_key().as_ref()) }] }).to_string()
    };
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let jwt = |alg: &str, kid: &str, key: usize, change: Value| {
        let mut claims = json!({ "iss": "i", "aud": "a", "sub": "admin", "exp": now() + 600, "subjects": ["hotels/*"] });
        json_patch::merge(&mut claims, &change);
        let signed = [json!({ "alg": alg, "kid": kid }), claims]
            .map(|it| base64url(it.to_string().as_bytes()))
            .join(".");
        format!("{signed}.{}", base64url(keys[key].sign(signed.as_bytes()).as_ref()))
    };
    let folder = tempfile::tempdir().unwrap();
    let first = jwks(0);
    let file = folder.path().join("jwks");
    let jwks_server = Port::closed()
        .open(move |_| Some(format!("200 OK\r\nContent-Length: {}\r\n\r\n{first}", first.len())));
    std::fs::write(&file, jwks(0)).unwrap();
    let (_one, by_url) =
        start_node_with(Config::in_memory().jwt(jwks_server.url(), "i", "a")).await;
    let (_other, by_file) =
        start_node_with(Config::in_memory().jwt(file.display().to_string(), "i", "a")).await;

    let mut socket = by_url.open_socket(&[]).await.unwrap();
    let claims = [
        json!({ "iss": "x" }),
        json!({ "iss": null }),
        json!({ "aud": "x" }),
        json!({ "aud": null }),
        json!({ "exp": 1 }),
        json!({ "exp": null }),
        json!({ "nbf": now() + 600 }),
    ];
    for token in claims.map(|it| jwt("EdDSA", "0", 0, it)).into_iter().chain(
        [("none", 0), ("HS256", 0), ("RS256", 0), ("EdDSA", 1)]
            .map(|(alg, key)| jwt(alg, "0", key, json!({}))),
    ) {
        assert_eq!(
            socket.send_for_status(json!({ "op": "auth", "token": token })).await,
            "unauthorized"
        );
    }
    assert_eq!(
        socket
            .send_and_receive(
                json!({ "op": "auth", "token": jwt("EdDSA", "0", 0, json!({ "nbf": now() + 30 })) })
            )
            .await["identity"],
        "jwt:admin"
    );
    assert_eq!(
        [socket.subscribe("request/cars").await, socket.subscribe("request/hotels/paris").await],
        ["forbidden", "ok"]
    );

    std::fs::write(&file, jwks(1)).unwrap();
    let mut short_lived =
        by_file.logged_in_socket(&jwt("EdDSA", "1", 1, json!({ "exp": now() + 5 }))).await;
    assert_eq!(short_lived.next().await["closed"], "its credential has expired or been revoked");
}

#[tokio::test]
async fn a_topic_is_read_from_any_offset_and_raw_only_by_its_owner() {
    let (_node, api) = start_node().await;
    let post = async || api.send("POST /in/t", &["Authorization: Basic abc"], "x").await.json(202);
    let session = api.create_member("alice").await;
    post().await;
    post().await;
    let mut alice = api.logged_in_socket(&session).await;
    let mut admin = api.logged_in_socket(TOKEN).await;
    let from = |offset, raw| json!({ "op": "subscribe", "channel": "topic/t", "from": offset, "raw": raw });
    let summary = |frame: Value| {
        json!([frame["data"]["offset"], frame["cached"], frame["data"]["headers"][0][1]])
    };
    assert_eq!(alice.send_for_status(from(0, false)).await, "not_found");
    api.call("PATCH", "/topics/t", json!({ "grants": { "alice": ["subscribe"] } })).await.json(200);
    assert_eq!(
        [alice.send_for_status(from(0, true)).await, alice.send_for_status(from(1, false)).await],
        ["forbidden", "ok"]
    );
    assert_eq!(summary(alice.next().await), json!([1, true, "********"]));

    assert_eq!(admin.send_for_status(from(2, true)).await, "ok");
    api.call("PATCH", "/topics/t", json!({ "grants": null })).await.json(200);
    post().await;
    assert_eq!(summary(admin.next().await), json!([2, false, "Basic abc"]));
    let ended = alice.next().await;
    assert_eq!(json!([ended["code"], ended["channel"]]), json!(["not_found", "topic/t"]));
}
