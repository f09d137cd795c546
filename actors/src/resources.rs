//! Tracks the tasks, worker threads and child actors that an actor has started. It reports their
//! panics to the actor's policy, and ends them when the actor stops or restarts. An *incarnation*
//! is one run of an actor, from a start or restart to the next restart or the end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use futures_util::future::join_all;
use nightdesk_states::{CancelToken, Panic};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::Policy;
use crate::cell::{Cell, Phase};
use crate::origin::MailboxId;
use crate::policy::PanicAction;
use crate::workers::PoolHandle;

/// The actor that a task or a worker belongs to, and the policy for that work's panics.
#[derive(Clone)]
pub(crate) struct Owner {
    pub(crate) resources: Arc<Resources>,
    /// `None` means that the actor's own policy applies.
    pub(crate) policy: Option<Policy>,
}

impl Owner {
    /// Reports a panic in work that this owner started.
    pub(crate) fn report(&self, panic: Panic) {
        self.resources.report(panic, true, self.policy);
    }

    /// Describes a panic in the task or worker named `during`.
    pub(crate) fn panic(&self, during: &'static str, cause: String) -> Panic {
        let cell = &self.resources.cell;
        Panic::new(cell.name, cell.path.lock().clone(), during, cause)
    }

    /// Reports a panic in the task or worker named `during`. If the actor goes on, its states are
    /// told, unless `token` has been cancelled by then.
    pub(crate) fn fail(&self, during: &'static str, cause: String, token: Option<CancelToken>) {
        let panic = self.panic(during, cause);
        if self.resources.report(panic.clone(), true, self.policy) == PanicAction::KeepGoing {
            self.resources.cell.mailbox.report_failed_work(panic, token);
        }
    }
}

/// A child actor, with how to end it.
#[derive(Clone)]
pub(crate) struct ChildActor {
    pub(crate) cell: Arc<Cell>,
    /// How long it may take to handle `Stop`. With `None`, it gets no `Stop`.
    pub(crate) stop_deadline: Option<Duration>,
}

impl ChildActor {
    /// Ends the child, and waits for that.
    pub(crate) async fn end(&self) {
        let ChildActor { cell, stop_deadline } = self;
        if let Some(deadline) = *stop_deadline
            && !cell.stop_within(deadline).await
        {
            cell.system.note_abandoned(cell.name);
        }
        cell.kill();
        cell.wait_for_phase(Phase::Ended).await;
    }
}

/// Everything that one incarnation of an actor has started.
pub(crate) struct Resources {
    pub(crate) cell: Arc<Cell>,
    /// Set once this incarnation is ending. No message, task or job starts after that.
    closed: AtomicBool,
    /// The action chosen for the panic that ended this incarnation. `None` if no panic has.
    fatal_action: Mutex<Option<PanicAction>>,
    pub(crate) owned: Mutex<Owned>,
}

#[derive(Default)]
pub(crate) struct Owned {
    pub(crate) tasks: JoinSet<()>,
    pub(crate) pools: Vec<PoolHandle>,
    pub(crate) children: BTreeMap<MailboxId, ChildActor>,
}

impl Resources {
    /// Begins a new incarnation, and makes it the current one in `cell`.
    pub(crate) fn open(cell: &Arc<Cell>) -> Arc<Self> {
        let resources = Arc::new(Resources {
            cell: cell.clone(),
            closed: false.into(),
            fatal_action: Mutex::default(),
            owned: Mutex::default(),
        });
        *cell.resources.lock() = Some(resources.clone());
        resources
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(Acquire)
    }

    pub(crate) fn fatal_action(&self) -> Option<PanicAction> {
        *self.fatal_action.lock()
    }

    /// Decides what follows a panic, and acts on that before returning, so that no further message
    /// or job starts after a fatal panic. A panic that is reported after a fatal one is logged, and becomes the
    /// System's failure if it began earlier. [`Cell::handle_panic`] explains the parameters.
    pub(crate) fn report(
        &self,
        panic: Panic,
        survivable: bool,
        task_policy: Option<Policy>,
    ) -> PanicAction {
        let mut fatal = self.fatal_action.lock();
        if let Some(action) = *fatal {
            tracing::error!("{panic}");
            if action == PanicAction::Stop && matches!(task_policy, None | Some(Policy::Stop)) {
                self.cell.system.fail_again(panic);
            }
            return action;
        }
        let action = self.cell.handle_panic(panic, survivable, task_policy);
        if action != PanicAction::KeepGoing {
            *fatal = Some(action);
            self.closed.store(true, Release);
            match action {
                PanicAction::RestartAfter(_) => self.cell.mailbox.wake(),
                _ => self.cell.kill(),
            }
        }
        action
    }

    /// The children that have not ended, in order of start.
    pub(crate) fn children(&self) -> Vec<ChildActor> {
        self.owned.lock().children.values().cloned().collect()
    }

    /// Ends all tasks, workers and children. Returns once they have released everything that they
    /// held, such as files, locks and ports.
    pub(crate) async fn release(&self) {
        // These children stop first, because they may need this actor's tasks and workers to finish.
        let mut orderly = self.children();
        orderly.retain(|child| child.stop_deadline.is_some());
        tokio::select! {
            biased;
            _ = join_all(orderly.iter().map(ChildActor::end)) => {}
            () = self.cell.out_of_time.cancelled() => self.children().iter().for_each(|it| it.cell.out_of_time.cancel()),
        }
        self.closed.store(true, Release);
        let Owned { mut tasks, pools, children } = std::mem::take(&mut *self.owned.lock());
        children.values().for_each(|child| child.cell.kill());
        pools.iter().for_each(PoolHandle::close);
        tasks.shutdown().await;
        for child in children.into_values() {
            child.cell.wait_for_phase(Phase::Ended).await;
        }
        for pool in pools {
            pool.join().await;
        }
    }
}
