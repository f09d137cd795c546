//! The [`Context`] that a machine passes to each method of a state. It gives access to shared data
//! and to the state's ancestors, and lets the state set timers and raise messages.

use std::any::{Any, TypeId};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::cancel::CancelOnDrop;
use crate::erased::{BoxedState, StateName};
use crate::inside::CopyMessage;
use crate::timers::Timers;
use crate::trace::Step;
use crate::{CancelToken, Clock, State, Subsystem, Trace};

/// A state's access to the rest of its machine. `subsystem` and `ancestors` are fields so that both
/// can be borrowed at once.
pub struct Context<'a, S: Subsystem> {
    /// The data that all states share, and the consumers: the traits that states call for I/O.
    pub subsystem: &'a mut S,
    /// The states that contain this one.
    pub ancestors: Ancestors<'a, S>,
    pub(crate) own: &'a mut Activation<S>,
    /// The active states that follow the running one: those inside it, and those of later regions.
    pub(crate) later: &'a mut [ActiveState<S>],
    pub(crate) services: &'a mut MachineServices<S>,
}

/// The active states that contain the state whose code is running.
pub struct Ancestors<'a, S: Subsystem> {
    /// Every active state before the running one. With regions, some are not its ancestors.
    pub(crate) earlier: &'a mut [ActiveState<S>],
    /// The depth of the running state.
    pub(crate) depth: usize,
}

/// One entry in a machine's list of active states.
pub(crate) struct ActiveState<S: Subsystem> {
    pub(crate) state: BoxedState<S>,
    pub(crate) activation: Activation<S>,
}

/// What the machine knows about one stay in a state, from its entry to its exit.
pub(crate) struct Activation<S: Subsystem> {
    /// Differs from that of every other stay, even in the same state.
    pub(crate) serial: u64,
    pub(crate) id: TypeId,
    /// 1 for an outermost state.
    pub(crate) depth: usize,
    /// The deadline of this state's timeout, on [`Clock::now`]. `None` if it has none.
    pub(crate) timeout: Option<Duration>,
    /// Made when the state first asks for a token.
    pub(crate) work: Option<CancelOnDrop>,
    /// `Some` for a parallel state.
    pub(crate) copy_for_regions: Option<CopyMessage<S::Message>>,
    /// The default `intercept` and `always` clear these two, so that they are not called again. A
    /// machine that uses neither then pays nothing for them.
    pub(crate) may_intercept: bool,
    pub(crate) may_have_always: bool,
    /// `Some` while a transition has yet to remove the state.
    pub(crate) leaving: Option<Leaving>,
}

#[derive(Clone, Copy)]
pub(crate) struct Leaving {
    /// Set before the state's `exit` runs, so that an `exit` which panics is not run again.
    pub(crate) has_exited: bool,
    /// The same transition enters the state again, with the same data.
    pub(crate) comes_back: bool,
}

impl<S: Subsystem> ActiveState<S> {
    pub(crate) fn new(state: BoxedState<S>, serial: u64) -> Self {
        let activation = Activation {
            serial,
            id: state.id(),
            depth: state.depth(),
            timeout: None,
            work: None,
            copy_for_regions: None,
            may_intercept: true,
            may_have_always: true,
            leaving: None,
        };
        ActiveState { state, activation }
    }

    pub(crate) fn downcast<T: State<S>>(&self) -> Option<&T> {
        (&*self.state as &dyn Any).downcast_ref()
    }
}

impl<S: Subsystem> Activation<S> {
    pub(crate) fn cancel_token(&mut self) -> CancelToken {
        self.work.get_or_insert_default().0.clone()
    }
}

/// An event that the machine has made for itself.
pub(crate) enum Raised<M> {
    Message(M),
    /// [`Event::Done`](crate::Event::Done), for the activation with this serial number.
    Done(u64),
}

/// The parts of a machine that states use through their [`Context`].
pub(crate) struct MachineServices<S: Subsystem> {
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) timers: Timers<S::Message>,
    pub(crate) raised: VecDeque<Raised<S::Message>>,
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
        // The ancestor at a depth is the last state before this one that is no deeper.
        let candidate = self.earlier.iter_mut().rfind(|it| it.activation.depth <= T::DEPTH);
        let ancestor = candidate.filter(|_| T::DEPTH < self.depth);
        match ancestor.and_then(|it| (&mut *it.state as &mut dyn Any).downcast_mut()) {
            Some(state) => state,
            None => panic!("{} is not an ancestor of this state", StateName::of::<T>()),
        }
    }
}

impl<S: Subsystem> Context<'_, S> {
    /// Sends this state [`Event::Timeout`](crate::Event::Timeout) once `after` has passed, unless
    /// the state has been exited by then. This replaces the state's earlier timeout.
    pub fn timeout(&mut self, after: Duration) {
        self.own.timeout = Some(self.now().saturating_add(after));
    }

    /// Cancels this state's timeout.
    pub fn cancel_timeout(&mut self) {
        self.own.timeout = None;
    }

    /// Sends [`Event::Timer`](crate::Event::Timer) once `after` has passed, to whichever state is
    /// active then. This replaces a running timer of the same name.
    pub fn start_timer(&mut self, name: &'static str, after: Duration) {
        self.cancel_timer(name);
        let due = self.now().saturating_add(after);
        self.services.timers.named.push((name, due));
    }

    /// Cancels a timer. Its event is never delivered, even if it was already due.
    pub fn cancel_timer(&mut self, name: &'static str) {
        self.services.timers.named.retain(|(running, _)| *running != name);
    }

    /// Whether a timer of this name has been started and has not yet fired.
    pub fn timer_is_running(&self, name: &'static str) -> bool {
        self.services.timers.named.iter().any(|(running, _)| *running == name)
    }

    /// Queues a message for this same machine. It is handled after the current event and its
    /// transition, and before any postponed or external event.
    pub fn raise(&mut self, message: S::Message) {
        self.services.raised.push_back(Raised::Message(message));
    }

    /// Sends `message` once `after` has passed, to whichever state is active then. This replaces a
    /// scheduled message with the same key. Unlike a timer's name, a key can be made at run time.
    pub fn schedule(&mut self, key: impl Into<String>, after: Duration, message: S::Message) {
        let due = self.now().saturating_add(after);
        self.services.timers.schedule(key.into(), due, message);
    }

    /// Cancels a scheduled message, and returns it. It is never delivered, even if it was already due.
    pub fn unschedule(&mut self, key: &str) -> Option<S::Message> {
        self.services.timers.unschedule(key)
    }

    /// Whether a message is scheduled under this key.
    pub fn is_scheduled(&self, key: &str) -> bool {
        self.services.timers.is_scheduled(key)
    }

    /// A token that is cancelled when this state is exited, or when the machine is dropped. Pass it
    /// to the I/O that this state asks for, so that the work ends with the state.
    pub fn cancel_token(&mut self) -> CancelToken {
        self.own.cancel_token()
    }

    /// Whether the state `T` is active, in any region.
    pub fn is_active<T: State<S>>(&self) -> bool {
        self.own.id == TypeId::of::<T>() || self.state::<T>().is_some()
    }

    /// The data of the active state `T`, which may be inside this one or in another region. `None` if
    /// `T` is not active, or is the state whose code is running.
    pub fn state<T: State<S>>(&self) -> Option<&T> {
        self.ancestors.earlier.iter().chain(&*self.later).find_map(ActiveState::downcast)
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
