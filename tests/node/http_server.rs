//! Tests of a node's HTTP server: TLS, HTTP/2, trusted proxies, and limits on rate and connections.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper_util::rt::{TokioExecutor, TokioIo};
use nightdesk::{Config, NewTopic, Node, Offset};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::{TlsConnector, rustls};

use crate::support::*;

/// Opens a TLS connection to the server `name`. It trusts only the PEM certificate `authority`, and
/// offers only the ALPN `protocol`.
#[allow(deprecated)]
async fn connect(
    address: SocketAddr,
    authority: &str,
    name: &'static str,
    protocol: &str,
) -> std::io::Result<TlsStream<TcpStream>> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(PemObject::from_pem_slice(authority.as_bytes()).unwrap()).unwrap();
    let mut config =
        rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![protocol.into()];
    TlsConnector::from(Arc::new(config))
        .connect(name.try_into().unwrap(), TcpStream::connect(address).await?)
        .await
}

#[tokio::test]
async fn the_clusters_own_certificate_serves_http2() {
    let folder = tempfile::tempdir().unwrap();
    let node = Node::start(
        Config::on_disk(folder.path())
            .listen(([127, 0, 0, 1], 0).into())
            .tls_names(["hooks.example"]),
    )
    .await
    .unwrap();
    node.topics().create(NewTopic::named("t").open()).await.unwrap();
    let authority = std::fs::read_to_string(folder.path().join("ca.pem")).unwrap();
    for name in ["hooks.example", "127.0.0.1"] {
        let stream = connect(node.address().unwrap(), &authority, name, "h2").await.unwrap();
        let (mut sender, connection) =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream))
                .await
                .unwrap();
        tokio::spawn(connection);
        let request = http::Request::put("https://hooks.example/in/t/a")
            .header("cookie", "a=1")
            .header("cookie", "b=2");
        assert_eq!(
            sender
                .send_request(request.body(Full::new(Bytes::from("x"))).unwrap())
                .await
                .unwrap()
                .status(),
            202
        );
    }
    let page = node.topics().read("t", Offset(0), 1).await.unwrap();
    let headers =
        Vec::from_iter(page.events[0].headers().map(|(_, value)| String::from_utf8_lossy(value)));
    assert_eq!(headers, ["a=1; b=2", "127.0.0.1", "hooks.example", "https"]);
    node.stop().await.unwrap();
}

#[tokio::test]
async fn a_new_certificate_drops_no_connection_and_a_bad_one_is_logged_and_ignored() {
    let folder = tempfile::tempdir().unwrap();
    let [old, new] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    let write = |name, text: String| std::fs::write(folder.path().join(name), text).unwrap();
    write("cert", old.cert.pem());
    write("key", old.signing_key.serialize_pem());
    let mut command = nightdesk(
        folder.path(),
        &["serve", "--listen", "127.0.0.1:0", "--tls-cert", "cert", "--tls-key", "key"],
    );
    let node =
        Process::start(command.stderr(std::fs::File::create(folder.path().join("log")).unwrap()))
            .await;
    write("cert", new.cert.pem());
    wait_until(async || {
        std::fs::read_to_string(folder.path().join("log"))
            .unwrap()
            .contains("the old certificate goes on serving")
    })
    .await;
    let mut open = BufReader::new(
        connect(node.api.0, &old.cert.pem(), "localhost", "http/1.1").await.unwrap(),
    );
    write("key", new.signing_key.serialize_pem());
    wait_until(async || {
        connect(node.api.0, &new.cert.pem(), "localhost", "http/1.1").await.is_ok()
    })
    .await;
    open.write_all(&request("GET /healthz", &[], b"")).await.unwrap();
    assert_eq!(with_timeout(Message::read(&mut open)).await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_trusted_proxys_forwarded_headers_are_kept() {
    let (_node, api) = start_node_with(Config::in_memory().trusted_proxies(["127.0.0.0/8"])).await;
    api.send("POST /in/t", &["X-Forwarded-For: 203.0.113.9", "X-Forwarded-Proto: https"], "")
        .await
        .json(202);
    let expected = json!([
        ["x-forwarded-for", "203.0.113.9, 127.0.0.1"],
        ["x-forwarded-host", "front.example"],
        ["x-forwarded-proto", "https"]
    ]);
    assert_eq!(api.get("/topics/t/events/0").await["headers"], expected);
}

#[tokio::test]
async fn a_topics_rate_limit_is_enforced_and_shown_in_the_metrics() {
    let (_node, api) = start_node().await;
    api.call("PATCH", "/topics/t", json!({ "rate": 0.001 })).await.json(200);
    api.send("POST /in/t", &[], "").await.json(202);
    let refusal = api.send("POST /in/t", &[], "").await;
    assert!(
        refusal.status() == 429
            && refusal.header("retry-after").unwrap().parse::<u32>().unwrap() > 900
    );
    let metrics =
        api.send("GET /metrics", &[&format!("Authorization: Bearer {TOKEN}")], "").await.text();
    for line in [
        r#"nightdesk_ingest_refused_total{status="429"} 1"#,
        r#"nightdesk_topic_events_total{topic="t"} 1"#,
        "nightdesk_ingest_seconds_count 1",
    ] {
        assert!(metrics.lines().any(|it| it == line), "{line} is not in {metrics}");
    }
    api.call("POST", "/topics", json!(null)).await.json(400);
    api.send("POST /api/v1/sessions", &[], format!("{{\"user\":{}", "[".repeat(50_000)))
        .await
        .json(400);
}

#[tokio::test]
async fn idle_and_slow_connections_do_not_block_new_senders() {
    let (_node, api) = start_node_with(Config::in_memory().max_connections(4)).await;
    let mut stalled = Vec::new();
    for start in ["", "", "POST /in/t HT", "POST /in/t HTTP/1.1\r\nContent-Length: 9\r\n\r\nx"] {
        stalled.push(TcpStream::connect(api.0).await.unwrap());
        stalled.last_mut().unwrap().write_all(start.as_bytes()).await.unwrap();
    }
    assert_eq!(api.send("POST /in/t", &[], "").await.json(202)["offset"], 0);
    assert_eq!(with_timeout(stalled[0].read(&mut [0])).await.unwrap_or(0), 0);

    let (_node, api) = start_node().await;
    for _ in 0..12 {
        stalled.push(TcpStream::connect(api.0).await.unwrap());
        stalled
            .last_mut()
            .unwrap()
            .write_all(&request("POST /in/t", &["Content-Length: 26000000"], &[0; 140_000]))
            .await
            .unwrap();
    }
    api.send("POST /in/t", &[], vec![0; 10 << 20]).await.json(202);
}

#[tokio::test]
async fn a_badly_chunked_api_body_gets_400_and_only_a_large_one_413() {
    let (_node, api) = start_node().await;
    let head =
        format!("POST /api/v1/topics HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {TOKEN}\r\n");
    let broken = format!("{head}Transfer-Encoding: chunked\r\n\r\nnot a size\r\n");
    assert_eq!(exchange(api.0, broken.as_bytes()).await.status(), 400);
    let large = json!({ "name": "n".repeat(2 << 20) });
    assert_eq!(api.call("POST", "/topics", large).await.status(), 413);
}
