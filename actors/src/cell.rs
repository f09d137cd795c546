//! The [`Cell`]: the shared record of one actor, independent of the actor's type. The System, the
//! actor's parent and the actor's own tasks use it to read the actor's status, to wait for it, to
//! kill it, and to decide what follows a panic.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use nightdesk_states::{CancelToken, Panic};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::mailbox::AnyMailbox;
use crate::origin::Origin;
use crate::policy::PanicAction;
use crate::resources::Resources;
use crate::{Policy, System};

/// A snapshot of an actor's state and counters.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The subsystem's name.
    pub name: &'static str,
    /// The active states, outermost first. Empty once it has stopped.
    pub state: Vec<&'static str>,
    /// The number of messages in the actor's mailbox.
    pub queued: usize,
    /// The number of events that its states have postponed.
    pub postponed: usize,
    /// The number of events that no state handled.
    pub unhandled: u64,
    /// The number of panics in the actor and in its tasks, workers and children.
    pub panics: u64,
    /// The status of each child actor, in order of start.
    pub children: Vec<Status>,
}

/// How far an actor is in its life. It only moves forwards, even across restarts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Starting,
    Ready,
    /// The actor, its tasks, its workers and its children are all gone.
    Ended,
}

/// What decides the consequence of an actor's panics.
pub(crate) enum Supervisor {
    /// The actor's own policy.
    Policy(Policy),
    /// The actor is a child with no policy, so its panics are reported as its parent's.
    Parent(Arc<Resources>),
}

/// The data about an actor that outlives its restarts.
pub(crate) struct Cell {
    pub(crate) name: &'static str,
    pub(crate) system: System,
    pub(crate) origin: Origin,
    pub(crate) supervisor: Mutex<Supervisor>,
    /// `None` for a top-level actor.
    pub(crate) parent: Option<Arc<Cell>>,
    /// The times of the actor's recent restarts, on the System's clock.
    pub(crate) restarts: Mutex<VecDeque<Duration>>,
    /// The panic that ended the actor, if one did.
    pub(crate) fatal_panic: Mutex<Option<Panic>>,
    pub(crate) mailbox: Arc<dyn AnyMailbox>,
    pub(crate) actor: ractor::ActorCell,
    pub(crate) phase: watch::Sender<Phase>,
    /// Cancelled when the actor has missed its stop deadline. Its children then get no more time either.
    pub(crate) out_of_time: CancelToken,
    /// The tasks, workers and children started since the last restart. `None` before the actor
    /// starts and after it ends.
    pub(crate) resources: Mutex<Option<Arc<Resources>>>,
    /// The names of the active states, outermost first, as the actor last published them.
    pub(crate) path: Mutex<Vec<&'static str>>,
    pub(crate) unhandled: AtomicU64,
    pub(crate) postponed: AtomicUsize,
    pub(crate) panics: AtomicU64,
}

impl Cell {
    /// Counts and logs a panic, and decides what follows it. Requests the System's stop if that is
    /// the decision.
    ///
    /// `task_policy` is the policy of the task or worker that panicked, if it has one. Otherwise
    /// the actor's supervisor decides. `survivable` is false if the actor has no running machine
    /// left, in which case `KeepGoing` becomes `Stop`.
    pub(crate) fn handle_panic(
        &self,
        panic: Panic,
        survivable: bool,
        task_policy: Option<Policy>,
    ) -> PanicAction {
        self.panics.fetch_add(1, Relaxed);
        let policy = match (task_policy, &*self.supervisor.lock()) {
            // `Isolate` ends only the task, and the panic has already done that.
            (Some(Policy::Isolate), _) => Policy::KeepGoing,
            (Some(policy), _) | (None, &Supervisor::Policy(policy)) => policy,
            (None, Supervisor::Parent(parent)) => {
                if parent.report(panic.clone(), true, None) == PanicAction::KeepGoing && survivable
                {
                    return PanicAction::KeepGoing;
                }
                *self.fatal_panic.lock() = Some(panic);
                return PanicAction::Stop;
            }
        };
        for ancestor in std::iter::successors(self.parent.as_ref(), |it| it.parent.as_ref()) {
            ancestor.panics.fetch_add(1, Relaxed);
        }
        let action =
            match policy.action_for_panic(&mut self.restarts.lock(), self.system.clock().now()) {
                PanicAction::KeepGoing if !survivable => PanicAction::Stop,
                PanicAction::RestartAfter(_) if self.system.is_stopping() => PanicAction::Stop,
                action => action,
            };
        tracing::error!(then = ?action, "{panic}");
        if matches!(action, PanicAction::End | PanicAction::Stop) {
            *self.fatal_panic.lock() = Some(panic.clone());
        }
        if action == PanicAction::Stop {
            self.system.fail(panic);
        }
        action
    }

    /// Ends the actor without running any more of its states' code.
    pub(crate) fn kill(&self) {
        self.actor.kill();
        self.mailbox.close();
    }

    /// Sends the actor `Stop`, and waits for its end. If that takes longer than `deadline`, kills it and
    /// returns false.
    pub(crate) async fn stop_within(&self, deadline: Duration) -> bool {
        self.mailbox.stop();
        let in_time =
            tokio::time::timeout(deadline, self.wait_for_phase(Phase::Ended)).await.is_ok();
        if !in_time {
            let state = self.path.lock().join("/");
            tracing::error!(state, "{} did not stop within {deadline:?}", self.name);
            self.out_of_time.cancel();
            self.kill();
        }
        in_time
    }

    /// Waits until the actor is in `phase` or a later one, and returns the phase that it is in.
    pub(crate) async fn wait_for_phase(&self, phase: Phase) -> Phase {
        let mut phases = self.phase.subscribe();
        phases.wait_for(|now| *now >= phase).await.map_or(Phase::Ended, |now| *now)
    }

    /// Drops the queued messages and releases the actor's resources, after its own task has ended.
    pub(crate) async fn clean_up(&self) {
        self.mailbox.close();
        self.mailbox.clear();
        self.path.lock().clear();
        self.postponed.store(0, Relaxed);
        // The resources stay in the cell meanwhile, so that the status shows children that are stopping.
        let resources = self.resources.lock().clone();
        if let Some(resources) = resources {
            resources.release().await;
        }
        *self.resources.lock() = None;
        let panic = self.fatal_panic.lock().clone();
        if self.parent.is_none() && panic.is_none() {
            self.system.forget(self);
        }
        self.phase.send_replace(Phase::Ended);
        self.mailbox.announce_end(panic.map_or(Ok(()), Err));
    }

    /// The actor's status, without its children.
    pub(crate) fn own_status(&self) -> Status {
        Status {
            name: self.name,
            state: self.path.lock().clone(),
            queued: self.mailbox.len(),
            postponed: self.postponed.load(Relaxed),
            unhandled: self.unhandled.load(Relaxed),
            panics: self.panics.load(Relaxed),
            children: Vec::new(),
        }
    }

    pub(crate) fn status(&self) -> Status {
        let resources = self.resources.lock().clone();
        let children = resources.iter().flat_map(|it| it.children()).map(|it| it.cell.status());
        Status { children: children.collect(), ..self.own_status() }
    }
}
