//! Tests of the alerts states. Each scenario sends them a series of observations, and returns a
//! trace with the alerts that they raise, which is compared with a snapshot.

use std::time::Duration;

use nightdesk_states::{Rig, Trace};

use super::{Alerts, AlertsMessage, ExpiringBacklog, MockAlertsIo, Observation};
use crate::consensus::Role;
use crate::model::{Name, NodeId, Offset, SubscriptionId, Timestamp};

crate::scenarios::scenarios!(
    a_low_disk_is_told_once,
    a_leader_tells_of_a_node_that_stays_silent,
    expiry_is_told_at_most_hourly
);

fn started(role: Role) -> Rig<Alerts> {
    let mut io = MockAlertsIo::new();
    let trace = Trace::new();
    let notes = trace.clone();
    io.expect_observe().return_const(());
    io.expect_raise().returning(move |alert| notes.note(alert.body(Timestamp(0))));
    let mut rig = Rig::with_trace(Alerts { io: Box::new(io), node: NodeId(1) }, trace);
    rig.send(AlertsMessage::Role(role));
    rig
}

fn a_low_disk_is_told_once() -> Trace {
    let mut rig = started(Role::Leaderless);
    for free in [11, 9, 11, 9, 13, 9] {
        rig.send(AlertsMessage::Observed(Observation {
            disk_space: Some((free << 20, 100 << 20)),
            ..Observation::default()
        }));
    }
    rig.trace()
}

fn a_leader_tells_of_a_node_that_stays_silent() -> Trace {
    let mut rig = started(Role::Leading { term: 1 });
    for answers in [false, true, false, false, false, false, false, false, true] {
        rig.send(AlertsMessage::Observed(Observation {
            peers: vec![(NodeId(2), "b".into(), answers)],
            ..Observation::default()
        }));
    }
    rig.send(AlertsMessage::Role(Role::Leaderless)).trace()
}

fn expiry_is_told_at_most_hourly() -> Trace {
    let mut rig = started(Role::Leading { term: 1 });
    for (minutes, expired) in [(0, 2), (1, 5), (30, 9), (31, 9)] {
        let backlog = ExpiringBacklog {
            id: SubscriptionId(1),
            topic: Name::new_unchecked("t"),
            name: Name::new_unchecked("s"),
            owner: None,
            expired,
            expiring: Some(Offset(expired)),
        };
        rig.advance(Duration::from_secs(minutes * 60)).send(AlertsMessage::Observed(Observation {
            backlogs: vec![backlog],
            ..Observation::default()
        }));
    }
    rig.trace()
}

#[test]
fn an_observation_from_before_the_election_is_not_the_baseline_for_losses() {
    let mut rig = started(Role::Leading { term: 1 });
    let backlog = ExpiringBacklog {
        id: SubscriptionId(1),
        topic: Name::new_unchecked("t"),
        name: Name::new_unchecked("s"),
        owner: None,
        expired: 7,
        expiring: None,
    };
    rig.send(AlertsMessage::Observed(Observation { is_partial: true, ..Observation::default() }));
    rig.send(AlertsMessage::Observed(Observation {
        backlogs: vec![backlog],
        ..Observation::default()
    }));
    assert!(!rig.trace().to_string().contains("events.expired"), "{}", rig.trace());
}

#[test]
fn a_failing_subscription_is_reported_once_it_has_lasted_and_then_hourly() {
    let mut rig = started(Role::Leading { term: 1 });
    let alert = crate::model::Alert::Subscription {
        topic: Name::new_unchecked("t"),
        subscription: Name::new_unchecked("s"),
        owner: None,
        alert: crate::model::SubscriptionAlert::Failing(None, None),
    };
    let mut counts = Vec::new();
    for seconds in [5, 7, 3000, 3700] {
        let duration = Duration::from_secs(seconds);
        let failing = vec![super::FailingSubscription {
            id: SubscriptionId(1),
            duration,
            alert: alert.clone(),
        }];
        rig.advance(duration - rig.now());
        rig.send(AlertsMessage::Observed(Observation { failing, ..Observation::default() }));
        counts.push(rig.trace().to_string().matches("subscription.failing").count());
    }
    assert_eq!(counts, [0, 1, 1, 2]);
}
