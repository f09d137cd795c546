//! Tests of reads at the fleet tip, which is the log position that every live node has reached. The
//! tip is stored in the leader's memory, or in Redis.

use std::time::Duration;

use tokio::time::Instant;

use super::cluster::{Cluster, wait_until};
use crate::catalog::Precondition;
use crate::model::{Ack, TopicSpec, limits};
use crate::redis_server::process::Redis;
use crate::storage::PageRequest;
use crate::topics::{Consistency, Rejection};
use crate::*;

const ROUND_TRIP: Duration = Duration::from_millis(2);

/// Reads the topic `t` from the offset `from`. If there are no events, waits up to `wait` for one.
async fn read(
    node: &Node,
    consistency: Consistency,
    from: u64,
    wait: Duration,
) -> Result<Page, Rejection> {
    let page_request = PageRequest { from: Offset(from), events: 500, bytes: 1 << 20 };
    let timeout = async {
        if !wait.is_zero() {
            tokio::time::sleep(wait).await
        }
    };
    node.topics.handles.events().page("t", consistency, page_request, timeout).await
}

/// Reads `t` from its start at the fleet tip, without waiting for events.
async fn read_at_tip(node: &Node) -> Result<Page, Rejection> {
    read(node, Consistency::Fleet, 0, Duration::ZERO).await
}

/// Makes `t` acknowledge an event only once it is readable on every live node.
async fn set_ack_to_fleet(node: &Node) {
    let spec = TopicSpec { ack: Ack::Fleet, ..TopicSpec::new("t".parse().unwrap()) };
    node.topics
        .handles
        .topic_admin()
        .put_topic(crate::model::Caller::HOST, spec, Precondition::Anything)
        .await
        .unwrap();
}

/// Waits until the fleet subsystem of every running node is in the state `InStep`.
async fn until_in_step(cluster: &Cluster) {
    let in_step =
        |n| cluster.node(n).system().status().iter().any(|it| it.state.ends_with(&["InStep"]));
    wait_until(|| cluster.running().all(in_step)).await;
}

#[tokio::test(start_paused = true)]
async fn a_disconnected_node_holds_the_tip_back_for_one_lease_and_then_refuses_fleet_reads() {
    let cluster = Cluster::of_three(ROUND_TRIP).await;
    let leader = cluster.leader().await;
    let silent = (leader + 1) % 3;
    let other = (leader + 2) % 3;
    until_in_step(&cluster).await;
    cluster.cut_off(&[silent]);
    let began = Instant::now();
    cluster.publish(leader, 0..3).await;
    assert_eq!(
        read(cluster.node(other), Consistency::Strong, 0, Duration::ZERO).await.unwrap().next.0,
        3
    );
    let held = read_at_tip(cluster.node(other)).await.unwrap();
    assert!(held.events.is_empty() && held == read_at_tip(cluster.node(leader)).await.unwrap());

    let page =
        read(cluster.node(other), Consistency::Fleet, 0, limits::LONG_POLL_MAX_WAIT).await.unwrap();
    assert!(page.next.0 == 3 && page.read_at > held.read_at);
    let lease = limits::FLEET_LEASE;
    assert!(
        (lease * 7 / 10..lease + ROUND_TRIP * 25).contains(&began.elapsed()),
        "{:?}",
        began.elapsed()
    );
    assert!(matches!(read_at_tip(cluster.node(silent)).await, Err(Rejection::Fleet(_))));
}

#[tokio::test(start_paused = true)]
async fn an_event_acknowledged_by_the_fleet_is_read_on_every_node_through_a_change_of_leader() {
    let mut cluster = Cluster::of_three(ROUND_TRIP).await;
    set_ack_to_fleet(cluster.node(0)).await;
    let mut tip = Default::default();
    for n in 0..40 {
        if n % 10 == 5 {
            let leader = cluster.leader().await;
            cluster.stop(leader).await;
            cluster.start(leader).await.unwrap();
        }
        cluster.publish(n % 3, n..n + 1).await;
        for node in 0..3 {
            let page = read_at_tip(cluster.node(node)).await.unwrap();
            assert!(page.events.len() == n + 1 && page.read_at >= tip, "event {n}, node {node}");
            tip = page.read_at;
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn while_redis_is_down_events_are_accepted_and_fleet_reads_name_the_cause() {
    let mut redis = Redis::new().await;
    let node = Node::start(Config::in_memory().redis(redis.url())).await.unwrap();
    node.topics().create(NewTopic::named("t")).await.unwrap();
    node.topics().publish("t", "one").await.unwrap();
    let before = read_at_tip(&node).await.unwrap();

    redis.kill().await;
    node.topics().publish("t", "two").await.unwrap();
    assert!(read_at_tip(&node).await.unwrap_err().to_string().contains("Redis"));
    set_ack_to_fleet(&node).await;
    assert_eq!(
        node.topics().publish("t", "three").await.unwrap_err().kind(),
        ErrorKind::OutcomeUnknown
    );

    redis.start().await;
    let after = read_at_tip(&node).await.unwrap();
    assert!(after.events.len() == 3 && after.read_at > before.read_at);
}

#[tokio::test]
async fn an_invalid_redis_url_fails_the_start_and_the_error_omits_its_password() {
    for url in [
        "localhost:6379",
        "redis://:hunter2@host:port",
        "http://:hunter2@host",
        "redis://:hunter2@host/x",
    ] {
        let error = Node::start(Config::in_memory().redis(url)).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Invalid && !error.to_string().contains("hunter2"),
            "{error}"
        );
    }
}
