//! Requests and offers across three processes, with each store.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::*;

async fn trade(folder: &Path, more: &[&str]) {
    let serve =
        async |arguments: &[&str]| Process::serve(folder, &[arguments, more].concat()).await;
    let a = serve(&["--data", "a"]).await;
    let mut others = Vec::new();
    for name in ["b", "c"] {
        let token = a.api.create("/cluster/join-tokens", Value::Null).await;
        others.push(serve(&["--data", name, "--join", token["token"].as_str().unwrap()]).await);
    }
    let (b, c) = (others[0].api, others[1].api);
    until(async || {
        a.api.get("/cluster").await["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it["role"] != "learner")
    })
    .await;
    assert_eq!(a.api.call("DELETE", "/cluster/nodes/nobody", Value::Null).await.status(), 404);
    let tokens =
        [a.api.member("buyer").await, a.api.member("supplier").await, a.api.member("rival").await];
    let (mut buyer, mut supplier, mut rival) =
        (a.api.socket(&tokens[0]).await, b.socket(&tokens[1]).await, c.socket(&tokens[2]).await);

    // It subscribes in the middle of a stream, and has each once.
    let stream = async {
        for n in 0..200 {
            assert_eq!(buyer.publish("request/cars/x", &n.to_string(), "10m").await, "ok");
        }
    };
    let late = async {
        rival.subscribe("request/cars/*").await;
        rival.next().await;
        supplier.subscribe("request/cars/*").await;
        let mut heard = BTreeSet::new();
        while heard.len() < 200 {
            assert!(heard.insert(supplier.hears().await));
        }
    };
    tokio::join!(stream, late);
    let mut rival = c.socket(&tokens[2]).await;

    assert_eq!(
        [supplier.subscribe("request/hotels").await, rival.subscribe("offer/r1").await],
        ["ok"; 2]
    );
    buyer.publish("request/hotels", "r1", "10m").await;
    assert_eq!(supplier.hears().await, "r1 from buyer");
    assert_eq!(rival.publish("request/hotels", "r1", "10m").await, "conflict");
    supplier.publish("offer/r1", "o1", "10m").await;
    assert_eq!(buyer.hears().await, "o1 from supplier");
    rival.publish("offer/r1", "o1", "10m").await;
    assert_eq!(buyer.hears().await, "o1 from rival");

    // The leader dies with the buyer on it, and an offer is renewed meanwhile.
    a.end("KILL").await;
    until(async || supplier.publish("offer/r1", "o1", "20m").await == "ok").await;
    let mut buyer = c.socket(&tokens[0]).await;
    buyer.publish("request/hotels", "r1", "10m").await;
    let missed = [buyer.next().await, buyer.next().await]
        .map(|it| json!([it["sender"], it["data"], it["cached"]]));
    assert_eq!(missed, [json!(["rival", "10m", true]), json!(["supplier", "20m", true])]);

    // No supplier was troubled, so this is the next. Its offer outlives it, and keeps its id.
    buyer.publish("request/hotels", "r2", "3s").await;
    assert_eq!(supplier.hears().await, "r2 from buyer");
    assert_eq!(supplier.publish("offer/r2", "o2", "10m").await, "ok");
    until(async || rival.publish("offer/r2", "late", "1ms").await == "not_found").await;
    assert_eq!(
        [rival.subscribe("offer/r2").await, rival.publish("request/hotels", "r2", "1m").await],
        ["ok", "conflict"]
    );

    let a = serve(&["--data", "a"]).await;
    let (mut buyer, mut supplier) =
        (a.api.socket(&tokens[0]).await, a.api.socket(&tokens[1]).await);
    buyer.subscribe("offer/r2").await;
    assert_eq!(buyer.hears().await, "o2 from supplier");
    supplier.subscribe("request/hotels").await;
    assert_eq!(supplier.hears().await, "r1 from buyer");
    assert_eq!(
        [supplier.subscribe("request/x").await, rival.subscribe("request/x").await],
        ["ok"; 2]
    );
}

#[tokio::test]
async fn through_peers() {
    trade(tempfile::tempdir().unwrap().path(), &[]).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn through_redis() {
    let (folder, mut redis) =
        (tempfile::tempdir().unwrap(), tokio::process::Command::new("redis-server"));
    let _redis = redis
        .args(["--port", "0", "--unixsocket", "socket", "--save", ""])
        .current_dir(&folder)
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .expect("redis-server");
    until(async || folder.path().join("socket").exists()).await;
    trade(folder.path(), &["--redis", &format!("redis+unix://{}/socket", folder.path().display())])
        .await;
}

#[tokio::test]
async fn each_bench_checks_its_work_and_leaves_no_topic() {
    let (_node, api) = node().await;
    for (trial, figure) in [
        ("ingest --count 50 --topics 3", "verified"),
        ("delivery --count 50", "delivered_a_second"),
        ("read --count 50 --duration 1s --connections 2", "read_a_second"),
        ("market --max 2 --rate 100 --duration 100ms", "tps"),
    ] {
        let line = format!("bench {trial} --json --token {TOKEN} --node http://{}", api.0);
        let (code, said) =
            run(&mut nightdesk(Path::new("/"), &Vec::from_iter(line.split(' ')))).await;
        assert!(
            code == 0 && serde_json::from_str::<Value>(&said).unwrap()[figure].as_u64() > Some(0),
            "{said}"
        );
    }
    assert_eq!(api.get("/statistics").await["topics"], 1);
}
