//! Tests of cluster membership: nodes that join, replace a member, or change their address.

use std::time::Duration;

use super::cluster::{Cluster, address, wait_until};
use crate::model::Members;
use crate::*;

const LAN_ROUND_TRIP: Duration = Duration::from_millis(2);

/// Whether the node's `nodes` subsystem is in the named state.
fn is_in_state(node: &Node, state: &str) -> bool {
    node.system().status().iter().any(|it| it.name == "nodes" && it.state.contains(&state))
}

/// The sorted names of the voters, and then those of the learners.
fn voters_and_learners(members: Members) -> [Vec<String>; 2] {
    [true, false].map(|votes| {
        let names = members
            .nodes
            .iter()
            .filter(|(id, _)| members.is_voter(**id) == votes)
            .map(|(_, it)| it.name.clone());
        std::collections::BTreeSet::from_iter(names).into_iter().collect()
    })
}

#[tokio::test(start_paused = true)]
async fn a_new_node_becomes_a_voter_after_catch_up_unless_it_joined_as_a_learner() {
    let mut cluster = Cluster::of_three(LAN_ROUND_TRIP).await;
    cluster.publish(0, 0..80).await;
    let peers = |config: Config| config.peers((0..3).map(address)).cluster_secret("secret");
    cluster.add(Config::in_memory(), |it| peers(it).learner()).await.unwrap();
    cluster.add(Config::in_memory(), peers).await.unwrap();
    wait_until(|| {
        voters_and_learners(cluster.group(0).status.members())
            == [vec!["n0", "n1", "n2", "n4"], vec!["n3"]]
    })
    .await;
    cluster.publish(3, 80..81).await;
    assert_eq!(cluster.agreed_events().await, Vec::from_iter(0..81));
}

#[tokio::test(start_paused = true)]
async fn an_empty_node_replaces_the_member_with_the_same_name() {
    let mut cluster = Cluster::of_three(LAN_ROUND_TRIP).await;
    cluster.publish(0, 0..80).await;
    for _ in 0..3 {
        let n = cluster.leader().await;
        cluster.stop(n).await;
        cluster.configs[n].storage.disk = Config::in_memory().storage.disk;
        cluster.start(n).await.unwrap();
        let id = cluster.node(n).nodes.storage.store.metadata.node();
        wait_until(|| {
            cluster
                .running()
                .map(|n| cluster.group(n).status.members())
                .all(|it| it.is_voter(id) && it.voters.len() == 1)
        })
        .await;
        assert_eq!(
            voters_and_learners(cluster.group(n).status.members()),
            [vec!["n0", "n1", "n2"], vec![]]
        );
    }
    assert_eq!(cluster.agreed_events().await, Vec::from_iter(0..80));
}

#[tokio::test(start_paused = true)]
async fn two_empty_nodes_start_no_new_cluster_while_the_third_is_down() {
    let mut cluster = Cluster::of_three(LAN_ROUND_TRIP).await;
    for n in 0..3 {
        cluster.stop(n).await;
    }
    for n in 0..2 {
        cluster.configs[n].storage.disk = Config::in_memory().storage.disk;
        cluster.start(n).await.unwrap();
    }
    tokio::time::sleep(Duration::from_secs(5)).await;
    assert!(cluster.running().all(|n| is_in_state(cluster.node(n), "Surveying")));
}

#[tokio::test(start_paused = true)]
async fn two_nodes_that_change_address_at_once_are_found_again() {
    let mut cluster = Cluster::of_three(LAN_ROUND_TRIP).await;
    for n in 0..2 {
        cluster.stop(n).await;
    }
    for n in 0..2 {
        cluster.configs[n] = cluster.configs[n]
            .clone()
            .peer_listen(address(n + 10).parse().unwrap())
            .advertise(address(n + 10));
        cluster.start(n).await.unwrap();
    }
    let addresses = || {
        std::collections::BTreeSet::from_iter(
            cluster.group(2).status.members().nodes.into_values().map(|it| it.address),
        )
    };
    wait_until(|| addresses() == [10, 11, 2].map(address).into()).await;
    cluster.publish(0, 0..1).await;
    assert_eq!(cluster.agreed_events().await, [0]);
}
