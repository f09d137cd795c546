//! Tests sending to an actor: mailbox capacity, errors after a stop, and the deadline of an ask. It
//! also tests an actor's status and the order of worker jobs. The actors are probes, which answer
//! each `Count` message with the number of those received so far.

use std::time::Duration;

use futures_util::FutureExt;
use nightdesk_actors::{AskError, Reply, SendError, System};
use nightdesk_states::prelude::*;

use crate::probe::*;

/// A `Count` message whose answer is discarded.
fn count() -> Command {
    Command::Count(Reply::channel().0)
}

#[tokio::test]
async fn a_full_mailbox_fails_try_send_blocks_send_and_accepts_tell() {
    let actor = System::new().actor().capacity(2);
    let probe = actor.address();
    probe.try_send(count()).unwrap();
    probe.send(count()).await.unwrap();
    assert!(matches!(probe.try_send(count()), Err(SendError::Full(Command::Count(_)))));
    assert!(probe.tell(count()));
    let mut blocked_send = Box::pin(probe.send(count()));
    assert!((&mut blocked_send).now_or_never().is_none());

    start(actor, "it", &Log::default()).await;
    blocked_send.await.unwrap();
    assert_eq!(probe.ask(Command::Count, TIMEOUT).await, Ok(5));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn many_senders_all_get_through_a_small_mailbox() {
    let probe = start(System::new().actor().capacity(2), "it", &Log::default()).await;
    let senders = (0..20).map(|_| probe.clone()).map(|probe| async move {
        for _ in 0..500 {
            probe.send(count()).await.expect("the actor runs");
        }
    });
    tokio::time::timeout(TIMEOUT, tokio::task::JoinSet::from_iter(senders).join_all())
        .await
        .unwrap();
    assert_eq!(probe.ask(Command::Count, TIMEOUT).await, Ok(10_001));
}

#[tokio::test]
async fn a_stopped_actor_fails_new_and_waiting_sends() {
    let system = System::new();
    let never_started = system.actor::<Probe>().capacity(1);
    let address = never_started.address();
    let mut queued = Box::pin(address.ask(Command::Count, TIMEOUT));
    let mut blocked_send = Box::pin(address.send(count()));
    assert!((&mut queued).now_or_never().is_none() && (&mut blocked_send).now_or_never().is_none());
    drop(never_started);
    assert_eq!(queued.await, Err(AskError::Unanswered));
    assert!(matches!(blocked_send.await, Err(SendError::Stopped(_))));

    let probe = start(system.actor(), "it", &Log::default()).await;
    system.stop().await.unwrap();
    assert!(matches!(probe.try_send(count()), Err(SendError::Stopped(_))));
    assert!(matches!(probe.send(count()).await, Err(SendError::Stopped(_))));
    assert!(!probe.tell(count()));
}

#[tokio::test(start_paused = true)]
async fn an_ask_ends_at_its_deadline() {
    let actor = System::new().actor::<Probe>();
    let answer = actor.address().ask(Command::Count, Duration::from_secs(1)).await;
    assert_eq!(answer, Err(AskError::TimedOut));
}

#[tokio::test]
async fn status_shows_the_state_the_queue_length_and_unhandled_events() {
    let system = System::new();
    let probe = start(system.actor(), "it", &Log::default()).await;
    probe.tell(run(|_| goto(Stubborn)));
    probe.tell(run(|_| Parent(Timeout)));
    let before = system.status().remove(0);
    assert_eq!((before.name, before.state, before.queued), ("probe", vec!["Running", "Idle"], 2));
    probe.ask(Command::Count, TIMEOUT).await.unwrap();
    let after = system.status().remove(0);
    assert_eq!((after.state, after.queued, after.unhandled), (vec!["Running", "Stubborn"], 0, 1));
}

#[tokio::test]
async fn one_worker_takes_jobs_in_order_on_a_thread_or_inline() {
    for system in [System::new(), System::builder().inline_workers().build()] {
        let probe = start(system.actor(), "it", &Log::default()).await;
        let get = |reply: Reply<_>| with_probe(|probe| reply.send(probe.workers.clone()));
        let workers = probe.ask(get, TIMEOUT).await.unwrap();
        (0..100).for_each(|n| workers.run(move |seen| seen.push(n)));
        assert_eq!(workers.call(|seen| seen.clone()).await, Some((0..100).collect()));
        system.stop().await.unwrap();
        assert_eq!(workers.call(|seen| seen.len()).await, None);
    }
}
