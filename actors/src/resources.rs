//! Tracks the tasks, worker threads and child actors that an actor has started. It reports their
//! panics to the actor's policy, and ends them when the actor stops or restarts. An *incarnation*
//! is one run of an actor, from a start or restart to the next restart or the end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use nightdesk_states::Panic;
use parking_lot::Mutex;
use ractor::ActorId;
use tokio::task::JoinSet;

use crate::Policy;
use crate::cell::{Cell, Phase};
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

    /// Reports a panic in the task or worker named `during`.
    pub(crate) fn fail(&self, during: &'static str, cause: String) -> Panic {
        let cell = &self.resources.cell;
        let panic = Panic::new(cell.name, cell.path.lock().clone(), during, cause);
        self.report(panic.clone());
        panic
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
    pub(crate) children: BTreeMap<ActorId, Arc<Cell>>,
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
    /// or job starts after a fatal panic. Panics after a fatal one are only logged. [`Cell::handle_panic`]
    /// explains the parameters.
    pub(crate) fn report(
        &self,
        panic: Panic,
        survivable: bool,
        task_policy: Option<Policy>,
    ) -> PanicAction {
        let mut fatal = self.fatal_action.lock();
        if let Some(action) = *fatal {
            tracing::error!("{panic}");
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

    /// Ends all tasks, workers and children. Returns once they have released everything that they
    /// held, such as files, locks and ports.
    pub(crate) async fn release(&self) {
        self.closed.store(true, Release);
        let Owned { mut tasks, pools: crews, children } = std::mem::take(&mut *self.owned.lock());
        children.values().for_each(|child| child.kill());
        crews.iter().for_each(PoolHandle::close);
        tasks.shutdown().await;
        for child in children.into_values() {
            child.wait_for_phase(Phase::Ended).await;
        }
        for pool in crews {
            pool.join().await;
        }
    }
}
