//! Tests how an actor's work and children end, and how others learn of an end or a failed start.

use std::time::Duration;

use nightdesk_actors::{Policy, Reply, Scope, StartError, System, TryStartError};
use nightdesk_states::statechart::*;

use crate::probe::*;

const SECOND: Duration = Duration::from_secs(1);
const RESTART: Policy = Policy::Restart { limit: 2, within: TIMEOUT, backoff: SECOND };

fn note(what: &'static str) -> Command {
    with_probe(move |probe| probe.note(what))
}

#[tokio::test]
async fn anyone_can_wait_for_an_actors_end_and_only_a_panicked_one_stays_in_the_status() {
    let (system, log) = (System::builder().policy(Policy::Isolate).build(), Log::default());
    let (done, broken) =
        (start(system.actor(), "a", &log).await, start(system.actor(), "b", &log).await);
    done.tell(run(|_| Stopped));
    broken.tell(run(|_| panic!("boom")));
    assert_eq!(done.ended().await, Ok(()));
    assert_eq!(broken.ended().await.unwrap_err().cause, "boom");
    assert_eq!(Vec::from_iter(system.status().iter().map(|it| it.panics)), [1]);
    system.stop().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_build_can_fail() {
    let system = System::new();
    let failed = system.actor::<Probe>().try_start(|_| Err("no port")).await;
    assert_eq!(failed.unwrap_err(), TryStartError::Build("no port"));
    let failure = system.stopped().await.unwrap_err();
    assert_eq!(failure.failed_start, Some(StartError::NotBuilt("probe", "no port".into())));
    assert_eq!(failure.to_string(), "probe could not be built: no port");

    let system = System::builder().inline_workers().build();
    let mut first = Some(Probe::builder("a", &Log::default()));
    let build = move |scope: &Scope<Probe>| first.take().map(|mut it| it(scope)).ok_or("port gone");
    system.actor().policy(RESTART).try_start(build).await.unwrap().tell(run(|_| panic!("boom")));
    assert_eq!(system.stopped().await.unwrap_err().panic.unwrap().cause, "port gone");
}

/// Logs the name of each task or job that fails.
#[derive(Debug)]
struct Waiting;

impl State<Probe> for Waiting {
    type Parent = Running;

    fn handle(&mut self, event: Event<Command>, cx: &mut Context<Probe>) -> Outcome<Probe> {
        let WorkFailed(panic) = event else { return Parent(event) };
        cx.subsystem.log.lock().push(panic.during);
        Handled
    }
}

#[tokio::test]
async fn a_state_learns_that_a_job_or_a_task_has_panicked() {
    let (system, log) = (System::builder().policy(Policy::KeepGoing).build(), Log::default());
    let probe = start(system.actor(), "a", &log).await;
    probe.tell(run(|_| goto(Waiting)));
    probe.tell(with_probe(|probe| probe.workers.run(|_| panic!("boom"))));
    wait_until(async || log.lock().len() == 2).await;
    probe.tell(with_probe(|probe| probe.scope.spawn("task", async { panic!("boom") })));
    wait_until(async || log.lock().len() == 3).await;
    assert_eq!(*log.lock(), ["a starts", "worker", "task"]);

    let (started, is_running) = Reply::channel();
    let (resume, paused) = std::sync::mpsc::channel::<()>();
    let workers = probe
        .ask(|reply| with_probe(|probe| reply.send(probe.workers.clone())), TIMEOUT)
        .await
        .unwrap();
    let token = CancelToken::new();
    workers.until(token.clone()).run(move |_| {
        started.send(());
        paused.recv().unwrap();
    });
    let skipped = workers.until(token.clone()).call(|_| ());
    is_running.await;
    token.cancel();
    drop(resume);
    assert_eq!(skipped.await, None);
    probe.ask(Command::Count, TIMEOUT).await.unwrap();
    assert_eq!((log.lock().len(), system.status()[0].panics), (3, 3), "a later state is not told");
}

#[tokio::test(start_paused = true)]
async fn a_restart_drops_the_old_results_and_keeps_other_messages() {
    let (system, log) = (System::builder().inline_workers().build(), Log::default());
    let probe = start(system.actor().policy(RESTART), "a", &log).await;
    let child = Probe::builder("child", &Log::default());
    probe.tell(with_probe(|probe| {
        let address = probe.scope.address().clone();

        let scope = probe.scope.clone();
        let workers = probe.workers.clone();
        let child = scope.child(child, note("child ended"));
        probe.scope.spawn_for("task", async move {
            let parent = address.clone();
            child.tell(with_probe(move |_| {
                parent.try_send(run(|_| panic!("boom"))).unwrap();
                parent.tell(note("from the child"));
                workers.run(move |_| _ = address.tell(note("from a job")));
            }));
            tokio::time::sleep(SECOND).await;
            note("late")
        });
    }));
    wait_until(async || system.status()[0].panics == 1).await;
    probe.tell(note("from outside"));
    probe.tell(with_probe(|probe| {
        let address = probe.scope.address().clone();
        probe.scope.spawn_for("task", async move {
            address.try_send(run(|_| panic!("boom"))).unwrap();
            note("from a task")
        });
    }));
    wait_until(async || system.status()[0].panics == 2).await;
    probe.ask(Command::Count, TIMEOUT).await.unwrap();
    assert_eq!(*log.lock(), ["a starts", "a starts", "a from outside", "a starts"]);
}

#[tokio::test(start_paused = true)]
async fn work_that_belongs_to_a_state_ends_with_it_and_its_result_is_never_seen() {
    let (system, log) = (System::builder().inline_workers().build(), Log::default());
    let probe = start(system.actor(), "a", &log).await;
    let token = CancelToken::new();
    let scope = probe
        .ask(|reply| with_probe(|probe| reply.send(probe.scope.clone())), TIMEOUT)
        .await
        .unwrap();
    let scope = scope.until(token.clone());
    let (held_by_task, dropped) = Reply::<()>::channel();
    scope.spawn("endless", async move {
        std::future::pending::<()>().await;
        drop(held_by_task);
    });
    let child = scope.child(Probe::builder("child", &Log::default()), note("child ended"));
    scope.spawn_for("early", async { note("in time") });
    wait_until(async || log.lock().len() == 2).await;
    probe.tell(with_probe(move |_| token.cancel()));
    scope.address().tell(note("queued before the state was left"));
    assert_eq!((dropped.await, child.ended().await), (None, Ok(())));
    system.stop().await.unwrap();
    assert_eq!(*log.lock(), ["a starts", "a in time", "a stops"]);
}

#[tokio::test(start_paused = true)]
async fn children_are_in_the_status_and_get_a_stop_if_that_was_asked_for() {
    let (system, log) = (System::builder().inline_workers().build(), Log::default());
    start(system.actor(), "first", &log).await;
    let parent = start(system.actor(), "parent", &log).await;
    parent.tell(with_probe(|probe| {
        let orderly = probe.scope.stopping_children_within(SECOND);
        orderly.child(Probe::builder("orderly", &probe.log), note("x"));
        orderly
            .child(Probe::builder("stubborn", &probe.log), note("x"))
            .tell(run(|_| goto(Stubborn)));
        probe.scope.child(Probe::builder("plain", &probe.log), note("x"));
    }));
    let leaves = || {
        Vec::from_iter(system.status()[1].children.iter().filter_map(|it| it.state.last().copied()))
    };
    wait_until(async || leaves() == ["Idle", "Stubborn", "Idle"]).await;
    assert!(system.top_level_status()[1].children.is_empty());
    log.lock().clear();
    assert_eq!(system.stop().await.unwrap_err().abandoned, ["probe"]);
    assert_eq!(*log.lock(), ["parent stops", "orderly stops", "first stops"]);
}

#[tokio::test(start_paused = true)]
async fn children_do_not_outlive_a_parent_that_misses_its_deadline() {
    let (system, log) = (System::builder().inline_workers().build(), Log::default());
    let parent = start(system.actor().stop_deadline(SECOND), "parent", &log).await;
    let spawn = |reply: Reply<_>| {
        with_probe(|probe| {
            let scope = probe.scope.stopping_children_within(TIMEOUT);
            reply.send(scope.child(Probe::builder("child", &probe.log), note("x")));
        })
    };
    let child = parent.ask(spawn, TIMEOUT).await.unwrap();
    child.tell(run(|_| goto(Stubborn)));
    system.stop().await.unwrap_err();
    assert_eq!((child.ended().await, system.clock().now()), (Ok(()), SECOND));
}
