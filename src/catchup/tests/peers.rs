use std::time::Duration;

use super::{Bench, CatchUpMessage, FetchError, Source, need};
use crate::model::{Digest, LogIndex, NodeId};

const FAST: u64 = 1000;
const GOOD: Option<Result<(), FetchError>> = Some(Ok(()));
const LIE: Option<Result<(), FetchError>> = Some(Err(FetchError::Wrong));

fn among(peers: &[u64]) -> Bench {
    Bench::fetching(0..400, peers, Vec::new())
}

#[test]
fn eight_chunks_come_at_once_from_all_peers() {
    let mut bench = among(&[FAST; 2]);
    bench.run_whole(|_, _| GOOD);
    assert_eq!((bench.most_at_once, bench.asked_of(0) + bench.asked_of(1)), (8, 400));
    assert!((150..250).contains(&bench.asked_of(0)));
}

#[test]
fn a_silent_peer_and_a_lying_one_lose_their_ranges_and_are_seldom_asked() {
    for bad in [None, LIE] {
        let mut bench = among(&[FAST; 2]);
        bench.run_whole(|peer, _| if peer == 0 { bad } else { GOOD });
        assert!((1..20).contains(&bench.asked_of(0)), "{}", bench.asked_of(0));
    }
}

#[test]
fn a_peer_is_asked_for_no_more_than_it_has_said_that_it_gives() {
    for rates in [&[5, FAST][..], &[5]] {
        let mut bench = among(rates);
        bench.run_whole(|_, _| GOOD);
        let allowed = 5.0 * (bench.rig.now().as_secs_f64() + 1.0) + 1.0;
        assert!(bench.asked_of(0) as f64 <= allowed, "{} of {allowed}", bench.asked_of(0));
    }
}

#[test]
fn one_good_peer_is_enough() {
    let mut bench = among(&[FAST; 5]);
    bench.run_whole(|peer, _| [None, LIE, Some(Err(FetchError::Absent)), LIE, GOOD][peer as usize]);
}

#[test]
fn a_bad_peer_that_turns_good_is_trusted_again() {
    let mut bench = among(&[FAST, 10]);
    (0..60).for_each(|_| bench.step(|peer, _| if peer == 0 { LIE } else { GOOD }));
    let before = bench.asked_of(0);
    bench.run_whole(|_, _| GOOD);
    assert!(bench.asked_of(0) - before > 100);
}

#[test]
fn a_slow_peer_loses_the_range_that_all_others_wait_for() {
    let (mut bench, mut slow) = (Bench::fetching(0..8, &[FAST; 2], Vec::new()), None);
    while bench.calls.lock().finished.is_none() {
        assert!(bench.rig.now() < Duration::from_secs(10));
        bench.step(|peer, chunk| GOOD.filter(|_| chunk > 0 || *slow.get_or_insert(peer) != peer));
        let trickling = bench.calls.lock().fetching.keys().next().copied();
        trickling.inspect(|ticket| _ = bench.rig.send(CatchUpMessage::Arriving(*ticket, 1)));
    }
    assert_eq!(bench.calls.lock().handed_on, bench.listed);
}

#[test]
fn after_a_fork_only_what_follows_the_last_agreeing_chunk_is_fetched() {
    let own = |first: u64| {
        (LogIndex(first), if first < 6 { need(first).digest } else { Digest([0; 32]) })
    };
    let mut bench = Bench::fetching(0..10, &[FAST], (0..8).map(own).collect());
    bench.run_whole(|_, _| GOOD);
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
fn a_gap_of_fifty_thousand_chunks_is_jumped() {
    let mut bench = Bench::fetching([0, 1, 50_002, 50_003], &[FAST], Vec::new());
    bench.run_whole(|_, _| GOOD);
    assert_eq!(bench.asked_of(0), 4);
}

#[test]
fn what_retention_takes_while_it_is_in_flight_is_left_out() {
    let mut bench = Bench::fetching(0..50_020, &[FAST; 2], Vec::new());
    bench.listed = Vec::from_iter(50_000..50_020);
    bench.run_whole(|_, chunk| if chunk < 50_000 { Some(Err(FetchError::Absent)) } else { GOOD });
    assert!(bench.asked_of(0) + bench.asked_of(1) < 50);
}

#[test]
fn a_chunk_that_nobody_has_fails_the_sync_without_spinning_and_the_rest_is_kept() {
    let mut bench = Bench::fetching(0..20, &[FAST; 2], Vec::new());
    assert!(bench.run(|_, chunk| if chunk == 3 { LIE } else { GOOD }).is_some());
    assert_eq!(bench.calls.lock().handed_on.len(), 19);
    assert_eq!(bench.asked_of(0) + bench.asked_of(1), 19 + 12);
}

#[test]
fn many_chunks_that_nobody_has_do_not_keep_later_ones_from_being_mended() {
    let mut bench = Bench::fetching(0..20, &[FAST], Vec::new());
    assert!(bench.run(|_, chunk| if chunk < 18 { LIE } else { GOOD }).is_some());
    assert_eq!(bench.calls.lock().handed_on, [18, 19]);
}

#[test]
fn ranges_that_wait_their_turn_on_a_slow_link_are_not_given_up() {
    let (mut bench, mut steps) = (Bench::fetching(0..8, &[FAST], Vec::new()), 0);
    while bench.calls.lock().finished.is_none() {
        steps += 1;
        bench.step(|_, chunk| GOOD.filter(|_| steps >= 20 * (chunk + 1)));
    }
    assert_eq!(bench.asked_of(0), 8);
}
