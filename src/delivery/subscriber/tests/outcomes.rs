//! Long runs of a subscription's state machine on a simulated clock, through outages, refusals and
//! crashes. Each test checks which offsets the subscriber receives, and `counts()`: the numbers of
//! delivered, dead and expired events.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::{AttemptResult, Fixture, OK, SECOND, connection_refused};
use crate::model::{Offset, limits};

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn one_event_that_is_always_refused_gets_its_retries_and_no_more() {
    let mut bench = Fixture::new(json!({ "retry": { "waits": ["1s", "1m", "1h"] } }));
    assert_eq!(bench.post(1).run(HOUR * 2, |_| AttemptResult::Answered(403)), [0; 4]);
    assert_eq!(bench.counts(), (0, 1, 0));
}

#[test]
fn a_six_hour_outage_of_any_kind_loses_no_event_and_sends_few_probes() {
    for failure in [
        AttemptResult::Answered(500),
        AttemptResult::Answered(503),
        AttemptResult::NoResponse("late".into()),
        connection_refused(),
    ] {
        let mut bench = Fixture::new(json!({ "retry": { "waits": ["1s"] } }));
        let probes = bench.post(3000).run(HOUR * 6, |_| failure.clone());
        assert!(probes.len() < 64 + 300 + 6 * 3600 / 5, "{}", probes.len());
        assert!(probes.windows(2).all(|pair| pair[0] != pair[1]));
        assert!(bench.progress.standing.down);
        assert_eq!(bench.run(SECOND * 6, |_| OK).len(), 3000);
        assert_eq!((bench.counts(), bench.progress.standing.down), ((3000, 0, 0), false));
    }
}

#[test]
fn many_refused_events_at_the_front_do_not_block_the_rest_and_become_dead_letters() {
    let mut bench = Fixture::new(json!({ "retry": { "waits": ["1s"] } }));
    let subscriber =
        |offset: Offset| AttemptResult::Answered(if offset.0 < 100 { 400 } else { 200 });
    bench.post(500).run(SECOND * 60, subscriber);
    assert_eq!(bench.counts().0, 400);
    for _ in 0..30 {
        bench.post(1).run(SECOND * 10, subscriber);
    }
    assert_eq!(bench.counts(), (430, 100, 0));
}

#[test]
fn the_first_success_after_a_run_of_failures_brings_their_retries_forward_once() {
    let mut bench = Fixture::new(json!({ "retry": { "waits": ["1h", "1h", "1h"] } }));
    let subscriber = |offset: Offset| AttemptResult::Answered(if offset.0 < 2 { 500 } else { 200 });
    assert_eq!(bench.post(2).run(SECOND, subscriber), [0, 1]);
    assert_eq!(bench.post(1).run(SECOND, subscriber), [2, 0, 1]);
    assert_eq!(bench.post(1).run(SECOND, subscriber), [3]);
}

#[test]
fn a_blocked_key_tracks_few_events_and_delays_no_other_key_without_tables() {
    let mut bench = Fixture::at_level(1, json!({}));
    bench.add(["/stuck", "/stuck", "/other"].into_iter().cycle().take(30_000));
    bench.run(SECOND, |offset| AttemptResult::Answered(if offset.0 == 0 { 500 } else { 200 }));
    assert_eq!(
        (bench.counts().0, bench.progress.unfinished.len()),
        (10_000, limits::QUEUED_PER_KEY)
    );
    let sent = bench.run(SECOND * 10, |_| OK);
    assert!(sent.is_sorted() && sent.len() == 20_000);
}

/// Mixes failures, crashes and retention at random. Each event must be counted exactly once, and
/// events with the same order key must be sent in order.
#[test]
fn counts_and_order_hold_under_random_failures() {
    for seed in 0..240 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let mut bench = Fixture::at_level(
            if seed % 3 == 0 { 1 } else { 2 },
            json!({ "concurrency": rng.random_range(1..6), "retry": { "waits": vec!["1s"; 100] } }),
        );
        let mut delivered = BTreeSet::new();
        let mut last_sent_by_path = BTreeMap::new();
        let mut is_up = true;
        let mut subscriber = |bench: &mut Fixture, attempt: AttemptResult| {
            let offset = bench.answer_with(|_| attempt.clone())?;
            let path = bench.events[offset.0 as usize].path().to_owned();
            let before = last_sent_by_path.insert(path.clone(), offset);
            assert!(
                path.is_empty() || before <= Some(offset),
                "seed {seed}: {offset} after {before:?}"
            );
            delivered.extend((attempt == OK).then_some(offset));
            Some(())
        };
        for _ in 0..800 {
            match rng.random_range(0..100) {
                0..5 => {
                    _ = bench.add(vec![
                        ["", "", "/a", "/b"][rng.random_range(0..4)];
                        rng.random_range(1..40)
                    ])
                }
                5..20 => _ = bench.scan(),
                20..40 => _ = bench.commit(),
                40..50 => _ = bench.rig.advance(SECOND / rng.random_range(1..5)),
                50 => {
                    bench.has_tables |= seed % 9 == 0 && rng.random_ratio(1, 3);
                    bench.restart();
                }
                51 => is_up = !is_up,
                52 if seed % 2 == 0 => {
                    bench.first = bench
                        .first
                        .plus(rng.random_range(0..100))
                        .min(Offset(bench.events.len() as u64));
                    bench.add([]);
                }
                roll => {
                    _ = subscriber(
                        &mut bench,
                        if !is_up {
                            connection_refused()
                        } else {
                            AttemptResult::Answered(if roll < 60 { 500 } else { 200 })
                        },
                    )
                }
            }
        }
        // Let every remaining retry fall due. Retries follow the wall clock, which a restart of the
        // rig sets back.
        for _ in 0..200 {
            while subscriber(bench.answer_scans_and_saves(), OK).is_some() {}
            bench.wait(SECOND);
        }
        let (done, dead, expired) = bench.counts();
        let total = bench.events.len() as u64;
        assert_eq!((done + expired, dead), (total, 0), "seed {seed}");
        assert!(
            (bench.first.0..total).all(|offset| delivered.contains(&Offset(offset))),
            "seed {seed}"
        );
        assert!(
            bench.progress.next_work(bench.first, None).is_none() && bench.rows.len() == 0,
            "seed {seed}"
        );
    }
}

#[test]
fn events_with_keys_are_delivered_behind_one_whose_503_looks_like_an_outage() {
    let mut bench = Fixture::new(json!({ "concurrency": 1 }));
    let subscriber =
        |offset: Offset| AttemptResult::Answered(if offset.0 == 0 { 503 } else { 200 });
    bench.post(1).run(SECOND * 60, subscriber);
    bench.add(["/a", "/a", "/b"]).run(SECOND * 20, subscriber);
    assert_eq!(bench.counts().0, 3);
}

#[test]
fn a_good_event_in_the_midst_of_refused_ones_is_found_soon() {
    let mut bench = Fixture::new(json!({ "concurrency": 4 }));
    bench
        .post(61)
        .run(SECOND * 70, |offset| AttemptResult::Answered(if offset.0 == 30 { 200 } else { 400 }));
    assert_eq!(bench.counts().0, 1);
}

#[test]
fn a_clock_that_goes_back_does_not_delay_a_retry() {
    let mut bench = Fixture::new(json!({ "retry": { "waits": ["1m"] } }));
    assert_eq!(bench.wait(HOUR * 100).post(1).run(SECOND, |_| AttemptResult::Answered(403)), [0]);
    // The restarted machine's clock starts at 0 again.
    assert!(bench.restart().run(SECOND * 59, |_| OK).is_empty());
    assert_eq!(bench.run(SECOND * 8, |_| OK), [0]);
}

#[test]
fn a_run_of_4xx_is_no_outage_and_holds_no_new_event_up() {
    let mut bench = Fixture::new(json!({}));
    let refuses_the_first_30 =
        |offset: Offset| if offset.0 < 30 { AttemptResult::Answered(401) } else { OK };
    assert_eq!(bench.post(30).run(Duration::ZERO, refuses_the_first_30).len(), 30);
    for valid in 30..40 {
        bench.run(SECOND * 7, refuses_the_first_30);
        assert_eq!(bench.post(1).run(Duration::ZERO, refuses_the_first_30).first(), Some(&valid));
    }
    assert_eq!((bench.wait(SECOND).counts(), &bench.alerts[..]), ((10, 0, 0), &[][..]));
}

#[test]
fn six_hours_of_404_cost_no_event_and_few_requests() {
    for (count, begins_with_outage) in [(20, false), (12_000, false), (300, true)] {
        let mut bench = Fixture::new(json!({ "retry": { "waits": ["1s"] } }));
        bench.post(count).run(
            if begins_with_outage { SECOND * 60 } else { Duration::ZERO },
            |_| match begins_with_outage {
                true => connection_refused(),
                false => AttemptResult::Answered(404),
            },
        );
        let sent = bench.run(HOUR * 3, |_| AttemptResult::Answered(404)).len()
            + bench.restart().run(HOUR * 3, |_| AttemptResult::Answered(404)).len();
        assert!(sent < 2 * count + 6 * 3600 && !bench.progress.standing.down, "{sent}");
        assert_eq!(
            bench.post(1).run(Duration::ZERO, |_| AttemptResult::Answered(404)).last(),
            Some(&(count as u64))
        );
        bench.run(SECOND * 7, |_| OK);
        assert_eq!(bench.counts(), (count as u64 + 1, 0, 0));
    }
}
