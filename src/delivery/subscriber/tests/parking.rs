//! Long runs of a subscription's state machine in which far more events fail than it may hold in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::{AttemptResult, Fixture, OK, SECOND, SubscriberMessage};
use crate::catalog::SubscriptionAction;
use crate::model::{Offset, limits};

const HOUR: Duration = Duration::from_secs(3600);
const REFUSED: AttemptResult = AttemptResult::Answered(500);

fn refuse_even(offset: Offset) -> AttemptResult {
    if offset.0.is_multiple_of(2) { REFUSED } else { OK }
}

fn dead_letters(bench: &mut Fixture) -> Vec<Offset> {
    bench.rows().dead_letters(Offset(0)..Offset(u64::MAX), usize::MAX).unwrap()
}

#[test]
fn healthy_events_go_on_beside_any_number_of_retries_and_do_not_wait_for_them() {
    let mut bench = Fixture::new(json!({ "retry": { "waits": ["1h", "1h"] } }));
    bench.post(21_000).run(SECOND, refuse_even);
    assert_eq!(
        (bench.counts().0, bench.backlog(), bench.progress.unfinished.len()),
        (10_500, 10_500, 0)
    );

    bench.restart().apply_action(SubscriptionAction::RetryNow).answer_scans_and_saves();
    assert_eq!(bench.calls.lock().sends.len(), 24, "retries leave a quarter of the concurrency");
    assert_eq!(bench.post(1).calls.lock().sends.back(), Some(&(Offset(21_000), 1)));
    assert_eq!(bench.run(SECOND, |_| OK).len(), 10_501);
    assert_eq!((bench.backlog(), bench.rows.len()), (0, 0));
}

#[test]
fn blocked_keys_delay_no_other_event_and_keep_their_order() {
    for level_at_first in [1, 2] {
        let mut bench = Fixture::at_level(level_at_first, json!({ "retry": { "waits": ["1h"] } }));
        let paths = Vec::from_iter((0..700).map(|it| format!("/{it}")));
        bench
            .add(paths.iter().cycle().take(700 * 17).flat_map(|path| [path, ""]))
            .run(SECOND, refuse_even);
        assert_eq!(bench.counts().0 == 700 * 17, level_at_first == 2, "only level 1 stalls");
        bench.has_tables = true;
        bench.restart().run(SECOND * 10, refuse_even);
        assert_eq!((bench.counts().0, bench.backlog()), (700 * 17, 700 * 17));

        let mut last_of_path = BTreeMap::new();
        let sent = bench.run(HOUR * 2, |_| OK);
        assert!(
            sent.iter().all(|offset| last_of_path.insert(offset % 1400, offset) < Some(offset))
        );
        assert_eq!((sent.len(), bench.backlog(), bench.rows.len()), (700 * 17, 0, 0));
    }
}

#[test]
fn a_busy_key_overflows_into_the_tables_and_a_strict_order_does_not() {
    for (order, uses_tables) in [("resource", true), ("strict", false)] {
        let mut bench = Fixture::new(json!({ "order": { "kind": order } }));
        bench.add(["/a"; 3000]).answer_scans_and_saves().wait(SECOND);
        assert!(bench.progress.unfinished.len() <= limits::FEW_UNFINISHED_EVENTS);
        assert_eq!(bench.restart().run(SECOND, |_| OK), Vec::from_iter(0..3000));
        assert_eq!(bench.progress.parked.version > 0, uses_tables);
    }
}

#[test]
fn every_dead_letter_is_listed_and_replayed_once_and_expired_ones_leave_the_count() {
    let mut bench = Fixture::new(json!({ "retry": { "waits": [] } }));
    bench.post(4000).run(SECOND, refuse_even);
    assert_eq!((bench.counts().1, dead_letters(&mut bench).len()), (2000, 2000));

    bench.first = Offset(1000);
    bench.apply_action(SubscriptionAction::Pause).post(0).wait(SECOND);
    assert_eq!((bench.counts(), dead_letters(&mut bench)[0]), ((2000, 1500, 0), Offset(1000)));

    for action in
        [SubscriptionAction::ReplayDead, SubscriptionAction::ReplayDead, SubscriptionAction::Resume]
    {
        bench.apply_action(action);
    }
    let sent = bench.run(SECOND, |offset| if offset.0 == 2000 { REFUSED } else { OK });
    assert_eq!(sent, Vec::from_iter((1000..4000).step_by(2)));
    assert_eq!(
        (bench.counts(), dead_letters(&mut bench), bench.backlog()),
        ((3499, 1, 0), vec![Offset(2000)], 0)
    );
}

#[test]
fn when_a_parked_event_expires_the_next_of_its_key_goes_at_once() {
    let mut bench = Fixture::new(json!({ "retry": { "waits": ["1h"] } }));
    assert_eq!(bench.add(["/a", "", "/a"]).run(SECOND, refuse_even), [0, 1]);
    bench.first = Offset(1);
    assert_eq!(bench.post(0).run(SECOND, |_| OK), [2]);
    assert_eq!((bench.counts(), bench.rows.len()), ((2, 0, 1), 0));
}

#[test]
fn parked_events_use_up_one_retry_in_an_outage_and_no_more() {
    let mut bench = Fixture::new(json!({ "retry": { "waits": ["1m", "1m", "1m"] } }));
    bench.post(2000).run(SECOND, refuse_even);
    bench.restart().run(HOUR, |_| REFUSED);
    assert_eq!((bench.counts(), bench.progress.standing.down), ((1000, 0, 0), true));
    assert_eq!(bench.run(HOUR, |_| OK).len(), 1000);
}

#[test]
fn unreadable_rows_are_reported_and_hold_up_no_other_event() {
    let mut bench = Fixture::new(json!({ "retry": { "waits": ["1s"] } }));
    bench.post(2).run(SECOND / 2, refuse_even);
    bench.rig.advance(SECOND);
    bench.calls.lock().scans.pop_front().unwrap();
    bench.rig.send(SubscriberMessage::LoadFailed("damaged".into()));
    assert_eq!(bench.wait(SECOND).progress.standing.error.as_deref(), Some("damaged"));
    assert_eq!(bench.post(1).run(SECOND, |_| OK), [2]);
    assert_eq!(bench.run(limits::READ_RETRY_DELAY, |_| OK), [0]);
}

/// The summary of the rows must agree with the rows, whatever happens.
#[test]
fn replays_crashes_and_expiry_leave_the_rows_consistent() {
    for seed in 0..60 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let mut bench =
            Fixture::new(json!({ "concurrency": 4, "retry": { "waits": ["2s", "2s"] } }));
        let mut delivered = BTreeSet::new();
        for _ in 0..1500 {
            let (from, next) = (
                Offset(rng.random_range(0..=bench.events.len() as u64)),
                bench.view().retained.end,
            );
            match rng.random_range(0..200) {
                0..8 => {
                    _ = bench.add(vec![
                        ["", "/a", "/b", "/c"][rng.random_range(0..4)];
                        rng.random_range(1..6)
                    ])
                }
                8..40 => _ = bench.scan(),
                40..80 => _ = bench.commit(),
                80..90 => _ = bench.rig.advance(SECOND / 2),
                90 => _ = bench.restart(),
                91 => {
                    _ = bench.apply_action(SubscriptionAction::Replay(vec![
                        from..next.min(from.plus(9)),
                    ]))
                }
                92 => _ = bench.apply_action(SubscriptionAction::ReplayDead),
                93 => _ = bench.apply_action(SubscriptionAction::RetryNow),
                94 => {
                    bench.first = bench.first.plus(5).min(next);
                    bench.add([]);
                }
                roll => delivered.extend(
                    bench
                        .answer_with(|_| if roll < 150 { REFUSED } else { OK })
                        .filter(|_| roll >= 150),
                ),
            }
            let parked = bench.rows().by_offset(Offset(0)..next, usize::MAX).unwrap();
            let (summary, unfinished) = (&bench.progress.parked, &bench.progress.unfinished);
            assert_eq!(
                parked.iter().map(|it| u64::from(it.event.replays.max(1))).sum::<u64>(),
                summary.deliveries
            );
            let is_summarized = |it: &crate::catalog::ParkedEvent| {
                summary.oldest.unwrap() <= it.offset
                    && it.wake.is_none_or(|wake| summary.next_wake.unwrap() <= wake)
            };
            assert!(
                parked.iter().all(|it| is_summarized(it) && !unfinished.contains_key(&it.offset)),
                "seed {seed}"
            );
        }
        delivered.extend(bench.run(HOUR, |_| OK).into_iter().map(Offset));
        let dead = dead_letters(&mut bench);
        assert_eq!(
            (bench.backlog(), bench.counts().1, bench.rows.len()),
            (0, dead.len() as u64, dead.len()),
            "seed {seed}"
        );
        let mut retained = (bench.first.0..bench.events.len() as u64).map(Offset);
        assert!(retained.all(|it| delivered.contains(&it) || dead.contains(&it)), "seed {seed}");
    }
}
