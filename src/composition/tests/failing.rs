//! Tests of a three-node cluster whose nodes stop, are disconnected, are far apart, or have a slow
//! or full disk. All but one run on tokio's paused clock, so the times in them are simulated.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::alone::numbered_request;
use super::cluster::{Cluster, wait_until};
use crate::consensus::Role;
use crate::storage::{MemoryDisk, RecordedDisk};
use crate::*;

const LAN_ROUND_TRIP: Duration = Duration::from_millis(2);

/// Spawns a sender at each node in `via`, which publishes `events_each` numbered events. The
/// senders use no idempotency key and never retry. Each returns its longest wait for an
/// acknowledgement.
fn spawn_senders(cluster: &Cluster, via: &[usize], events_each: usize) -> JoinSet<Duration> {
    let send = |(sender, n): (usize, &usize)| {
        let topics = cluster.node(*n).topics();
        async move {
            let mut longest = Duration::ZERO;
            for n in sender * events_each..(sender + 1) * events_each {
                let began = Instant::now();
                topics.publish("t", n.to_string()).await.unwrap();
                longest = longest.max(began.elapsed());
            }
            longest
        }
    };
    via.iter().enumerate().map(send).collect()
}

/// Asserts that every running node has each of the events `0..count` exactly once.
async fn assert_each_stored_once(cluster: &Cluster, count: usize) {
    let mut events = cluster.agreed_events().await;
    events.sort_unstable();
    assert_eq!(events, Vec::from_iter(0..count));
}

#[tokio::test(start_paused = true)]
async fn senders_at_the_followers_do_not_notice_that_the_leader_is_cut_off() {
    let cluster = Cluster::of_three(LAN_ROUND_TRIP).await;
    let old_leader = cluster.leader().await;
    let senders = spawn_senders(&cluster, &[1, 2, 1, 2].map(|step| (old_leader + step) % 3), 50);
    sleep(Duration::from_millis(55)).await;
    cluster.cut_off(&[old_leader]);
    senders.join_all().await;
    cluster.cut_off(&[]);
    assert_ne!(cluster.leader().await, old_leader);
    assert_each_stored_once(&cluster, 200).await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_acknowledges_nothing_and_says_what_may_be_stored() {
    let cluster = Cluster::of_three(LAN_ROUND_TRIP).await;
    let old_leader = cluster.leader().await;
    cluster.cut_off(&[0, 1, 2]);
    let topics = cluster.node(old_leader).topics();
    let later = async {
        wait_until(|| cluster.group(old_leader).status.role() == Role::Leaderless).await;
        topics.publish_request("t", numbered_request(1)).await
    };
    let (proposed, held) = tokio::join!(topics.publish_request("t", numbered_request(0)), later);
    assert_eq!(
        (proposed.unwrap_err().kind(), held.unwrap_err().kind()),
        (ErrorKind::OutcomeUnknown, ErrorKind::Unavailable)
    );
    assert!((0..3).all(|n| cluster.group(n).status.role() == Role::Leaderless));
    cluster.cut_off(&[]);
    cluster.publish(cluster.leader().await, 0..1).await;
    assert_eq!(cluster.agreed_events().await, [0]);
}

#[tokio::test(start_paused = true)]
async fn a_read_asks_a_quorum_even_while_the_leader_has_its_lease() {
    let cluster = Cluster::of_three(LAN_ROUND_TRIP).await;
    let leader = cluster.leader().await;
    cluster.cut_off(&[leader]);
    assert!(!cluster.group(leader).status.lacks_leader_lease());
    assert_eq!(
        cluster.node(leader).topics().read("t", Offset(0), 1).await.unwrap_err().kind(),
        ErrorKind::Unavailable
    );
}

#[tokio::test(start_paused = true)]
async fn a_restarted_leader_never_resumes_its_term() {
    let mut cluster = Cluster::of_three(LAN_ROUND_TRIP).await;
    let leader = cluster.leader().await;
    let term = cluster.term(leader);
    // Stop the followers first, so that the leader has no node to hand over to.
    for n in [1, 2, 0].map(|step| (leader + step) % 3) {
        cluster.stop(n).await;
        sleep(LAN_ROUND_TRIP * 5).await;
    }
    for n in [0, 1, 2].map(|step| (leader + step) % 3) {
        cluster.start(n).await.unwrap();
    }
    assert!(cluster.term(cluster.leader().await) > term);
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_was_cut_off_causes_no_election() {
    let cluster = Cluster::of_three(LAN_ROUND_TRIP).await;
    let leader = cluster.leader().await;
    let term = cluster.term(leader);
    cluster.cut_off(&[(leader + 1) % 3]);
    sleep(Duration::from_secs(20)).await;
    cluster.cut_off(&[]);
    assert_eq!((cluster.leader().await, cluster.term(leader)), (leader, term));
}

/// Otherwise it could repeat a delivery after the next leader has sent a later event with the same key.
#[tokio::test(start_paused = true)]
async fn a_leader_has_no_lease_once_it_hands_over_even_if_it_never_hears_of_its_successor() {
    let cluster = Cluster::of_three(Duration::from_millis(2)).await;
    let leader = cluster.leader().await;
    let (group, successor) = (cluster.group(leader), cluster.node((leader + 1) % 3));
    assert!(!group.status.lacks_leader_lease());
    cluster.cut_off(&[leader]);
    group.control.hand_over(successor.nodes.storage.store.metadata.node()).await;
    assert!(group.status.lacks_leader_lease());
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_stops_hands_over_before_any_timeout() {
    let mut cluster = Cluster::of_three(LAN_ROUND_TRIP).await;
    let old_leader = cluster.leader().await;
    let senders = spawn_senders(&cluster, &[1, 2].map(|step| (old_leader + step) % 3), 100);
    sleep(Duration::from_millis(55)).await;
    cluster.stop(old_leader).await;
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
            .all(|longest| longest < cluster.group((old_leader + 1) % 3).status.lease())
    );
    cluster.start(old_leader).await.unwrap();
    assert_each_stored_once(&cluster, 200).await;
}

#[tokio::test(start_paused = true)]
async fn an_event_takes_one_round_trip_however_many_are_ahead_of_it() {
    const WAN_ROUND_TRIP: Duration = Duration::from_millis(70);
    let cluster = Cluster::of_three(WAN_ROUND_TRIP).await;
    let leader = cluster.node(cluster.leader().await);
    let mut waits = JoinSet::new();
    for _ in 0..40 {
        let topics = leader.topics();
        let began = Instant::now();
        waits
            .spawn(async move { topics.publish("t", "0").await.map(|_| began.elapsed()).unwrap() });
        sleep(WAN_ROUND_TRIP / 10).await;
    }
    let waits = waits.join_all().await;
    assert!(
        waits.iter().all(|wait| (WAN_ROUND_TRIP..WAN_ROUND_TRIP * 3 / 2).contains(wait)),
        "{waits:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_node_that_has_missed_many_chunks_gets_them_with_their_keys_and_can_lead() {
    let mut cluster = Cluster::of_three(LAN_ROUND_TRIP).await;
    let leader = cluster.leader().await;
    let lagging = (leader + 1) % 3;
    let other = (leader + 2) % 3;
    cluster.publish(leader, 0..30).await;
    cluster.stop(lagging).await;
    cluster.publish(leader, 30..150).await;
    wait_until(|| {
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
    assert_eq!(cluster.agreed_events().await, Vec::from_iter(0..150));

    cluster.stop(other).await;
    cluster.publish(leader, 150..151).await;
    cluster.stop(leader).await;
    cluster.start(other).await.unwrap();
    assert_eq!(cluster.leader().await, lagging);
    cluster.publish(other, 0..152).await;
    assert_eq!(cluster.agreed_events().await, Vec::from_iter(0..152));
}

#[tokio::test]
async fn an_event_is_acknowledged_when_two_disks_have_it_and_no_sooner() {
    let disks = [(); 3].map(|()| RecordedDisk::default());
    let cluster = Cluster::on_disks(disks.clone(), Duration::ZERO, false).await;
    let leader = cluster.leader().await;
    let topics = cluster.node(leader).topics();
    let [first, second] = [1, 2].map(|step| (leader + step) % 3);
    for second_held in [second, leader] {
        disks[first].hold_syncs(true);
        topics.publish("t", "0").await.unwrap();
        disks[second_held].hold_syncs(true);
        let mut publishing = Box::pin(topics.publish("t", "0"));
        let early = timeout(Duration::from_millis(200), &mut publishing).await;
        disks.iter().for_each(|disk| disk.hold_syncs(false));
        assert!(early.is_err());
        publishing.await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_with_a_full_disk_hands_over_and_a_full_majority_refuses_events() {
    let disks = [(); 3].map(|()| MemoryDisk::default());
    let is_full = disks.each_ref().map(|it| it.is_full.clone());
    let cluster = Cluster::on_disks(disks, LAN_ROUND_TRIP, true).await;
    let refusing = || [0, 1, 2].map(|n| cluster.group(n).writer.refuses_events());
    let first = cluster.leader().await;
    let senders = spawn_senders(&cluster, &[0, 1, 2], 400);
    is_full[first].store(true, SeqCst);
    senders.join_all().await;
    let second = cluster.leader().await;
    assert!(second != first && refusing() == [false; 3]);

    is_full[second].store(true, SeqCst);
    wait_until(|| refusing() == [true; 3]).await;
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
    wait_until(|| refusing() == [false; 3]).await;
    cluster.node(second).topics().publish("t", "x").await.unwrap();
    assert_ne!(cluster.leader().await, second);
    assert_eq!(cluster.node(0).topics().read("t", Offset(1200), 9).await.unwrap().events.len(), 1);
}
