//! Tests how actors start and stop: readiness, deadlines, and the release of their resources. It
//! also tests timers and the wall clock. The actors are probes, which run the closures sent to them
//! and log their starts and stops.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nightdesk_actors::{Reply, StartError, System};
use nightdesk_states::prelude::*;

use crate::probe::*;

const SECOND: Duration = Duration::from_secs(1);

/// A System for tests with paused time. Its workers run inline, because tokio would advance the
/// paused clock without waiting for worker threads.
fn simulated() -> System {
    System::builder().inline_workers().build()
}

#[tokio::test(start_paused = true)]
async fn a_start_waits_until_the_machine_is_ready() {
    let system = simulated();
    let log = Log::default();
    start(system.actor(), "slow", &log).await;
    assert_eq!(system.clock().now(), SECOND * 5);
    assert_eq!(system.status()[0].state, ["Running", "Idle"]);

    let late = system.actor().start_deadline(SECOND).start(Probe::builder("slow", &log)).await;
    assert_eq!(late.unwrap_err(), StartError::TimedOut("probe", SECOND));
    assert_eq!(system.stopped().await.unwrap_err().to_string(), "probe was not ready within 1s");
    let after = system.actor().start(Probe::builder("after", &log)).await;
    assert_eq!(after.unwrap_err(), StartError::Stopped("probe"));
    assert_eq!(*log.lock(), ["slow starts", "slow starts", "slow stops", "slow stops"]);
}

#[tokio::test(start_paused = true)]
async fn an_actor_that_ignores_stop_is_abandoned_at_its_deadline() {
    let system = simulated();
    let log = Log::default();
    start(system.actor(), "first", &log).await;
    start(system.actor().stop_deadline(SECOND * 3), "stubborn", &log)
        .await
        .tell(run(|_| goto(Stubborn)));
    start(system.actor(), "last", &log).await;
    let failure = system.stop().await.unwrap_err();
    assert_eq!((failure.panic, failure.abandoned), (None, vec!["probe"]));
    assert_eq!(system.clock().now(), SECOND * 3);
    assert_eq!(log.lock()[3..], ["last stops", "first stops"]);
}

#[tokio::test]
async fn an_actor_whose_worker_hangs_is_abandoned_at_its_deadline() {
    let system = System::new();
    let log = Log::default();
    start(system.actor(), "first", &log).await;
    let stuck = start(system.actor().stop_deadline(SECOND / 20), "stuck", &log).await;
    let (_keeps_it_waiting, never) = std::sync::mpsc::channel::<()>();
    let hang = |begun: Reply<()>| {
        with_probe(|probe| probe.workers.run(move |_| _ = (begun.send(()), never.recv())))
    };
    stuck.ask(hang, TIMEOUT).await.unwrap();
    assert_eq!(system.stop().await.unwrap_err().abandoned, ["probe"]);
    assert_eq!(log.lock().last().unwrap(), "first stops");
}

#[tokio::test]
async fn whatever_an_actor_started_is_gone_when_the_stop_returns() {
    let system = System::new();
    let held = Arc::new(());
    let [by_task, by_worker, by_child] = [(); 3].map(|()| held.clone());
    let probe = start(system.actor(), "it", &Log::default()).await;
    probe.tell(with_probe(|probe| {
        probe
            .scope
            .spawn("endless", async move { _ = (&by_task, std::future::pending::<()>().await) });
        probe.scope.workers("holder", [by_worker]);
        let child = probe.scope.child(Probe::builder("child", &probe.log), with_probe(|_| {}));
        child.tell(with_probe(|child| _ = child.scope.workers("holder", [by_child])));
    }));
    assert_eq!(system.stop().await, Ok(()));
    assert_eq!(Arc::strong_count(&held), 1);
}

#[tokio::test]
async fn a_parent_is_notified_when_its_child_ends() {
    let system = System::new();
    let log = Log::default();
    start(system.actor(), "parent", &log).await.tell(with_probe(|probe| {
        let ended = with_probe(|probe| probe.note("hears"));
        probe.scope.child(Probe::builder("child", &probe.log), ended).stop();
    }));
    wait_until(async || log.lock().len() == 4).await;
    assert_eq!(*log.lock(), ["parent starts", "child starts", "child stops", "parent hears"]);
}

#[tokio::test(start_paused = true)]
async fn timers_fire_on_time_when_rescheduled_earlier_or_later() {
    let system = simulated();
    let log = Log::default();
    let probe = start(system.actor(), "it", &log).await;
    for (name, seconds) in [("a", 9), ("b", 2), ("c", 3), ("c", 1), ("b", 4)] {
        probe.tell(run(move |cx| {
            cx.start_timer(name, SECOND * seconds);
            Handled
        }));
    }
    tokio::time::sleep(SECOND * 10).await;
    assert_eq!(log.lock()[1..], ["it c at 1s", "it b at 4s", "it a at 9s"]);
}

#[tokio::test]
async fn states_read_the_wall_clock_that_the_system_was_given() {
    let system = System::builder().wall_clock(|| SystemTime::UNIX_EPOCH + SECOND).build();
    let probe = start(system.actor(), "it", &Log::default()).await;
    let wall = |reply: Reply<SystemTime>| {
        run(|cx| {
            reply.send(cx.wall());
            Handled
        })
    };
    assert_eq!(probe.ask(wall, TIMEOUT).await, Ok(SystemTime::UNIX_EPOCH + SECOND));
}
