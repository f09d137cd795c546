use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};

use nightdesk_actors::System;
use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::storage::RecordedDisk;
use crate::*;

pub(super) fn keyed(n: usize) -> ::http::Request<String> {
    ::http::Request::post("/").header("idempotency-key", n).body(format!("{n:0200}")).unwrap()
}

pub(super) async fn bodies(node: &Node) -> Vec<usize> {
    let page = node.topics().read("t", Offset(0), 500).await.unwrap();
    page.events
        .iter()
        .map(|event| str::from_utf8(&event.body()).unwrap().parse().unwrap())
        .collect()
}

async fn with_topic(config: Config) -> Node {
    let node = Node::start(config).await.unwrap();
    node.topics().create(NewTopic::named("t")).await.unwrap();
    node
}

/// Gives how many acknowledged events the power cuts took.
async fn lost_to_power_cuts(sync: SyncPolicy) -> usize {
    let disk = RecordedDisk::default();
    let mut config = Config::on(disk.clone()).sync(sync);
    config.topics.chunk_bytes = 2000;
    let node = with_topic(config).await;
    let (start, mut acknowledged) = (disk.steps(), Vec::new());
    for n in 0..20 {
        node.topics().publish_request("t", keyed(n)).await.unwrap();
        acknowledged.push(disk.steps());
    }
    node.stop().await.unwrap();
    let (mut luck, mut lost) = (SmallRng::seed_from_u64(1), 0);
    for step in start..=disk.steps() {
        let node = Node::start(Config::on(disk.after_power_cut(step, &mut luck))).await;
        let node = node.unwrap_or_else(|error| panic!("step {step}: {error}"));
        if node.topics().create(NewTopic::named("t")).await.is_ok() {
            lost += 1;
        }
        let kept = bodies(&node).await.len();
        lost += acknowledged.iter().filter(|at| **at <= step).count().saturating_sub(kept);
        for n in 0..20 {
            assert_eq!(
                node.topics().publish_request("t", keyed(n)).await.unwrap().duplicate,
                n < kept,
                "step {step}"
            );
        }
        assert_eq!(bodies(&node).await, Vec::from_iter(0..20), "step {step}");
        node.stop().await.unwrap();
    }
    lost
}

#[tokio::test]
async fn a_power_cut_at_any_step_loses_no_acknowledged_event_and_no_key() {
    assert_eq!(lost_to_power_cuts(SyncPolicy::Always).await, 0);
}

#[tokio::test]
async fn without_syncs_a_power_cut_loses_the_newest_events_and_the_node_still_starts() {
    assert!(lost_to_power_cuts(SyncPolicy::Os).await > 0);
}

#[tokio::test]
async fn a_failed_sync_is_a_panic_that_the_host_gets_as_a_value() {
    let disk = RecordedDisk::default();
    let config = Config::on(disk.clone());
    let node = with_topic(config.clone()).await;
    node.topics().publish_request("t", keyed(0)).await.unwrap();
    disk.fail_syncs(true);
    let (topics, mut refused) = (node.topics(), tokio::task::JoinSet::new());
    refused.spawn(async move { topics.publish_request("t", keyed(1)).await.unwrap_err().kind() });
    let error = node.stopped().await.unwrap_err();
    assert_eq!(
        error.panic().map(|it| (it.subsystem, &*it.cause)),
        Some(("storage", "the disk failed to sync"))
    );
    assert_eq!(refused.join_all().await, [ErrorKind::OutcomeUnknown]);

    disk.fail_syncs(false);
    let node = Node::start(config).await.unwrap();
    node.topics().publish_request("t", keyed(1)).await.unwrap();
    assert_eq!(bodies(&node).await, [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn retention_outlasts_a_leap_of_the_clock_and_then_gives_the_room_back() {
    let (began, leap) = (tokio::time::Instant::now(), Arc::new(AtomicU64::new(0)));
    let days = leap.clone();
    let now = move || {
        SystemTime::UNIX_EPOCH + began.elapsed() + Duration::from_secs(days.load(SeqCst) * 86_400)
    };
    let system = System::builder().inline_workers().wall_clock(now).build();
    let mut config = Config::in_memory();
    config.topics.chunk_bytes = 100_000;
    let node = Node::start_in(&system, config.clone()).await.unwrap();
    node.topics().create(NewTopic::named("t").retention(Duration::from_secs(15))).await.unwrap();
    for _ in 0..25 {
        node.topics().publish("t", [0; 10_000]).await.unwrap();
    }
    let after = async |passed| {
        if leap.swap(passed, SeqCst) != passed {
            // Or else the node would ignore it for 15 minutes.
            node.nodes.clocks.reset().await.unwrap();
        }
        tokio::time::sleep(Duration::from_secs(10)).await;
        let files = config
            .storage
            .disk
            .list("group-0")
            .unwrap()
            .into_iter()
            .filter(|name| name.ends_with(".log"));
        let bytes: u64 = files
            .map(|name| {
                config.storage.disk.open(&format!("group-0/{name}")).unwrap().len().unwrap()
            })
            .sum();
        (node.topics().read("t", Offset(0), 1).await.unwrap().first, bytes / 10_000)
    };
    assert_eq!(after(30).await, (Offset(0), 25));
    assert_eq!(after(30).await, (Offset(25), 0));
    assert_eq!(node.topics().publish("t", "x").await.unwrap().offset, Some(Offset(25)));
}
