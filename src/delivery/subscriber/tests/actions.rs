//! Tests of a subscription's settings and of operators' actions on it. Each runs the subscription's
//! state machine on a simulated clock, and checks which offsets the subscriber receives. `counts()`
//! is the numbers of delivered, dead and expired events.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::{AttemptResult, Fixture, OK, SECOND, SubscriberMessage, connection_refused};
use crate::catalog::SubscriptionAction;
use crate::delivery::subscriber::AttemptDetails;
use crate::model::{Offset, SubscriptionAlert};

const HOUR: Duration = Duration::from_secs(3600);

/// A replay of the offsets `from..=to`.
fn replay_range(from: u64, to: u64) -> SubscriptionAction {
    SubscriptionAction::Replay(vec![Offset(from)..Offset(to + 1)])
}

#[test]
fn a_rate_spreads_requests_evenly() {
    for (rate, seconds, count) in [(json!(10), 3, 31), (json!(0.5), 10, 6), (json!(2000), 1, 2001)]
    {
        let sent = Fixture::new(json!({ "rate": rate })).post(3000).run(SECOND * seconds, |_| OK);
        assert_eq!(sent.len(), count, "{rate}");
    }
}

#[test]
fn retry_after_delays_a_retry_or_a_probe_unless_an_operator_retries_now() {
    for (status, retry_now) in [(400, false), (503, false), (400, true), (503, true)] {
        let mut bench = Fixture::new(json!({}));
        let (offset, _) = bench.post(1).calls.lock().sends.pop_front().unwrap();
        bench.rig.send(SubscriberMessage::Sent(
            offset,
            AttemptResult::Answered(status),
            AttemptDetails { retry_after: Some(HOUR), ..AttemptDetails::default() },
        ));
        assert!(bench.run(HOUR - SECOND * 10, |_| OK).is_empty());
        let wait = if retry_now {
            bench.apply_action(SubscriptionAction::RetryNow);
            SECOND
        } else {
            SECOND * 11
        };
        assert_eq!(bench.run(wait, |_| OK), [0], "{status}");
    }
}

#[test]
fn a_redirect_is_a_success_only_if_it_is_listed() {
    let mut bench = Fixture::new(json!({ "success": [302], "retry": { "waits": [] } }));
    bench.post(2).run(SECOND, |offset| AttemptResult::Answered([302, 200][offset.0 as usize]));
    assert_eq!(
        (bench.counts(), &bench.alerts[..]),
        ((1, 1, 0), &[SubscriptionAlert::Dead(vec![Offset(1)])][..])
    );
}

#[test]
fn the_same_replay_twice_is_delivered_twice_and_revives_dead_letters() {
    let mut bench = Fixture::new(json!({ "order": { "kind": "strict" } }));
    bench
        .post(4)
        .run(SECOND, |offset| AttemptResult::Answered(if offset.0 == 3 { 410 } else { 200 }));
    assert_eq!(
        bench.apply_action(replay_range(1, 2)).apply_action(replay_range(1, 2)).run(SECOND, |_| OK),
        [1, 1, 2, 2]
    );
    assert_eq!(bench.counts(), (7, 1, 0));
    assert_eq!(
        bench
            .apply_action(SubscriptionAction::Pause)
            .apply_action(SubscriptionAction::ReplayDead)
            .answer_scans_and_saves()
            .run(HOUR, |_| OK),
        [0; 0]
    );
    assert_eq!(bench.restart().apply_action(SubscriptionAction::Resume).run(SECOND, |_| OK), [3]);
    assert_eq!((bench.counts(), bench.backlog()), ((8, 0, 0), 0));
}

#[test]
fn an_outage_raises_one_alert_at_its_start_and_one_at_its_end() {
    let mut bench = Fixture::new(json!({}));
    bench.post(10).run(HOUR, |_| connection_refused());
    bench.restart().run(HOUR, |_| connection_refused());
    bench.run(HOUR, |_| OK);
    assert_eq!(bench.alerts, [SubscriptionAlert::Down(None), SubscriptionAlert::Back]);
}

/// A key is blocked when it has more events than its queue holds. Both filters match `/a/1` and
/// `/a/2`, which must be delivered. Neither matches `/b`, which must not be. `/a` may go either
/// way. Some runs stay at format level 1, and some move to level 2 halfway.
#[test]
fn order_and_filter_can_change_while_keys_are_blocked() {
    for seed in 0..90 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let mut delivered = BTreeSet::new();
        let mut bench = Fixture::at_level(
            1 + seed as u32 % 2,
            json!({ "filter": { "path_prefix": "/a" }, "retry": { "waits": vec!["1s"; 100] } }),
        );
        for _ in 0..12 {
            let paths = Vec::from_iter(
                (0..90).map(|_| ["/a/1", "/a/2", "/a", "/b"][rng.random_range(0..4)]),
            );
            bench.add(paths).answer_scans_and_saves();
            for _ in 0..rng.random_range(0..60) {
                delivered.extend(bench.answer_with(|_| OK));
                bench.answer_scans_and_saves();
            }
            let order = ["strict", "resource", "resource", "none"][rng.random_range(0..4)];
            let prefix = ["/a", "/a/"][rng.random_range(0..2)];
            bench.has_tables |= seed % 4 == 0 && rng.random_ratio(1, 6);
            bench
                .wait(SECOND)
                .change(json!({ "order": { "kind": order }, "filter": { "path_prefix": prefix } }));
            if rng.random_ratio(1, 4) {
                bench.apply_action(replay_range(0, 500));
            }
        }
        delivered.extend(bench.run(HOUR, |_| OK).into_iter().map(Offset));
        for event in &bench.events {
            assert!(
                event.path() == "/a"
                    || delivered.contains(&event.offset()) == (event.path() != "/b"),
                "seed {seed}: {event:?}"
            );
        }
        assert_eq!((bench.counts().2, bench.backlog()), (0, 0), "seed {seed}");
    }
}
