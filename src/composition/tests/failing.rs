//! Nodes that stop, are cut off, are far away or are slow. Times here are on the paused clock.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::alone::keyed;
use super::cluster::{Cluster, until};
use crate::consensus::Role;
use crate::storage::{MemoryDisk, RecordedDisk};
use crate::*;

const LAN: Duration = Duration::from_millis(2);

/// Senders with no key, who never try twice. Each gives its longest wait.
fn senders(cluster: &Cluster, at: &[usize], each: usize) -> JoinSet<Duration> {
    let send = |(sender, n): (usize, &usize)| {
        let topics = cluster.node(*n).topics();
        async move {
            let mut longest = Duration::ZERO;
            for n in sender * each..(sender + 1) * each {
                let began = Instant::now();
                topics.publish("t", n.to_string()).await.unwrap();
                longest = longest.max(began.elapsed());
            }
            longest
        }
    };
    at.iter().enumerate().map(send).collect()
}

async fn each_once(cluster: &Cluster, count: usize) {
    let mut events = cluster.agreed().await;
    events.sort_unstable();
    assert_eq!(events, Vec::from_iter(0..count));
}

#[tokio::test(start_paused = true)]
async fn senders_at_the_followers_do_not_notice_that_the_leader_is_cut_off() {
    let cluster = Cluster::of_three(LAN).await;
    let old = cluster.leader().await;
    let senders = senders(&cluster, &[1, 2, 1, 2].map(|step| (old + step) % 3), 50);
    sleep(Duration::from_millis(55)).await;
    cluster.cut_off(&[old]);
    senders.join_all().await;
    cluster.cut_off(&[]);
    assert_ne!(cluster.leader().await, old);
    each_once(&cluster, 200).await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_acknowledges_nothing_and_says_what_may_be_stored() {
    let cluster = Cluster::of_three(LAN).await;
    let old = cluster.leader().await;
    cluster.cut_off(&[0, 1, 2]);
    let topics = cluster.node(old).topics();
    let later = async {
        until(|| cluster.group(old).status.role() == Role::Leaderless).await;
        topics.publish_request("t", keyed(1)).await
    };
    let (proposed, held) = tokio::join!(topics.publish_request("t", keyed(0)), later);
    assert_eq!(
        (proposed.unwrap_err().kind(), held.unwrap_err().kind()),
        (ErrorKind::OutcomeUnknown, ErrorKind::Unavailable)
    );
    assert!((0..3).all(|n| cluster.group(n).status.role() == Role::Leaderless));
    cluster.cut_off(&[]);
    cluster.publish(cluster.leader().await, 0..1).await;
    assert_eq!(cluster.agreed().await, [0]);
}

#[tokio::test(start_paused = true)]
async fn a_read_asks_a_quorum_even_while_the_leader_has_its_lease() {
    let cluster = Cluster::of_three(LAN).await;
    let leader = cluster.leader().await;
    cluster.cut_off(&[leader]);
    assert!(!cluster.group(leader).status.has_lapsed());
    assert_eq!(
        cluster.node(leader).topics().read("t", Offset(0), 1).await.unwrap_err().kind(),
        ErrorKind::Unavailable
    );
}

#[tokio::test(start_paused = true)]
async fn a_restarted_leader_never_resumes_its_term() {
    let mut cluster = Cluster::of_three(LAN).await;
    let leader = cluster.leader().await;
    let term = cluster.term(leader);
    // The followers first, so that it has nobody to hand over to.
    for n in [1, 2, 0].map(|step| (leader + step) % 3) {
        cluster.stop(n).await;
        sleep(LAN * 5).await;
    }
    for n in [0, 1, 2].map(|step| (leader + step) % 3) {
        cluster.start(n).await.unwrap();
    }
    assert!(cluster.term(cluster.leader().await) > term);
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_was_cut_off_does_not_unseat_the_leader() {
    let cluster = Cluster::of_three(LAN).await;
    let leader = cluster.leader().await;
    let term = cluster.term(leader);
    cluster.cut_off(&[(leader + 1) % 3]);
    sleep(Duration::from_secs(20)).await;
    cluster.cut_off(&[]);
    assert_eq!((cluster.leader().await, cluster.term(leader)), (leader, term));
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_stops_hands_over_before_any_timeout() {
    let mut cluster = Cluster::of_three(LAN).await;
    let old = cluster.leader().await;
    let senders = senders(&cluster, &[1, 2].map(|step| (old + step) % 3), 100);
    sleep(Duration::from_millis(55)).await;
    cluster.stop(old).await;
    assert!(
        cluster
            .running()
            .any(|n| cluster.term(n) > 1 && cluster.group(n).status.role() != Role::Leaderless)
    );
    assert!(
        senders
            .join_all()
            .await
            .into_iter()
            .all(|longest| longest < cluster.group((old + 1) % 3).status.lease())
    );
    cluster.start(old).await.unwrap();
    each_once(&cluster, 200).await;
}

#[tokio::test(start_paused = true)]
async fn an_event_takes_one_round_trip_however_many_are_ahead_of_it() {
    const FAR: Duration = Duration::from_millis(70);
    let cluster = Cluster::of_three(FAR).await;
    let (leader, mut waits) = (cluster.node(cluster.leader().await), JoinSet::new());
    for _ in 0..40 {
        let (topics, began) = (leader.topics(), Instant::now());
        waits
            .spawn(async move { topics.publish("t", "0").await.map(|_| began.elapsed()).unwrap() });
        sleep(FAR / 10).await;
    }
    let waits = waits.join_all().await;
    assert!(waits.iter().all(|wait| (FAR..FAR * 3 / 2).contains(wait)), "{waits:?}");
}

#[tokio::test(start_paused = true)]
async fn a_node_that_has_missed_many_chunks_gets_them_with_their_keys_and_can_lead() {
    let mut cluster = Cluster::of_three(LAN).await;
    let leader = cluster.leader().await;
    let (lagging, other) = ((leader + 1) % 3, (leader + 2) % 3);
    cluster.publish(leader, 0..30).await;
    cluster.stop(lagging).await;
    cluster.publish(leader, 30..150).await;
    until(|| {
        cluster
            .node(leader)
            .nodes
            .storage
            .store
            .log
            .bounds()
            .0
            .is_some_and(|purged| purged.index.0 > 100)
    })
    .await;
    cluster.start(lagging).await.unwrap();
    assert_eq!(cluster.agreed().await, Vec::from_iter(0..150));

    cluster.stop(other).await;
    cluster.publish(leader, 150..151).await;
    cluster.stop(leader).await;
    cluster.start(other).await.unwrap();
    assert_eq!(cluster.leader().await, lagging);
    cluster.publish(other, 0..152).await;
    assert_eq!(cluster.agreed().await, Vec::from_iter(0..152));
}

#[tokio::test]
async fn an_event_is_acknowledged_when_two_disks_have_it_and_no_sooner() {
    let disks = [(); 3].map(|()| RecordedDisk::default());
    let cluster = Cluster::on(disks.clone(), Duration::ZERO, false).await;
    let leader = cluster.leader().await;
    let (topics, [first, second]) =
        (cluster.node(leader).topics(), [1, 2].map(|step| (leader + step) % 3));
    for also in [second, leader] {
        disks[first].hold_syncs(true);
        topics.publish("t", "0").await.unwrap();
        disks[also].hold_syncs(true);
        let mut publishing = Box::pin(topics.publish("t", "0"));
        let early = timeout(Duration::from_millis(200), &mut publishing).await;
        disks.iter().for_each(|disk| disk.hold_syncs(false));
        assert!(early.is_err());
        publishing.await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_whose_disk_is_full_hands_over_until_a_majority_is() {
    let disks = [(); 3].map(|()| MemoryDisk::default());
    let is_full = disks.each_ref().map(|it| it.is_full.clone());
    let cluster = Cluster::on(disks, LAN, true).await;
    let refusing = || [0, 1, 2].map(|n| cluster.group(n).writer.refuses_events());
    let first = cluster.leader().await;
    let senders = senders(&cluster, &[0, 1, 2], 400);
    is_full[first].store(true, SeqCst);
    senders.join_all().await;
    let second = cluster.leader().await;
    assert!(second != first && refusing() == [false; 3]);

    is_full[second].store(true, SeqCst);
    until(|| refusing() == [true; 3]).await;
    for n in 0..3 {
        assert!(
            cluster
                .node(n)
                .topics()
                .publish("t", "x")
                .await
                .unwrap_err()
                .to_string()
                .contains("disk is full")
        );
    }
    is_full[first].store(false, SeqCst);
    until(|| refusing() == [false; 3]).await;
    cluster.node(second).topics().publish("t", "x").await.unwrap();
    assert_ne!(cluster.leader().await, second);
    assert_eq!(cluster.node(0).topics().read("t", Offset(1200), 9).await.unwrap().events.len(), 1);
}
