//! The event loop of a state machine: which event is handled next, and which state gets it.
//!
//! An event goes to the innermost active state first, and then to each ancestor until one handles
//! it. A *level* is an index into the stack of active states, where 0 is the outermost. The
//! `transition` module exits and enters states.

mod transition;

use std::any::{Any, TypeId};
use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use self::transition::Transition;
use crate::context::{ActiveState, MachineServices};
use crate::erased::{BoxedState, ErasedState};
use crate::event::EventName;
use crate::trace::Step;
use crate::{Ancestors, Clock, Context, Event, Outcome, Panic, State, Subsystem, Target, Trace};

/// A subsystem and its active states. It does nothing by itself: its owner calls
/// [`dispatch`](Self::dispatch) with events, and [`fire_due`](Self::fire_due) at each
/// [deadline](Self::next_deadline).
///
/// Panics in states are caught and returned as a [`Panic`]. After one, either drop the machine or
/// call [`carry_on`](Self::carry_on).
pub struct Machine<S: Subsystem> {
    subsystem: S,
    /// The active states, outermost first.
    active: Vec<ActiveState<S>>,
    services: MachineServices<S>,
    /// The transition in progress. It is stored so that it can be finished after a state's code
    /// panics in the middle of it.
    transition: Option<Transition<S>>,
    /// The saved history: the last active child of each state that has history, or that is inside a
    /// state with deep history.
    last_child: HashMap<TypeId, BoxedState<S>>,
    /// Events that wait for the innermost active state to change.
    postponed: VecDeque<Event<S::Message>>,
    /// Postponed events that are due to be delivered again, because the state has changed.
    released: VecDeque<Event<S::Message>>,
    /// The name of the event that is being handled, for logs and panic reports.
    event_name: EventName,
    transitions: u64,
    unhandled: u64,
}

/// `Err` holds the cause of a panic that did not unwind: either the machine detected a misuse, or a
/// state returned [`Outcome::Panic`].
type StepResult = Result<(), String>;

impl<S: Subsystem> Machine<S> {
    /// A machine that has not been started.
    pub fn new(subsystem: S, clock: Arc<dyn Clock>) -> Self {
        Machine {
            subsystem,
            active: Vec::new(),
            services: MachineServices {
                clock,
                timers: Vec::new(),
                raised: VecDeque::new(),
                trace: None,
            },
            transition: None,
            last_child: HashMap::new(),
            postponed: VecDeque::new(),
            released: VecDeque::new(),
            event_name: EventName::new("start"),
            transitions: 0,
            unhandled: 0,
        }
    }

    /// Writes everything that happens from now on to `trace`, which grows without bound.
    pub fn trace_into(&mut self, trace: Trace) {
        self.services.trace = Some(trace);
    }

    /// Enters the [initial](Subsystem::initial) state.
    pub fn start(&mut self) -> Result<(), Panic> {
        self.start_with(S::initial)
    }

    pub(crate) fn start_with(&mut self, to: impl FnOnce(&mut S) -> Target<S>) -> Result<(), Panic> {
        self.run_catching_panics(|machine| {
            let target = to(&mut machine.subsystem);
            machine.plan_transition(None, target)
        })
    }

    /// Handles an event, then the events that it raised, and then any postponed events that its
    /// transition released.
    #[inline]
    pub fn dispatch(&mut self, event: Event<S::Message>) -> Result<(), Panic> {
        self.run_catching_panics(|machine| machine.deliver(event, ">"))
    }

    /// When the next timeout or timer is due, on [`Clock::now`].
    #[inline]
    pub fn next_deadline(&self) -> Option<Duration> {
        let timeouts = self.active.iter().filter_map(|active| active.timeout);
        timeouts.chain(self.services.timers.iter().map(|(_, due)| *due)).min()
    }

    /// Fires the earliest timeout or timer if it is due. Returns whether one fired.
    pub fn fire_due(&mut self) -> Result<bool, Panic> {
        let Some(due) = self.next_deadline().filter(|due| *due <= self.services.clock.now()) else {
            return Ok(false);
        };
        if let Some(level) = self.active.iter().rposition(|active| active.timeout == Some(due)) {
            self.active[level].timeout = None;
            self.run_catching_panics(|machine| machine.deliver_timeout(level))?;
        } else if let Some(at) = self.services.timers.iter().position(|timer| timer.1 == due) {
            let (name, _) = self.services.timers.remove(at);
            self.dispatch(Event::Timer(name))?;
        }
        Ok(true)
    }

    /// Continues after a panic, as though the code that panicked had returned. The event that
    /// caused the panic is lost. A transition in progress is finished, so entries and exits still
    /// pair up.
    pub fn carry_on(&mut self) -> Result<(), Panic> {
        self.run_catching_panics(|_| Ok(()))
    }

    /// The names of the active states, outermost first.
    pub fn path(&self) -> Vec<&'static str> {
        self.active.iter().map(|active| active.state.name()).collect()
    }

    /// The data of state `T`, if it is active.
    pub fn state<T: State<S>>(&self) -> Option<&T> {
        self.active.iter().find_map(|active| (&*active.state as &dyn Any).downcast_ref())
    }

    /// The subsystem.
    pub fn subsystem(&self) -> &S {
        &self.subsystem
    }

    /// The subsystem, mutably.
    pub fn subsystem_mut(&mut self) -> &mut S {
        &mut self.subsystem
    }

    /// Whether the machine is running, and all of its active states are [ready](State::READY).
    pub fn is_ready(&self) -> bool {
        !self.is_stopped() && self.active.iter().all(|active| active.state.is_ready())
    }

    /// Whether no state is active.
    pub fn is_stopped(&self) -> bool {
        self.active.is_empty()
    }

    /// How many transitions have begun. A caller can compare this count to learn cheaply whether
    /// [`path`](Self::path) may have changed.
    pub fn transitions(&self) -> u64 {
        self.transitions
    }

    /// How many events no state has handled. Each was also logged as a warning.
    pub fn unhandled(&self) -> u64 {
        self.unhandled
    }

    /// Runs `first` and all the work that follows from it, and converts any panic into an error.
    #[inline]
    fn run_catching_panics(
        &mut self,
        first: impl FnOnce(&mut Self) -> StepResult,
    ) -> Result<(), Panic> {
        match catch_unwind(AssertUnwindSafe(|| first(self).and_then(|()| self.run_to_completion())))
        {
            Ok(Ok(())) => Ok(()),
            Ok(Err(cause)) => Err(self.panic(cause)),
            Err(payload) => Err(self.panic(Panic::cause_of(payload))),
        }
    }

    #[cold]
    fn panic(&self, cause: String) -> Panic {
        self.services.record(|| Step::Line(format!("panic: {cause}")));
        Panic::new(S::NAME, self.path(), self.event_name.as_str(), cause)
    }

    /// Works until nothing is pending. A transition comes first, then raised events, and then
    /// released events.
    #[inline]
    fn run_to_completion(&mut self) -> StepResult {
        let mut raised = 0;
        loop {
            if self.transition.is_some() {
                self.step_transition();
            } else if let Some(message) = self.services.raised.pop_front() {
                raised += 1;
                if raised > S::MAX_RAISED {
                    self.unhandled += 1 + self.services.raised.drain(..).len() as u64;
                    return Err(format!("more than {} events were raised in a row", S::MAX_RAISED));
                }
                self.deliver(Event::Message(message), "> raised:")?;
            } else if let Some(event) = self.released.pop_front() {
                self.deliver(event, "> again:")?;
            } else {
                return Ok(());
            }
        }
    }

    /// Offers `event` to the active states, innermost first, and then applies the default handling.
    /// `trace_prefix` shows in the trace where the event came from.
    #[inline]
    fn deliver(&mut self, mut event: Event<S::Message>, trace_prefix: &str) -> StepResult {
        self.event_name.set_from(&event);
        self.services.record(|| Step::Heading(format!("{trace_prefix} {}", event.describe())));
        for level in (0..self.active.len()).rev() {
            match self.call(level, |state, cx| state.on_event(event, cx)) {
                Outcome::Handled => return Ok(()),
                Outcome::Parent(passed) => event = passed,
                outcome => return self.apply_outcome(Some(level), outcome),
            }
        }
        let outcome = match event {
            _ if self.is_stopped() => Outcome::Parent(event),
            Event::Stop => Outcome::Stopped,
            Event::FileChanged(path) => self.subsystem.file_changed(&path),
            other => Outcome::Parent(other),
        };
        self.apply_outcome(None, outcome)
    }

    /// Delivers a timeout to the state at `level` only. Its ancestors never get it.
    fn deliver_timeout(&mut self, level: usize) -> StepResult {
        self.event_name = EventName::new("Timeout");
        self.services
            .record(|| Step::Heading(format!("> Timeout of {}", self.name_at(Some(level)))));
        let outcome = self.call(level, |state, cx| state.on_event(Event::Timeout, cx));
        self.apply_outcome(Some(level), outcome)
    }

    /// Acts on an event's final outcome. `handler` is the level of the state that returned it, or
    /// `None` if the event passed all states.
    fn apply_outcome(&mut self, handler: Option<usize>, outcome: Outcome<S>) -> StepResult {
        match outcome {
            Outcome::Handled => {}
            Outcome::Parent(_) => {
                self.unhandled += 1;
                self.services.record(|| Step::Line("unhandled".into()));
                let state = self.path().join("/");
                let event = self.event_name.as_str();
                tracing::warn!(subsystem = S::NAME, state, event, "no state handled an event");
            }
            Outcome::Goto(target) => self.plan_transition(handler, target)?,
            Outcome::Postpone(event) => self.postpone(handler, event)?,
            Outcome::Stopped => self.plan_stop(handler),
            Outcome::Panic(cause) => return Err(cause),
        }
        Ok(())
    }

    fn postpone(&mut self, handler: Option<usize>, event: Event<S::Message>) -> StepResult {
        let state = self.name_at(handler);
        if matches!(event, Event::Timeout) {
            return Err(format!("{state} postponed its timeout, which no other state can take"));
        }
        if self.postponed.len() >= S::MAX_POSTPONED {
            return Err(format!("{state} postponed more than {} events", S::MAX_POSTPONED));
        }
        self.services.record(|| Step::Line(format!("postponed by {state}")));
        self.postponed.push_back(event);
        Ok(())
    }

    fn name_at(&self, level: Option<usize>) -> &'static str {
        level.map_or("Top", |level| self.active[level].state.name())
    }

    /// Runs code of the active state at `level`.
    #[inline]
    fn call<R>(
        &mut self,
        level: usize,
        code: impl FnOnce(&mut dyn ErasedState<S>, &mut Context<S>) -> R,
    ) -> R {
        let (above, rest) = self.active.split_at_mut(level);
        let ActiveState { state, timeout, .. } = &mut rest[0];
        let mut cx = Context {
            subsystem: &mut self.subsystem,
            ancestors: Ancestors(above),
            timeout,
            services: &mut self.services,
        };
        code(&mut **state, &mut cx)
    }
}
