//! Reads at the fleet tip.

use std::time::Duration;

use tokio::time::Instant;

use super::cluster::{Cluster, until};
use crate::catalog::Precondition;
use crate::model::{Ack, TopicSpec, limits};
use crate::redis_server::process::Redis;
use crate::storage::PageRequest;
use crate::topics::{Consistency, Rejection};
use crate::*;

const TRIP: Duration = Duration::from_millis(2);

async fn read(
    node: &Node,
    consistency: Consistency,
    from: u64,
    wait: Duration,
) -> Result<Page, Rejection> {
    let wanted = PageRequest { from: Offset(from), events: 500, bytes: 1 << 20 };
    let patience = async {
        if !wait.is_zero() {
            tokio::time::sleep(wait).await
        }
    };
    node.topics.handles.events().page("t", consistency, wanted, patience).await
}

async fn now(node: &Node) -> Result<Page, Rejection> {
    read(node, Consistency::Fleet, 0, Duration::ZERO).await
}

async fn ack_fleet(node: &Node) {
    let spec = TopicSpec { ack: Ack::Fleet, ..TopicSpec::new("t".parse().unwrap()) };
    node.topics
        .handles
        .topic_admin()
        .put_topic(crate::model::Caller::HOST, spec, Precondition::Anything)
        .await
        .unwrap();
}

async fn until_in_step(cluster: &Cluster) {
    let in_step =
        |n| cluster.node(n).system().status().iter().any(|it| it.state.ends_with(&["InStep"]));
    until(|| cluster.running().all(in_step)).await;
}

#[tokio::test(start_paused = true)]
async fn a_silent_node_holds_the_tip_for_one_lease_and_never_answers_from_elsewhere() {
    let cluster = Cluster::of_three(TRIP).await;
    let leader = cluster.leader().await;
    let (silent, other) = ((leader + 1) % 3, (leader + 2) % 3);
    until_in_step(&cluster).await;
    cluster.cut_off(&[silent]);
    let began = Instant::now();
    cluster.publish(leader, 0..3).await;
    assert_eq!(
        read(cluster.node(other), Consistency::Strong, 0, Duration::ZERO).await.unwrap().next.0,
        3
    );
    let held = now(cluster.node(other)).await.unwrap();
    assert!(held.events.is_empty() && held == now(cluster.node(leader)).await.unwrap());

    let page =
        read(cluster.node(other), Consistency::Fleet, 0, limits::LONG_POLL_MAX_WAIT).await.unwrap();
    assert!(page.next.0 == 3 && page.read_at > held.read_at);
    let lease = limits::FLEET_LEASE;
    assert!(
        (lease * 7 / 10..lease + TRIP * 25).contains(&began.elapsed()),
        "{:?}",
        began.elapsed()
    );
    assert!(matches!(now(cluster.node(silent)).await, Err(Rejection::Fleet(_))));
}

#[tokio::test(start_paused = true)]
async fn an_event_acknowledged_by_the_fleet_is_read_on_every_node_through_a_change_of_leader() {
    let mut cluster = Cluster::of_three(TRIP).await;
    ack_fleet(cluster.node(0)).await;
    let mut tip = Default::default();
    for n in 0..40 {
        if n % 10 == 5 {
            let leader = cluster.leader().await;
            cluster.stop(leader).await;
            cluster.start(leader).await.unwrap();
        }
        cluster.publish(n % 3, n..n + 1).await;
        for node in 0..3 {
            let page = now(cluster.node(node)).await.unwrap();
            assert!(page.events.len() == n + 1 && page.read_at >= tip, "event {n}, node {node}");
            tip = page.read_at;
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn without_redis_events_are_taken_and_fleet_reads_name_the_cause() {
    let mut redis = Redis::new().await;
    let node = Node::start(Config::in_memory().redis(redis.url())).await.unwrap();
    node.topics().create(NewTopic::named("t")).await.unwrap();
    node.topics().publish("t", "one").await.unwrap();
    let before = now(&node).await.unwrap();

    redis.kill().await;
    node.topics().publish("t", "two").await.unwrap();
    assert!(now(&node).await.unwrap_err().to_string().contains("Redis"));
    ack_fleet(&node).await;
    assert_eq!(
        node.topics().publish("t", "three").await.unwrap_err().kind(),
        ErrorKind::OutcomeUnknown
    );

    redis.start().await;
    let after = now(&node).await.unwrap();
    assert!(after.events.len() == 3 && after.read_at > before.read_at);
}

#[tokio::test]
async fn a_wrong_redis_url_stops_the_start_and_is_not_repeated() {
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
