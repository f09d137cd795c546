//! Runs the simulation for a set of seeds, and fails if any run breaks a guarantee. The other tests
//! show that the simulation is repeatable, and that the checker detects each kind of violation.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::checker::{RunHistory, SendOutcome, Violation};
use super::faults::FAULTS;
use super::journal::LogCounts;
use super::run::{Run, RunReport};
use super::timers::{CallOutcome, TimerHistory};
use super::workers::Hold;
use crate::storage::SyncPolicy;

/// Runs one seed, which also selects a cluster of one, three or five nodes.
fn run(seed: u64) -> RunReport {
    let mut run = Run::new(seed, [3, 3, 5, 1][seed as usize % 4], SyncPolicy::Always);
    let mix = run.pick_faults();
    run.execute(&mix)
}

/// Runs the seeds on all cores, and panics if any fails. Returns how often each fault and each of
/// its effects occurred.
fn run_all(seeds: &[u64]) -> LogCounts {
    let next = AtomicUsize::new(0);
    let counts = Mutex::new(LogCounts::from_iter(FAULTS.map(|(name, _)| (name, 0))));
    let failures = Mutex::new(BTreeSet::new());
    let slowest = Mutex::new(None);
    std::thread::scope(|threads| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            threads.spawn(|| {
                while let Some(&seed) = seeds.get(next.fetch_add(1, Relaxed)) {
                    let RunReport {
                        history,
                        timers,
                        answers,
                        machines,
                        workers,
                        unexplained_failures: mut troubles,
                        counts: run_counts,
                    } = run(seed);
                    run_counts
                        .into_iter()
                        .for_each(|(what, count)| *counts.lock().entry(what).or_default() += count);
                    troubles.extend(
                        timers
                            .check()
                            .into_iter()
                            .chain(workers.check())
                            .chain(machines.check())
                            .chain(answers.check())
                            .map(|it| format!("{it:?}")),
                    );
                    let violations = history.check();
                    if !violations.is_empty() || !troubles.is_empty() {
                        println!("seed {seed}: {violations:?} {troubles:?}");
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

/// Seeds that have each found a bug, which the comment describes.
const REGRESSION_SEEDS: [u64; 8] = [
    1,    // A clock that jumped ahead made events expire.
    9,    // A leader that had been paused mistook a late answer for a new lease, and delivered.
    10,   // An empty node would not start on a damaged, empty log.
    14,   // Abstaining nodes waited for a voter whose disk was gone.
    164,  // A lease outlasted a clock that was far ahead. An append skipped purged entries.
    651,  // A clock that was far ahead at a start made events expire.
    872,  // A member that had lost its identity told the operator to recover the whole cluster.
    1726, // A node that was admitted by a node with no log yet assumed that it was alone.
];

/// Runs the seeds in the variable `SEEDS`, which is a number or a range such as `0..2000`. Without
/// the variable, runs `REGRESSION_SEEDS`.
#[test]
fn seeds() {
    let Ok(seeds) = std::env::var("SEEDS") else {
        return drop(run_all(&REGRESSION_SEEDS));
    };
    let seeds = Vec::from_iter(match seeds.split_once("..") {
        Some((from, to)) => from.parse().unwrap()..to.parse().unwrap(),
        None => seeds.parse().map(|it: u64| it..it + 1).unwrap(),
    });
    let counts = run_all(&seeds);
    assert!(
        seeds.len() < 200 || counts.values().all(|it| *it > 0),
        "some fault or effect never occurred"
    );
}

#[test]
#[cfg(tokio_unstable)]
fn a_seed_gives_the_same_run_again() {
    let first = run(1);
    let second = run(1);
    assert!(first.history == second.history && first.counts == second.counts);
}

#[test]
fn a_power_loss_loses_events_only_without_syncs() {
    let power_loss =
        Vec::from_iter(FAULTS.into_iter().filter(|(name, _)| *name == "power loss on all nodes"));
    let loses_events = |seed, sync| {
        Run::new(seed, 1, sync).execute(&power_loss).history.check().contains_key(&Violation::Lost)
    };
    let seed = (0..20).find(|seed| loses_events(*seed, SyncPolicy::Os)).unwrap();
    assert!(!loses_events(seed, SyncPolicy::Always));
}

#[test]
fn a_bug_in_the_recovery_of_the_tables_is_caught() {
    let power_loss =
        Vec::from_iter(FAULTS.into_iter().filter(|(name, _)| name.starts_with("power loss")));
    let violations = |seed, has_bug| {
        crate::storage::FORGETS_NEWEST_RUN.set(has_bug);
        Run::new(seed, 3, SyncPolicy::Always).execute(&power_loss).history.check()
    };
    let seed = (0..20)
        .find(|seed| violations(*seed, true).contains_key(&Violation::Disagreement))
        .unwrap();
    assert_eq!(violations(seed, false), Default::default());
}

#[test]
fn the_checker_detects_each_kind_of_violation() {
    let valid_history =
        Run::new(0, 3, SyncPolicy::Always).execute(&[("nothing", |_, _| false)]).history;
    let violations_after = |tamper: &dyn Fn(&mut RunHistory)| {
        let mut history = valid_history.clone();
        tamper(&mut history);
        Vec::from_iter(history.check().into_keys())
    };
    assert_eq!(violations_after(&|_| {}), []);
    let store_an_event_twice = |history: &mut RunHistory| {
        for copy in history.copies.iter_mut().filter_map(|it| it.get_mut("kept")) {
            copy.events.push(super::checker::StoredEvent {
                offset: copy.events.len() as u64,
                ..copy.events[3].clone()
            });
        }
    };
    assert_eq!(
        violations_after(&store_an_event_twice),
        [Violation::Duplicate, Violation::Undelivered]
    );
    let strict_arrival = |history: &RunHistory, offset| {
        history
            .arrivals
            .iter()
            .position(|it| it.subscription == "strict" && it.event.offset == offset)
            .unwrap()
    };
    assert_eq!(
        violations_after(&|it| it
            .arrivals
            .swap(strict_arrival(&valid_history, 4), strict_arrival(&valid_history, 5))),
        [Violation::Reordered]
    );
    let redeliver_late = |it: &mut RunHistory| {
        it.arrivals.push(super::checker::Arrival {
            earliest_sent: u64::MAX,
            ..valid_history.arrivals[strict_arrival(&valid_history, 4)].clone()
        })
    };
    assert_eq!(violations_after(&redeliver_late), [Violation::Reordered]);
    for is_strong in [true, false] {
        assert_eq!(
            violations_after(&|it| it
                .reads
                .iter_mut()
                .rfind(|it| it.is_strong == is_strong)
                .unwrap()
                .next = 1),
            [Violation::StaleRead]
        );
    }
    assert_eq!(
        violations_after(&|it| it.sends.last_mut().unwrap().outcome = SendOutcome::Refused),
        [Violation::Fabricated]
    );
    assert_eq!(
        violations_after(&|it| _ = it.copies[1].get_mut("kept").unwrap().events.pop()),
        [Violation::Lost, Violation::Disagreement]
    );
    assert_eq!(
        violations_after(&|it| it.arrivals.retain(|it| it.subscription != "strict")),
        [Violation::Undelivered]
    );
    assert_eq!(violations_after(&|it| it.recovery_ms = Some(60_000)), [Violation::NoRecovery]);
}

#[test]
fn the_checker_of_timers_detects_each_kind_of_breach() {
    let valid = Run::new(0, 1, SyncPolicy::Always).execute(&[("nothing", |_, _| false)]).timers;
    let breaches_after = |tamper: &dyn Fn(&mut TimerHistory)| {
        let mut history = valid.clone();
        tamper(&mut history);
        Vec::from_iter(history.check().into_keys())
    };
    assert!(breaches_after(&|_| {}).is_empty());
    let unnamed =
        valid.arrived.iter().position(|it| valid.calls[it.0.unwrap()].target.is_none()).unwrap();
    assert_eq!(breaches_after(&|it| it.arrived[unnamed].2.0 -= 100), ["early timer"]);
    assert_eq!(breaches_after(&|it| _ = it.arrived.remove(unnamed)), ["lost timer"]);
    assert_eq!(breaches_after(&|it| it.arrived.push(it.arrived[0])), ["doubled timer"]);
    let fire_all = |history: &mut TimerHistory| {
        let set = |(number, it): (usize, &super::timers::TimerCall)| match it.outcome {
            CallOutcome::Set(id, due) => Some((Some(number), id, due)),
            _ => None,
        };
        history.arrived = history.calls.iter().enumerate().filter_map(set).collect();
    };
    assert_eq!(breaches_after(&fire_all), ["cancelled timer"]);
    assert_eq!(breaches_after(&|it| _ = it.runs.remove(3)), ["lost run"]);
    assert_eq!(breaches_after(&|it| it.runs.insert(3, it.runs[3])), ["doubled run"]);
}

#[test]
fn the_checker_of_workers_detects_each_kind_of_breach() {
    let valid = Run::new(0, 1, SyncPolicy::Always).execute(&[("nothing", |_, _| false)]).workers;
    let breaches_after = |tamper: &dyn Fn(&mut Vec<Hold>)| {
        let mut history = valid.clone();
        tamper(&mut history.holds);
        Vec::from_iter(history.check().into_keys())
    };
    assert!(breaches_after(&|_| {}).is_empty());
    let is_plain = |it: &Hold| it.has_sent_ack && it.settled.is_some() && !it.ticks.is_empty();
    let at = valid.holds.iter().position(is_plain).unwrap();
    let hold = Hold { attempt: 99, settled: None, ..valid.holds[at].clone() };
    assert_eq!(breaches_after(&|it| it.insert(at + 1, hold.clone())), ["event held twice"]);
    assert_eq!(
        breaches_after(&|it| it.insert(at + 1, Hold { offset: 9999, ..hold.clone() })),
        ["key held twice"]
    );
    let later = Hold { asked: u64::MAX, got: u64::MAX, ticks: u64::MAX..u64::MAX, ..hold.clone() };
    assert_eq!(breaches_after(&|it| it.push(later.clone())), ["acknowledged event returned"]);
    assert_eq!(
        breaches_after(&|it| it.retain(|it| it.offset != hold.offset)),
        ["event neither acknowledged nor dead"]
    );
}

#[test]
fn the_checker_of_machines_detects_a_double_commit_and_a_lost_one() {
    let valid = Run::new(0, 1, SyncPolicy::Always).execute(&[("nothing", |_, _| false)]).machines;
    let breaches_after = |tamper: &dyn Fn(&mut super::machines::MachineHistory)| {
        let mut history = valid.clone();
        tamper(&mut history);
        Vec::from_iter(history.check().into_keys())
    };
    assert!(breaches_after(&|_| {}).is_empty());
    let (offset, key, credit) =
        valid.inputs.iter().find(|it| it.2.debit.is_some()).unwrap().clone();
    let commit_twice = |history: &mut super::machines::MachineHistory| {
        history.inputs.push((u64::MAX, key.clone(), credit.clone()));
        let account = history.accounts.get_mut(&key).unwrap();
        account.applied.push(u64::MAX);
        account.balance += 1;
    };
    assert_eq!(breaches_after(&commit_twice), ["changed total", "double commit"]);
    assert_eq!(breaches_after(&|it| it.inputs.retain(|it| it.0 != offset)), ["lost step"]);
    assert_eq!(
        breaches_after(&|it| it.accounts.get_mut(&key).unwrap().applied.reverse()),
        ["steps out of order"]
    );
}

#[test]
fn the_checker_of_answers_detects_each_kind_of_breach() {
    let valid = Run::new(0, 1, SyncPolicy::Always).execute(&[("nothing", |_, _| false)]).answers;
    let breaches_after = |tamper: &dyn Fn(&mut super::answers::AnswerHistory)| {
        let mut history = valid.clone();
        tamper(&mut history);
        Vec::from_iter(history.check().into_keys())
    };
    assert!(breaches_after(&|_| {}).is_empty());
    let at = valid.replies.iter().position(|(id, _)| valid.requests[id].is_some()).unwrap();
    let id = valid.replies[at].0;
    assert_eq!(breaches_after(&|it| it.replies.push(valid.replies[at].clone())), ["doubled reply"]);
    assert_eq!(breaches_after(&|it| _ = it.replies.remove(at)), ["lost reply"]);
    assert_eq!(breaches_after(&|it| it.replies[at].1 = Some(Vec::new())), ["wrong reply"]);
    assert_eq!(breaches_after(&|it| _ = it.erasures.insert(id, true)), ["erased event returned"]);
    assert_eq!(breaches_after(&|it| _ = it.requests.insert(id, None)), ["event erased unasked"]);
}
