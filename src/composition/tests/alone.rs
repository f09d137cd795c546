//! Tests of a single node under power cuts, a failed sync and a clock jump. The sibling test files
//! also use the two helpers that write and read numbered events.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};

use nightdesk_actors::System;
use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::storage::RecordedDisk;
use crate::*;

/// A request whose idempotency key and 200-byte body are both the number `n`.
pub(super) fn numbered_request(n: usize) -> ::http::Request<String> {
    ::http::Request::post("/").header("idempotency-key", n).body(format!("{n:0200}")).unwrap()
}

/// The numbers in the bodies of the first 500 events of the topic `t`.
pub(super) async fn event_numbers(node: &Node) -> Vec<usize> {
    let page = node.topics().read("t", Offset(0), 500).await.unwrap();
    page.events
        .iter()
        .map(|event| str::from_utf8(&event.body()).unwrap().parse().unwrap())
        .collect()
}

async fn start_with_topic(config: Config) -> Node {
    let node = Node::start(config).await.unwrap();
    node.topics().create(NewTopic::named("t")).await.unwrap();
    node
}

/// Publishes 20 events, then restarts from a power cut at each step that the disk recorded. Returns
/// how many acknowledged writes were lost, summed over all the cuts.
async fn lost_to_power_cuts(sync: SyncPolicy) -> usize {
    let disk = RecordedDisk::default();
    let mut config = Config::on_test_disk(disk.clone()).sync(sync);
    config.topics.chunk_bytes = 2000;
    let node = start_with_topic(config).await;
    let start = disk.steps();
    let mut acknowledged = Vec::new();
    for n in 0..20 {
        node.topics().publish_request("t", numbered_request(n)).await.unwrap();
        acknowledged.push(disk.steps());
    }
    node.stop().await.unwrap();
    let mut rng = SmallRng::seed_from_u64(1);
    let mut lost = 0;
    for step in start..=disk.steps() {
        let node = Node::start(Config::on_test_disk(disk.after_power_cut(step, &mut rng))).await;
        let node = node.unwrap_or_else(|error| panic!("step {step}: {error}"));
        // If the topic can be created again, its acknowledged creation was lost.
        if node.topics().create(NewTopic::named("t")).await.is_ok() {
            lost += 1;
        }
        let survivors = event_numbers(&node).await.len();
        lost += acknowledged.iter().filter(|at| **at <= step).count().saturating_sub(survivors);
        for n in 0..20 {
            assert_eq!(
                node.topics().publish_request("t", numbered_request(n)).await.unwrap().duplicate,
                n < survivors,
                "step {step}"
            );
        }
        assert_eq!(event_numbers(&node).await, Vec::from_iter(0..20), "step {step}");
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
async fn a_failed_sync_stops_the_node_and_is_returned_as_an_error() {
    let disk = RecordedDisk::default();
    let config = Config::on_test_disk(disk.clone());
    let node = start_with_topic(config.clone()).await;
    node.topics().publish_request("t", numbered_request(0)).await.unwrap();
    disk.fail_syncs(true);
    let topics = node.topics();
    let mut refused = tokio::task::JoinSet::new();
    refused.spawn(async move {
        topics.publish_request("t", numbered_request(1)).await.unwrap_err().kind()
    });
    let error = node.stopped().await.unwrap_err();
    assert_eq!(
        error.panic().map(|it| (it.subsystem, &*it.cause)),
        Some(("storage", "the disk failed to sync"))
    );
    assert_eq!(refused.join_all().await, [ErrorKind::OutcomeUnknown]);

    disk.fail_syncs(false);
    let node = Node::start(config).await.unwrap();
    node.topics().publish_request("t", numbered_request(1)).await.unwrap();
    assert_eq!(event_numbers(&node).await, [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_clock_jump_expires_no_event_early_and_expiry_then_frees_the_disk_space() {
    let began = tokio::time::Instant::now();
    let jump_days = Arc::new(AtomicU64::new(0));
    let clock_jump_days = jump_days.clone();
    let now = move || {
        SystemTime::UNIX_EPOCH
            + began.elapsed()
            + Duration::from_secs(clock_jump_days.load(SeqCst) * 86_400)
    };
    let system = System::builder().inline_workers().wall_clock(now).build();
    let mut config = Config::in_memory();
    config.topics.chunk_bytes = 100_000;
    let node = Node::start_in(&system, config.clone()).await.unwrap();
    node.topics().create(NewTopic::named("t").retention(Duration::from_secs(15))).await.unwrap();
    for _ in 0..25 {
        node.topics().publish("t", [0; 10_000]).await.unwrap();
    }
    // Sets the clock `days_ahead` and waits 10 s. Returns the topic's first offset, and the size of
    // the log in units of one event.
    let state_after_wait = async |days_ahead| {
        if jump_days.swap(days_ahead, SeqCst) != days_ahead {
            // Without a reset, the node would ignore the jump for 15 minutes.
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
    assert_eq!(state_after_wait(30).await, (Offset(0), 25));
    assert_eq!(state_after_wait(30).await, (Offset(25), 0));
    assert_eq!(node.topics().publish("t", "x").await.unwrap().offset, Some(Offset(25)));
}
