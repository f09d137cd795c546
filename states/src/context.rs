use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::erased::{Boxed, name_of};
use crate::trace::Step;
use crate::{Clock, State, Subsystem, Trace};

/// What a state can reach. `subsystem` and `ancestors` are fields so that both can be borrowed
/// at once.
pub struct Context<'a, S: Subsystem> {
    /// The consumers and data that all states share.
    pub subsystem: &'a mut S,
    /// The states that contain this one.
    pub ancestors: Ancestors<'a, S>,
    pub(crate) timeout: &'a mut Option<Duration>,
    pub(crate) agenda: &'a mut Agenda<S>,
}

/// The active states above the one whose code is running.
pub struct Ancestors<'a, S: Subsystem>(pub(crate) &'a mut [Active<S>]);

pub(crate) struct Active<S: Subsystem> {
    pub(crate) state: Boxed<S>,
    pub(crate) timeout: Option<Duration>,
    /// Set before `exit` runs, so that one which panics is not run again.
    pub(crate) exited: bool,
}

/// What states have asked of the machine, and what it needs to serve them.
pub(crate) struct Agenda<S: Subsystem> {
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) timers: Vec<(&'static str, Duration)>,
    pub(crate) raised: VecDeque<S::Message>,
    pub(crate) trace: Option<Trace>,
}

impl<S: Subsystem> Agenda<S> {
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
    /// Sends this state [`Event::Timeout`](crate::Event::Timeout) after a while, unless it has
    /// been left by then. It replaces the state's earlier timeout.
    pub fn timeout(&mut self, after: Duration) {
        *self.timeout = Some(self.now().saturating_add(after));
    }

    /// Withdraws this state's timeout.
    pub fn cancel_timeout(&mut self) {
        *self.timeout = None;
    }

    /// Sends [`Event::Timer`](crate::Event::Timer) after a while, to whatever state is active
    /// then. It replaces a running timer of the same name.
    pub fn start_timer(&mut self, name: &'static str, after: Duration) {
        self.cancel_timer(name);
        self.agenda.timers.push((name, self.now().saturating_add(after)));
    }

    /// Withdraws a timer. Its event is never seen, even if it was already due.
    pub fn cancel_timer(&mut self, name: &'static str) {
        self.agenda.timers.retain(|(running, _)| *running != name);
    }

    /// Whether a timer of this name has been started and has not yet fired.
    pub fn timer_is_running(&self, name: &'static str) -> bool {
        self.agenda.timers.iter().any(|(running, _)| *running == name)
    }

    /// Sends the machine a message of its own. It is handled once the present event and its
    /// transition are done, before anything postponed and anything from outside.
    pub fn raise(&mut self, message: S::Message) {
        self.agenda.raised.push_back(message);
    }

    /// See [`Clock::now`].
    pub fn now(&self) -> Duration {
        self.agenda.clock.now()
    }

    /// See [`Clock::wall`].
    pub fn wall(&self) -> SystemTime {
        self.agenda.clock.wall()
    }
}
