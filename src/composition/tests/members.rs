//! Nodes that come, move and go.

use std::time::Duration;

use super::cluster::{Cluster, address, until};
use crate::model::Members;
use crate::*;

const LAN: Duration = Duration::from_millis(2);

fn is_in(node: &Node, state: &str) -> bool {
    node.system().status().iter().any(|it| it.name == "nodes" && it.state.contains(&state))
}

/// The names of the voters, and of the learners.
fn seats(members: Members) -> [Vec<String>; 2] {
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
async fn a_joiner_votes_once_it_has_caught_up_unless_it_is_to_stay_a_learner() {
    let mut cluster = Cluster::of_three(LAN).await;
    cluster.publish(0, 0..80).await;
    let peers = |config: Config| config.peers((0..3).map(address)).cluster_secret("secret");
    cluster.add(Config::in_memory(), |it| peers(it).learner()).await.unwrap();
    cluster.add(Config::in_memory(), peers).await.unwrap();
    until(|| {
        seats(cluster.group(0).status.members()) == [vec!["n0", "n1", "n2", "n4"], vec!["n3"]]
    })
    .await;
    cluster.publish(3, 80..81).await;
    assert_eq!(cluster.agreed().await, Vec::from_iter(0..81));
}

#[tokio::test(start_paused = true)]
async fn a_name_that_comes_back_empty_replaces_its_old_member() {
    let mut cluster = Cluster::of_three(LAN).await;
    cluster.publish(0, 0..80).await;
    for _ in 0..3 {
        let n = cluster.leader().await;
        cluster.stop(n).await;
        cluster.configs[n].storage.disk = Config::in_memory().storage.disk;
        cluster.start(n).await.unwrap();
        let id = cluster.node(n).nodes.storage.store.metadata.node();
        until(|| {
            cluster
                .running()
                .map(|n| cluster.group(n).status.members())
                .all(|it| it.is_voter(id) && it.voters.len() == 1)
        })
        .await;
        assert_eq!(seats(cluster.group(n).status.members()), [vec!["n0", "n1", "n2"], vec![]]);
    }
    assert_eq!(cluster.agreed().await, Vec::from_iter(0..80));
}

#[tokio::test(start_paused = true)]
async fn two_empty_nodes_found_nothing_while_the_third_is_silent() {
    let mut cluster = Cluster::of_three(LAN).await;
    for n in 0..3 {
        cluster.stop(n).await;
    }
    for n in 0..2 {
        cluster.configs[n].storage.disk = Config::in_memory().storage.disk;
        cluster.start(n).await.unwrap();
    }
    tokio::time::sleep(Duration::from_secs(5)).await;
    assert!(cluster.running().all(|n| is_in(cluster.node(n), "Surveying")));
}

#[tokio::test(start_paused = true)]
async fn two_nodes_that_move_at_once_are_found_again() {
    let mut cluster = Cluster::of_three(LAN).await;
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
    until(|| addresses() == [10, 11, 2].map(address).into()).await;
    cluster.publish(0, 0..1).await;
    assert_eq!(cluster.agreed().await, [0]);
}
