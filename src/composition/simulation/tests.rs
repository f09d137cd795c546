use std::collections::BTreeSet;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::checker::{RunHistory, SendOutcome, Violation};
use super::faults::FAULTS;
use super::journal::LogCounts;
use super::run::{Run, RunReport};
use crate::storage::SyncPolicy;

fn run(seed: u64) -> RunReport {
    let mut run = Run::new(seed, [3, 3, 5, 1][seed as usize % 4], SyncPolicy::Always);
    let mix = run.mix();
    run.go(&mix)
}

/// On all cores.
fn run_all(seeds: &[u64]) -> LogCounts {
    let (next, counts, failures) = (
        AtomicUsize::new(0),
        Mutex::new(LogCounts::from_iter(FAULTS.map(|(name, _)| (name, 0)))),
        Mutex::new(BTreeSet::new()),
    );
    let slowest = Mutex::new(None);
    std::thread::scope(|threads| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            threads.spawn(|| {
                while let Some(&seed) = seeds.get(next.fetch_add(1, Relaxed)) {
                    let RunReport { history, troubles, counts: own } = run(seed);
                    own.into_iter()
                        .for_each(|(what, count)| *counts.lock().entry(what).or_default() += count);
                    let findings = history.check();
                    if !findings.is_empty() || !troubles.is_empty() {
                        println!("seed {seed}: {findings:?} {troubles:?}");
                        failures.lock().insert(seed);
                    }
                    let mut slowest = slowest.lock();
                    *slowest = history.recovery_ms.max(*slowest);
                }
            });
        }
    });
    println!("{:#?}\nslowest recovery: {:?} ms", counts.lock(), slowest.lock().unwrap_or_default());
    assert!(
        failures.lock().is_empty(),
        "see one with SEEDS=N SIMULATION_LOG=1: {:?}",
        failures.lock()
    );
    counts.into_inner()
}

/// Each has found a fault.
const FOUND: [u64; 7] = [
    1,    // A clock that leapt ahead expired events.
    9,    // A leader that had been frozen took a late answer for a new lease, and delivered.
    10,   // An empty node would not start on a damaged, empty log.
    14,   // Nodes that abstained waited for a voter whose disk was gone.
    651,  // A clock that was far ahead at a start expired events.
    872,  // A member with no copy of its identity advised to recover the whole cluster.
    1726, // A node that was welcomed by one with no log yet took itself to be alone.
];

/// `SEEDS` is a number, or a range such as `0..2000`.
#[test]
fn seeds() {
    let Ok(seeds) = std::env::var("SEEDS") else {
        return drop(run_all(&FOUND));
    };
    let seeds = Vec::from_iter(match seeds.split_once("..") {
        Some((from, to)) => from.parse().unwrap()..to.parse().unwrap(),
        None => seeds.parse().map(|it: u64| it..it + 1).unwrap(),
    });
    let counts = run_all(&seeds);
    assert!(seeds.len() < 200 || counts.values().all(|it| *it > 0), "something never happened");
}

#[test]
#[cfg(tokio_unstable)]
fn a_seed_gives_the_same_run_again() {
    let (one, other) = (run(1), run(1));
    assert!(one.history == other.history && one.counts == other.counts);
}

#[test]
fn with_no_syncs_a_power_loss_is_seen_to_lose_events() {
    let power =
        Vec::from_iter(FAULTS.into_iter().filter(|(name, _)| *name == "power loss on all nodes"));
    let loses = |seed, sync| {
        Run::new(seed, 1, sync).go(&power).history.check().contains_key(&Violation::Lost)
    };
    let seed = (0..20).find(|seed| loses(*seed, SyncPolicy::Os)).unwrap();
    assert!(!loses(seed, SyncPolicy::Always));
}

#[test]
fn each_kind_of_doctored_history_is_caught() {
    let sound = Run::new(0, 3, SyncPolicy::Always).go(&[("nothing", |_, _| false)]).history;
    let caught = |doctor: &dyn Fn(&mut RunHistory)| {
        let mut history = sound.clone();
        doctor(&mut history);
        Vec::from_iter(history.check().into_keys())
    };
    assert_eq!(caught(&|_| {}), []);
    let twice = |history: &mut RunHistory| {
        for copy in history.copies.iter_mut().filter_map(|it| it.get_mut("kept")) {
            copy.events.push(super::checker::StoredEvent {
                offset: copy.events.len() as u64,
                ..copy.events[3].clone()
            });
        }
    };
    assert_eq!(caught(&twice), [Violation::Duplicate, Violation::Undelivered]);
    let strict = |history: &RunHistory, offset| {
        history
            .arrivals
            .iter()
            .position(|it| it.subscription == "strict" && it.event.offset == offset)
            .unwrap()
    };
    assert_eq!(
        caught(&|it| it.arrivals.swap(strict(&sound, 4), strict(&sound, 5))),
        [Violation::Reordered]
    );
    let repeat = |it: &mut RunHistory| {
        it.arrivals.push(super::checker::Arrival {
            since: u64::MAX,
            ..sound.arrivals[strict(&sound, 4)].clone()
        })
    };
    assert_eq!(caught(&repeat), [Violation::Reordered]);
    for is_strong in [true, false] {
        assert_eq!(
            caught(
                &|it| it.reads.iter_mut().rfind(|it| it.is_strong == is_strong).unwrap().next = 1
            ),
            [Violation::StaleRead]
        );
    }
    assert_eq!(
        caught(&|it| it.sends.last_mut().unwrap().outcome = SendOutcome::Refused),
        [Violation::MadeUp]
    );
    assert_eq!(
        caught(&|it| _ = it.copies[1].get_mut("kept").unwrap().events.pop()),
        [Violation::Lost, Violation::Disagreement]
    );
    assert_eq!(
        caught(&|it| it.arrivals.retain(|it| it.subscription != "strict")),
        [Violation::Undelivered]
    );
    assert_eq!(caught(&|it| it.recovery_ms = Some(60_000)), [Violation::NoRecovery]);
}
