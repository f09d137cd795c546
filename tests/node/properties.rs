//! Property tests: any settings that a node accepts can be read back after a restart or a restore,
//! and any request that it acknowledges is delivered. Each random case comes from a seed.

use std::collections::BTreeMap;

use bytes::Bytes;
use hyper_util::rt::{TokioExecutor, TokioIo};
use nightdesk::{Config, Node};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::support::*;

fn pick<T: Clone>(rng: &mut SmallRng, all: &[T]) -> T {
    all.choose(rng).unwrap().clone()
}

fn any_text(rng: &mut SmallRng) -> String {
    let parts =
        ["a", "Z", " ", "\"", "\\", "\n", "\0", "é", "\u{2028}", "😀", "/", "~0", "${x}", "null"];
    (0..rng.random_range(1..6)).map(|_| pick(rng, &parts)).collect()
}

fn any_json(rng: &mut SmallRng, depth: usize) -> Value {
    match rng.random_range(0..if depth == 0 { 5 } else { 8 }) {
        0 => pick(rng, &[json!(null), json!(true), json!(u64::MAX), json!(i64::MIN), json!(-0.0)]),
        1 | 2 => json!(f64::from_bits(rng.random())),
        3 => any_text(rng).into(),
        4 => nested_arrays(rng.random_range(90..110)),
        5 => (0..2).map(|_| any_json(rng, depth - 1)).collect(),
        _ => (0..2).map(|_| (any_text(rng), any_json(rng, depth - 1))).collect(),
    }
}

fn any_duration(rng: &mut SmallRng) -> &'static str {
    pick(rng, &["99y", "1.5days", " 1h\t30m ", "86400000000001ns", "1M", "100years", "3 600s"])
}

fn any_topic(rng: &mut SmallRng) -> Value {
    let accept = [
        json!({ "kind": "open" }),
        json!({ "kind": "meta", "secrets": [any_text(rng)], "verify_token": format!("<{}>", any_text(rng)) }),
        json!({ "kind": "hmac", "secrets": ["s"], "header": "X-S", "prefix": any_text(rng), "algorithm": "sha1" }),
    ];
    json!({
        "accept": pick(rng, &accept), "retention": any_duration(rng), "delivery_retention": any_duration(rng), "rate": rng.random_range(0.0..1e6),
        "max_body": rng.random_range(0..110_000_000), "reply": { "body": any_text(rng) }, "share_credentials": rng.random::<bool>(),
        "grants": { pick(rng, &["a", "_b", "0"]): ["manage"] },
    })
}

fn any_subscription(rng: &mut SmallRng) -> Value {
    let start = [
        json!(0),
        json!("earliest"),
        json!("0001-01-01T00:00:00Z"),
        json!("2020-01-01T00:00:00.123456+05:30"),
    ];
    json!({
        "url": format!("http://127.0.0.1:1{}", pick(rng, &["", "/é?\"", "/{a}|", "?"])), "start": pick(rng, &start),
        "rate": rng.random::<f64>(), "timeout": any_duration(rng), "retry": { "waits": [any_duration(rng)] },
        "order": { "kind": "json", "pointer": format!("/{}", any_text(rng)) }, "headers": { "X-a": pick(rng, &["é", "\t", ""]) },
        "filter": { "json": { format!("/{}", any_text(rng)): [any_json(rng, 3)] }, "headers": { "a": [any_text(rng)] } },
    })
}

#[tokio::test]
async fn settings_survive_the_log_a_checkpoint_and_a_backup() {
    let config = Config::in_memory();
    let mut stored = BTreeMap::new();
    let (node, api) = start_node_with(config.clone()).await;
    for seed in 0..200 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let topic = format!("/topics/t{seed}");
        let subscription = format!("/topics/t/subscriptions/s{seed}");
        for (path, settings) in
            [(topic, any_topic(&mut rng)), (subscription, any_subscription(&mut rng))]
        {
            let answer = api.call("PUT", &path, settings.clone()).await;
            assert!([201, 400].contains(&answer.status()), "seed {seed}: {}", answer.text());
            if answer.status() == 201 {
                let read = api.get(&path).await;
                for field in ["rate", "filter", "retention", "timeout", "url", "headers", "order"] {
                    assert_eq!(read[field], settings[field], "seed {seed}");
                }
                stored.insert(path, read);
            }
        }
    }
    assert!(stored.len() > 200, "only {} were accepted", stored.len());
    let reopen = async |config: Config| {
        let node = Node::start(config.listen(([127, 0, 0, 1], 0).into())).await.unwrap();
        let api = Api(node.address().unwrap());
        for (path, read) in &stored {
            assert_eq!(&api.get(path).await, read);
        }
        let backup = api.backup().await;
        node.stop().await.unwrap();
        backup
    };
    node.stop().await.unwrap();
    // The first start replays the log. The second loads the checkpoint that the first one's backup
    // has caused.
    reopen(config.clone()).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let restored = Config::in_memory();
    std::fs::write(&file, reopen(config).await).unwrap();
    Node::restore(restored.clone(), file.path(), |_, _| {}).await.unwrap();
    reopen(restored).await;
}

/// A request whose path, query or headers are close to a size limit, with unusual bytes elsewhere.
/// Its body is the seed.
fn any_request(rng: &mut SmallRng, seed: u64) -> http::Request<http_body_util::Full<Bytes>> {
    let large = pick(rng, &[0, 9000, 44_000, 57_330, 57_350, 60_000, 65_200, 65_400])
        + rng.random_range(0..20);
    let mut path = pick(rng, &["", "/", "//a", "/%00%", "/a?", "?é=\\", "/{a}|^"]).to_owned();
    let mut headers = Vec::new();
    match rng.random_range(0..6) {
        0 => path = format!("/{}", "p".repeat(large)),
        1 => path = format!("?{}", "q".repeat(large)),
        2 => headers.push((
            "cookie".into(),
            format!("nightdesk_session=x{}", ";a".repeat(large / 2)).into_bytes(),
        )),
        3 => headers.push(("n".repeat(large + 1), Vec::new())),
        4 => headers.extend(
            (0..rng.random_range(90..101)).map(|_| ("cookie".into(), vec![b'c'; large / 110 + 1])),
        ),
        _ => headers.push(("x-forwarded-for".into(), vec![b'1'; large])),
    }
    for _ in 0..rng.random_range(0..3) {
        let name = pick(
            rng,
            &[
                "!#$%&'*+-.^_`|~",
                "authorization",
                "x-forwarded-host",
                "webhook-id",
                "nightdesk-hops",
            ],
        );
        headers.push((name.into(), pick(rng, &[&b""[..], b"\xff\x80", b"a\tb", b"3"]).into()));
    }
    let mut request = http::Request::post(format!("http://front.example/in/t{path}"));
    for (name, value) in headers {
        request = request.header(http::HeaderName::from_lowercase(name.as_bytes()).unwrap(), value);
    }
    request.body(seed.to_string().into()).unwrap()
}

#[tokio::test]
async fn every_request_that_is_acknowledged_is_delivered() {
    let (_node, api) = start_node_with(Config::in_memory().trusted_proxies(["127.0.0.1"])).await;
    let mut subscriber = Port::closed().open_healthy();
    let mut acknowledged = 0;
    let url = format!("{}/", subscriber.url());
    let url = format!("{url}{}", "u".repeat(8000 - url.len()));
    assert_eq!(
        api.call(
            "POST",
            "/topics/t/subscriptions",
            json!({ "name": "s", "url": format!("{url}u") })
        )
        .await
        .status(),
        400
    );
    api.subscribe(url, json!({ "retry": { "waits": [] } })).await;
    for seed in 0..400 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let request = any_request(&mut rng, seed);
        let stream = TokioIo::new(tokio::net::TcpStream::connect(api.0).await.unwrap());
        let answer = if rng.random() {
            let (mut sender, driver) =
                hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await.unwrap();
            tokio::spawn(driver);
            sender.send_request(request).await
        } else {
            let (mut sender, driver) = hyper::client::conn::http1::handshake(stream).await.unwrap();
            tokio::spawn(driver);
            sender.send_request(request).await
        };
        // The node may close the connection if the request's head is far too large.
        let Ok(answer) = answer else { continue };
        assert!(!answer.status().is_server_error(), "seed {seed}: {answer:?}");
        if answer.status().is_success() {
            assert_eq!(subscriber.next().await.text(), seed.to_string());
            acknowledged += 1;
        }
    }
    assert!(acknowledged > 100, "only {acknowledged} were acknowledged");
    api.wait_for_field("/topics/t/subscriptions/s", "delivered", acknowledged).await;
}
