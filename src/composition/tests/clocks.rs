//! Machines whose clocks are wrong. Times here are on the paused clock.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};

use nightdesk_actors::System;
use tokio::time::{Instant, sleep};

use super::alone::{bodies, keyed};
use super::cluster::Cluster;
use crate::catalog::{Change, Precondition, Token};
use crate::model::{Caller, Name, TokenHash, TopicSpec};
use crate::*;

const DAY: i64 = 86_400;
const MINUTE: Duration = Duration::from_secs(60);
const START: i64 = 1_800_000_000;

/// Its machine's clock is `error` seconds off.
pub(super) fn system(began: Instant, error: Arc<AtomicI64>) -> System {
    let now = move || {
        SystemTime::UNIX_EPOCH
            + Duration::from_secs((START + error.load(SeqCst)) as u64)
            + began.elapsed()
    };
    System::builder().inline_workers().wall_clock(now).build()
}

fn log_error_days(node: &Node) -> i64 {
    (node.nodes.storage.store.catalog.read().time().0 as i64 / 1000 - START) / DAY
}

async fn token(node: &Node, life: Duration) -> Caller {
    let topics = &node.topics.handles;
    let (created, (text, hash)) =
        (topics.reader.now(), TokenHash::generate("ndt", &node.nodes.storage.entropy));
    let token = Token {
        user: Name::new_unchecked("admin"),
        name: Some("n".into()),
        scope: None,
        created,
        expires: Some(created.plus(life)),
    };
    topics
        .changes
        .change(
            Caller::HOST,
            Change::MakeToken { hash, token, expect: Precondition::Anything, challenge: None },
        )
        .await
        .unwrap();
    topics.access().authenticate(text.as_bytes(), false).await.unwrap()
}

/// Both when the node checks it and when `apply` does.
async fn works(node: &Node, token: Caller) -> bool {
    let topics = &node.topics.handles;
    let at_the_node = topics.reader.who(token, &topics.reader.catalog()).is_ok();
    let in_apply = topics
        .topic_admin()
        .put_topic(token, TopicSpec::new(Name::new_unchecked("other")), Precondition::Anything)
        .await
        .is_ok();
    assert_eq!(at_the_node, in_apply);
    in_apply
}

async fn is_duplicate(node: &Node, n: usize) -> bool {
    node.topics().publish_request("t", keyed(n)).await.unwrap().duplicate
}

async fn alone(config: &Config, began: Instant, error: &Arc<AtomicI64>) -> Node {
    let node = Node::start_in(&system(began, error.clone()), config.clone()).await.unwrap();
    let _ = node.topics().create(NewTopic::named("t").retention(MINUTE * 4)).await;
    node
}

#[tokio::test(start_paused = true)]
async fn a_jump_that_is_corrected_in_time_changes_nothing() {
    for jump in [DAY, 365 * DAY, -365 * DAY] {
        let error = Arc::<AtomicI64>::default();
        let node = alone(&Config::in_memory(), Instant::now(), &error).await;
        let (before, _) = (token(&node, MINUTE * 2).await, is_duplicate(&node, 0).await);
        error.store(jump, SeqCst);
        sleep(MINUTE / 2).await;
        let during = token(&node, MINUTE).await;
        assert!(works(&node, before).await && is_duplicate(&node, 0).await);
        error.store(0, SeqCst);
        let after = token(&node, MINUTE).await;
        assert!(
            works(&node, before).await && works(&node, during).await && works(&node, after).await
        );
        assert!(is_duplicate(&node, 0).await);
        assert_eq!((log_error_days(&node), bodies(&node).await), (0, vec![0]));
        sleep(MINUTE).await;
        assert!(!works(&node, during).await);
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_wrong_time_was_believed_logins_work_and_an_operator_can_reset_the_logs_time() {
    let (config, began, error) = (Config::in_memory(), Instant::now(), Arc::<AtomicI64>::default());
    let node = alone(&config, began, &error).await;
    is_duplicate(&node, 0).await;
    node.stop().await.unwrap();
    error.store(365 * DAY, SeqCst);
    let node = alone(&config, began, &error).await;
    let (wrong, id) = (
        token(&node, MINUTE * 2).await,
        node.topics().publish_request("t", keyed(1)).await.unwrap().id,
    );
    node.stop().await.unwrap();

    error.store(0, SeqCst);
    let node = alone(&config, began, &error).await;
    assert!(works(&node, token(&node, MINUTE).await).await);
    assert_eq!(log_error_days(&node), 365);
    let alerts = node.topics().wait("_alerts", Offset(0), 9).await.unwrap();
    assert!(alerts.events[0].body().starts_with(br#"{"type":"clock.ahead""#));
    node.nodes.clocks.reset().await.unwrap();
    node.stop().await.unwrap();

    let node = alone(&config, began, &error).await;
    assert_eq!(log_error_days(&node), 0);
    assert!(works(&node, wrong).await && is_duplicate(&node, 1).await);
    assert_eq!(
        node.topics.handles.events().event("t", &id.to_string()).await.unwrap().offset(),
        Offset(1)
    );
    sleep(MINUTE * 21 / 10).await;
    assert!(!works(&node, wrong).await && !is_duplicate(&node, 2).await);
    assert_eq!(bodies(&node).await, [0, 1, 2]);
    sleep(MINUTE * 21 / 10).await;
    assert_eq!(
        bodies(&node).await,
        [2],
        "an event from the wrong time counts as stored at the reset"
    );
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_is_wrong_at_a_start_and_then_corrected_expires_no_event() {
    let (config, began, error) = (Config::in_memory(), Instant::now(), Arc::<AtomicI64>::default());
    let node = alone(&config, began, &error).await;
    is_duplicate(&node, 0).await;
    node.stop().await.unwrap();
    error.store(DAY, SeqCst);
    let node = alone(&config, began, &error).await;
    sleep(MINUTE / 6).await;
    error.store(0, SeqCst);
    sleep(MINUTE).await;
    assert_eq!(bodies(&node).await, [0]);
}

#[tokio::test(start_paused = true)]
async fn three_nodes_go_by_the_majority_of_their_clocks() {
    let mut cluster = Cluster::of_three(Duration::from_millis(2)).await;
    let leader = cluster.leader().await;
    let days = |cluster: &Cluster, n| {
        (cluster.node(n).topics.handles.reader.now().0 as i64 / 1000 - START) / DAY
    };
    cluster.clock_errors[leader].store(DAY, SeqCst);
    sleep(Duration::from_secs(5)).await;
    cluster.publish(leader, 0..1).await;
    assert_eq!(log_error_days(cluster.node(leader)), 0);
    cluster.stop(leader).await;
    cluster.start(leader).await.unwrap();
    sleep(Duration::from_secs(1)).await;
    assert_eq!(days(&cluster, leader), 0, "a clock that is wrong from the start is outvoted too");
    cluster.clock_errors[(leader + 1) % 3].store(DAY, SeqCst);
    sleep(Duration::from_secs(3)).await;
    assert_eq!([0, 1, 2].map(|n| days(&cluster, n)), [1; 3]);
}
