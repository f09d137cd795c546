//! Tests of delivery from a real node to a mock subscriber: outages, retries, order, timeouts,
//! loops, connection reuse and HTTPS.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::{Value, json};
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::rustls::{self};

use crate::support::*;

const SUBSCRIPTION: &str = "/topics/t/subscriptions/s";

#[tokio::test]
async fn events_wait_for_a_closed_port_and_follow_a_change_of_url() {
    let (_node, api) = start_node().await;
    let first = Port::closed();
    let second = Port::closed();
    api.subscribe(first.url(), json!({ "retry": { "waits": [] } })).await;
    api.send("POST /in/t", &[], "x").await.json(202);
    api.wait_for_field(SUBSCRIPTION, "state", "down").await;
    assert_eq!(
        api.call("PATCH", SUBSCRIPTION, json!({ "url": second.url() })).await.json(200)["backlog"],
        1
    );
    assert_eq!(second.open_healthy().next().await.text(), "x");
}

#[tokio::test]
async fn changes_to_one_path_keep_their_order_through_retries() {
    let (_node, api) = start_node().await;
    let calls = AtomicUsize::new(0);
    let mut subscriber =
        Port::closed().open(move |_| Some(["500", "200"][calls.fetch_add(1, SeqCst) % 2].into()));
    api.subscribe(subscriber.url(), json!({ "retry": { "waits": ["10ms"] } })).await;
    for (method, body) in [("PUT", "1"), ("PUT", "2"), ("DELETE", "3")] {
        api.send(&format!("{method} /in/t/a"), &[], body).await.json(202);
    }
    for expected in [("1", "1"), ("1", "2"), ("2", "1"), ("2", "2"), ("3", "1"), ("3", "2")] {
        let got = subscriber.next().await;
        assert_eq!((&*got.text(), got.header("nightdesk-attempt").unwrap()), expected);
    }
    api.wait_for_field(SUBSCRIPTION, "delivered", 3).await;
}

#[tokio::test]
async fn a_redirect_and_a_timeout_are_failures_and_an_endless_response_body_is_not() {
    let (_node, api) = start_node().await;
    let subscriber = Port::closed().open(|request| match &*request.text() {
        "redirect" => Some("302 Found\r\nLocation: /ok\r\nContent-Length: 0\r\n\r\n".into()),
        "endless" => Some("200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n".into()),
        "silence" => None,
        _ => Some("200".into()),
    });
    api.subscribe(subscriber.url(), json!({ "retry": { "waits": [] }, "timeout": "2s" })).await;
    for body in ["redirect", "endless", "silence"] {
        api.send("POST /in/t", &[], body).await.json(202);
    }
    api.wait_for_field(SUBSCRIPTION, "backlog", 0).await;
    let subscription = api.get(SUBSCRIPTION).await;
    assert_eq!((&subscription["delivered"], &subscription["dead"]), (&json!(1), &json!(2)));
}

#[tokio::test]
async fn a_url_that_leads_back_to_the_topic_stores_nothing_more() {
    let (_node, api) = start_node().await;
    api.subscribe(format!("http://{}/in/t", api.0), json!({ "retry": { "waits": [] } })).await;
    let receipt = api.send("POST /in/t", &[], "x").await.json(202);
    api.wait_for_field(SUBSCRIPTION, "dead", 1).await;
    assert_eq!(api.stored_count().await, 1);

    let looped = format!("Nightdesk-Id: {}", receipt["id"].as_str().unwrap());
    api.send("POST /in/t", &[&looped], "x").await.json(508);
    api.create("/topics", json!({ "name": "next", "accept": { "kind": "open" } })).await;
    api.send("POST /in/next", &[&looped], "x").await.json(202);
}

#[tokio::test]
async fn a_backlog_uses_few_connections_and_is_not_delayed_by_another_subscriber_that_hangs() {
    let (node, api) = start_node().await;
    let mut healthy = Port::closed().open_healthy();
    let hanging = Port::closed().open(|_| None);
    let publishers: tokio::task::JoinSet<_> = (0..1000)
        .map(|_| node.topics())
        .map(|it| async move { it.publish("t", "x").await.unwrap() })
        .collect();
    publishers.join_all().await;
    api.create(
        "/topics/t/subscriptions",
        json!({ "name": "hanging", "url": hanging.url(), "start": "earliest" }),
    )
    .await;
    api.subscribe(healthy.url(), json!({ "start": 0, "concurrency": 8 })).await;
    for _ in 0..1000 {
        healthy.next().await;
    }
    assert!(healthy.connections() <= 8 && hanging.connections() <= 32);

    assert_eq!(
        api.call("DELETE", "/topics/t/subscriptions/hanging", Value::Null).await.status(),
        204
    );
    api.send("POST /in/t", &[], "last").await.json(202);
    assert_eq!(healthy.next().await.text(), "last");
}

#[tokio::test]
#[allow(deprecated)]
async fn https_is_delivered_to_once_its_authority_is_trusted() {
    let folder = tempfile::tempdir().unwrap();
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let tls = rustls::ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key.into());
    let mut subscriber = Port::closed().with_tls(Arc::new(tls.unwrap()).into()).open_healthy();
    let url = subscriber.url().replace("http", "https");

    let node = Process::serve(folder.path(), &["--forward-to", &url]).await;
    node.api.send("POST /in/default", &[], "secret").await.json(202);
    node.api.wait_for_field("/topics/default/subscriptions/default", "state", "down").await;
    node.signal_and_wait("TERM").await;

    std::fs::write(folder.path().join("ca.pem"), identity.cert.pem()).unwrap();
    let _node = Process::start(
        nightdesk(folder.path(), &["serve", "--listen", "127.0.0.1:0"])
            .env("SSL_CERT_FILE", "ca.pem"),
    )
    .await;
    assert_eq!(subscriber.next().await.text(), "secret");
}

#[tokio::test]
async fn a_request_that_has_timed_out_is_not_finished_later() {
    let (_node, api) = start_node().await;
    let never_reads = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    api.subscribe(
        format!("http://{}", never_reads.local_addr().unwrap()),
        json!({ "timeout": "500ms", "retry": { "waits": [] } }),
    )
    .await;
    api.send("PUT /in/t/a", &[], vec![0; 24 << 20]).await.json(202);
    let (stream, _) = with_timeout(never_reads.accept()).await.unwrap();
    api.wait_for_field(SUBSCRIPTION, "dead", 1).await;
    assert!(with_timeout(Message::read(&mut tokio::io::BufReader::new(stream))).await.is_none());
}
