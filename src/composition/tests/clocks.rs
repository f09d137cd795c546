//! Tests of nodes whose machine's clock is wrong, and of the effect on tokens, dedupe keys and
//! retention. The *log time* is the time in the log's entries, which comes from the leader's clock.
//! The tests run on tokio's paused clock, so their sleeps take no real time.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};

use nightdesk_actors::System;
use tokio::time::{Instant, sleep};

use super::alone::{event_numbers, numbered_request};
use super::cluster::Cluster;
use crate::catalog::{Change, Precondition, Token};
use crate::model::{Caller, Name, TokenHash, TopicSpec};
use crate::*;

/// In seconds.
const DAY: i64 = 86_400;
const MINUTE: Duration = Duration::from_secs(60);
/// The correct time when a test begins, in seconds since the Unix epoch.
const START: i64 = 1_800_000_000;

/// Builds a System whose wall clock is `skew` seconds ahead of the correct time.
pub(super) fn system_with_clock_skew(began: Instant, skew: Arc<AtomicI64>) -> System {
    let now = move || {
        SystemTime::UNIX_EPOCH
            + Duration::from_secs((START + skew.load(SeqCst)) as u64)
            + began.elapsed()
    };
    System::builder().inline_workers().wall_clock(now).build()
}

/// How many whole days the log time is ahead of `START`.
fn log_skew_days(node: &Node) -> i64 {
    (node.nodes.storage.store.catalog.read().time().0 as i64 / 1000 - START) / DAY
}

/// Creates an admin's token that expires after `lifetime`, and authenticates with it.
async fn create_token(node: &Node, lifetime: Duration) -> Caller {
    let topics = &node.topics.handles;
    let created = topics.reader.now();
    let (text, hash) = TokenHash::generate("ndt", &node.nodes.storage.entropy);
    let token = Token {
        user: Name::new_unchecked("admin"),
        name: Some("n".into()),
        scope: None,
        created,
        expires: Some(created.plus(lifetime)),
    };
    topics
        .changes
        .commit(
            Caller::HOST,
            Change::MakeToken { hash, token, expect: Precondition::Anything, challenge: None },
        )
        .await
        .unwrap();
    topics.access().authenticate(text.as_bytes(), false).await.unwrap()
}

/// Whether the token is valid. Asserts that the node's own check agrees with the check that the
/// catalog makes when it applies a change.
async fn is_valid(node: &Node, token: Caller) -> bool {
    let topics = &node.topics.handles;
    let at_the_node = topics.reader.principal(token, &topics.reader.catalog()).is_ok();
    let in_apply = topics
        .topic_admin()
        .put_topic(token, TopicSpec::new(Name::new_unchecked("other")), Precondition::Anything)
        .await
        .is_ok();
    assert_eq!(at_the_node, in_apply);
    in_apply
}

/// Publishes event `n`, and returns whether it was a duplicate.
async fn publish_is_duplicate(node: &Node, n: usize) -> bool {
    node.topics().publish_request("t", numbered_request(n)).await.unwrap().duplicate
}

/// Starts a single node with the topic `t`, whose retention is 4 minutes.
async fn start_single_node(config: &Config, began: Instant, skew: &Arc<AtomicI64>) -> Node {
    let node =
        Node::start_in(&system_with_clock_skew(began, skew.clone()), config.clone()).await.unwrap();
    let _ = node.topics().create(NewTopic::named("t").retention(MINUTE * 4)).await;
    node
}

#[tokio::test(start_paused = true)]
async fn a_jump_that_is_corrected_in_time_changes_nothing() {
    for jump in [DAY, 365 * DAY, -365 * DAY] {
        let skew = Arc::<AtomicI64>::default();
        let node = start_single_node(&Config::in_memory(), Instant::now(), &skew).await;
        let before = create_token(&node, MINUTE * 2).await;
        let _ = publish_is_duplicate(&node, 0).await;
        skew.store(jump, SeqCst);
        sleep(MINUTE / 2).await;
        let during = create_token(&node, MINUTE).await;
        assert!(is_valid(&node, before).await && publish_is_duplicate(&node, 0).await);
        skew.store(0, SeqCst);
        let after = create_token(&node, MINUTE).await;
        assert!(
            is_valid(&node, before).await
                && is_valid(&node, during).await
                && is_valid(&node, after).await
        );
        assert!(publish_is_duplicate(&node, 0).await);
        assert_eq!((log_skew_days(&node), event_numbers(&node).await), (0, vec![0]));
        sleep(MINUTE).await;
        assert!(!is_valid(&node, during).await);
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_wrong_time_was_adopted_logins_work_and_an_operator_can_reset_the_log_time() {
    let config = Config::in_memory();
    let began = Instant::now();
    let skew = Arc::<AtomicI64>::default();
    let node = start_single_node(&config, began, &skew).await;
    publish_is_duplicate(&node, 0).await;
    node.stop().await.unwrap();
    skew.store(365 * DAY, SeqCst);
    let node = start_single_node(&config, began, &skew).await;
    let wrong_time_token = create_token(&node, MINUTE * 2).await;
    let id = node.topics().publish_request("t", numbered_request(1)).await.unwrap().id;
    node.stop().await.unwrap();

    skew.store(0, SeqCst);
    let node = start_single_node(&config, began, &skew).await;
    assert!(is_valid(&node, create_token(&node, MINUTE).await).await);
    assert_eq!(log_skew_days(&node), 365);
    let alerts = node.topics().wait("_alerts", Offset(0), 9).await.unwrap();
    assert!(alerts.events[0].body().starts_with(br#"{"type":"clock.ahead""#));
    node.nodes.clocks.reset().await.unwrap();
    node.stop().await.unwrap();

    let node = start_single_node(&config, began, &skew).await;
    assert_eq!(log_skew_days(&node), 0);
    assert!(is_valid(&node, wrong_time_token).await && publish_is_duplicate(&node, 1).await);
    assert_eq!(
        node.topics.handles.events().event("t", &id.to_string()).await.unwrap().offset(),
        Offset(1)
    );
    sleep(MINUTE * 21 / 10).await;
    assert!(!is_valid(&node, wrong_time_token).await && !publish_is_duplicate(&node, 2).await);
    assert_eq!(event_numbers(&node).await, [0, 1, 2]);
    sleep(MINUTE * 21 / 10).await;
    assert_eq!(
        event_numbers(&node).await,
        [2],
        "an event from the wrong time counts as stored at the reset"
    );
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_is_wrong_at_a_start_and_then_corrected_expires_no_event() {
    let config = Config::in_memory();
    let began = Instant::now();
    let skew = Arc::<AtomicI64>::default();
    let node = start_single_node(&config, began, &skew).await;
    publish_is_duplicate(&node, 0).await;
    node.stop().await.unwrap();
    skew.store(DAY, SeqCst);
    let node = start_single_node(&config, began, &skew).await;
    sleep(MINUTE / 6).await;
    skew.store(0, SeqCst);
    sleep(MINUTE).await;
    assert_eq!(event_numbers(&node).await, [0]);
}

#[tokio::test(start_paused = true)]
async fn three_nodes_use_the_time_of_the_majority_of_their_clocks() {
    let mut cluster = Cluster::of_three(Duration::from_millis(2)).await;
    let leader = cluster.leader().await;
    let skew_days = |cluster: &Cluster, n| {
        (cluster.node(n).topics.handles.reader.now().0 as i64 / 1000 - START) / DAY
    };
    cluster.clock_skew_seconds[leader].store(DAY, SeqCst);
    sleep(Duration::from_secs(5)).await;
    cluster.publish(leader, 0..1).await;
    assert_eq!(log_skew_days(cluster.node(leader)), 0);
    cluster.stop(leader).await;
    cluster.start(leader).await.unwrap();
    sleep(Duration::from_secs(1)).await;
    assert_eq!(
        skew_days(&cluster, leader),
        0,
        "a clock that is wrong from the start is outvoted too"
    );
    cluster.clock_skew_seconds[(leader + 1) % 3].store(DAY, SeqCst);
    sleep(Duration::from_secs(3)).await;
    assert_eq!([0, 1, 2].map(|n| skew_days(&cluster, n)), [1; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_jumps_and_is_corrected_fires_no_timer_early() {
    let skew = Arc::new(AtomicI64::new(0));
    let system = system_with_clock_skew(Instant::now(), skew.clone());
    let node = Node::start_in(&system, Config::in_memory()).await.unwrap();
    let topics = node.topics();
    topics.create(NewTopic::named("t")).await.unwrap();
    topics.publish_delayed("t", "delayed", Delay::by(10 * MINUTE)).await.unwrap();
    topics.schedule("t", NewSchedule::every("s", 11 * MINUTE).body("run")).await.unwrap();
    let bodies = async || {
        Vec::from_iter(topics.read("t", Offset(0), 9).await.unwrap().events.iter().map(Event::body))
    };
    skew.store(DAY, SeqCst);
    sleep(5 * MINUTE).await;
    skew.store(0, SeqCst);
    sleep(5 * MINUTE - Duration::from_secs(1)).await;
    assert!(bodies().await.is_empty());
    sleep(MINUTE + Duration::from_secs(2)).await;
    assert_eq!(bodies().await, ["delayed", "run"]);
}

#[tokio::test(start_paused = true)]
async fn runs_that_an_outage_has_missed_follow_the_setting() {
    let (disk, began) = (crate::storage::SimulatedDisk::default(), Instant::now());
    let start = async || {
        Node::start_in(
            &system_with_clock_skew(began, Arc::default()),
            Config::on_test_disk(disk.for_process(Arc::new(true.into()))),
        )
        .await
        .unwrap()
    };
    let node = start().await;
    let every = || NewSchedule::every("s", MINUTE);
    for (topic, schedule) in
        [("once", every()), ("skip", every().skip_missed()), ("all", every().run_all_missed())]
    {
        node.topics().create(NewTopic::named(topic)).await.unwrap();
        node.topics().schedule(topic, schedule).await.unwrap();
    }
    node.stop().await.unwrap();
    sleep(1500 * MINUTE + MINUTE / 2).await;
    let node = start().await;
    sleep(MINUTE).await;
    for (topic, missed) in [("once", 1), ("skip", 0), ("all", 1000)] {
        let page = node.topics().read(topic, Offset(missed), 9).await.unwrap();
        let time: crate::model::Timestamp =
            str::from_utf8(page.events[0].record().header("nightdesk-scheduled-for").unwrap())
                .unwrap()
                .parse()
                .unwrap();
        assert_eq!((page.events.len(), (time.0 / 1000 - START as u64) / 60), (1, 1501), "{topic}");
    }
}
