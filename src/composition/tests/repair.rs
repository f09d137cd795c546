//! Tests of damage to a node's files. In a cluster, the node must repair itself from its peers. A
//! single node must report the damage, and never serve a wrong event.

use std::time::Duration;

use super::alone::{event_numbers, numbered_request};
use super::cluster::{Cluster, wait_until};
use crate::consensus::Role;
use crate::storage::Disk;
use crate::*;

const LAN_ROUND_TRIP: Duration = Duration::from_millis(2);
const EVENTS: usize = 60;

/// A way to damage a file.
#[derive(Clone, Copy, Debug)]
pub(super) enum FileDamage {
    /// Flips a bit in the middle of the file.
    FlipBit,
    /// Truncates the file to half its length.
    Truncate,
    Delete,
}

/// The paths of the files in the log's folder whose names contain `pattern`.
pub(super) fn files(disk: &dyn Disk, pattern: &str) -> Vec<String> {
    Vec::from_iter(
        disk.list("group-0")
            .unwrap()
            .into_iter()
            .filter(|name| name.contains(pattern))
            .map(|name| format!("group-0/{name}")),
    )
}

pub(super) fn damage_file(disk: &dyn Disk, path: &str, how: FileDamage) {
    let file = disk.open(path).unwrap();
    let middle = file.len().unwrap() / 2;
    match how {
        FileDamage::FlipBit => {
            file.write(middle, &[file.read_vec(middle, 1).unwrap()[0] ^ 1]).unwrap()
        }
        FileDamage::Truncate => file.set_len(middle).unwrap(),
        FileDamage::Delete => disk.remove(path).unwrap(),
    }
}

/// Whether the node knows of no damage, and is a voter that does not abstain.
pub(super) fn is_healthy(node: &Node) -> bool {
    let store = &node.nodes.storage.store;
    store.damage.watch_suspects().borrow().is_empty()
        && !store.metadata.is_abstaining()
        && node.nodes.group.status.members().is_voter(store.metadata.node())
}

/// Starts a cluster with `EVENTS` events: several sealed chunks, and three events in the open one.
async fn filled_cluster() -> Cluster {
    let cluster = Cluster::of_three(LAN_ROUND_TRIP).await;
    cluster.publish(0, 0..EVENTS - 3).await;
    cluster.group(0).writer.submit(model::EntryKind::Seal, "".into()).await.unwrap();
    cluster.publish(0, EVENTS - 3..EVENTS).await;
    cluster.agreed_events().await;
    cluster
}

/// For each kind of damage: stops the leader, damages the files that `pick` selects, and restarts
/// it. The node must repair itself with no read to prompt it. Both `Node::check` and a further
/// start must then find everything intact.
async fn assert_repaired(pick: impl Fn(&dyn Disk) -> Vec<String>) {
    let mut cluster = filled_cluster().await;
    for how in [FileDamage::FlipBit, FileDamage::Truncate, FileDamage::Delete] {
        let n = cluster.leader().await;
        cluster.stop(n).await;
        pick(&*cluster.configs[n].storage.disk)
            .iter()
            .for_each(|path| damage_file(&*cluster.configs[n].storage.disk, path, how));
        cluster.start(n).await.unwrap();
        tokio::time::sleep(Duration::from_secs(3)).await;
        wait_until(|| is_healthy(cluster.node(n))).await;
        cluster.stop(n).await;
        assert_eq!(
            Node::check(cluster.configs[n].clone(), |_, _| {}).await.unwrap(),
            [],
            "{how:?}"
        );
        cluster.start(n).await.unwrap();
        cluster.publish(n, 0..EVENTS).await;
        assert_eq!(cluster.agreed_events().await, Vec::from_iter(0..EVENTS), "{how:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_sealed_segment_is_repaired() {
    assert_repaired(|disk| files(disk, ".log")[1..2].into()).await;
}

#[tokio::test(start_paused = true)]
async fn the_open_segment_is_repaired() {
    assert_repaired(|disk| files(disk, ".log").pop().into_iter().collect()).await;
}

#[tokio::test(start_paused = true)]
async fn an_index_is_repaired() {
    assert_repaired(|disk| files(disk, ".index")[1..2].into()).await;
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_is_repaired() {
    assert_repaired(|disk| files(disk, ".checkpoint").pop().into_iter().collect()).await;
}

#[tokio::test(start_paused = true)]
async fn one_vote_file_is_repaired() {
    assert_repaired(|disk| files(disk, "vote-a")).await;
}

#[tokio::test(start_paused = true)]
async fn both_vote_files_are_repaired() {
    assert_repaired(|disk| files(disk, "vote")).await;
}

#[tokio::test(start_paused = true)]
async fn the_table_of_dedupe_keys_is_repaired() {
    assert_repaired(|disk| files(disk, "keys")).await;
}

#[tokio::test(start_paused = true)]
async fn a_whole_chunk_is_repaired() {
    assert_repaired(|disk| [".log", ".index"].map(|kind| files(disk, kind).swap_remove(1)).into())
        .await;
}

#[tokio::test(start_paused = true)]
async fn the_checkpoints_the_keys_and_the_first_segment_are_repaired_together() {
    assert_repaired(|disk| {
        [files(disk, ".checkpoint"), files(disk, "keys"), files(disk, ".log")[..1].into()].concat()
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_read_that_meets_damage_gets_the_right_event() {
    let cluster = filled_cluster().await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    for n in 0..2 {
        damage_file(
            &*cluster.configs[n].storage.disk,
            &files(&*cluster.configs[n].storage.disk, ".log")[1],
            FileDamage::Truncate,
        );
    }
    assert_eq!(cluster.agreed_events().await, Vec::from_iter(0..EVENTS));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_lost_an_event_does_not_elect_one_that_never_had_it() {
    let mut cluster = filled_cluster().await;
    let leader = cluster.leader().await;
    let damaged = (leader + 1) % 3;
    let lagging = (leader + 2) % 3;
    cluster.stop(lagging).await;
    cluster.publish(leader, EVENTS..EVENTS + 1).await;
    cluster.stop(damaged).await;
    cluster.stop(leader).await;
    let disk = cluster.configs[damaged].storage.disk.clone();
    let open_segment = disk.open(&files(&*disk, ".log").pop().unwrap()).unwrap();
    open_segment.set_len(open_segment.len().unwrap() - 1).unwrap();
    // Remove the hint files, as a crash may. The truncated end of the log then looks like a write
    // that was never acknowledged.
    ["group-0/end", "group-0/commit"].into_iter().for_each(|hint| disk.remove(hint).unwrap());
    for n in [damaged, lagging] {
        cluster.start(n).await.unwrap();
    }
    tokio::time::sleep(Duration::from_secs(10)).await;
    assert!(cluster.running().all(|n| cluster.group(n).status.role() == Role::Leaderless));
    cluster.start(leader).await.unwrap();
    assert_eq!(cluster.agreed_events().await, Vec::from_iter(0..=EVENTS));
}

#[tokio::test(start_paused = true)]
async fn when_all_have_a_torn_tail_the_newest_log_wins() {
    let mut cluster = filled_cluster().await;
    for n in 0..3 {
        cluster.stop(n).await;
        let disk = &cluster.configs[n].storage.disk;
        let open_segment = disk.open(&files(&**disk, ".log").pop().unwrap()).unwrap();
        open_segment.write(open_segment.len().unwrap(), b"half a frame").unwrap();
    }
    for n in 0..3 {
        cluster.start(n).await.unwrap();
        assert!(cluster.node(n).nodes.storage.store.metadata.is_abstaining());
    }
    assert_eq!(cluster.agreed_events().await, Vec::from_iter(0..EVENTS));
    wait_until(|| (0..3).all(|n| is_healthy(cluster.node(n)))).await;
}

#[tokio::test(start_paused = true)]
async fn after_a_forced_recovery_other_nodes_set_aside_only_their_diverged_segments() {
    let mut cluster = filled_cluster().await;
    cluster.stop(0).await;
    cluster.leader().await;
    cluster.publish(1, 100..130).await;
    for n in 1..3 {
        cluster.stop(n).await;
    }
    tokio::time::resume();
    for _twice in 0..2 {
        Node::recover_alone(cluster.configs[0].clone()).await.unwrap();
    }
    tokio::time::pause();
    cluster.start(0).await.unwrap();
    cluster.publish(0, EVENTS..100).await;
    let disk = cluster.configs[1].storage.disk.clone();
    let before = files(&*disk, ".log");
    for n in 1..3 {
        cluster.start(n).await.unwrap();
    }
    assert_eq!(cluster.agreed_events().await, Vec::from_iter(0..100));
    wait_until(|| (0..3).all(|n| is_healthy(cluster.node(n)))).await;

    let aside_folder = cluster
        .node(1)
        .nodes
        .storage
        .store
        .chunks
        .aside_folder()
        .await
        .unwrap()
        .replace("memory:", "");
    let set_aside = Vec::from_iter(
        disk.list(&aside_folder)
            .unwrap()
            .into_iter()
            .filter(|name| name.ends_with(".log"))
            .map(|name| format!("group-0/{name}")),
    );
    assert!(
        (2..before.len() - 2).contains(&set_aside.len()) && before.ends_with(&set_aside),
        "{set_aside:?} of {before:?}"
    );
}

#[tokio::test]
async fn a_single_node_reports_damage_serves_nothing_wrong_and_removes_nothing() {
    let mut config = Config::in_memory();
    config.topics.chunk_bytes = 5000;
    let node = Node::start(config.clone()).await.unwrap();
    node.topics().create(NewTopic::named("t")).await.unwrap();
    for n in 0..EVENTS {
        node.topics().publish_request("t", numbered_request(n)).await.unwrap();
    }
    node.stop().await.unwrap();
    let segments = files(&*config.storage.disk, ".log");
    damage_file(&*config.storage.disk, &segments[1], FileDamage::Truncate);

    let found = Node::check(config.clone(), |_, _| {}).await.unwrap();
    let [Damage { file, events: Some((topic, lost)), .. }] = &found[..] else {
        panic!("{found:?}")
    };
    assert!(file.ends_with(&segments[1]) && topic == "t");
    let node = Node::start(config.clone()).await.unwrap();
    for offset in (0..EVENTS as u64).map(Offset) {
        match node.topics().read("t", offset, 1).await {
            Ok(page) => assert!(
                !lost.contains(&offset)
                    && page.events[0].body() == numbered_request(offset.0 as usize).body().clone()
            ),
            Err(error) => {
                assert!(lost.contains(&offset) && error.to_string().contains(file), "{error}")
            }
        }
    }
    assert!(files(&*config.storage.disk, ".log").starts_with(&segments));
}

#[tokio::test(start_paused = true)]
async fn deleting_a_large_topic_frees_disk_space_in_chunks_shared_with_a_small_one() {
    let mut cluster = Cluster::of_three(LAN_ROUND_TRIP).await;
    let topics = cluster.node(0).topics();
    topics.create(NewTopic::named("large")).await.unwrap();
    for n in 0..20 {
        cluster.publish(0, n..n + 1).await;
        topics.publish("large", vec![0; 100_000]).await.unwrap();
    }
    let disk_usage = |config: &Config| {
        files(&*config.storage.disk, "000")
            .iter()
            .filter_map(|it| config.storage.disk.open(it).ok()?.len().ok())
            .sum::<u64>()
    };
    assert!(disk_usage(&cluster.configs[0]) > 1_900_000);
    topics.delete("large").await.unwrap();
    wait_until(|| cluster.configs.iter().all(|config| disk_usage(config) < 100_000)).await;

    cluster.stop(2).await;
    cluster.configs[2].storage.disk = Config::in_memory().storage.disk;
    cluster.start(2).await.unwrap();
    cluster.publish(2, 0..20).await;
    assert_eq!(event_numbers(cluster.node(2)).await, Vec::from_iter(0..20));
    cluster.stop(0).await;
    assert_eq!(Node::check(cluster.configs[0].clone(), |_, _| {}).await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_lacks_a_chunk_serves_no_catch_up_until_it_is_repaired() {
    let mut cluster = filled_cluster().await;
    for n in 0..3 {
        cluster.stop(n).await;
    }
    for disk in cluster.configs[..2].iter().map(|it| &*it.storage.disk) {
        for kind in [".log", ".index"] {
            damage_file(disk, &files(disk, kind)[1], FileDamage::Delete);
        }
    }
    for n in 0..2 {
        cluster.start(n).await.unwrap();
    }
    cluster.leader().await;
    cluster
        .add(Config::in_memory(), |it| {
            it.peers((0..4).map(super::cluster::address)).cluster_secret("secret")
        })
        .await
        .unwrap();
    tokio::time::sleep(Duration::from_secs(10)).await;
    assert!(!cluster.node(3).nodes.storage.store.catalog.read().is_founded());
    cluster.start(2).await.unwrap();
    wait_until(|| (0..4).all(|n| is_healthy(cluster.node(n)))).await;
    assert_eq!(cluster.agreed_events().await, Vec::from_iter(0..EVENTS));
}

#[tokio::test]
async fn a_single_node_that_has_lost_a_chunk_and_its_keys_starts_only_after_a_forced_recovery() {
    let mut config = Config::in_memory();
    config.topics.chunk_bytes = 5000;
    let node = Node::start(config.clone()).await.unwrap();
    node.topics().create(NewTopic::named("t")).await.unwrap();
    for n in 0..EVENTS {
        node.topics().publish_request("t", numbered_request(n)).await.unwrap();
    }
    node.stop().await.unwrap();
    for kind in [".log", ".index", "keys"] {
        damage_file(
            &*config.storage.disk,
            &files(&*config.storage.disk, kind)[0],
            FileDamage::Delete,
        );
    }
    assert!(Node::start(config.clone()).await.unwrap_err().to_string().contains("cluster recover"));
    Node::recover_alone(config.clone()).await.unwrap();
    let last = Offset(EVENTS as u64 - 1);
    assert_eq!(
        Node::start(config).await.unwrap().topics().read("t", last, 1).await.unwrap().next,
        last.plus(1)
    );
}
