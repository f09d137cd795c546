//! Tests the panic policies against each source of a panic: a state, a task, a worker, a child and
//! an attended machine. The actors are probes, which run the closures sent to them. A probe's
//! `Count` answer shows whether it has restarted, because a restart resets the count.

use std::time::Duration;

use nightdesk_actors::{Address, AskError, Policy, Reply, StartError, System};
use nightdesk_states::prelude::*;

use crate::probe::*;

/// A function that makes a probe panic, and the `path` and `during` that the report must have.
type PanicSource = (fn(&Address<Probe>), &'static str, &'static str);

const PANIC_SOURCES: [PanicSource; 8] = [
    (
        |it| {
            it.tell(with_probe(|probe| {
                let mut attended =
                    probe.scope.attend(Probe::builder("attended", &Log::default())(&probe.scope));
                attended.dispatch(Message(run(|_| panic!("boom"))));
                assert!(attended.has_ended());
            }));
        },
        "Running/Idle",
        "Run",
    ),
    (|it| _ = it.tell(run(|_| goto(BadEntry))), "Running/BadEntry", "Run"),
    (|it| _ = it.tell(run(|_| panic!("boom"))), "Running/Idle", "Run"),
    (|it| _ = it.tell(run(|_| Panic("boom".into()))), "Running/Idle", "Run"),
    (
        |it| _ = it.tell(run(|_| goto(BadExit))) && it.tell(run(|_| goto(Idle))),
        "Running/BadExit",
        "Run",
    ),
    (
        |it| _ = it.tell(with_probe(|probe| probe.scope.spawn("task", async { panic!("boom") }))),
        "Running/Idle",
        "task",
    ),
    (
        |it| _ = it.tell(with_probe(|probe| probe.workers.run(|_| panic!("boom")))),
        "Running/Idle",
        "worker",
    ),
    (
        |it| {
            it.tell(with_probe(|probe| {
                let build = Probe::builder("child", &Log::default());
                probe.scope.child(build, with_probe(|_| {})).tell(run(|_| panic!("boom")));
            }));
        },
        "Running/Idle",
        "Run",
    ),
];

/// Starts the actors "first", "middle" and "last" under `policy`. Returns the System, the middle
/// actor with its count at 1, and the cleared log.
async fn start_three_actors(policy: Policy) -> (System, Address<Probe>, Log) {
    let system = System::builder().policy(policy).build();
    let log = Log::default();
    start(system.actor(), "first", &log).await;
    let middle = start(system.actor(), "middle", &log).await;
    start(system.actor(), "last", &log).await;
    assert_eq!(middle.ask(Command::Count, TIMEOUT).await, Ok(1));
    log.lock().clear();
    (system, middle, log)
}

#[tokio::test]
async fn stop_ends_the_others_in_reverse_and_returns_the_panic() {
    for (cause_panic, path, during) in PANIC_SOURCES {
        let (system, middle, log) = start_three_actors(Policy::Stop).await;
        cause_panic(&middle);
        let failure = system.stopped().await.unwrap_err();
        assert_eq!(failure.to_string(), format!("probe panicked in {path} during {during}: boom"));
        assert_eq!(*log.lock(), ["last stops", "first stops"]);
        assert_eq!(middle.ask(Command::Count, TIMEOUT).await, Err(AskError::Stopped));
    }
}

/// Holds up a panic's unwinding until the System stops, so that another panic is reported first.
struct SlowUnwinding(System);

impl Drop for SlowUnwinding {
    fn drop(&mut self) {
        let deadline = std::time::Instant::now() + TIMEOUT;
        while !self.0.is_stopping() && std::time::Instant::now() < deadline {
            std::thread::yield_now();
        }
    }
}

#[tokio::test]
async fn the_failure_is_the_panic_that_dropped_a_reply_and_not_that_of_its_asker() {
    for asks_itself in [false, true] {
        let (system, middle, log) = start_three_actors(Policy::Stop).await;
        let asker = match asks_itself {
            true => middle.clone(),
            false => start(system.actor(), "asker", &log).await,
        };
        let (reply, answer) = Reply::<()>::channel();
        asker.tell(with_probe(|probe| {
            probe.scope.spawn("task", async { answer.await.expect("consequence") });
        }));
        let slow = SlowUnwinding(system.clone());
        middle.tell(with_probe(|probe| {
            probe.workers.run(|_| {
                let _dropped_in_order = (reply, slow);
                panic!("cause");
            });
        }));
        assert_eq!(system.stopped().await.unwrap_err().panic.unwrap().cause, "cause");
    }
}

#[tokio::test]
async fn a_panic_that_was_caught_does_not_make_a_later_one_the_failure() {
    let (system, middle, log) = start_three_actors(Policy::Stop).await;
    let other = start(system.actor(), "other", &log).await;
    let (running, is_running) = Reply::channel();
    let slow = SlowUnwinding(system.clone());
    middle.tell(with_probe(|probe| {
        probe.workers.run(|_| {
            let caught = std::panic::catch_unwind(|| {
                let _reply = Reply::<()>::channel();
                panic!("caught");
            });
            drop(caught);
        });
        probe.workers.run(|_| {
            running.send(());
            drop(slow);
            panic!("second");
        });
    }));
    is_running.await.unwrap();
    other.tell(run(|_| panic!("first")));
    assert_eq!(system.stopped().await.unwrap_err().panic.unwrap().cause, "first");
}

#[tokio::test]
async fn keep_going_keeps_the_data_and_the_workers() {
    for (cause_panic, ..) in PANIC_SOURCES {
        let (system, middle, log) = start_three_actors(Policy::KeepGoing).await;
        cause_panic(&middle);
        wait_until(async || system.status()[1].panics == 1).await;
        assert_eq!(middle.ask(Command::Count, TIMEOUT).await, Ok(2));
        let on_worker = |reply: nightdesk_actors::Reply<()>| {
            with_probe(|probe| probe.workers.run(|_| reply.send(())))
        };
        assert_eq!(middle.ask(on_worker, TIMEOUT).await, Ok(()));
        assert_eq!(system.stop().await, Ok(()));
        assert_eq!(*log.lock(), ["last stops", "middle stops", "first stops"]);
    }
}

#[tokio::test]
async fn restart_rebuilds_the_subsystem_behind_the_same_address_up_to_the_limit() {
    for (cause_panic, path, _) in PANIC_SOURCES {
        let backoff = Duration::from_millis(1);
        let (system, middle, log) =
            start_three_actors(Policy::Restart { limit: 2, within: TIMEOUT, backoff }).await;
        for panics in 1..=2 {
            cause_panic(&middle);
            wait_until(async || system.status()[1].panics == panics).await;
            assert_eq!(middle.ask(Command::Count, TIMEOUT).await, Ok(1));
        }
        cause_panic(&middle);
        assert_eq!(system.stopped().await.unwrap_err().panic.unwrap().path.join("/"), path);
        assert_eq!(*log.lock(), ["middle starts", "middle starts", "last stops", "first stops"]);
    }
}

#[tokio::test(start_paused = true)]
async fn messages_wait_for_the_restart_backoff_but_a_stop_does_not() {
    let backoff = Duration::from_secs(20);
    let policy = Policy::Restart { limit: 9, within: Duration::MAX, backoff };
    let system = System::builder().policy(policy).inline_workers().build();
    let probe = start(system.actor(), "it", &Log::default()).await;
    probe.tell(run(|_| panic!("boom")));
    assert_eq!(probe.ask(Command::Count, TIMEOUT).await, Ok(1));
    assert_eq!(system.clock().now(), backoff);

    probe.tell(run(|_| panic!("boom")));
    wait_until(async || system.status()[0].panics == 2).await;
    assert_eq!(system.stop().await, Ok(()));
    assert_eq!(system.clock().now().as_secs(), 20);
}

#[tokio::test]
async fn an_actor_may_have_its_own_policy_and_systems_are_independent() {
    let (other, bystander, _) = start_three_actors(Policy::Stop).await;
    let system = System::builder().policy(Policy::KeepGoing).build();
    let vital = start(system.actor().policy(Policy::Stop), "vital", &Log::default()).await;
    vital.tell(with_probe(|probe| probe.scope.fail("sync", "the disk is gone")));
    assert_eq!(system.stopped().await.unwrap_err().panic.unwrap().cause, "the disk is gone");
    assert_eq!(bystander.ask(Command::Count, TIMEOUT).await, Ok(2));
    assert_eq!(other.stop().await, Ok(()));
}

#[tokio::test]
async fn no_job_runs_after_one_that_was_fatal() {
    let (system, middle, log) = start_three_actors(Policy::Stop).await;
    middle.tell(with_probe(|probe| {
        let log = probe.log.clone();
        probe.workers.run(|_| panic!("boom"));
        probe.workers.run(move |_| log.lock().push("the next job ran".into()));
    }));
    system.stopped().await.unwrap_err();
    assert_eq!(*log.lock(), ["last stops", "first stops"]);
}

#[tokio::test]
async fn a_subsystem_that_cannot_be_built_stops_the_start_under_any_policy() {
    let (system, _, log) = start_three_actors(Policy::KeepGoing).await;
    let error = system.actor::<Probe>().start(|_| panic!("no parts")).await.unwrap_err();
    assert!(matches!(&error, StartError::Panicked(panic) if panic.cause == "no parts"), "{error}");
    system.stopped().await.unwrap_err();
    assert_eq!(*log.lock(), ["last stops", "middle stops", "first stops"]);
}
