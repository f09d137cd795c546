//! Tests of the tables in whole nodes: damage, repair, catch-up, and the migration from format 1.

use std::path::Path;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::cluster::{Cluster, wait_until};
use super::repair::{FileDamage, damage_file, files, is_healthy};
use crate::catalog::{ApplyResult, ProgressReport, RowMove, encode_reports, to_json};
use crate::model::{EntryKind, SubscriptionId};
use crate::storage::{Disk, RecordedDisk};
use crate::*;

const DEAD_LETTERS: u64 = 600;

/// Seals the open chunk, and waits for its checkpoint.
async fn seal(node: &Node) {
    let store = &node.nodes.storage.store;
    let before = store.catalog.read().applied_index();
    node.nodes.group.writer.submit(EntryKind::Seal, "".into()).await.unwrap();
    wait_until(|| store.chunks.first_unsealed().0 > before.0 + 1).await;
}

fn subscription_id(node: &Node) -> SubscriptionId {
    let catalog = node.nodes.storage.store.catalog.read();
    catalog.topic_named("t").unwrap().subscriptions.values().next().unwrap().id
}

/// Gives the topic `t` a subscription whose dead letters are in a table file.
async fn fill_tables(leader: &Node) {
    leader.topics().subscribe("t", NewSubscription::new("s", "http://127.0.0.1:1")).await.unwrap();
    let report = {
        let catalog = leader.nodes.storage.store.catalog.read();
        let topic = catalog.topic_named("t").unwrap();
        let subscription = topic.subscriptions.values().next().unwrap();
        let progress = &subscription.progress;
        let mut advance = progress.status_delta(progress.standing.clone());
        advance.moves = (0..DEAD_LETTERS).map(|it| RowMove::AddDead(Offset(it))).collect();
        let parked = advance.parked.insert(progress.parked.clone());
        advance.moves.iter().for_each(|it| parked.count(it));
        let revision = subscription.revision;
        ProgressReport {
            steps: Default::default(),
            topic: topic.id,
            subscription: subscription.id,
            advance,
            revision,
        }
    };
    let data = encode_reports([&[&to_json(&report), &b"\n"[..]].concat()[..]].into_iter());
    let result = leader.nodes.group.writer.submit(EntryKind::Reports, data).await;
    assert_eq!(result, Ok(ApplyResult::Reports(vec![true])));
    for _ in 0..3 {
        seal(leader).await;
    }
}

async fn dead_letters(node: &Node) -> Result<Vec<u64>, String> {
    let read = node.nodes.storage.store.tables.read(subscription_id(node), |rows| {
        rows.dead_letters(Offset(0)..Offset(u64::MAX), usize::MAX)
    });
    Ok(read.await.map_err(|error| error.to_string())?.iter().map(|it| it.0).collect())
}

/// The paths of the catalog table's first copies, of its second copies, and of the delivery table's files.
fn table_files(disk: &dyn Disk) -> [Vec<String>; 3] {
    let (copies, firsts): (Vec<_>, Vec<_>) =
        files(disk, ".table").into_iter().partition(|it| it.ends_with("-copy"));
    let (catalog, delivery) =
        firsts.into_iter().partition(|it| copies.contains(&format!("{it}-copy")));
    [catalog, copies, delivery].map(|paths: Vec<_>| {
        assert!(!paths.is_empty());
        paths
    })
}

#[tokio::test(start_paused = true)]
async fn a_member_repairs_any_table_file_and_an_empty_one_gets_all_rows() {
    let mut cluster = Cluster::of_three(Duration::from_millis(2)).await;
    fill_tables(cluster.node(cluster.leader().await)).await;
    let all = Ok(Vec::from_iter(0..DEAD_LETTERS));
    for kinds in [&[0][..], &[1], &[0, 1], &[2]] {
        for how in [FileDamage::FlipBit, FileDamage::Truncate, FileDamage::Delete] {
            let n = cluster.leader().await;
            cluster.stop(n).await;
            let config = cluster.configs[n].clone();
            let (disk, paths) = (&*config.storage.disk, table_files(&*config.storage.disk));
            kinds.iter().flat_map(|it| &paths[*it]).for_each(|it| damage_file(disk, it, how));
            assert_ne!(Node::check(config.clone(), |_, _| {}).await.unwrap(), []);
            cluster.start(n).await.unwrap();
            tokio::time::sleep(Duration::from_secs(3)).await;
            wait_until(|| is_healthy(cluster.node(n))).await;
            cluster.stop(n).await;
            assert_eq!(Node::check(config, |_, _| {}).await.unwrap(), [], "{kinds:?} {how:?}");
            cluster.start(n).await.unwrap();
            cluster.agreed_events().await;
            assert_eq!(dead_letters(cluster.node(n)).await, all, "{kinds:?} {how:?}");
        }
    }
    cluster.stop(2).await;
    cluster.configs[2].storage.disk = Config::in_memory().storage.disk;
    cluster.start(2).await.unwrap();
    cluster.agreed_events().await;
    assert_eq!(dead_letters(cluster.node(2)).await, all);
}

#[tokio::test]
async fn a_single_node_names_damaged_rows_and_never_takes_them_for_absent() {
    let config = Config::in_memory();
    let node = Node::start(config.clone()).await.unwrap();
    node.topics().create(NewTopic::named("t")).await.unwrap();
    fill_tables(&node).await;
    node.stop().await.unwrap();
    let disk = &*config.storage.disk;
    let [catalog, _, delivery] = table_files(disk);
    catalog.iter().chain(&delivery).for_each(|it| damage_file(disk, it, FileDamage::FlipBit));

    let found = Node::check(config.clone(), |_, _| {}).await.unwrap();
    let of_rows = found.iter().find(|it| it.file.ends_with(&delivery[0])).unwrap();
    assert!(format!("{of_rows:?}").contains("rows of t/s"), "{of_rows:?}");
    let node = Node::start(config).await.unwrap();
    assert!(dead_letters(&node).await.unwrap_err().contains(&delivery[0]));
    for _ in 0..5 {
        node.topics().publish("t", "the node goes on").await.unwrap();
        seal(&node).await;
    }
    assert!(dead_letters(&node).await.is_err());
}

/// A durable copy of the folder that the release of format 1 wrote. See `tests/node/formats.rs`.
fn folder_of_format_1() -> RecordedDisk {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format-1/delivery/data");
    let disk = RecordedDisk::default();
    for folder in ["", "group-0"] {
        disk.make_folder(folder).unwrap();
        for entry in std::fs::read_dir(fixture.join(folder)).unwrap().map(Result::unwrap) {
            let Ok(bytes) = std::fs::read(entry.path()) else { continue };
            let file =
                disk.create(Path::new(folder).join(entry.file_name()).to_str().unwrap()).unwrap();
            file.write(0, &bytes).and_then(|()| file.sync()).unwrap();
        }
        disk.sync_folder(folder).unwrap();
    }
    disk
}

/// Waits until the node has moved the subscription's retries and dead letters to the tables, and checks that
/// nothing is missing.
async fn assert_migrated(node: &Node, step: usize) {
    let progress = || {
        let catalog = node.nodes.storage.store.catalog.read();
        let topic = catalog.topic_named("t").unwrap();
        let subscription = topic.subscriptions.values().next().unwrap();
        (subscription.progress.clone(), subscription.backlog(topic.retained()))
    };
    wait_until(|| progress().0.parked.version > 0).await;
    let (progress, backlog) = progress();
    assert_eq!((progress.counts.delivered, progress.counts.dead, backlog), (10, 5, 45), "{step}");
    assert_eq!(dead_letters(node).await, Ok(vec![0, 4, 8, 12, 16]), "step {step}");
    let request = ::http::Request::post("/dead").header("idempotency-key", "0").body("0").unwrap();
    assert!(node.topics().publish_request("t", request).await.unwrap().duplicate, "step {step}");
    assert_eq!(node.topics().read("t", Offset(0), 100).await.unwrap().events.len(), 60);
}

#[tokio::test]
async fn a_power_cut_at_any_step_of_the_migration_loses_nothing() {
    let disk = folder_of_format_1();
    let start = disk.steps();
    let node = Node::start(Config::on_test_disk(disk.clone())).await.unwrap();
    assert_migrated(&node, start).await;
    for _ in 0..2 {
        seal(&node).await;
    }
    node.stop().await.unwrap();
    table_files(&disk);
    let mut rng = SmallRng::seed_from_u64(1);
    for step in start..=disk.steps() {
        let node = Node::start(Config::on_test_disk(disk.after_power_cut(step, &mut rng))).await;
        let node = node.unwrap_or_else(|error| panic!("step {step}: {error}"));
        assert_migrated(&node, step).await;
        node.stop().await.unwrap();
    }
}
