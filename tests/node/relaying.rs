//! Tests that a subscriber receives the method, path, query, headers and body that the sender sent,
//! byte for byte. They also check that a rejected or repeated request stores no event.

use nightdesk::Node;
use serde_json::json;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::support::*;

/// A node whose topic `t` delivers, unsigned, to a mock subscriber.
struct Relay {
    _node: Node,
    api: Api,
    subscriber: Subscriber,
}

impl Relay {
    /// `path` is appended to the subscriber's URL.
    async fn to(path: &str) -> Self {
        let (_node, api) = start_node().await;
        let subscriber = Port::closed().open_healthy();
        api.subscribe(subscriber.url() + path, json!({ "sign": { "kind": "none" } })).await;
        Relay { _node, api, subscriber }
    }

    /// Sends a request to the node, and returns the delivery that the subscriber receives.
    async fn round_trip(&mut self, line: &str, headers: &[&str], body: &[u8]) -> Message {
        self.api.send(line, headers, body).await.json(202);
        self.subscriber.next().await
    }

    /// Asserts that each case's headers and body arrive unchanged.
    async fn assert_unchanged(cases: &[(&[&str], &[u8])]) {
        let mut relay = Relay::to("").await;
        for (headers, body) in cases {
            let got = relay.round_trip("POST /in/t", headers, body).await;
            assert_eq!(got.body, *body);
            for (name, value) in headers.iter().filter_map(|header| header.split_once(": ")) {
                assert_eq!(got.header_values(name), [value]);
            }
        }
    }
}

#[tokio::test]
async fn json_is_not_reformatted() {
    let json = &["Content-Type: application/json"];
    Relay::assert_unchanged(&[
        (json, br#"{"z":1, "a":1.0}"#),
        (json, b"{ }"),
        (json, b"{\n  \"a\": [\n    1\n  ]\n}\n"),
    ])
    .await;
}

#[tokio::test]
async fn bytes_are_never_decoded() {
    let gzip = b"\x1f\x8b\x08\0\0\0\0\0\0\x03\xcb\xc8\x04\0\xac\x2a\x93\xd8\x02\0\0\0";
    let latin = &["Content-Type: text/plain; charset=iso-8859-1"];
    Relay::assert_unchanged(&[
        (&[], b"\0\xde\xad\xbe\xef"),
        (latin, b"caf\xe9"),
        (&["Content-Encoding: gzip"], gzip),
    ])
    .await;
}

#[tokio::test]
async fn forms_are_not_parsed() {
    let multipart = b"--b\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\n1\r\n--b--\r\n";
    Relay::assert_unchanged(&[
        (&["Content-Type: application/x-www-form-urlencoded"], b"a=1&a=2&b=%5B"),
        (&["Content-Type: multipart/form-data; boundary=b"], multipart),
    ])
    .await;
}

#[tokio::test]
async fn every_method_has_a_right_content_length_with_a_body_or_without() {
    let mut relay = Relay::to("").await;
    for method in ["POST", "PUT", "PATCH", "DELETE"] {
        for body in ["", "body"] {
            let got = relay.round_trip(&format!("{method} /in/t"), &[], body.as_bytes()).await;
            assert_eq!((&*got.line, &*got.text()), (&*format!("{method} / HTTP/1.1"), body));
            assert_eq!(got.header_values("content-length"), [body.len().to_string()]);
        }
    }
}

#[tokio::test]
async fn a_chunked_body_is_delivered_whole_with_a_length() {
    let large = "x".repeat(300_000);
    let chunks = format!("2\r\nab\r\n{:x}\r\n{large}\r\n0\r\n\r\n", large.len());
    let got = Relay::to("")
        .await
        .round_trip("POST /in/t", &["Transfer-Encoding: chunked"], chunks.as_bytes())
        .await;
    assert_eq!(
        (got.header("content-length"), got.header("transfer-encoding")),
        (Some("300002"), None)
    );
    assert!(got.text() == format!("ab{large}"));
}

#[tokio::test]
async fn expect_continue_is_answered_and_not_passed_on() {
    let mut relay = Relay::to("").await;
    let mut stream = BufReader::new(TcpStream::connect(relay.api.0).await.unwrap());
    stream
        .write_all(&request("POST /in/t", &["Expect: 100-continue", "Content-Length: 2"], b""))
        .await
        .unwrap();
    assert_eq!(with_timeout(Message::read(&mut stream)).await.unwrap().status(), 100);
    stream.write_all(b"hi").await.unwrap();
    assert_eq!(with_timeout(Message::read(&mut stream)).await.unwrap().status(), 202);
    let got = relay.subscriber.next().await;
    assert_eq!((&*got.text(), got.header("expect")), ("hi", None));
}

#[tokio::test]
async fn path_and_query_keep_their_characters() {
    for (url, prefix) in [("", ""), ("/hook", "/hook")] {
        let mut relay = Relay::to(url).await;
        for rest in ["/a/%2F/b", "/a//b/", "//a", "/?x=%20&x=+&y", "/a?", "/%zz/{x}?a=[1]|%"] {
            assert_eq!(
                relay.round_trip(&format!("POST /in/t{rest}"), &[], b"").await.line,
                format!("POST {prefix}{rest} HTTP/1.1")
            );
        }
    }
    assert_eq!(
        Relay::to("/hook?k=1").await.round_trip("POST /in/t?y", &[], b"").await.line,
        "POST /hook?k=1&y HTTP/1.1"
    );
}

#[tokio::test]
async fn a_repeated_header_keeps_its_order_and_its_bytes() {
    let got = Relay::to("")
        .await
        .round_trip("POST /in/t", &["x-a: 2", "X-B: caf\u{e9}", "X-A: 1", "X-Empty:"], b"")
        .await;
    assert_eq!(
        (got.header_values("x-a"), got.header_values("x-b"), got.header_values("x-empty")),
        (vec!["2", "1"], vec!["caf\u{e9}"], vec![""])
    );
}

#[tokio::test]
async fn hop_by_hop_headers_are_removed_and_nightdesks_are_added() {
    let mut relay = Relay::to("").await;
    let dropped = [
        "Connection: keep-alive, X-Hop",
        "X-Hop: 1",
        "TE: trailers",
        "Nightdesk-Attempt: 9",
        "X-Forwarded-For: 6.6.6.6",
    ];
    let got = relay
        .round_trip("POST /in/t", &[&dropped[..], &["authorization: Basic eDp5"]].concat(), b"")
        .await;
    let event = relay.api.get("/topics/t/events/0").await;
    let expected = [
        ("Host", &relay.subscriber.url()[7..]),
        ("Authorization", "Basic eDp5"),
        ("X-Forwarded-For", "127.0.0.1"),
        ("X-Forwarded-Host", "front.example"),
        ("X-Forwarded-Proto", "http"),
        ("Content-Length", "0"),
        ("Nightdesk-Id", event["id"].as_str().unwrap()),
        ("Nightdesk-Topic", "t"),
        ("Nightdesk-Offset", "0"),
        ("Nightdesk-Attempt", "1"),
        ("Nightdesk-Hops", "1"),
        ("Nightdesk-Received-At", event["received_at"].as_str().unwrap()),
    ];
    assert_eq!(got.headers, expected.map(|(name, value)| (name.to_owned(), value.to_owned())));
}

#[tokio::test]
async fn a_nightdesk_token_is_never_forwarded_and_the_subscribers_own_token_is() {
    let mut relay = Relay::to("").await;
    let bearer = format!("Authorization: bearer {TOKEN}");
    let ours = format!("Nightdesk-Token: {TOKEN}");
    for kind in ["open", "token"] {
        relay.api.call("PATCH", "/topics/t", json!({ "accept": { "kind": kind } })).await.json(200);
        assert_eq!(
            relay.round_trip("POST /in/t", &[&bearer], b"").await.header("authorization"),
            None
        );
        let got =
            relay.round_trip("POST /in/t", &[&ours, "Authorization: Bearer theirs"], b"").await;
        assert_eq!(
            (got.header("authorization"), got.header("nightdesk-token")),
            (Some("Bearer theirs"), None)
        );
    }
    for headers in [&[][..], &["Authorization: Bearer wrong"], &["Nightdesk-Token: wrong"]] {
        assert_eq!(relay.api.send("POST /in/t", headers, "").await.status(), 401);
    }
    assert_eq!(relay.api.stored_count().await, 4);
}

#[tokio::test]
async fn one_byte_too_many_is_413_and_nothing_is_stored() {
    let (_node, api) = start_node().await;
    api.call("PATCH", "/topics/t", json!({ "max_body": 4 })).await.json(200);
    api.send("POST /in/t", &[], "12345").await.json(413);
    api.send("POST /in/t", &["Transfer-Encoding: chunked"], "4\r\n1234\r\n1\r\n5\r\n0\r\n\r\n")
        .await
        .json(413);
    // A sender that writes its whole body before it reads must still get the response.
    api.send("POST /in/t", &[], vec![0; 20 << 20]).await.json(413);
    assert_eq!(api.stored_count().await, 0);
    api.send("POST /in/t", &[], "1234").await.json(202);
}

#[tokio::test]
async fn a_half_close_within_the_body_stores_nothing_and_one_after_the_body_is_acknowledged() {
    let (_node, api) = start_node().await;
    let cases = [
        ("Content-Length: 9", "half", 400),
        ("Transfer-Encoding: chunked", "4\r\nhalf\r\n", 400),
        ("Content-Length: 5", "whole", 202),
    ];
    for (framing, body, status) in cases {
        let mut stream = BufReader::new(TcpStream::connect(api.0).await.unwrap());
        stream.write_all(&request("POST /in/t", &[framing], body.as_bytes())).await.unwrap();
        stream.shutdown().await.unwrap();
        assert_eq!(with_timeout(Message::read(&mut stream)).await.unwrap().status(), status);
    }
    assert_eq!(api.stored_count().await, 1);
}

#[tokio::test]
async fn fifty_requests_at_once_with_one_key_are_one_event() {
    let (_node, api) = start_node().await;
    let send =
        async move |line, headers: &'static [&str], body| api.send(line, headers, body).await;
    const KEY: &[&str] = &["Idempotency-Key: k"];
    let all: JoinSet<_> =
        (0..50).map(|_| async move { api.send("POST /in/t", KEY, "x").await.json(202) }).collect();
    let receipts = all.join_all().await;
    assert!(
        receipts.iter().all(|it| (&it["id"], &it["offset"]) == (&receipts[0]["id"], &json!(0)))
    );
    assert_eq!(receipts.iter().filter(|it| it["duplicate"] == true).count(), 49);
    for (line, body) in
        [("PUT /in/t", "x"), ("POST /in/t/", "x"), ("POST /in/t?", "x"), ("POST /in/t", "y")]
    {
        send(line, KEY, body).await.json(422);
    }
    assert_eq!(api.stored_count().await, 1);
    let of_another_caller =
        send("POST /in/t", &["Idempotency-Key: k", "Authorization: other"], "x").await;
    assert_eq!(of_another_caller.json(202)["offset"], 1);
}

#[tokio::test]
async fn a_bad_request_gets_its_status_and_stores_nothing() {
    let (_node, api) = start_node().await;
    let long = format!("X-Long: {}", "x".repeat(70_000));
    let many = ["X-Many: 1"; 101];
    let cases: [(&str, &[&str], u16); _] = [
        ("POST /in/t/../x", &[], 400),
        ("POST /in/t/%2E", &[], 400),
        ("POST /in/t", &["Content-Length: many"], 400),
        ("POST /in/t", &["No colon"], 400),
        ("POST /in/other", &[], 404),
        ("POST /in/", &[], 404),
        ("GET /in/t", &[], 405),
        ("POST /in/t", &[&long], 431),
        ("POST /in/t", &many, 431),
    ];
    for (line, headers, status) in cases {
        assert_eq!(api.send(line, headers, "").await.status(), status, "{line}");
    }
    assert_eq!(api.stored_count().await, 0);
}
