//! The [`Scope`], through which an actor starts background work and ties it to its own lifetime.
//! States do no I/O themselves. They call an *I/O half*, which uses the scope to do the work and
//! sends the result back as a message.

use std::fmt::Display;
use std::io;
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use nightdesk_states::{CancelToken, Clock, Event, Panic, Subsystem};

use crate::cell::{Phase, Supervisor};
use crate::queue::Kind;
use crate::resources::{ChildActor, Owner, Resources};
use crate::runner::Unstarted;
use crate::task::Task;
use crate::watch::FileWatch;
use crate::{Address, Policy, Workers};

/// Starts tasks, worker threads, child actors and file watches for an actor. All of these end when
/// the actor stops or restarts. Their panics count as the actor's, unless they have [a policy of
/// their own](Self::with_policy).
pub struct Scope<S: Subsystem> {
    address: Address<S>,
    owner: Owner,
    child_stop_deadline: Option<Duration>,
}

impl<S: Subsystem> Scope<S> {
    pub(crate) fn new(address: Address<S>, resources: Arc<Resources>) -> Self {
        Scope { address, owner: Owner { resources, policy: None }, child_stop_deadline: None }
    }

    /// Returns a copy of this scope in which `policy` applies to the panics of whatever is started
    /// through it. Those panics still count in the actor's [`Status`](crate::Status).
    ///
    /// | Policy | A panic in a task, a job or an attended machine | A panic in a child |
    /// |---|---|---|
    /// | `Isolate` | ends only that | ends only that child |
    /// | `KeepGoing` | ends only that | costs the child one message |
    /// | `Restart` | restarts this actor | restarts that child |
    /// | `Stop` | stops the System | stops the System |
    #[must_use]
    pub fn with_policy(&self, policy: Policy) -> Self {
        let mut scope = self.clone();
        scope.owner.policy = Some(policy);
        scope
    }

    /// Returns a copy of this scope for work that belongs to a state. Pass it that state's
    /// [`cancel_token`](nightdesk_states::Context::cancel_token).
    ///
    /// When the token is cancelled, the copy's tasks, file watches and children end. From then on, no
    /// state sees what was sent to the copy's [`address`](Self::address), including the results of
    /// [`spawn_for`](Self::spawn_for). A job cannot be interrupted; see [`Workers::until`].
    #[must_use]
    pub fn until(&self, cancelled: CancelToken) -> Self {
        Scope { address: self.address.until(cancelled), owner: self.owner.clone(), ..*self }
    }

    /// Returns a copy of this scope whose children get [`Event::Stop`] when this actor stops or
    /// restarts. The actor ends only when they have. A child that takes longer than `deadline` is killed.
    ///
    /// The children stop side by side, after this actor's states have been exited. Its tasks and workers
    /// still take work meanwhile, unless a panic has ended it. If this actor misses its own stop deadline,
    /// the children are killed with it.
    #[must_use]
    pub fn stopping_children_within(&self, deadline: Duration) -> Self {
        Scope { child_stop_deadline: Some(deadline), ..self.clone() }
    }

    /// The actor's own address, to which background work sends its results.
    pub fn address(&self) -> &Address<S> {
        &self.address
    }

    /// The System's clock.
    pub fn clock(&self) -> Arc<dyn Clock> {
        self.owner.resources.cell.system.clock()
    }

    /// Spawns a task, unless the actor is ending. `name` identifies the task if it panics.
    pub fn spawn(&self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        let guarded =
            Task::new(name, Box::pin(task), self.owner.clone(), self.address.token().cloned());
        let mut owned = self.owner.resources.owned.lock();
        if !self.owner.resources.is_closed() {
            // Remove finished tasks, which the `JoinSet` would otherwise accumulate.
            while owned.tasks.try_join_next().is_some() {}
            owned.tasks.spawn_on(guarded, self.owner.resources.cell.system.runtime());
        }
    }

    /// Runs `work` in the caller's own task. A panic in it is reported like that of a task named
    /// `name`. The panic is also returned, so that the caller can still answer whoever is waiting.
    pub fn catch<F: Future>(
        &self,
        name: &'static str,
        work: F,
    ) -> impl Future<Output = Result<F::Output, Panic>> {
        AssertUnwindSafe(work).catch_unwind().map(move |ended| {
            let panic = ended.map_err(|payload| self.owner.panic(name, Panic::cause_of(payload)));
            panic.inspect_err(|panic| self.owner.report(panic.clone()))
        })
    }

    /// Spawns a task, and sends its result to the actor with [`Address::tell`].
    pub fn spawn_for(
        &self,
        name: &'static str,
        task: impl Future<Output = S::Message> + Send + 'static,
    ) {
        let address = self.address.clone();
        self.spawn(name, task.map(move |message| _ = address.tell(message)));
    }

    /// Starts one thread for each item of `states`, for work that blocks. Each job gets the item of
    /// the thread that runs it.
    ///
    /// # Panics
    ///
    /// If `states` is empty, or the operating system refuses a thread.
    pub fn workers<T: Send + 'static>(
        &self,
        name: &'static str,
        states: impl IntoIterator<Item = T>,
    ) -> Workers<T> {
        let (workers, pool) = Workers::start(name, states, &self.owner);
        let mut owned = self.owner.resources.owned.lock();
        if self.owner.resources.is_closed() {
            pool.close();
        }
        owned.pools.push(pool);
        self.address.token().map(|token| workers.until(token.clone())).unwrap_or(workers)
    }

    /// Starts a child actor, such as one for each connection. Its panics count as this actor's.
    /// This actor gets the message `ended` once the child has ended.
    ///
    /// The child is dropped when this actor ends, without exiting its states. To let it finish its work,
    /// start it through [`stopping_children_within`](Self::stopping_children_within).
    pub fn child<C: Subsystem>(
        &self,
        build: impl FnMut(&Scope<C>) -> C + Send + 'static,
        ended: S::Message,
    ) -> Address<C> {
        self.supervise(build, |_| ended)
    }

    /// Like [`child`](Self::child), but `ended` gets the panic that ended the child, if one did.
    /// With [`Policy::Isolate`], this actor's states can then decide whether and when to start
    /// another.
    pub fn supervise<C: Subsystem>(
        &self,
        mut build: impl FnMut(&Scope<C>) -> C + Send + 'static,
        ended: impl FnOnce(Option<Panic>) -> S::Message + Send + 'static,
    ) -> Address<C> {
        let parent = self.address.clone();
        let Owner { resources, policy } = self.owner.clone();
        let supervisor =
            policy.map_or_else(|| Supervisor::Parent(resources.clone()), Supervisor::Policy);
        let parent_cell = resources.cell.clone();
        let child = Unstarted::spawn(
            &parent_cell.system,
            supervisor,
            Some(parent_cell.clone()),
            move |cell| {
                resources.owned.lock().children.remove(&cell.origin.actor);
                if !resources.is_closed() {
                    let panic = cell.fatal_panic.lock().clone();
                    parent.deliver(Event::Message(ended(panic)), Kind::OwnResult);
                }
            },
        );
        let address = child.address.clone();
        let entry =
            ChildActor { cell: child.cell.clone(), stop_deadline: self.child_stop_deadline };
        let mut owned = self.owner.resources.owned.lock();
        if !self.owner.resources.is_closed() {
            owned.children.insert(address.mailbox.id, entry.clone());
            child.run(Box::new(move |scope| Ok(build(scope))));
            if let Some(token) = self.address.token() {
                self.end_child_when(token.cancelled(), entry);
            }
        }
        address
    }

    fn end_child_when(
        &self,
        cancelled: impl Future<Output = ()> + Send + 'static,
        child: ChildActor,
    ) {
        self.owner.resources.cell.system.runtime().spawn(async move {
            tokio::select! {
                () = cancelled => child.end().await,
                _ = child.cell.wait_for_phase(Phase::Ended) => {}
            }
        });
    }

    /// Starts a machine without a mailbox, which the caller drives directly.
    pub fn attend<C: Subsystem>(&self, subsystem: C) -> crate::Attended<C> {
        crate::Attended::start(subsystem, self.owner.clone())
    }

    /// Sends the actor [`Event::FileChanged`] with `path` whenever that file is written, removed or
    /// replaced. Replacing includes a rename, and retargeting a symlink in the file's folder that
    /// leads to the file. That folder must exist.
    pub fn watch(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let path = path.as_ref().to_owned();
        let address = self.address.clone();
        let mut watch = FileWatch::new(&path)?;
        self.spawn("file watch", async move {
            loop {
                watch.changed().await;
                address.deliver(Event::FileChanged(path.clone()), Kind::Told);
            }
        });
        Ok(())
    }

    /// Reports that the subsystem cannot continue. The effect is that of a panic in a task named
    /// `during`.
    pub fn fail(&self, during: &'static str, cause: impl Display) {
        self.owner.fail(during, cause.to_string(), self.address.token().cloned());
    }
}

impl<S: Subsystem> Clone for Scope<S> {
    fn clone(&self) -> Self {
        Scope {
            address: self.address.clone(),
            owner: self.owner.clone(),
            child_stop_deadline: self.child_stop_deadline,
        }
    }
}
