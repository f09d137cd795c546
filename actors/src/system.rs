//! The [`System`], which supervises a program's top-level actors. It records the order in which
//! they start, stops them in reverse order, and reports any panic or missed deadline that made the
//! stop unclean.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nightdesk_states::{Clock, Panic, Subsystem};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::cell::Cell;
use crate::clock::{TokioClock, WallClock};
use crate::panic_order::PanicOrder;
use crate::workers::WorkerMode;
use crate::{Actor, Policy, StartError, Status};

/// A group of actors that start in order and stop in reverse. A process may have several.
///
/// Clones are handles to the same System. Dropping them stops nothing.
#[derive(Clone)]
pub struct System(Arc<Inner>, Arc<dyn Clock>);

struct Inner {
    policy: Policy,
    worker_mode: WorkerMode,
    runtime: Handle,
    /// The top-level actors, in the order in which they started.
    actors: Mutex<Vec<Arc<StartedActor>>>,
    failure: Mutex<Failure>,
    /// The position of the panic in `failure`. Lock this before `failure`.
    panic_order: Mutex<Option<PanicOrder>>,
    phase: watch::Sender<SystemPhase>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum SystemPhase {
    Running,
    Stopping,
    Stopped,
}

/// A top-level actor, with what the System needs to stop it.
pub(crate) struct StartedActor {
    pub(crate) cell: Arc<Cell>,
    /// How long the actor may take to stop before it is killed.
    pub(crate) deadline: Duration,
}

/// Sets up a [`System`].
#[must_use]
pub struct SystemBuilder {
    policy: Policy,
    worker_mode: WorkerMode,
    wall: WallClock,
}

/// Why a System did not stop cleanly.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// The first panic that made the System stop, or that ended an actor during the stop.
    pub panic: Option<Panic>,
    /// The names of the actors that were killed because they missed their stop deadline.
    pub abandoned: Vec<&'static str>,
    /// Why an actor did not start, if that made the System stop. An actor that stops by itself before it
    /// is ready is no failure.
    pub failed_start: Option<StartError>,
}

impl SystemBuilder {
    /// Sets the panic policy for actors that have none of their own. The default is
    /// [`Policy::Stop`].
    pub fn policy(self, policy: Policy) -> Self {
        SystemBuilder { policy, ..self }
    }

    /// Runs each worker job immediately on the caller's thread, so that a simulation is
    /// deterministic. A job must then not queue another job on the same workers, which would
    /// deadlock.
    pub fn inline_workers(self) -> Self {
        SystemBuilder { worker_mode: WorkerMode::Inline, ..self }
    }

    /// Runs workers as tokio tasks that sleep for `delay()` before each job. On a paused clock,
    /// jobs then take simulated time, and a run is still deterministic.
    #[cfg(feature = "testing")]
    pub fn delayed_workers(self, delay: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        SystemBuilder { worker_mode: WorkerMode::Delayed(Arc::new(delay)), ..self }
    }

    /// Sets the source of wall-clock time. The default is the operating system.
    pub fn wall_clock(self, now: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        SystemBuilder { wall: Box::new(now), ..self }
    }

    /// A System on the current tokio runtime.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn build(self) -> System {
        System(
            Arc::new(Inner {
                policy: self.policy,
                worker_mode: self.worker_mode,
                runtime: Handle::current(),
                actors: Mutex::default(),
                failure: Mutex::default(),
                panic_order: Mutex::default(),
                phase: watch::Sender::new(SystemPhase::Running),
            }),
            Arc::new(TokioClock::new(self.wall)),
        )
    }
}

impl Default for System {
    fn default() -> Self {
        Self::new()
    }
}

impl System {
    /// A System with the defaults of [`SystemBuilder`].
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Returns a builder, for a System with other settings.
    pub fn builder() -> SystemBuilder {
        let wall = Box::new(SystemTime::now);
        SystemBuilder { policy: Policy::Stop, worker_mode: WorkerMode::Threads, wall }
    }

    /// A new actor, to be [started](Actor::start).
    pub fn actor<S: Subsystem>(&self) -> Actor<S> {
        Actor::new(self, self.0.policy)
    }

    /// The status of each top-level actor and its children, in order of start. It sends no messages,
    /// so it does not wait however busy the actors are. An actor that has ended is listed only if a
    /// panic ended it.
    pub fn status(&self) -> Vec<Status> {
        let actors = self.0.actors.lock().clone();
        actors.iter().map(|started| started.cell.status()).collect()
    }

    /// Like [`status`](Self::status), but leaves out the children, of which there may be very many.
    pub fn top_level_status(&self) -> Vec<Status> {
        self.0.actors.lock().iter().map(|started| started.cell.own_status()).collect()
    }

    /// Simulates a panic in the actor whose index in [`status`](Self::status) is `actor`.
    #[cfg(feature = "testing")]
    pub fn provoke(&self, actor: usize, cause: &str) {
        let resources =
            self.0.actors.lock().get(actor).and_then(|it| it.cell.resources.lock().clone());
        if let Some(resources) = resources {
            crate::resources::Owner { resources, policy: None }.fail("a test", cause.into(), None);
        }
    }

    /// The clock that this System's machines use.
    pub fn clock(&self) -> Arc<dyn Clock> {
        self.1.clone()
    }

    /// Returns a handle to the same System with another clock. Actors that are started through it,
    /// and their children, use `clock`. Its [`now`](Clock::now) must advance at the same rate as
    /// this System's.
    #[must_use]
    pub fn with_clock(&self, clock: Arc<dyn Clock>) -> Self {
        System(self.0.clone(), clock)
    }

    /// Begins to stop the actors, last started first, and returns at once.
    pub fn request_stop(&self) {
        // Hold the lock, so that no actor can register after the list has been copied.
        let actors = self.0.actors.lock();
        if !self.is_stopping() {
            self.0.phase.send_replace(SystemPhase::Stopping);
            self.0.runtime.spawn(self.clone().stop_in_reverse(actors.clone()));
        }
    }

    /// Whether a stop has been requested, by a call or by a panic.
    pub fn is_stopping(&self) -> bool {
        *self.0.phase.borrow() >= SystemPhase::Stopping
    }

    /// Waits until the System has stopped, for whatever reason.
    pub async fn stopped(&self) -> Result<(), Failure> {
        self.wait_for_phase(SystemPhase::Stopped).await;
        let failure = self.0.failure.lock().clone();
        if failure == Failure::default() { Ok(()) } else { Err(failure) }
    }

    /// [`request_stop`](Self::request_stop), then [`stopped`](Self::stopped).
    pub async fn stop(&self) -> Result<(), Failure> {
        self.request_stop();
        self.stopped().await
    }

    async fn stop_in_reverse(self, actors: Vec<Arc<StartedActor>>) {
        for started in actors.iter().rev() {
            if !started.cell.stop_within(started.deadline).await {
                self.note_abandoned(started.cell.name);
            }
        }
        // Each actor's cell refers to the System, so clear the list to break the reference cycle.
        self.0.actors.lock().clear();
        self.0.phase.send_replace(SystemPhase::Stopped);
    }

    async fn wait_for_phase(&self, phase: SystemPhase) {
        let _ = self.0.phase.subscribe().wait_for(|now| *now >= phase).await;
    }

    /// Waits until a stop has been requested.
    pub(crate) async fn wait_until_stopping(&self) {
        self.wait_for_phase(SystemPhase::Stopping).await;
    }

    /// Adds an actor to the list of those to stop. Returns false, and does not add it, if the
    /// System is already stopping.
    pub(crate) fn register(&self, started: StartedActor) -> bool {
        let mut actors = self.0.actors.lock();
        let running = !self.is_stopping();
        actors.extend(running.then(|| Arc::new(started)));
        running
    }

    /// Records `panic` unless one that began earlier is recorded, and requests a stop.
    pub(crate) fn fail(&self, panic: Panic) {
        let mut recorded = self.0.panic_order.lock();
        let order = PanicOrder::current();
        if recorded.is_none_or(|it| order < it) {
            *recorded = Some(order);
            self.0.failure.lock().panic = Some(panic);
        }
        drop(recorded);
        self.request_stop();
    }

    /// Like [`fail`](Self::fail), but does nothing unless another panic is already stopping the System.
    pub(crate) fn fail_again(&self, panic: Panic) {
        if self.first_panic().is_some() {
            self.fail(panic);
        }
    }

    /// Requests a stop, because an actor did not start. That is a failure, unless the System was already
    /// stopping or the actor chose to stop.
    pub(crate) fn fail_start(&self, error: &StartError) {
        if !self.is_stopping() && !matches!(error, StartError::Stopped(_)) {
            self.0.failure.lock().failed_start = Some(error.clone());
        }
        self.request_stop();
    }

    /// Records that an actor has missed its stop deadline, if the System is stopping.
    pub(crate) fn note_abandoned(&self, name: &'static str) {
        let mut failure = self.0.failure.lock();
        if self.is_stopping() {
            failure.abandoned.push(name);
        }
    }

    /// Removes an actor that has ended from the status. During a stop the list stays as it is.
    pub(crate) fn forget(&self, cell: &Cell) {
        if !self.is_stopping() {
            self.0.actors.lock().retain(|started| !std::ptr::eq(&*started.cell, cell));
        }
    }

    pub(crate) fn first_panic(&self) -> Option<Panic> {
        self.0.failure.lock().panic.clone()
    }

    pub(crate) fn runtime(&self) -> &Handle {
        &self.0.runtime
    }

    pub(crate) fn worker_mode(&self) -> &WorkerMode {
        &self.0.worker_mode
    }
}

impl fmt::Debug for System {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.status()).finish()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let late = self.abandoned.iter().map(|name| format!("{name} did not stop in time"));
        let failed_start = self.failed_start.iter().map(StartError::to_string);
        let parts =
            Vec::from_iter(failed_start.chain(self.panic.iter().map(Panic::to_string)).chain(late));
        f.write_str(&parts.join("; "))
    }
}

impl std::error::Error for Failure {}
