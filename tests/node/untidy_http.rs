//! Tests of deliveries to subscribers that bend HTTP, use their own certificates, or are behind a proxy.

use std::sync::Arc;

use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

const SUBSCRIPTION: &str = "/topics/t/subscriptions/s";

async fn listener() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

async fn accept(listener: &TcpListener) -> BufReader<TcpStream> {
    BufReader::new(with_timeout(listener.accept()).await.unwrap().0)
}

/// The statuses of an event's attempts, once it has one.
async fn statuses(api: Api, offset: usize) -> Value {
    let read = async || {
        column(
            &api.get(&format!("/topics/t/events/{offset}/deliveries")).await["deliveries"][0]["attempts"],
            "status",
        )
    };
    wait_until(async || read().await != json!([])).await;
    read().await
}

#[tokio::test]
async fn a_connection_that_is_closed_at_its_next_use_costs_no_attempt() {
    let ((_node, api), (listener, url)) = (start_node().await, listener().await);
    api.subscribe(url, json!({ "retry": { "waits": ["1h"] } })).await;
    let mut previous = None;
    for offset in 0..3 {
        api.send("POST /in/t", &[], "").await.json(202);
        if let Some(mut idle) = previous.take() {
            with_timeout(Message::read(&mut idle)).await.unwrap();
        }
        let mut connection = accept(&listener).await;
        assert_eq!(
            Message::read(&mut connection).await.unwrap().header("nightdesk-attempt"),
            Some("1")
        );
        connection.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").await.unwrap();
        assert_eq!(statuses(api, offset).await, json!([200]));
        previous = Some(connection);
    }
}

#[tokio::test]
async fn a_malformed_response_counts_by_its_status() {
    let ((_node, api), (listener, url)) = (start_node().await, listener().await);
    api.subscribe(url, json!({})).await;
    let many = format!("HTTP/1.1 200 OK\r\n{}\r\n", "A: b\r\n".repeat(300));
    let responses = [
        "HTTP/1.1 200 OK\r\nX-Note : b\r\nNo colon\r\n folded\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: two\r\n\r\n",
        "HTTP/1.1 100 Continue\r\n\r\nHTTP/2 200\n\n",
        "HTTP/1.1 200 O\u{1}K\r\nTransfer-Encoding: chunked\r\n\r\nnot a chunk",
        "HTTP/1.0 200 OK\r\n",
        &many,
    ];
    for (offset, response) in responses.into_iter().enumerate() {
        api.send("POST /in/t", &[], "").await.json(202);
        let mut connection = accept(&listener).await;
        Message::read(&mut connection).await.unwrap();
        connection.write_all(response.as_bytes()).await.unwrap();
        drop(connection);
        assert_eq!(statuses(api, offset).await, json!([200]), "{response}");
    }
}

#[tokio::test]
async fn a_status_is_heard_from_a_subscriber_that_closes_before_it_has_read_the_body() {
    let ((_node, api), (listener, url)) = (start_node().await, listener().await);
    api.subscribe(url, json!({ "retry": { "reject_on": [413] } })).await;
    for offset in 0..6 {
        api.send("POST /in/t", &[], vec![0; 8_000_000]).await.json(202);
        let mut connection = accept(&listener).await;
        connection.read_line(&mut String::new()).await.unwrap();
        connection.write_all(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n").await.unwrap();
        drop(connection);
        assert_eq!(statuses(api, offset).await, json!([413]));
    }
}

#[allow(deprecated)]
#[tokio::test]
async fn a_listed_certificate_is_trusted_and_a_client_certificate_is_presented() {
    let (_node, api) = start_node().await;
    // Like a certificate from `openssl req -x509`, this one is an authority and names no host.
    let authority = || {
        let (mut parameters, key) =
            (rcgen::CertificateParams::default(), rcgen::KeyPair::generate().unwrap());
        parameters.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        (parameters.self_signed(&key).unwrap(), key)
    };
    let ((server, server_key), (other, other_key)) = (authority(), authority());
    let client = rcgen::generate_simple_self_signed(["client".into()]).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(client.cert.der().clone()).unwrap();
    let tls = rustls::ServerConfig::builder()
        .with_client_cert_verifier(
            rustls::server::WebPkiClientVerifier::builder(roots.into()).build().unwrap(),
        )
        .with_single_cert(
            vec![server.der().clone()],
            PrivatePkcs8KeyDer::from(server_key.serialize_der()).into(),
        );
    let mut subscriber = Port::closed().with_tls(Arc::new(tls.unwrap()).into()).open_healthy();
    let settings = json!({ "ca": other.pem(), "client_cert": client.cert.pem(), "client_key": client.signing_key.serialize_pem() });
    api.subscribe(subscriber.url().replace("http", "https"), settings).await;
    api.send("POST /in/t", &[], "hello").await.json(202);
    api.wait_for_field(SUBSCRIPTION, "state", "down").await;
    let mismatch =
        api.call("PATCH", SUBSCRIPTION, json!({ "client_key": other_key.serialize_pem() })).await;
    assert_eq!(mismatch.json(400)["field"], "client_key");

    let mut shown = api.get(SUBSCRIPTION).await;
    assert_eq!(shown["client_key"], "********");
    shown["ca"] = server.pem().into();
    api.call("PUT", SUBSCRIPTION, shown).await.json(200);
    assert_eq!(subscriber.next().await.text(), "hello");
    assert_eq!(api.get("/topics/_audit/events?contains=PRIVATE").await["events"], json!([]));
    api.create_member("anna").await;
    assert_eq!(
        api.call("PATCH", SUBSCRIPTION, json!({ "owner": "anna" })).await.json(200)["client_key"],
        Value::Null
    );
}

#[tokio::test]
async fn deliveries_go_through_the_proxy_and_a_members_only_to_an_address_that_was_checked() {
    let (proxy, url) = listener().await;
    let config = nightdesk::Config::in_memory()
        .delivery_proxy(url.replace("//", "//u:p@"))
        .member_networks(["127.0.0.2"]);
    let (_node, api) = start_node_with(config).await;
    api.subscribe(
        "http://service.invalid/hook".into(),
        json!({ "filter": { "methods": ["POST"] } }),
    )
    .await;
    api.send("POST /in/t/x", &[], "").await.json(202);
    let mut forwarded = accept(&proxy).await;
    let request = Message::read(&mut forwarded).await.unwrap();
    assert_eq!(
        (&*request.line, request.header("proxy-authorization")),
        ("POST http://service.invalid/hook/x HTTP/1.1", Some("Basic dTpw"))
    );
    forwarded.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").await.unwrap();

    let anna = api.create_member("anna").await;
    api.call("PATCH", "/topics/t", json!({ "grants": { "anna": ["subscribe"] } })).await.json(200);
    // The resolver reads the second host as 127.0.0.1.
    for (name, url) in [("allowed", "http://127.0.0.2:9"), ("private", "http://2130706433:9")] {
        api.call_as(&anna, "POST", "/topics/t/subscriptions", json!({ "name": name, "url": url }))
            .await
            .json(201);
    }
    api.send("PUT /in/t", &[], "").await.json(202);
    let mut tunnel = accept(&proxy).await;
    assert_eq!(Message::read(&mut tunnel).await.unwrap().line, "CONNECT 127.0.0.2:9 HTTP/1.1");
    tunnel.write_all(b"HTTP/1.1 200 Connected\r\n\r\n").await.unwrap();
    let request = Message::read(&mut tunnel).await.unwrap();
    assert_eq!((&*request.line, request.header("proxy-authorization")), ("PUT / HTTP/1.1", None));
    api.wait_for_field("/topics/t/subscriptions/private", "state", "down").await;
    assert!(
        api.get("/topics/t/subscriptions/private").await["last_error"]
            .as_str()
            .unwrap()
            .contains("may not reach")
    );
}

#[tokio::test]
async fn a_senders_forwarding_headers_are_dropped_and_a_204_has_no_body() {
    let (_node, api) = start_node().await;
    let mut subscriber = Port::closed().open_healthy();
    api.subscribe(subscriber.url(), json!({})).await;
    api.call("PATCH", "/topics/t", json!({ "reply": { "status": 204 } })).await.json(200);
    let stream = hyper_util::rt::TokioIo::new(TcpStream::connect(api.0).await.unwrap());
    let (mut client, driver) =
        hyper::client::conn::http2::handshake(hyper_util::rt::TokioExecutor::new(), stream)
            .await
            .unwrap();
    tokio::spawn(driver);
    let request = http::Request::post("http://h/in/t")
        .header("forwarded", "for=6.6.6.6")
        .header("x-forwarded-port", "1");
    let response = client.send_request(request.body(String::new()).unwrap()).await.unwrap();
    assert_eq!((response.status().as_u16(), response.headers().get("content-type")), (204, None));
    assert!(
        http_body_util::BodyExt::collect(response.into_body()).await.unwrap().to_bytes().is_empty()
    );
    let delivery = subscriber.next().await;
    assert_eq!(
        ["forwarded", "x-forwarded-port", "user-agent"].map(|it| delivery.header(it)),
        [None; 3]
    );
}
