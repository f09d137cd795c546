//! Thread pools for an actor's blocking work, such as file I/O. A panic in a job is reported to the
//! actor that owns the pool. For deterministic simulations, a System can run the jobs inline or on
//! a tokio task instead.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use nightdesk_states::{CancelToken, Panic};
use parking_lot::{Mutex, RwLock};
use tokio::sync::mpsc;

use crate::Reply;
use crate::resources::Owner;

type Job<T> = Box<dyn FnOnce(&mut T) + Send>;

/// Threads for work that blocks, each with a `T` of its own. Made by
/// [`Scope::workers`](crate::Scope::workers).
///
/// A pool with one thread runs its jobs in the order in which they were queued. Jobs that have not
/// begun when the actor ends are dropped.
pub struct Workers<T> {
    pool: Arc<Pool<T>>,
    /// Set by [`until`](Self::until).
    token: Option<CancelToken>,
}

struct Pool<T> {
    name: &'static str,
    owner: Owner,
    /// `None` once the pool is closed. Later jobs are dropped.
    executor: RwLock<Option<Executor<T>>>,
}

/// How a System runs its workers' jobs.
pub(crate) enum WorkerMode {
    /// On operating system threads.
    Threads,
    /// Immediately, on the caller's thread.
    Inline,
    /// On a tokio task, which sleeps for the returned duration before each job.
    #[cfg(feature = "testing")]
    Delayed(Arc<dyn Fn() -> std::time::Duration + Send + Sync>),
}

/// Where a pool sends its jobs. `Task` and `Inline` have one worker, which uses the first state.
enum Executor<T> {
    #[cfg(feature = "testing")]
    Task(mpsc::UnboundedSender<Job<T>>),
    Threads(Sender<Job<T>>),
    Inline(Mutex<T>),
}

/// The handle with which the owning actor closes a pool and waits for its threads.
pub(crate) struct PoolHandle {
    close_queue: Box<dyn Fn() + Send>,
    /// Nothing is ever sent on this channel. It closes when the last worker has dropped its state.
    alive: mpsc::Receiver<()>,
}

impl<T: Send + 'static> Workers<T> {
    pub(crate) fn start(
        name: &'static str,
        states: impl IntoIterator<Item = T>,
        owner: &Owner,
    ) -> (Self, PoolHandle) {
        let mut states = states.into_iter();
        let first = states.next().expect("workers need at least one state");
        let (alive_sender, alive) = mpsc::channel(1);
        let executor = match owner.resources.cell.system.worker_mode() {
            WorkerMode::Inline => Executor::Inline(Mutex::new(first)),
            #[cfg(feature = "testing")]
            WorkerMode::Delayed(delay) => {
                let runtime = owner.resources.cell.system.runtime();
                let (sender, mut jobs) = mpsc::unbounded_channel::<Job<T>>();
                let delay = delay.clone();
                let owner = owner.clone();
                let mut state = first;
                runtime.spawn(async move {
                    while let Some(job) = jobs.recv().await {
                        if let Some(pause) = Some(delay()).filter(|it| !it.is_zero()) {
                            tokio::time::sleep(pause).await;
                        }
                        run_job(name, &owner, None, || job(&mut state));
                    }
                    drop((state, alive_sender));
                });
                Executor::Task(sender)
            }
            WorkerMode::Threads => {
                let (sender, jobs) = crossbeam_channel::unbounded();
                for state in [first].into_iter().chain(states) {
                    let jobs = jobs.clone();
                    let owner = owner.clone();
                    let alive = alive_sender.clone();
                    let thread = std::thread::Builder::new().name(name.into()).spawn(move || {
                        worker_loop(name, state, jobs, &owner);
                        drop(alive);
                    });
                    thread.expect("the operating system refused a worker thread");
                }
                Executor::Threads(sender)
            }
        };
        let pool = Arc::new(Pool { name, owner: owner.clone(), executor: Some(executor).into() });
        let pool_to_close = pool.clone();
        let close_queue = Box::new(move || _ = pool_to_close.executor.write().take());
        (Workers { pool, token: None }, PoolHandle { close_queue, alive })
    }

    /// Returns a handle to the same threads, for jobs that belong to a state. Once `cancelled` has been
    /// cancelled, its jobs that have not begun are dropped, and no state is told of their panics. To drop
    /// a job's result too, send it to [`Address::until`](crate::Address::until).
    #[must_use]
    pub fn until(&self, cancelled: CancelToken) -> Self {
        Workers { pool: self.pool.clone(), token: Some(cancelled) }
    }

    /// Queues a job. It never waits, unless the System runs its workers inline.
    pub fn run(&self, job: impl FnOnce(&mut T) + Send + 'static) {
        self.run_boxed(Box::new(job));
    }

    fn run_boxed(&self, job: Job<T>) {
        let Some(token) = self.token.clone() else { return self.queue(job) };
        let (name, owner) = (self.pool.name, self.pool.owner.clone());
        self.queue(Box::new(move |state| {
            if !token.is_cancelled() {
                run_job(name, &owner, Some(token), || job(state));
            }
        }));
    }

    fn queue(&self, job: Job<T>) {
        let Pool { name, owner, executor } = &*self.pool;
        match &*executor.read() {
            Some(Executor::Threads(jobs)) => _ = jobs.send(job),
            #[cfg(feature = "testing")]
            Some(Executor::Task(jobs)) => _ = jobs.send(job),
            Some(Executor::Inline(state)) => run_job(name, owner, None, || job(&mut state.lock())),
            None => {}
        }
    }

    /// Queues a job, and returns a future of its result. The result is `None` if the job panicked
    /// or was dropped.
    pub fn call<R: Send + 'static>(
        &self,
        job: impl FnOnce(&mut T) -> R + Send + 'static,
    ) -> crate::Answer<R> {
        let (reply, answer) = Reply::channel();
        self.run(|state| reply.send(job(state)));
        answer
    }
}

impl<T> Clone for Workers<T> {
    fn clone(&self) -> Self {
        Workers { pool: self.pool.clone(), token: self.token.clone() }
    }
}

fn worker_loop<T>(name: &'static str, mut state: T, jobs: Receiver<Job<T>>, owner: &Owner) {
    for job in jobs {
        run_job(name, owner, None, || job(&mut state));
    }
}

/// Runs `job` and reports a panic to `owner`. Drops the job instead if the actor is ending.
fn run_job(name: &'static str, owner: &Owner, token: Option<CancelToken>, job: impl FnOnce()) {
    let _origin = owner.resources.cell.origin.enter();
    if !owner.resources.is_closed()
        && let Err(payload) = catch_unwind(AssertUnwindSafe(job))
    {
        owner.fail(name, Panic::cause_of(payload), token);
    }
}

impl PoolHandle {
    /// Closes the job queue, so that the workers exit. It does not wait for them.
    pub(crate) fn close(&self) {
        (self.close_queue)();
    }

    /// Waits until every worker has exited and dropped its state.
    pub(crate) async fn join(mut self) {
        self.alive.recv().await;
    }
}
