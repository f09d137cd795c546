//! Starts a cluster of real processes.

use std::path::Path;

use serde_json::{Value, json};

use super::{Api, Process, wait_until};

pub async fn create_join_token(api: Api) -> String {
    api.create("/cluster/join-tokens", Value::Null).await["token"].as_str().unwrap().into()
}

/// The roles of the cluster's nodes, sorted.
pub async fn roles(api: Api) -> Vec<String> {
    let cluster = api.get("/cluster").await;
    let mut roles = Vec::from_iter(
        cluster["nodes"].as_array().unwrap().iter().map(|it| it["role"].as_str().unwrap().into()),
    );
    roles.sort();
    roles
}

/// Starts the voters `a`, `b` and `c`, with a topic `t` that needs no token. `a` is the leader.
pub async fn start_three_nodes(folder: &Path) -> Vec<Process> {
    start_three_nodes_with(folder, &[]).await
}

/// The same, with these `flags` for every node.
pub async fn start_three_nodes_with(folder: &Path, flags: &[&str]) -> Vec<Process> {
    let serve = async |own: &[&str]| Process::serve(folder, &[own, flags].concat()).await;
    let mut nodes = vec![serve(&["--data", "a", "--name", "a"]).await];
    let first = nodes[0].api;
    first.create("/topics", json!({ "name": "t", "accept": { "kind": "open" } })).await;
    for name in ["b", "c"] {
        let token = create_join_token(nodes.last().unwrap().api).await;
        nodes.push(serve(&["--data", name, "--name", name, "--join", &token]).await);
    }
    for node in &nodes {
        wait_until(async || roles(node.api).await == ["follower", "follower", "leader"]).await;
    }
    // A change of voters takes two log entries, and the roles show only the first. Two more commits wait for the second.
    for _ in 0..2 {
        create_join_token(first).await;
    }
    nodes
}
