use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use futures_util::FutureExt;
use nightdesk_states::{Clock, Event, Panic, Subsystem};
use parking_lot::Mutex;
use ractor::ActorId;
use tokio::task::JoinSet;

use crate::cell::{Cell, Phase, Supervisor};
use crate::policy::Verdict;
use crate::runner::Unstarted;
use crate::watch::FileWatch;
use crate::workers::Crew;
use crate::{Address, Workers};

/// What an actor's partners use to do its real work: tasks, worker threads, child actors and file
/// watches. All of these report their panics as the actor's, and end when it stops or restarts.
pub struct Scope<S: Subsystem> {
    address: Address<S>,
    resources: Arc<Resources>,
}

impl<S: Subsystem> Scope<S> {
    pub(crate) fn new(address: Address<S>, resources: Arc<Resources>) -> Self {
        Scope { address, resources }
    }

    /// The actor's own address, for results to come back to.
    pub fn address(&self) -> &Address<S> {
        &self.address
    }

    /// The System's clock.
    pub fn clock(&self) -> Arc<dyn Clock> {
        self.resources.cell.system.clock()
    }

    /// Runs a task. `name` stands in the report if it panics.
    pub fn spawn(&self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        let resources = self.resources.clone();
        // Not an async block, which would hold the task twice.
        let guarded = AssertUnwindSafe(task).catch_unwind().map(move |ended| {
            if let Err(payload) = ended {
                resources.fail(name, Panic::cause_of(payload));
            }
        });
        let mut owned = self.resources.owned.lock();
        if !self.resources.is_closed() {
            while owned.tasks.try_join_next().is_some() {}
            owned.tasks.spawn_on(guarded, self.resources.cell.system.runtime());
        }
    }

    /// Runs a task, and tells the actor its result.
    pub fn spawn_for(
        &self,
        name: &'static str,
        task: impl Future<Output = S::Message> + Send + 'static,
    ) {
        let address = self.address.clone();
        self.spawn(name, task.map(move |message| _ = address.tell(message)));
    }

    /// Starts a thread for each of `states`, for work that blocks. A job gets the state of the
    /// thread that takes it.
    ///
    /// # Panics
    ///
    /// If `states` is empty, or the operating system refuses a thread.
    pub fn workers<T: Send + 'static>(
        &self,
        name: &'static str,
        states: impl IntoIterator<Item = T>,
    ) -> Workers<T> {
        let (workers, crew) = Workers::start(name, states, &self.resources);
        let mut owned = self.resources.owned.lock();
        if self.resources.is_closed() {
            crew.dismiss();
        }
        owned.crews.push(crew);
        workers
    }

    /// Starts an actor that belongs to this one, such as one for each connection. Its panics count
    /// as this actor's, and this actor is told `ended` when it is gone.
    ///
    /// To let it finish its work, [stop](Address::stop) it and wait for `ended`. Otherwise it is
    /// dropped as it stands when this actor ends.
    pub fn child<C: Subsystem>(
        &self,
        build: impl FnMut(&Scope<C>) -> C + Send + 'static,
        ended: S::Message,
    ) -> Address<C> {
        let (parent, resources) = (self.address.clone(), self.resources.clone());
        let supervisor = Supervisor::Parent(resources.clone());
        let child = Unstarted::spawn(&self.resources.cell.system, supervisor, move |cell| {
            resources.owned.lock().children.remove(&cell.actor.get_id());
            if !resources.is_closed() {
                parent.tell(ended);
            }
        });
        let address = child.address.clone();
        let mut owned = self.resources.owned.lock();
        if !self.resources.is_closed() {
            owned.children.insert(child.cell.actor.get_id(), child.cell.clone());
            child.run(Box::new(build));
        }
        address
    }

    /// Starts a machine that the caller drives itself.
    pub fn attend<C: Subsystem>(&self, subsystem: C) -> crate::Attended<C> {
        crate::Attended::start(subsystem, self.resources.clone())
    }

    /// Sends the actor [`Event::FileChanged`] with `path` whenever that file is written, removed or
    /// replaced, by a rename or by turning a link beside it too. Its folder must exist.
    pub fn watch(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let (path, address) = (path.as_ref().to_owned(), self.address.clone());
        let mut watch = FileWatch::new(&path)?;
        self.spawn("file watch", async move {
            loop {
                watch.changed().await;
                address.deliver(Event::FileChanged(path.clone()));
            }
        });
        Ok(())
    }

    /// Reports that the subsystem cannot go on, as a panic in `during` would.
    pub fn fail(&self, during: &'static str, cause: impl Display) {
        self.resources.fail(during, cause.to_string());
    }
}

impl<S: Subsystem> Clone for Scope<S> {
    fn clone(&self) -> Self {
        Scope { address: self.address.clone(), resources: self.resources.clone() }
    }
}

/// Everything that one incarnation of an actor has started.
pub(crate) struct Resources {
    pub(crate) cell: Arc<Cell>,
    closed: AtomicBool,
    /// The verdict on the panic that ended this incarnation.
    verdict: Mutex<Option<Verdict>>,
    owned: Mutex<Owned>,
}

#[derive(Default)]
struct Owned {
    tasks: JoinSet<()>,
    crews: Vec<Crew>,
    children: BTreeMap<ActorId, Arc<Cell>>,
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

    pub(crate) fn fail(&self, during: &'static str, cause: String) {
        let path = self.cell.path.lock().clone();
        self.report(Panic::new(self.cell.name, path, during, cause), true);
    }

    /// Has a panic judged, and acts on the verdict before it returns: after a fatal one, no further
    /// message or job is begun.
    pub(crate) fn report(&self, panic: Panic, survivable: bool) -> Verdict {
        let mut fatal = self.verdict.lock();
        if let Some(verdict) = *fatal {
            tracing::error!("{panic}");
            return verdict;
        }
        let verdict = self.cell.judge(panic, survivable);
        if verdict != Verdict::KeepGoing {
            *fatal = Some(verdict);
            self.closed.store(true, Release);
            if verdict == Verdict::Stop { self.cell.kill() } else { self.cell.mailbox.wake() }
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
