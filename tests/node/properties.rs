//! What is accepted can be read back and delivered. Each case comes from a seed.

use std::collections::BTreeMap;

use bytes::Bytes;
use hyper_util::rt::{TokioExecutor, TokioIo};
use nightdesk::{Config, Node};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::support::*;

fn pick<T: Clone>(luck: &mut SmallRng, all: &[T]) -> T {
    all.choose(luck).unwrap().clone()
}

fn text(luck: &mut SmallRng) -> String {
    let parts =
        ["a", "Z", " ", "\"", "\\", "\n", "\0", "é", "\u{2028}", "😀", "/", "~0", "${x}", "null"];
    (0..luck.random_range(1..6)).map(|_| pick(luck, &parts)).collect()
}

fn any_json(luck: &mut SmallRng, depth: usize) -> Value {
    match luck.random_range(0..if depth == 0 { 5 } else { 8 }) {
        0 => pick(luck, &[json!(null), json!(true), json!(u64::MAX), json!(i64::MIN), json!(-0.0)]),
        1 | 2 => json!(f64::from_bits(luck.random())),
        3 => text(luck).into(),
        4 => nested(luck.random_range(90..110)),
        5 => (0..2).map(|_| any_json(luck, depth - 1)).collect(),
        _ => (0..2).map(|_| (text(luck), any_json(luck, depth - 1))).collect(),
    }
}

fn period(luck: &mut SmallRng) -> &'static str {
    pick(luck, &["99y", "1.5days", " 1h\t30m ", "86400000000001ns", "1M", "100years", "3 600s"])
}

fn any_topic(luck: &mut SmallRng) -> Value {
    let accept = [
        json!({ "kind": "open" }),
        json!({ "kind": "meta", "secrets": [text(luck)], "verify_token": text(luck) }),
        json!({ "kind": "hmac", "secrets": ["s"], "header": "X-S", "prefix": text(luck), "algorithm": "sha1" }),
    ];
    json!({
        "accept": pick(luck, &accept), "retention": period(luck), "delivery_retention": period(luck), "rate": luck.random_range(0.0..1e6),
        "max_body": luck.random_range(0..110_000_000), "reply": { "body": text(luck) }, "share_credentials": luck.random::<bool>(),
        "grants": { pick(luck, &["a", "_b", "0"]): ["manage"] },
    })
}

fn any_subscription(luck: &mut SmallRng) -> Value {
    let start = [
        json!(0),
        json!("earliest"),
        json!("0001-01-01T00:00:00Z"),
        json!("2020-01-01T00:00:00.123456+05:30"),
    ];
    json!({
        "url": format!("http://127.0.0.1:1{}", pick(luck, &["", "/é?\"", "/{a}|", "?"])), "start": pick(luck, &start),
        "rate": luck.random::<f64>(), "timeout": period(luck), "retry": { "waits": [period(luck)] },
        "order": { "kind": "json", "pointer": format!("/{}", text(luck)) }, "headers": { "X-a": pick(luck, &["é", "\t", ""]) },
        "filter": { "json": { format!("/{}", text(luck)): [any_json(luck, 3)] }, "headers": { "a": [text(luck)] } },
    })
}

#[tokio::test]
async fn settings_survive_the_log_a_checkpoint_and_a_backup() {
    let (config, mut stored) = (Config::in_memory(), BTreeMap::new());
    let (node, api) = node_with(config.clone()).await;
    for seed in 0..200 {
        let mut luck = SmallRng::seed_from_u64(seed);
        let (topic, subscription) =
            (format!("/topics/t{seed}"), format!("/topics/t/subscriptions/s{seed}"));
        for (path, settings) in
            [(topic, any_topic(&mut luck)), (subscription, any_subscription(&mut luck))]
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
    // From the log, and then from the checkpoint that the first backup has made.
    reopen(config.clone()).await;
    let (file, restored) = (tempfile::NamedTempFile::new().unwrap(), Config::in_memory());
    std::fs::write(&file, reopen(config).await).unwrap();
    Node::restore(restored.clone(), file.path(), |_, _| {}).await.unwrap();
    reopen(restored).await;
}

/// A head with one part that is close to a limit, and odd bytes in the others.
fn any_request(luck: &mut SmallRng, seed: u64) -> http::Request<http_body_util::Full<Bytes>> {
    let large = pick(luck, &[0, 9000, 44_000, 57_330, 57_350, 60_000, 65_200, 65_400])
        + luck.random_range(0..20);
    let (mut path, mut headers) =
        (pick(luck, &["", "/", "//a", "/%00%", "/a?", "?é=\\", "/{a}|^"]).to_owned(), Vec::new());
    match luck.random_range(0..6) {
        0 => path = format!("/{}", "p".repeat(large)),
        1 => path = format!("?{}", "q".repeat(large)),
        2 => headers.push((
            "cookie".into(),
            format!("nightdesk_session=x{}", ";a".repeat(large / 2)).into_bytes(),
        )),
        3 => headers.push(("n".repeat(large + 1), Vec::new())),
        4 => headers.extend(
            (0..luck.random_range(90..101)).map(|_| ("cookie".into(), vec![b'c'; large / 110 + 1])),
        ),
        _ => headers.push(("x-forwarded-for".into(), vec![b'1'; large])),
    }
    for _ in 0..luck.random_range(0..3) {
        let name = pick(
            luck,
            &[
                "!#$%&'*+-.^_`|~",
                "authorization",
                "x-forwarded-host",
                "webhook-id",
                "nightdesk-hops",
            ],
        );
        headers.push((name.into(), pick(luck, &[&b""[..], b"\xff\x80", b"a\tb", b"3"]).into()));
    }
    let mut request = http::Request::post(format!("http://front.example/in/t{path}"));
    for (name, value) in headers {
        request = request.header(http::HeaderName::from_lowercase(name.as_bytes()).unwrap(), value);
    }
    request.body(seed.to_string().into()).unwrap()
}

#[tokio::test]
async fn every_request_that_is_acknowledged_is_delivered() {
    let (_node, api) = node_with(Config::in_memory().trusted_proxies(["127.0.0.1"])).await;
    let (mut subscriber, mut acknowledged) = (Port::closed().open_healthy(), 0);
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
        let mut luck = SmallRng::seed_from_u64(seed);
        let request = any_request(&mut luck, seed);
        let stream = TokioIo::new(tokio::net::TcpStream::connect(api.0).await.unwrap());
        let answer = if luck.random() {
            let (mut sender, driver) =
                hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await.unwrap();
            tokio::spawn(driver);
            sender.send_request(request).await
        } else {
            let (mut sender, driver) = hyper::client::conn::http1::handshake(stream).await.unwrap();
            tokio::spawn(driver);
            sender.send_request(request).await
        };
        // A head that is far too large may cost its connection.
        let Ok(answer) = answer else { continue };
        assert!(!answer.status().is_server_error(), "seed {seed}: {answer:?}");
        if answer.status().is_success() {
            assert_eq!(subscriber.next().await.text(), seed.to_string());
            acknowledged += 1;
        }
    }
    assert!(acknowledged > 100, "only {acknowledged} were acknowledged");
    api.until("/topics/t/subscriptions/s", "delivered", acknowledged).await;
}
