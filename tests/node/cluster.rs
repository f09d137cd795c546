//! Tests of a cluster of real processes that join by token: failover, removal of nodes, recovery
//! without a quorum, delivery order, and revocation of credentials.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::support::*;

#[tokio::test]
async fn the_leader_is_killed_under_load_and_each_event_is_stored_once_and_delivered() {
    let folder = tempfile::tempdir().unwrap();
    let mut subscriber = Port::closed().open_healthy();
    let mut nodes = start_three_nodes(folder.path()).await;
    nodes[1].api.subscribe(subscriber.url(), json!({})).await;
    let send = |sender: usize| {
        let api = nodes[1 + sender % 2].api;
        async move {
            for n in 0..50 {
                api.send("POST /in/t", &[], format!("{sender}.{n}")).await.json(202);
            }
        }
    };
    let (senders, mut delivered): (JoinSet<_>, _) = ((0..8).map(send).collect(), BTreeSet::new());
    while delivered.len() < 400 {
        delivered.insert(subscriber.next().await.text());
        if delivered.len() == 50 && nodes.len() == 3 {
            nodes.remove(0).signal_and_wait("KILL").await;
        }
    }
    senders.join_all().await;

    nodes.push(Process::serve(folder.path(), &["--data", "a"]).await);
    let page = nodes[0].api.get("/topics/t/events?limit=500&consistency=strong").await;
    assert_eq!(page["next"], 400);
    for node in &nodes {
        assert!(node.api.get("/topics/t/events?limit=500&consistency=strong").await == page);
    }
}

#[tokio::test]
async fn a_join_token_admits_one_node_and_a_refusal_names_its_cause() {
    let folder = tempfile::tempdir().unwrap();
    let first = Process::serve(folder.path(), &["--data", "a"]).await;
    let token = create_join_token(first.api).await;
    let joined =
        Process::serve(folder.path(), &["--data", "b", "--join", &token, "--learner"]).await;
    assert_eq!(joined.signal_and_wait("TERM").await, Some(0));
    let again =
        Process::serve(folder.path(), &["--data", "b", "--join", &token, "--learner"]).await;
    wait_until(async || again.api.send("GET /readyz", &[], "").await.status() == 200).await;
    assert_eq!(roles(first.api).await, ["leader", "learner"]);

    let cases: [(&[&str], i32, &str); _] = [
        (&["--join", &token], 1, "used by another node"),
        (&["--join", &token[..token.len() - 3]], 2, "mistyped"),
        (&["--peers", "127.0.0.1:1"], 2, "NIGHTDESK_CLUSTER_SECRET"),
        (&["--advertise", "no-port"], 2, "advertise"),
    ];
    for (arguments, code, words) in cases {
        let output = with_timeout(
            nightdesk(folder.path(), &["serve", "--listen", "127.0.0.1:0", "--data", "c"])
                .args(arguments)
                .output(),
        )
        .await
        .unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(code) && stderr.contains(words), "{stderr}");
    }
}

#[tokio::test]
async fn a_removal_must_leave_a_quorum_and_a_node_without_one_still_reports_its_state() {
    let folder = tempfile::tempdir().unwrap();
    let mut nodes = start_three_nodes(folder.path()).await;
    let api = nodes[1].api;
    nodes.pop().unwrap().signal_and_wait("KILL").await;
    wait_until(async || {
        nodes[0].api.get("/cluster").await["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["live"] == false)
    })
    .await;
    assert!(
        api.call("DELETE", "/cluster/nodes/a", Value::Null).await.json(409)["detail"]
            .to_string()
            .contains("no quorum")
    );
    assert_eq!(api.call("DELETE", "/cluster/nodes/c", Value::Null).await.status(), 204);

    for node in nodes {
        node.signal_and_wait("KILL").await;
    }
    let alone = Process::serve(folder.path(), &["--data", "b"]).await;
    assert_eq!(alone.api.send("GET /readyz", &[], "").await.status(), 503);
    assert_eq!(alone.api.get("/cluster").await["leader"], Value::Null);
    alone.signal_and_wait("TERM").await;

    for (arguments, code) in [(&[][..], 2), (&["--accept-loss"], 0)] {
        let output = nightdesk(folder.path(), &["cluster", "recover", "--data", "b"])
            .args(arguments)
            .output()
            .await
            .unwrap();
        assert_eq!(output.status.code(), Some(code));
    }
    Process::serve(folder.path(), &["--data", "b"])
        .await
        .api
        .send("POST /in/t", &[], "")
        .await
        .json(202);
}

#[tokio::test]
async fn one_paths_changes_keep_their_order_through_retries_a_failover_and_a_restart_of_all() {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;

    let folder = tempfile::tempdir().unwrap();
    let allowed = std::sync::Arc::new(AtomicUsize::new(0));
    let limit = allowed.clone();
    let mut subscriber = Port::closed().open(move |it| match it.text().parse::<usize>() {
        Ok(step) => Some(if step < limit.load(SeqCst) { "200" } else { "500" }.into()),
        Err(_) => None,
    });
    let mut nodes = start_three_nodes(folder.path()).await;
    let api = nodes[1].api;
    api.subscribe(subscriber.url(), json!({ "retry": { "waits": vec!["300ms"; 100] } })).await;
    for (line, body) in [
        ("PUT /in/t/other", "hangs"),
        ("PUT /in/t/a", "0"),
        ("PUT /in/t/a", "1"),
        ("DELETE /in/t/a", "2"),
    ] {
        nodes[2].api.send(line, &[], body).await.json(202);
    }
    let members = api.get("/cluster").await["nodes"].take();
    let mut seen = Vec::<usize>::new();
    for step in 0..3 {
        while seen.iter().filter(|it| **it == step).count() < 2 {
            seen.extend(subscriber.next().await.text().parse::<usize>());
        }
        // Step 0 kills the leader. Step 1 kills the other two, and then restarts all three.
        let to_kill = Vec::from_iter(nodes.drain(..[1, 2, 0][step]));
        for node in to_kill {
            node.signal_and_wait("KILL").await;
        }
        let _reserved = (step == 1).then(|| {
            let b = members.as_array().unwrap().iter().find(|it| it["name"] == "b").unwrap();
            reserve_port(b["address"].as_str().unwrap().parse().unwrap())
        });
        for member in members.as_array().unwrap().iter().filter(|_| step == 1) {
            let [name, address] = ["name", "address"].map(|it| member[it].as_str().unwrap());
            // Only `b` keeps its peer address. One unchanged address is enough for the nodes to
            // find each other.
            let address = if name == "b" { address } else { "127.0.0.1:0" };
            nodes.push(
                Process::serve(folder.path(), &["--data", name, "--peer-listen", address]).await,
            );
        }
        allowed.store(step + 1, SeqCst);
    }
    nodes[0].api.wait_for_field("/topics/t/subscriptions/s", "delivered", 3).await;
    assert!(seen.is_sorted(), "{seen:?}");
    let history = nodes[2].api.get("/topics/t/events/1/deliveries").await;
    assert_eq!(history["deliveries"][0]["state"], "delivered");
}

#[tokio::test]
async fn a_revocation_holds_on_every_node_once_it_is_answered_even_one_that_was_frozen() {
    let folder = tempfile::tempdir().unwrap();
    let nodes = start_three_nodes(folder.path()).await;
    nodes[0]
        .api
        .call("PUT", "/topics/t", json!({ "owner": "admin", "ack": "received" }))
        .await
        .json(200);
    for round in 0..6 {
        let api = nodes[round % 2].api;
        let is_frozen = round == 5;
        let (token, path) = match round % 3 {
            0 => (api.create_member(&format!("user{round}")).await, "/sessions/current".into()),
            _ => {
                let created = api.create("/tokens", json!({ "name": "n" })).await;
                (
                    created["token"].as_str().unwrap().into(),
                    format!("/tokens/{}", created["id"].as_str().unwrap()),
                )
            }
        };
        for node in &nodes {
            node.api
                .call_as(&token, "GET", "/topics?consistency=local", Value::Null)
                .await
                .json(200);
        }
        nodes[2].signal(if is_frozen { "STOP" } else { "CONT" });
        assert_eq!(api.call_as(&token, "DELETE", &path, Value::Null).await.status(), 204);
        nodes[2].signal("CONT");
        for node in nodes.iter().rev() {
            node.api
                .call_as(&token, "GET", "/topics?consistency=local", Value::Null)
                .await
                .json(401);
            node.api
                .send("POST /in/t", &[&format!("Nightdesk-Token: {token}")], "")
                .await
                .json(401);
        }
    }
}
