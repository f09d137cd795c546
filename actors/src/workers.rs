use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use nightdesk_states::Panic;
use parking_lot::{Mutex, RwLock};
use tokio::sync::mpsc;

use crate::Reply;
use crate::resources::Owner;

type Job<T> = Box<dyn FnOnce(&mut T) + Send>;

/// Threads for work that blocks, each with a `T` of its own. Made by
/// [`Scope::workers`](crate::Scope::workers).
///
/// One thread takes jobs in the order given. Jobs that have not begun when the actor ends are
/// dropped.
pub struct Workers<T>(Arc<Pool<T>>);

struct Pool<T> {
    name: &'static str,
    owner: Owner,
    /// `None` once dismissed.
    hands: RwLock<Option<Hands<T>>>,
}

/// What a System's workers run on.
pub(crate) enum Staffing {
    Threads,
    Inline,
    #[cfg(feature = "testing")]
    Delayed(Arc<dyn Fn() -> std::time::Duration + Send + Sync>),
}

enum Hands<T> {
    #[cfg(feature = "testing")]
    Task(mpsc::UnboundedSender<Job<T>>),
    Threads(Sender<Job<T>>),
    Inline(Mutex<T>),
}

/// The owner's side of a pool.
pub(crate) struct Crew {
    dismiss: Box<dyn Fn() + Send>,
    /// Nothing is ever sent: it closes when the last thread has dropped its state.
    alive: mpsc::Receiver<()>,
}

impl<T: Send + 'static> Workers<T> {
    pub(crate) fn start(
        name: &'static str,
        states: impl IntoIterator<Item = T>,
        owner: &Owner,
    ) -> (Self, Crew) {
        let mut states = states.into_iter();
        let first = states.next().expect("workers need at least one state");
        let (alive_sender, alive) = mpsc::channel(1);
        let hands = match owner.resources.cell.system.staffing() {
            Staffing::Inline => Hands::Inline(Mutex::new(first)),
            #[cfg(feature = "testing")]
            Staffing::Delayed(delay) => {
                let runtime = owner.resources.cell.system.runtime();
                let ((sender, mut jobs), delay, owner, mut state) =
                    (mpsc::unbounded_channel::<Job<T>>(), delay.clone(), owner.clone(), first);
                runtime.spawn(async move {
                    while let Some(job) = jobs.recv().await {
                        if let Some(pause) = Some(delay()).filter(|it| !it.is_zero()) {
                            tokio::time::sleep(pause).await;
                        }
                        guard(name, &owner, || job(&mut state));
                    }
                    drop((state, alive_sender));
                });
                Hands::Task(sender)
            }
            Staffing::Threads => {
                let (sender, jobs) = crossbeam_channel::unbounded();
                for state in [first].into_iter().chain(states) {
                    let (jobs, owner) = (jobs.clone(), owner.clone());
                    let alive = alive_sender.clone();
                    let thread = std::thread::Builder::new().name(name.into()).spawn(move || {
                        work(name, state, jobs, &owner);
                        drop(alive);
                    });
                    thread.expect("the operating system refused a worker thread");
                }
                Hands::Threads(sender)
            }
        };
        let pool = Arc::new(Pool { name, owner: owner.clone(), hands: Some(hands).into() });
        let owned = pool.clone();
        let dismiss = Box::new(move || _ = owned.hands.write().take());
        (Workers(pool), Crew { dismiss, alive })
    }

    /// Queues a job. It never waits, unless the System runs its workers inline.
    pub fn run(&self, job: impl FnOnce(&mut T) + Send + 'static) {
        let Pool { name, owner, hands } = &*self.0;
        match &*hands.read() {
            Some(Hands::Threads(jobs)) => _ = jobs.send(Box::new(job)),
            #[cfg(feature = "testing")]
            Some(Hands::Task(jobs)) => _ = jobs.send(Box::new(job)),
            Some(Hands::Inline(state)) => guard(name, owner, || job(&mut state.lock())),
            None => {}
        }
    }

    /// Queues a job, whose result can be awaited. That is `None` if it panicked or was dropped.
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
        Workers(self.0.clone())
    }
}

fn work<T>(name: &'static str, mut state: T, jobs: Receiver<Job<T>>, owner: &Owner) {
    for job in jobs {
        guard(name, owner, || job(&mut state));
    }
}

fn guard(name: &'static str, owner: &Owner, job: impl FnOnce()) {
    if !owner.resources.is_closed()
        && let Err(payload) = catch_unwind(AssertUnwindSafe(job))
    {
        owner.fail(name, Panic::cause_of(payload));
    }
}

impl Crew {
    pub(crate) fn dismiss(&self) {
        (self.dismiss)();
    }

    pub(crate) async fn gone(mut self) {
        self.alive.recv().await;
    }
}
