//! Tests how a catch-up spreads its downloads of chunks over peers that are fast, slow,
//! unresponsive or corrupt. Each test passes a closure that takes a peer's id and a chunk, and
//! returns that peer's answer, or `None` for no answer.

use std::time::Duration;

use super::{Bench, CatchUpMessage, FetchError, Source, requirement};
use crate::model::{Digest, LogIndex, NodeId};

/// A peer's rate limit, in chunks a second, that is too high to matter.
const FAST: u64 = 1000;
const GOOD: Option<Result<(), FetchError>> = Some(Ok(()));
const CORRUPT: Option<Result<(), FetchError>> = Some(Err(FetchError::Corrupt));

/// A catch-up of 400 chunks, from one peer for each rate.
fn catch_up_from(rates: &[u64]) -> Bench {
    Bench::fetching(0..400, rates, Vec::new())
}

#[test]
fn eight_chunks_come_at_once_from_all_peers() {
    let mut bench = catch_up_from(&[FAST; 2]);
    bench.run_to_success(|_, _| GOOD);
    assert_eq!((bench.most_at_once, bench.fetches_from(0) + bench.fetches_from(1)), (8, 400));
    assert!((150..250).contains(&bench.fetches_from(0)));
}

#[test]
fn an_unresponsive_or_corrupt_peer_is_seldom_asked_again() {
    for bad in [None, CORRUPT] {
        let mut bench = catch_up_from(&[FAST; 2]);
        bench.run_to_success(|peer, _| if peer == 0 { bad } else { GOOD });
        assert!((1..20).contains(&bench.fetches_from(0)), "{}", bench.fetches_from(0));
    }
}

#[test]
fn downloads_stay_within_the_rate_that_a_peer_allows() {
    for rates in [&[5, FAST][..], &[5]] {
        let mut bench = catch_up_from(rates);
        bench.run_to_success(|_, _| GOOD);
        let allowed = 5.0 * (bench.rig.now().as_secs_f64() + 1.0) + 1.0;
        assert!(bench.fetches_from(0) as f64 <= allowed, "{} of {allowed}", bench.fetches_from(0));
    }
}

#[test]
fn one_good_peer_is_enough() {
    let mut bench = catch_up_from(&[FAST; 5]);
    bench.run_to_success(|peer, _| {
        [None, CORRUPT, Some(Err(FetchError::Absent)), CORRUPT, GOOD][peer as usize]
    });
}

#[test]
fn a_bad_peer_that_turns_good_is_trusted_again() {
    let mut bench = catch_up_from(&[FAST, 10]);
    (0..60).for_each(|_| bench.step(|peer, _| if peer == 0 { CORRUPT } else { GOOD }));
    let before = bench.fetches_from(0);
    bench.run_to_success(|_, _| GOOD);
    assert!(bench.fetches_from(0) - before > 100);
}

#[test]
fn a_slow_chunk_that_blocks_all_others_moves_to_another_peer() {
    let mut bench = Bench::fetching(0..8, &[FAST; 2], Vec::new());
    let mut slow = None;
    while bench.calls.lock().finished.is_none() {
        assert!(bench.rig.now() < Duration::from_secs(10));
        bench.step(|peer, chunk| GOOD.filter(|_| chunk > 0 || *slow.get_or_insert(peer) != peer));
        let trickling = bench.calls.lock().fetching.keys().next().copied();
        trickling
            .inspect(|fetch_id| _ = bench.rig.send(CatchUpMessage::BytesReceived(*fetch_id, 1)));
    }
    assert_eq!(bench.calls.lock().queued_for_install, bench.listed);
}

#[test]
fn after_a_fork_only_what_follows_the_last_agreeing_chunk_is_fetched() {
    let own = |first: u64| {
        (LogIndex(first), if first < 6 { requirement(first).digest } else { Digest([0; 32]) })
    };
    let mut bench = Bench::fetching(0..10, &[FAST], (0..8).map(own).collect());
    bench.run_to_success(|_, _| GOOD);
    let asked = bench
        .calls
        .lock()
        .asked
        .clone()
        .into_iter()
        .filter(|(source, _)| *source == Source::Peer(NodeId(0)));
    assert_eq!(Vec::from_iter(asked.map(|(_, chunk)| chunk)), [6, 7, 8, 9]);
}

#[test]
fn a_gap_of_fifty_thousand_chunks_is_skipped() {
    let mut bench = Bench::fetching([0, 1, 50_002, 50_003], &[FAST], Vec::new());
    bench.run_to_success(|_, _| GOOD);
    assert_eq!(bench.fetches_from(0), 4);
}

#[test]
fn chunks_that_expire_during_the_catch_up_are_skipped() {
    let mut bench = Bench::fetching(0..50_020, &[FAST; 2], Vec::new());
    bench.listed = Vec::from_iter(50_000..50_020);
    bench.run_to_success(
        |_, chunk| if chunk < 50_000 { Some(Err(FetchError::Absent)) } else { GOOD },
    );
    assert!(bench.fetches_from(0) + bench.fetches_from(1) < 50);
}

#[test]
fn an_unavailable_chunk_fails_after_limited_attempts_and_the_rest_are_installed() {
    let mut bench = Bench::fetching(0..20, &[FAST; 2], Vec::new());
    assert!(bench.run(|_, chunk| if chunk == 3 { CORRUPT } else { GOOD }).is_some());
    assert_eq!(bench.calls.lock().queued_for_install.len(), 19);
    // One fetch for each good chunk, and `FETCH_TRIES` for the corrupt one.
    assert_eq!(bench.fetches_from(0) + bench.fetches_from(1), 19 + 12);
}

#[test]
fn many_unavailable_chunks_do_not_prevent_the_repair_of_later_ones() {
    let mut bench = Bench::fetching(0..20, &[FAST], Vec::new());
    assert!(bench.run(|_, chunk| if chunk < 18 { CORRUPT } else { GOOD }).is_some());
    assert_eq!(bench.calls.lock().queued_for_install, [18, 19]);
}

#[test]
fn fetches_that_wait_their_turn_on_a_slow_link_do_not_time_out() {
    let mut bench = Bench::fetching(0..8, &[FAST], Vec::new());
    let mut steps = 0;
    while bench.calls.lock().finished.is_none() {
        steps += 1;
        bench.step(|_, chunk| GOOD.filter(|_| steps >= 20 * (chunk + 1)));
    }
    assert_eq!(bench.fetches_from(0), 8);
}
