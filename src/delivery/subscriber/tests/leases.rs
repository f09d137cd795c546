//! Tests of a pull subscription's actor. The test plays its workers.

use std::future::Future;
use std::time::Duration;

use futures_util::FutureExt;
use nightdesk_actors::Reply;
use serde_json::{Value, json};

use super::{Fixture, SECOND, SubscriberMessage};
use crate::catalog::SubscriptionAction;
use crate::delivery::workers::{
    Demand, LeaseId, Settlement, WorkerAnswer, WorkerCall, WorkerMessage,
};
use crate::model::{Offset, SubscriptionAlert, limits};

const LEASE: Duration = Duration::from_secs(30);

pub(super) fn pull(mut settings: Value) -> Fixture {
    json_patch::merge(&mut settings, &json!({ "kind": "pull" }));
    settings["url"] = Value::Null;
    let mut bench = Fixture::new(settings);
    bench.answer_scans_and_saves();
    bench
}

impl Fixture {
    fn call(
        &mut self,
        call: WorkerCall,
    ) -> impl Future<Output = Option<WorkerAnswer>> + Unpin + use<> {
        let (reply, answer) = Reply::channel();
        self.rig.send(SubscriberMessage::Worker(WorkerMessage::Call(call, reply)));
        Box::pin(answer)
    }

    pub(super) fn ask(
        &mut self,
        ticket: u64,
        max: usize,
        wait: Duration,
    ) -> impl Future<Output = Option<WorkerAnswer>> + Unpin + use<> {
        self.call(WorkerCall {
            ticket,
            leases: Vec::new(),
            settlement: Settlement::Ack,
            demand: Some(Demand { max, wait, lease: LEASE }),
        })
    }

    /// Returns the offsets and the attempt numbers that a call gets without waiting.
    fn receive(&mut self, ticket: u64, max: usize) -> Vec<(u64, u32)> {
        let answer = self.ask(ticket, max, Duration::ZERO);
        self.answer_scans_and_saves();
        granted(answer).unwrap()
    }

    fn receive_all(&mut self) -> Vec<(u64, u32)> {
        let mut all = Vec::new();
        while let more @ [_, ..] = &self.receive(all.len() as u64 + 1, 500)[..] {
            all.extend(more);
            self.rig.trace().clear();
        }
        all
    }

    /// Returns whether the lease still held.
    pub(super) fn settle(&mut self, offset: u64, ticket: u64, settlement: Settlement) -> bool {
        let leases = vec![LeaseId { offset: Offset(offset), ticket }];
        let mut answer = self.call(WorkerCall { ticket: 0, leases, settlement, demand: None });
        assert!((&mut answer).now_or_never().is_none(), "an answer must wait for its commit");
        self.answer_scans_and_saves();
        answer.now_or_never().unwrap().unwrap().stale.is_empty()
    }
}

fn granted(answer: impl Future<Output = Option<WorkerAnswer>>) -> Option<Vec<(u64, u32)>> {
    Some(
        answer
            .now_or_never()??
            .granted
            .into_iter()
            .map(|(offset, attempt)| (offset.0, attempt))
            .collect(),
    )
}

#[test]
fn a_lease_holds_its_event_and_its_key_until_it_is_settled() {
    let mut bench = pull(json!({}));
    bench.add(["/a", "/a", "/b", ""]).answer_scans_and_saves();
    assert_eq!(bench.receive(1, 10), [(0, 1), (2, 1), (3, 1)]);
    assert_eq!(bench.receive(2, 10), []);
    assert!(!bench.settle(0, 2, Settlement::Ack));
    assert!(bench.settle(0, 1, Settlement::Ack));
    assert_eq!(bench.receive(3, 10), [(1, 1)]);
    assert_eq!((bench.counts(), bench.progress.leased()), ((1, 0, 0), 3));
}

#[test]
fn an_expiry_and_a_nack_each_use_a_retry() {
    let mut bench = pull(json!({ "retry": { "waits": ["1h", "1h", "1h"] } }));
    assert_eq!(bench.post(1).receive(1, 1), [(0, 1)]);
    assert_eq!(bench.wait(LEASE).receive(2, 1), [(0, 2)]);
    assert!(!bench.settle(0, 1, Settlement::Ack), "the first lease is stale");
    assert!(bench.settle(0, 2, Settlement::nack(Some(SECOND * 5), "", false)));
    assert_eq!(bench.wait(SECOND * 4).receive(3, 1), []);
    assert_eq!(bench.wait(SECOND).receive(4, 1), [(0, 3)]);
    assert!(bench.settle(0, 4, Settlement::nack(None, "", false)));
    assert_eq!(bench.wait(SECOND * 3599).receive(5, 1), []);
    assert_eq!(bench.wait(SECOND * 400).receive(6, 1), [(0, 4)]);
    assert_eq!(bench.wait(LEASE).wait(SECOND).counts(), (0, 1, 0));
}

#[test]
fn a_lease_outlasts_an_extension_a_retry_by_the_operator_and_a_restart() {
    let mut bench = pull(json!({}));
    bench.post(1).receive(1, 1);
    assert!(bench.wait(SECOND * 20).settle(0, 1, Settlement::Extend(LEASE)));
    bench.apply_action(SubscriptionAction::RetryNow).wait(SECOND * 20);
    assert_eq!(bench.receive(2, 1), []);
    assert_eq!(bench.restart().answer_scans_and_saves().receive(3, 1), []);
    assert!(bench.settle(0, 1, Settlement::Ack));
}

#[test]
fn waiting_workers_are_served_in_turn_and_one_that_leaves_costs_no_retry() {
    let mut bench = pull(json!({}));
    let [gone, first, mut second] = [1, 2, 3].map(|ticket| bench.ask(ticket, 1, LEASE));
    bench.rig.send(SubscriberMessage::Worker(WorkerMessage::Withdraw(1)));
    bench.post(1);
    assert_eq!(
        (granted(gone), granted(first), granted(&mut second)),
        (Some(vec![]), Some(vec![(0, 1)]), None)
    );
    bench.rig.send(SubscriberMessage::Worker(WorkerMessage::Withdraw(2)));
    bench.answer_scans_and_saves();
    assert_eq!(granted(second), Some(vec![(0, 1)]));
}

#[test]
fn many_leases_are_parked_and_can_still_be_settled_or_run_out() {
    let count = 2 * limits::LEASES_IN_MEMORY.1 as u64;
    let mut bench = pull(json!({}));
    bench.post(count as usize);
    let mut tickets = Vec::new();
    for ticket in 1..count {
        tickets.extend(bench.receive(ticket, 500).into_iter().map(|(offset, _)| (offset, ticket)));
        bench.rig.trace().clear();
        if tickets.len() as u64 == count {
            break;
        }
    }
    assert!(
        bench.progress.leased() == count && bench.progress.unfinished.len() as u64 <= count / 2
    );
    let (offset, ticket) = tickets[0];
    assert!(
        !bench.settle(offset, ticket + 1, Settlement::Ack)
            && bench.settle(offset, ticket, Settlement::Ack)
    );
    let again = bench.wait(LEASE).receive(u64::MAX, 500);
    assert!(!again.is_empty() && again.iter().all(|it| it.0 != offset && it.1 == 2), "{again:?}");
}

#[test]
fn a_clock_that_goes_back_lengthens_neither_a_lease_nor_the_wait_for_a_worker() {
    // With the larger count, the leases are parked.
    for count in [1, 2 * limits::LEASES_IN_MEMORY.1] {
        let mut bench = pull(json!({}));
        bench.wait(SECOND * 3_600_000).post(count);
        assert_eq!(bench.receive_all().len(), count);
        // The restarted machine's clock starts at 0 again.
        bench.restart().answer_scans_and_saves().wait(LEASE).wait(limits::NO_WORKER_TIMEOUT);
        assert!(bench.progress.standing.down);
        let mut again = bench.receive_all();
        // A parked lease gets its length once more when it is loaded.
        again.extend(bench.wait(LEASE).receive_all());
        assert!(again.contains(&(0, 2)), "{count}");
    }
}

#[test]
fn a_backlog_without_a_worker_is_an_outage_after_five_minutes() {
    let mut bench = pull(json!({}));
    bench.post(1).wait(limits::NO_WORKER_TIMEOUT - SECOND);
    assert!(!bench.progress.standing.down);
    bench.wait(SECOND);
    assert!(
        bench.progress.standing.down
            && matches!(bench.alerts[..], [SubscriptionAlert::Down(Some(_))])
    );
    assert_eq!(bench.receive(1, 1), [(0, 1)]);
    bench.wait(SECOND);
    assert!(
        !bench.progress.standing.down && matches!(bench.alerts[1..], [SubscriptionAlert::Back])
    );
}

#[test]
fn a_pause_stops_new_leases_and_takes_acknowledgements() {
    let mut bench = pull(json!({}));
    bench.post(2).receive(1, 1);
    assert_eq!(bench.apply_action(SubscriptionAction::Pause).receive(2, 1), []);
    assert!(bench.settle(0, 1, Settlement::Ack));
    assert_eq!(bench.apply_action(SubscriptionAction::Resume).receive(3, 1), [(1, 1)]);
}
