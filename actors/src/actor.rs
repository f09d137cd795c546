//! The builder that configures a top-level actor and starts it in a [`System`].

use std::fmt::Display;
use std::time::Duration;

use nightdesk_states::{Panic, Subsystem};
use tokio::sync::oneshot;

use crate::cell::{Phase, Supervisor};
use crate::runner::{BuildFailure, Factory, Unstarted};
use crate::system::StartedActor;
use crate::{Address, Policy, Scope, System};

const DEFAULT_DEADLINE: Duration = Duration::from_secs(10);

/// An actor that has not been started. Made by [`System::actor`].
///
/// It already has an address, so that actors can be given each other's addresses before they start.
/// Messages that are sent to it wait in its mailbox.
#[must_use]
pub struct Actor<S: Subsystem> {
    unstarted: Unstarted<S>,
    start_deadline: Duration,
    stop_deadline: Duration,
}

/// Why an actor did not become ready. The System is stopping; [`System::stopped`] waits for that.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// This actor, or one that was started before it, panicked.
    #[error(transparent)]
    Panicked(Panic),
    /// At its start deadline, the actor was still in a state that is not
    /// [ready](nightdesk_states::State::READY).
    #[error("{0} was not ready within {1:?}")]
    TimedOut(&'static str, Duration),
    /// The actor stopped by itself, or the System was asked to stop.
    #[error("{0} was stopped before it was ready")]
    Stopped(&'static str),
    /// The `build` of [`Actor::try_start`] returned an error with this text.
    #[error("{0} could not be built: {1}")]
    NotBuilt(&'static str, String),
}

/// Why [`Actor::try_start`] failed. The System is stopping.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TryStartError<E> {
    /// `build` returned this error.
    #[error(transparent)]
    Build(E),
    /// The subsystem did not become ready.
    #[error(transparent)]
    Start(StartError),
}

impl<S: Subsystem> Actor<S> {
    pub(crate) fn new(system: &System, policy: Policy) -> Self {
        Actor {
            unstarted: Unstarted::spawn(system, Supervisor::Policy(policy), None, |_| {}),
            start_deadline: DEFAULT_DEADLINE,
            stop_deadline: DEFAULT_DEADLINE,
        }
    }

    /// The actor's address.
    pub fn address(&self) -> Address<S> {
        self.unstarted.address.clone()
    }

    /// Sets how many messages the mailbox holds before [`Address::send`] has to wait. The default
    /// is 1,024, and the minimum is 1.
    pub fn capacity(self, messages: usize) -> Self {
        self.unstarted.address.mailbox.set_capacity(messages.max(1));
        self
    }

    /// Sets this actor's panic policy, in place of the System's.
    pub fn policy(self, policy: Policy) -> Self {
        *self.unstarted.cell.supervisor.lock() = Supervisor::Policy(policy);
        self
    }

    /// Sets how long the actor may take to become ready. The default is 10 s.
    pub fn start_deadline(self, start_deadline: Duration) -> Self {
        Actor { start_deadline, ..self }
    }

    /// Sets how long the actor may take to stop. After that, the System kills it and stops waiting
    /// for it. The default is 10 s.
    pub fn stop_deadline(self, stop_deadline: Duration) -> Self {
        Actor { stop_deadline, ..self }
    }

    /// Builds the subsystem, starts its machine, and waits until the machine is ready. The System
    /// will stop this actor before every actor that was started earlier. `build` runs again at each
    /// restart.
    pub async fn start(
        self,
        mut build: impl FnMut(&Scope<S>) -> S + Send + 'static,
    ) -> Result<Address<S>, StartError> {
        self.run(Box::new(move |scope| Ok(build(scope))), || None).await
    }

    /// Like [`start`](Self::start), for a `build` that consumes what it has captured. The subsystem
    /// cannot be built again, so a [restart](Policy::Restart) fails, which counts as another panic.
    pub async fn start_once(
        self,
        build: impl FnOnce(&Scope<S>) -> S + Send + 'static,
    ) -> Result<Address<S>, StartError> {
        let mut build = Some(build);
        let factory = move |scope: &Scope<S>| match build.take() {
            Some(build) => Ok(build(scope)),
            None => Err(BuildFailure::AtRestart("it can be built only once".into())),
        };
        self.run(Box::new(factory), || None).await
    }

    /// Like [`start`](Self::start), for a `build` that can fail. The first `build`'s error is returned.
    /// An error at a restart counts as a panic.
    pub async fn try_start<E: Display + Send + 'static>(
        self,
        mut build: impl FnMut(&Scope<S>) -> Result<S, E> + Send + 'static,
    ) -> Result<Address<S>, TryStartError<E>> {
        let (sender, mut receiver) = oneshot::channel();
        let mut sender = Some(sender);
        let factory = move |scope: &Scope<S>| {
            let first_build = sender.take();
            build(scope).map_err(|error| match first_build {
                Some(sender) => {
                    let _ = sender.send(error);
                    BuildFailure::AtStart
                }
                None => BuildFailure::AtRestart(error.to_string()),
            })
        };
        let mut error = None;
        let describe_error = || {
            error = receiver.try_recv().ok();
            error.as_ref().map(E::to_string)
        };
        let started = self.run(Box::new(factory), describe_error).await;
        started.map_err(|other| error.map_or(TryStartError::Start(other), TryStartError::Build))
    }

    /// `build_error` is called if the actor ends before it is ready.
    async fn run(
        self,
        factory: Factory<S>,
        build_error: impl FnOnce() -> Option<String>,
    ) -> Result<Address<S>, StartError> {
        let address = self.address();
        let cell = self.unstarted.cell.clone();
        let system = &cell.system;
        let mut error = StartError::Stopped(S::NAME);
        if system.register(StartedActor { cell: cell.clone(), deadline: self.stop_deadline }) {
            self.unstarted.run(factory);
            match tokio::time::timeout(self.start_deadline, cell.wait_for_phase(Phase::Ready)).await
            {
                Ok(Phase::Ready) => return Ok(address),
                Ok(_) => {
                    let own_panic = cell.fatal_panic.lock().clone().map(StartError::Panicked);
                    error = build_error()
                        .map(|it| StartError::NotBuilt(S::NAME, it))
                        .or(own_panic)
                        .unwrap_or(error);
                }
                Err(_) => error = StartError::TimedOut(S::NAME, self.start_deadline),
            }
        }
        system.fail_start(&error);
        Err(match error {
            StartError::Stopped(_) | StartError::Panicked(_) => {
                system.first_panic().map_or(error, StartError::Panicked)
            }
            other => other,
        })
    }
}
