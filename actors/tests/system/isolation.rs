//! Tests panic policies that apply to one task or one child, under an actor whose own policy is
//! `Stop`. The actors are probes, which run the closures sent to them. A probe's `Count` answer
//! shows whether it has restarted, because a restart resets the count.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nightdesk_actors::{Address, AskError, Policy, Reply, Scope, System};
use nightdesk_states::Clock;
use nightdesk_states::prelude::*;

use crate::probe::*;

async fn scope_of(actor: &Address<Probe>) -> Scope<Probe> {
    let ask = |reply: Reply<_>| with_probe(|probe| reply.send(probe.scope.clone()));
    actor.ask(ask, TIMEOUT).await.expect("the probe answers")
}

/// Starts a parent actor and raises its count to 1. The returned scope is the parent's, with
/// `policy` applied.
async fn start_parent(policy: Policy) -> (System, Address<Probe>, Scope<Probe>, Log) {
    let system = System::new();
    let log = Log::default();
    let actor = start(system.actor(), "parent", &log).await;
    assert_eq!(actor.ask(Command::Count, TIMEOUT).await, Ok(1));
    let scope = scope_of(&actor).await.with_policy(policy);
    (system, actor, scope, log)
}

#[tokio::test]
async fn isolated_work_ends_alone_and_is_counted() {
    let (system, actor, scope, log) = start_parent(Policy::Isolate).await;
    scope.spawn("task", async { panic!("boom") });
    assert_eq!(scope.workers("job", [()]).call(|()| panic!("boom")).await, None::<()>);
    let mut attended = scope.attend(Probe::builder("attended", &log)(&scope));
    attended.dispatch(Message(run(|_| panic!("boom"))));
    assert!(attended.has_ended());
    let panic = scope.catch("request", async { panic!("boom") }).await.unwrap_err();
    assert_eq!((&*panic.during, &*panic.cause), ("request", "boom"));
    assert_eq!(scope.catch("request", async { 7 }).await, Ok(7));

    wait_until(async || system.status()[0].panics == 4).await;
    assert_eq!(actor.ask(Command::Count, TIMEOUT).await, Ok(2));
    assert_eq!(system.stop().await, Ok(()));
}

#[tokio::test]
async fn the_actors_policy_still_applies_to_a_caught_panic() {
    let (system, actor, ..) = start_parent(Policy::Isolate).await;
    let _: Result<(), _> = scope_of(&actor).await.catch("request", async { panic!("boom") }).await;
    assert_eq!(system.stopped().await.unwrap_err().panic.unwrap().during, "request");
}

#[tokio::test]
async fn the_parent_of_an_isolated_child_is_told_what_ended_it() {
    type Ending = fn(&Address<Probe>);
    let endings: [(Ending, _); 3] = [
        (|it| _ = it.tell(run(|_| panic!("in a state"))), Some("in a state")),
        (
            |it| {
                _ = it.tell(with_probe(|it| it.scope.spawn("task", async { panic!("in a task") })))
            },
            Some("in a task"),
        ),
        (Address::stop, None),
    ];
    for (end, cause) in endings {
        let (system, actor, scope, log) = start_parent(Policy::Isolate).await;
        let (reply, ended) = Reply::channel();
        let child = scope
            .supervise(Probe::builder("child", &log), |panic| with_probe(|_| reply.send(panic)));
        end(&child);
        assert_eq!(ended.await.unwrap().map(|it| it.cause).as_deref(), cause);
        assert_eq!(child.ask(Command::Count, TIMEOUT).await, Err(AskError::Stopped));
        assert_eq!(actor.ask(Command::Count, TIMEOUT).await, Ok(2));
        assert_eq!(system.status()[0].panics, u64::from(cause.is_some()));
        assert_eq!(system.stop().await, Ok(()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_child_restarts_without_its_parent_until_it_passes_its_limit() {
    let restart = Policy::Restart { limit: 1, within: TIMEOUT, backoff: Duration::from_secs(1) };
    let system = System::builder().inline_workers().build();
    let log = Log::default();
    let actor = start(system.actor(), "parent", &Log::default()).await;
    let scope = scope_of(&actor).await.with_policy(restart);
    let child = scope.child(Probe::builder("child", &log), with_probe(|_| {}));
    for it in [&actor, &child] {
        assert_eq!(it.ask(Command::Count, TIMEOUT).await, Ok(1));
    }
    child.tell(run(|_| panic!("first")));
    assert_eq!(child.ask(Command::Count, TIMEOUT).await, Ok(1));
    assert_eq!(actor.ask(Command::Count, TIMEOUT).await, Ok(2));
    child.tell(run(|_| panic!("second")));
    assert_eq!(system.stopped().await.unwrap_err().panic.unwrap().cause, "second");
}

#[tokio::test]
async fn actors_of_one_system_can_run_on_different_clocks() {
    struct Epoch(Arc<dyn Clock>);
    impl Clock for Epoch {
        fn now(&self) -> Duration {
            self.0.now()
        }
        fn wall(&self) -> SystemTime {
            SystemTime::UNIX_EPOCH
        }
    }
    let system = System::new();
    let log = Log::default();
    let other = system.with_clock(Arc::new(Epoch(system.clock())));
    for (handle, is_epoch) in [(&system, false), (&other, true)] {
        let scope = scope_of(&start(handle.actor(), "probe", &log).await).await;
        assert_eq!(scope.clock().wall() == SystemTime::UNIX_EPOCH, is_epoch);
    }
    assert_eq!(system.status().len(), 2);
}
