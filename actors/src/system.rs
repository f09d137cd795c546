use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nightdesk_states::{Clock, Panic, Subsystem};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::cell::{Cell, Phase};
use crate::clock::{TokioClock, WallClock};
use crate::workers::Staffing;
use crate::{Actor, Policy, Status};

/// A group of actors that start in order and stop in reverse. A process may have several.
///
/// Clones are handles to the same System. Dropping them stops nothing.
#[derive(Clone)]
pub struct System(Arc<Inner>, Arc<dyn Clock>);

struct Inner {
    policy: Policy,
    staffing: Staffing,

    runtime: Handle,
    /// In order of start.
    members: Mutex<Vec<Arc<Member>>>,
    failure: Mutex<Failure>,
    life: watch::Sender<Life>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Life {
    Running,
    Stopping,
    Stopped,
}

pub(crate) struct Member {
    pub(crate) cell: Arc<Cell>,
    pub(crate) stop: Box<dyn Fn() + Send + Sync>,
    pub(crate) deadline: Duration,
}

/// Sets up a [`System`].
#[must_use]
pub struct SystemBuilder {
    policy: Policy,
    staffing: Staffing,
    wall: WallClock,
}

/// How a stop fell short of clean.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// The first panic that ended an actor.
    pub panic: Option<Panic>,
    /// The actors that had not stopped at their deadline.
    pub abandoned: Vec<&'static str>,
}

impl SystemBuilder {
    /// What follows a panic in an actor with no policy of its own: [`Policy::Stop`] unless set.
    pub fn policy(self, policy: Policy) -> Self {
        SystemBuilder { policy, ..self }
    }

    /// Runs each worker's job at once on the caller's thread, so that a simulation can repeat a
    /// run. A job must then not queue another with its own workers.
    pub fn inline_workers(self) -> Self {
        SystemBuilder { staffing: Staffing::Inline, ..self }
    }

    /// Runs workers as tasks, which wait for as long as `delay` says before each job. On a paused
    /// clock a job then takes time, and a run can still be repeated.
    #[cfg(feature = "testing")]
    pub fn delayed_workers(self, delay: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        SystemBuilder { staffing: Staffing::Delayed(Arc::new(delay)), ..self }
    }

    /// Where the time of day comes from: the operating system unless set.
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
                staffing: self.staffing,

                runtime: Handle::current(),
                members: Mutex::default(),
                failure: Mutex::default(),
                life: watch::Sender::new(Life::Running),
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

    /// For a System with other settings.
    pub fn builder() -> SystemBuilder {
        let wall = Box::new(SystemTime::now);
        SystemBuilder { policy: Policy::Stop, staffing: Staffing::Threads, wall }
    }

    /// A new actor, to be [started](Actor::start).
    pub fn actor<S: Subsystem>(&self) -> Actor<S> {
        Actor::new(self, self.0.policy)
    }

    /// Each actor, in order of start. It asks none of them, so it answers however busy they are.
    pub fn status(&self) -> Vec<Status> {
        self.0.members.lock().iter().map(|member| member.cell.status()).collect()
    }

    /// Acts as if the actor at this place of [`status`](Self::status) had panicked.
    #[cfg(feature = "testing")]
    pub fn provoke(&self, actor: usize, cause: &str) {
        let resources =
            self.0.members.lock().get(actor).and_then(|it| it.cell.resources.lock().clone());
        if let Some(resources) = resources {
            crate::resources::Owner { resources, policy: None }.fail("a test", cause.into());
        }
    }

    /// The clock that its machines run on.
    pub fn clock(&self) -> Arc<dyn Clock> {
        self.1.clone()
    }

    /// A handle to the same System. Actors that are started through it, and their children, run on
    /// `clock`, whose [`now`](Clock::now) must keep pace with this System's.
    #[must_use]
    pub fn with_clock(&self, clock: Arc<dyn Clock>) -> Self {
        System(self.0.clone(), clock)
    }

    /// Begins to stop the actors, last started first, and returns at once.
    pub fn request_stop(&self) {
        // Under the lock, so that no actor is admitted after the list has been read.
        let members = self.0.members.lock();
        if !self.is_stopping() {
            self.0.life.send_replace(Life::Stopping);
            self.0.runtime.spawn(self.clone().stop_in_reverse(members.clone()));
        }
    }

    /// Whether a stop has been requested, by a call or by a panic.
    pub fn is_stopping(&self) -> bool {
        *self.0.life.borrow() >= Life::Stopping
    }

    /// Waits until the System has stopped, for whatever reason.
    pub async fn stopped(&self) -> Result<(), Failure> {
        self.reaches(Life::Stopped).await;
        let failure = self.0.failure.lock().clone();
        if failure == Failure::default() { Ok(()) } else { Err(failure) }
    }

    /// [`request_stop`](Self::request_stop), then [`stopped`](Self::stopped).
    pub async fn stop(&self) -> Result<(), Failure> {
        self.request_stop();
        self.stopped().await
    }

    async fn stop_in_reverse(self, members: Vec<Arc<Member>>) {
        for member in members.iter().rev() {
            let Member { cell, stop, deadline } = &**member;
            stop();
            if tokio::time::timeout(*deadline, cell.reaches(Phase::Ended)).await.is_err() {
                let state = cell.path.lock().join("/");
                tracing::error!(state, "{} did not stop within {deadline:?}", cell.name);
                cell.kill();
                self.0.failure.lock().abandoned.push(cell.name);
            }
        }
        // Members refer to the System, so they would keep each other alive.
        self.0.members.lock().clear();
        self.0.life.send_replace(Life::Stopped);
    }

    async fn reaches(&self, life: Life) {
        let _ = self.0.life.subscribe().wait_for(|now| *now >= life).await;
    }

    pub(crate) async fn stopping(&self) {
        self.reaches(Life::Stopping).await;
    }

    /// False once the System is stopping.
    pub(crate) fn admit(&self, member: Member) -> bool {
        let mut members = self.0.members.lock();
        let running = !self.is_stopping();
        members.extend(running.then(|| Arc::new(member)));
        running
    }

    pub(crate) fn fail(&self, panic: Panic) {
        self.0.failure.lock().panic.get_or_insert(panic);
        self.request_stop();
    }

    pub(crate) fn panic(&self) -> Option<Panic> {
        self.0.failure.lock().panic.clone()
    }

    pub(crate) fn runtime(&self) -> &Handle {
        &self.0.runtime
    }

    pub(crate) fn staffing(&self) -> &Staffing {
        &self.0.staffing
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
        let parts: Vec<String> = self.panic.iter().map(Panic::to_string).chain(late).collect();
        f.write_str(&parts.join("; "))
    }
}

impl std::error::Error for Failure {}
