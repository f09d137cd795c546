//! What is known of an actor from outside it, whatever its type.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nightdesk_states::Panic;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::mailbox::AnyMailbox;
use crate::policy::Verdict;
use crate::resources::Resources;
use crate::{Policy, System};

/// An actor at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The subsystem's name.
    pub name: &'static str,
    /// The active states, outermost first. Empty once it has stopped.
    pub state: Vec<&'static str>,
    /// Messages that wait in its mailbox.
    pub queued: usize,
    /// Events that no state handled.
    pub unhandled: u64,
    /// Panics in it, or in its tasks, workers and children.
    pub panics: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Starting,
    Ready,
    /// The actor, its tasks, its workers and its children are all gone.
    Ended,
}

/// Who judges an actor's panics.
pub(crate) enum Supervisor {
    /// It has a policy of its own.
    Policy(Policy),
    /// They count as its parent's.
    Parent(Arc<Resources>),
}

pub(crate) struct Cell {
    pub(crate) name: &'static str,
    pub(crate) system: System,
    pub(crate) supervisor: Mutex<Supervisor>,
    pub(crate) parent: Option<Arc<Cell>>,
    /// When its recent restarts were.
    pub(crate) restarts: Mutex<VecDeque<Duration>>,
    /// The panic that ended it.
    pub(crate) fatal_panic: Mutex<Option<Panic>>,
    pub(crate) mailbox: Arc<dyn AnyMailbox>,
    pub(crate) actor: ractor::ActorCell,
    pub(crate) phase: watch::Sender<Phase>,
    /// Those of the present incarnation.
    pub(crate) resources: Mutex<Option<Arc<Resources>>>,
    pub(crate) path: Mutex<Vec<&'static str>>,
    pub(crate) unhandled: AtomicU64,
    pub(crate) panics: AtomicU64,
}

impl Cell {
    /// Puts a panic to a policy: that of the task or worker it came from, if `own` gives one, or
    /// else the actor's. Unless it is `survivable`, there is nothing to keep going with.
    pub(crate) fn judge(&self, panic: Panic, survivable: bool, own: Option<Policy>) -> Verdict {
        self.panics.fetch_add(1, Relaxed);
        let policy = match (own, &*self.supervisor.lock()) {
            // The task has ended already, and that is all that this policy asks.
            (Some(Policy::Isolate), _) => Policy::KeepGoing,
            (Some(policy), _) | (None, &Supervisor::Policy(policy)) => policy,
            (None, Supervisor::Parent(parent)) => {
                if parent.report(panic.clone(), true, None) == Verdict::KeepGoing && survivable {
                    return Verdict::KeepGoing;
                }
                *self.fatal_panic.lock() = Some(panic);
                return Verdict::Stop;
            }
        };
        for ancestor in std::iter::successors(self.parent.as_ref(), |it| it.parent.as_ref()) {
            ancestor.panics.fetch_add(1, Relaxed);
        }
        let verdict = match policy.judge(&mut self.restarts.lock(), self.system.clock().now()) {
            Verdict::KeepGoing if !survivable => Verdict::Stop,
            Verdict::RestartAfter(_) if self.system.is_stopping() => Verdict::Stop,
            verdict => verdict,
        };
        tracing::error!(then = ?verdict, "{panic}");
        if matches!(verdict, Verdict::End | Verdict::Stop) {
            *self.fatal_panic.lock() = Some(panic.clone());
        }
        if verdict == Verdict::Stop {
            self.system.fail(panic);
        }
        verdict
    }

    /// Ends the actor without running any more of its states' code.
    pub(crate) fn kill(&self) {
        self.actor.kill();
        self.mailbox.close();
    }

    pub(crate) async fn reaches(&self, phase: Phase) -> Phase {
        let mut phases = self.phase.subscribe();
        phases.wait_for(|now| *now >= phase).await.map_or(Phase::Ended, |now| *now)
    }

    /// Clears up after the actor's own task has ended.
    pub(crate) async fn end(&self) {
        self.mailbox.close();
        self.mailbox.clear();
        self.path.lock().clear();
        let resources = self.resources.lock().take();
        if let Some(resources) = resources {
            resources.release().await;
        }
        self.phase.send_replace(Phase::Ended);
    }

    pub(crate) fn status(&self) -> Status {
        Status {
            name: self.name,
            state: self.path.lock().clone(),
            queued: self.mailbox.len(),
            unhandled: self.unhandled.load(Relaxed),
            panics: self.panics.load(Relaxed),
        }
    }
}
