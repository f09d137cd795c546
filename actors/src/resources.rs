//! The tasks, workers and children that an actor has started, and where their panics go.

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
use crate::policy::Verdict;
use crate::workers::Crew;

/// The actor that a task or a worker belongs to, and the policy for that work's panics.
#[derive(Clone)]
pub(crate) struct Owner {
    pub(crate) resources: Arc<Resources>,
    /// `None` is the actor's own.
    pub(crate) policy: Option<Policy>,
}

impl Owner {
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
    closed: AtomicBool,
    /// The verdict on the panic that ended this incarnation.
    verdict: Mutex<Option<Verdict>>,
    pub(crate) owned: Mutex<Owned>,
}

#[derive(Default)]
pub(crate) struct Owned {
    pub(crate) tasks: JoinSet<()>,
    pub(crate) crews: Vec<Crew>,
    pub(crate) children: BTreeMap<ActorId, Arc<Cell>>,
}

impl Resources {
    pub(crate) fn open(cell: &Arc<Cell>) -> Arc<Self> {
        let resources = Arc::new(Resources {
            cell: cell.clone(),
            closed: false.into(),
            verdict: Mutex::default(),
            owned: Mutex::default(),
        });
        *cell.resources.lock() = Some(resources.clone());
        resources
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(Acquire)
    }

    pub(crate) fn verdict(&self) -> Option<Verdict> {
        *self.verdict.lock()
    }

    /// Has a panic judged, and acts on the verdict before it returns: after a fatal one, no further
    /// message or job is begun.
    pub(crate) fn report(&self, panic: Panic, survivable: bool, own: Option<Policy>) -> Verdict {
        let mut fatal = self.verdict.lock();
        if let Some(verdict) = *fatal {
            tracing::error!("{panic}");
            return verdict;
        }
        let verdict = self.cell.judge(panic, survivable, own);
        if verdict != Verdict::KeepGoing {
            *fatal = Some(verdict);
            self.closed.store(true, Release);
            match verdict {
                Verdict::RestartAfter(_) => self.cell.mailbox.wake(),
                _ => self.cell.kill(),
            }
        }
        verdict
    }

    /// Ends it all, and returns when whatever it held (files, locks, ports) has been let go.
    pub(crate) async fn release(&self) {
        self.closed.store(true, Release);
        let Owned { mut tasks, crews, children } = std::mem::take(&mut *self.owned.lock());
        children.values().for_each(|child| child.kill());
        crews.iter().for_each(Crew::dismiss);
        tasks.shutdown().await;
        for child in children.into_values() {
            child.reaches(Phase::Ended).await;
        }
        for crew in crews {
            crew.gone().await;
        }
    }
}
