//! Tests the market, in which buyers publish short-lived requests over a WebSocket and suppliers
//! answer with offers. One scenario runs on three processes, which share messages either directly
//! or through Redis. The last test covers the `nightdesk bench` commands.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::*;

/// Runs the scenario on a new cluster, whose nodes all get `extra_arguments`.
async fn run_market_scenario(folder: &Path, extra_arguments: &[&str]) {
    let serve = async |arguments: &[&str]| {
        Process::serve(folder, &[arguments, extra_arguments].concat()).await
    };
    let a = serve(&["--data", "a"]).await;
    let mut others = Vec::new();
    for name in ["b", "c"] {
        let token = a.api.create("/cluster/join-tokens", Value::Null).await;
        others.push(serve(&["--data", name, "--join", token["token"].as_str().unwrap()]).await);
    }
    let b = others[0].api;
    let c = others[1].api;
    wait_until(async || {
        a.api.get("/cluster").await["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it["role"] != "learner")
    })
    .await;
    // Wait for the change of voters to end: the leader answers a removal only after that.
    assert_eq!(a.api.call("DELETE", "/cluster/nodes/nobody", Value::Null).await.status(), 404);
    let tokens = [
        a.api.create_member("buyer").await,
        a.api.create_member("supplier").await,
        a.api.create_member("rival").await,
    ];
    let mut buyer = a.api.logged_in_socket(&tokens[0]).await;
    let mut supplier = b.logged_in_socket(&tokens[1]).await;
    let mut rival = c.logged_in_socket(&tokens[2]).await;

    // A supplier that subscribes in the middle of a stream of requests gets each exactly once.
    let stream = async {
        for n in 0..200 {
            assert_eq!(buyer.publish("request/cars/x", &n.to_string(), "10m").await, "ok");
        }
    };
    let late = async {
        rival.subscribe("request/cars/*").await;
        rival.next().await;
        supplier.subscribe("request/cars/*").await;
        let mut received = BTreeSet::new();
        while received.len() < 200 {
            assert!(received.insert(supplier.next_id_and_sender().await));
        }
    };
    tokio::join!(stream, late);
    let mut rival = c.logged_in_socket(&tokens[2]).await;

    assert_eq!(
        [supplier.subscribe("request/hotels").await, rival.subscribe("offer/r1").await],
        ["ok"; 2]
    );
    buyer.publish("request/hotels", "r1", "10m").await;
    assert_eq!(supplier.next_id_and_sender().await, "r1 from buyer");
    assert_eq!(rival.publish("request/hotels", "r1", "10m").await, "conflict");
    supplier.publish("offer/r1", "o1", "10m").await;
    assert_eq!(buyer.next_id_and_sender().await, "o1 from supplier");
    rival.publish("offer/r1", "o1", "10m").await;
    assert_eq!(buyer.next_id_and_sender().await, "o1 from rival");

    // Kill the leader, to which the buyer is connected. An offer is renewed while the buyer is
    // away.
    a.signal_and_wait("KILL").await;
    wait_until(async || supplier.publish("offer/r1", "o1", "20m").await == "ok").await;
    let mut buyer = c.logged_in_socket(&tokens[0]).await;
    buyer.publish("request/hotels", "r1", "10m").await;
    let missed = [buyer.next().await, buyer.next().await]
        .map(|it| json!([it["sender"], it["data"], it["cached"]]));
    assert_eq!(missed, [json!(["rival", "10m", true]), json!(["supplier", "20m", true])]);

    // Repeating `r1` sent the supplier nothing, so `r2` is its next message. The offer for `r2`
    // outlives that request, and keeps the request's id reserved.
    buyer.publish("request/hotels", "r2", "3s").await;
    assert_eq!(supplier.next_id_and_sender().await, "r2 from buyer");
    assert_eq!(supplier.publish("offer/r2", "o2", "10m").await, "ok");
    wait_until(async || rival.publish("offer/r2", "late", "1ms").await == "not_found").await;
    assert_eq!(
        [rival.subscribe("offer/r2").await, rival.publish("request/hotels", "r2", "1m").await],
        ["ok", "conflict"]
    );

    let a = serve(&["--data", "a"]).await;
    let mut buyer = a.api.logged_in_socket(&tokens[0]).await;
    let mut supplier = a.api.logged_in_socket(&tokens[1]).await;
    buyer.subscribe("offer/r2").await;
    assert_eq!(buyer.next_id_and_sender().await, "o2 from supplier");
    supplier.subscribe("request/hotels").await;
    assert_eq!(supplier.next_id_and_sender().await, "r1 from buyer");
    assert_eq!(
        [supplier.subscribe("request/x").await, rival.subscribe("request/x").await],
        ["ok"; 2]
    );
}

#[tokio::test]
async fn through_peers() {
    run_market_scenario(tempfile::tempdir().unwrap().path(), &[]).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn through_redis() {
    let folder = tempfile::tempdir().unwrap();
    let mut redis = tokio::process::Command::new("redis-server");
    let _redis = redis
        .args(["--port", "0", "--unixsocket", "socket", "--save", ""])
        .current_dir(&folder)
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .expect("redis-server");
    wait_until(async || folder.path().join("socket").exists()).await;
    run_market_scenario(
        folder.path(),
        &["--redis", &format!("redis+unix://{}/socket", folder.path().display())],
    )
    .await;
}

#[tokio::test]
async fn each_bench_checks_its_work_and_leaves_no_topic() {
    let (_node, api) = start_node().await;
    for (benchmark, figure) in [
        ("ingest --count 50 --topics 3", "verified"),
        ("delivery --count 50", "delivered_a_second"),
        ("read --count 50 --duration 1s --connections 2", "read_a_second"),
        ("market --max 2 --rate 100 --duration 100ms", "tps"),
    ] {
        let line = format!("bench {benchmark} --json --token {TOKEN} --node http://{}", api.0);
        let (code, output) =
            run(&mut nightdesk(Path::new("/"), &Vec::from_iter(line.split(' ')))).await;
        assert!(
            code == 0 && serde_json::from_str::<Value>(&output).unwrap()[figure].as_u64() > Some(0),
            "{output}"
        );
    }
    assert_eq!(api.get("/statistics").await["topics"], 1);
}
