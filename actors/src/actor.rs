//! The builder that configures a top-level actor and starts it in a [`System`].

use std::time::Duration;

use nightdesk_states::{Panic, Subsystem};

use crate::cell::{Phase, Supervisor};
use crate::runner::Unstarted;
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
        build: impl FnMut(&Scope<S>) -> S + Send + 'static,
    ) -> Result<Address<S>, StartError> {
        let address = self.address();
        let cell = self.unstarted.cell.clone();
        let system = &cell.system;
        let to_stop = address.clone();
        let stop = Box::new(move || to_stop.stop());
        if system.register(StartedActor { cell: cell.clone(), stop, deadline: self.stop_deadline })
        {
            self.unstarted.run(Box::new(build));
            match tokio::time::timeout(self.start_deadline, cell.wait_for_phase(Phase::Ready)).await
            {
                Ok(Phase::Ready) => return Ok(address),
                Ok(_) => system.request_stop(),
                Err(_) => {
                    system.request_stop();
                    return Err(StartError::TimedOut(S::NAME, self.start_deadline));
                }
            }
        }
        Err(system.first_panic().map_or(StartError::Stopped(S::NAME), StartError::Panicked))
    }
}
