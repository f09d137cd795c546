//! The [`Context`] that a machine passes to each method of a state. It gives access to shared data
//! and to the state's ancestors, and lets the state set timers and raise messages.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::erased::{BoxedState, name_of};
use crate::trace::Step;
use crate::{Clock, State, Subsystem, Trace};

/// A state's access to the rest of its machine. `subsystem` and `ancestors` are fields so that both
/// can be borrowed at once.
pub struct Context<'a, S: Subsystem> {
    /// The data that all states share, and the consumers: the traits that states call for I/O.
    pub subsystem: &'a mut S,
    /// The states that contain this one.
    pub ancestors: Ancestors<'a, S>,
    /// The deadline of the running state's timeout, on [`Clock::now`].
    pub(crate) timeout: &'a mut Option<Duration>,
    pub(crate) services: &'a mut MachineServices<S>,
}

/// The active states that contain the state whose code is running.
pub struct Ancestors<'a, S: Subsystem>(pub(crate) &'a mut [ActiveState<S>]);

/// One entry in a machine's stack of active states.
pub(crate) struct ActiveState<S: Subsystem> {
    pub(crate) state: BoxedState<S>,
    /// The deadline of this state's timeout, on [`Clock::now`]. `None` if it has none.
    pub(crate) timeout: Option<Duration>,
    /// Set before the state's `exit` runs, so that an `exit` which panics is not run again.
    pub(crate) exited: bool,
}

/// The parts of a machine that states use through their [`Context`].
pub(crate) struct MachineServices<S: Subsystem> {
    pub(crate) clock: Arc<dyn Clock>,
    /// The name and deadline of each running timer.
    pub(crate) timers: Vec<(&'static str, Duration)>,
    /// Messages from [`Context::raise`] that have not been handled yet.
    pub(crate) raised: VecDeque<S::Message>,
    pub(crate) trace: Option<Trace>,
}

impl<S: Subsystem> MachineServices<S> {
    /// Adds a step to the trace. `step` is not called if tracing is off.
    #[inline]
    pub(crate) fn record(&self, step: impl FnOnce() -> Step) {
        if let Some(trace) = &self.trace {
            trace.push(step());
        }
    }
}

impl<S: Subsystem> Ancestors<'_, S> {
    /// The data of the ancestor `T`.
    ///
    /// # Panics
    ///
    /// If `T` is not an ancestor of the state whose code is running.
    #[track_caller]
    pub fn get<T: State<S>>(&mut self) -> &mut T {
        let mut states = self.0.iter_mut().map(|active| &mut *active.state as &mut dyn Any);
        match states.find_map(|state| state.downcast_mut()) {
            Some(state) => state,
            None => panic!("{} is not an ancestor of this state", name_of::<T>()),
        }
    }
}

impl<S: Subsystem> Context<'_, S> {
    /// Sends this state [`Event::Timeout`](crate::Event::Timeout) once `after` has passed, unless
    /// the state has been exited by then. This replaces the state's earlier timeout.
    pub fn timeout(&mut self, after: Duration) {
        *self.timeout = Some(self.now().saturating_add(after));
    }

    /// Cancels this state's timeout.
    pub fn cancel_timeout(&mut self) {
        *self.timeout = None;
    }

    /// Sends [`Event::Timer`](crate::Event::Timer) once `after` has passed, to whichever state is
    /// active then. This replaces a running timer of the same name.
    pub fn start_timer(&mut self, name: &'static str, after: Duration) {
        self.cancel_timer(name);
        self.services.timers.push((name, self.now().saturating_add(after)));
    }

    /// Cancels a timer. Its event is never delivered, even if it was already due.
    pub fn cancel_timer(&mut self, name: &'static str) {
        self.services.timers.retain(|(running, _)| *running != name);
    }

    /// Whether a timer of this name has been started and has not yet fired.
    pub fn timer_is_running(&self, name: &'static str) -> bool {
        self.services.timers.iter().any(|(running, _)| *running == name)
    }

    /// Queues a message for this same machine. It is handled after the current event and its
    /// transition, and before any postponed or external event.
    pub fn raise(&mut self, message: S::Message) {
        self.services.raised.push_back(message);
    }

    /// See [`Clock::now`].
    pub fn now(&self) -> Duration {
        self.services.clock.now()
    }

    /// See [`Clock::wall`].
    pub fn wall(&self) -> SystemTime {
        self.services.clock.wall()
    }
}
