use std::time::Duration;

use nightdesk_states::{Panic, Subsystem};

use crate::cell::{Phase, Supervisor};
use crate::runner::Unstarted;
use crate::system::Member;
use crate::{Address, Policy, Scope, System};

const DEFAULT_DEADLINE: Duration = Duration::from_secs(10);

/// An actor that has not been started. It has its address already, so that actors can be given
/// each other's; what is sent to it waits. Made by [`System::actor`].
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
    /// A panic, in it or in an actor before it.
    #[error(transparent)]
    Panicked(Panic),
    /// It was still in a state that is not [ready](nightdesk_states::State::READY).
    #[error("{0} was not ready within {1:?}")]
    TimedOut(&'static str, Duration),
    /// It stopped by itself, or the System was asked to stop.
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

    /// Its address.
    pub fn address(&self) -> Address<S> {
        self.unstarted.address.clone()
    }

    /// How many messages may wait before [`Address::send`] does too: 1,024 unless set, at least 1.
    pub fn capacity(self, messages: usize) -> Self {
        self.unstarted.address.mailbox.set_capacity(messages.max(1));
        self
    }

    /// A policy of its own, in place of the System's.
    pub fn policy(self, policy: Policy) -> Self {
        *self.unstarted.cell.supervisor.lock() = Supervisor::Policy(policy);
        self
    }

    /// How long it may take to become ready: 10 s unless set.
    pub fn start_deadline(self, start_deadline: Duration) -> Self {
        Actor { start_deadline, ..self }
    }

    /// How long it may take to stop before it is given up on: 10 s unless set.
    pub fn stop_deadline(self, stop_deadline: Duration) -> Self {
        Actor { stop_deadline, ..self }
    }

    /// Builds the subsystem, starts its machine and waits until that is ready. It will be stopped
    /// before every actor that was started earlier. `build` runs again at each restart.
    pub async fn start(
        self,
        build: impl FnMut(&Scope<S>) -> S + Send + 'static,
    ) -> Result<Address<S>, StartError> {
        let (address, cell) = (self.address(), self.unstarted.cell.clone());
        let (system, to_stop) = (&cell.system, address.clone());
        let stop = Box::new(move || to_stop.stop());
        if system.admit(Member { cell: cell.clone(), stop, deadline: self.stop_deadline }) {
            self.unstarted.run(Box::new(build));
            match tokio::time::timeout(self.start_deadline, cell.reaches(Phase::Ready)).await {
                Ok(Phase::Ready) => return Ok(address),
                Ok(_) => system.request_stop(),
                Err(_) => {
                    system.request_stop();
                    return Err(StartError::TimedOut(S::NAME, self.start_deadline));
                }
            }
        }
        Err(system.panic().map_or(StartError::Stopped(S::NAME), StartError::Panicked))
    }
}
