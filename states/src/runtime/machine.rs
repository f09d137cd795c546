//! A machine's data, and the questions that can be asked of it without running a state's code.

use std::any::TypeId;
use std::collections::{HashMap, VecDeque};
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use super::transition::Transition;
use crate::context::{ActiveState, MachineServices};
use crate::erased::{BoxedState, ErasedState, StateName};
use crate::event::EventName;
use crate::timers::Timers;
use crate::{Ancestors, CancelToken, Clock, Context, Event, Panic, State, Subsystem, Trace};

/// A subsystem and its active states. It does nothing by itself: its owner calls
/// [`dispatch`](Self::dispatch) with events, and [`fire_due`](Self::fire_due) at each
/// [deadline](Self::next_deadline).
///
/// Panics in states are caught and returned as a [`Panic`]. After one, either drop the machine or
/// call [`carry_on`](Self::carry_on).
pub struct Machine<S: Subsystem> {
    pub(super) subsystem: S,
    pub(super) active: Vec<ActiveState<S>>,
    pub(super) services: MachineServices<S>,
    /// The transition in progress. It is stored so that it can be finished after a state's code
    /// panics in the middle of it.
    pub(super) transition: Option<Transition<S>>,
    pub(super) history: HashMap<HistoryKey, BoxedState<S>>,
    /// Events that wait for the next transition.
    pub(super) postponed: VecDeque<Postponed<S::Message>>,
    /// Postponed events that are due to be delivered again, because there has been a transition.
    pub(super) released: VecDeque<Postponed<S::Message>>,
    pub(super) postpone_limit: usize,
    /// The name of the event that is being handled, for logs and panic reports.
    pub(super) event_name: EventName,
    /// What to report once `ExitAndPanic` has exited every state.
    pub(super) panic_after_exits: Option<Box<Panic>>,
    /// False only if no active state is parallel or intercepts, so an event can simply go outwards.
    pub(super) may_need_full_delivery: bool,
    /// False only if no active state has an eventless transition.
    pub(super) may_have_always: bool,
    /// A panic has interrupted the search for eventless transitions.
    pub(super) always_has_failed: bool,
    /// How many states have been entered, which gives each activation its serial number.
    pub(super) entries: u64,
    pub(super) transitions: u64,
    pub(super) unhandled: u64,
}

/// Where a state is saved in the history.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum HistoryKey {
    /// The last active child of this state.
    ChildOf(TypeId),
    /// This region's own data. A parallel state has several children, so each has its own key.
    Region(TypeId),
}

pub(super) struct Postponed<M> {
    pub(super) event: Event<M>,
    /// The event is dropped once this is cancelled.
    pub(super) token: Option<CancelToken>,
}

impl<M> Postponed<M> {
    pub(super) fn is_wanted(&self) -> bool {
        !self.token.as_ref().is_some_and(CancelToken::is_cancelled)
    }
}

/// `Err` holds the cause of a panic that did not unwind: either the machine detected a misuse, or a
/// state returned [`Outcome::Panic`](crate::Outcome::Panic).
pub(super) type StepResult<T = ()> = Result<T, String>;

impl<S: Subsystem> Machine<S> {
    /// A machine that has not been started.
    pub fn new(subsystem: S, clock: Arc<dyn Clock>) -> Self {
        Machine {
            subsystem,
            active: Vec::new(),
            services: MachineServices {
                clock,
                timers: Timers::new(),
                raised: VecDeque::new(),
                trace: None,
            },
            transition: None,
            history: HashMap::new(),
            postponed: VecDeque::new(),
            released: VecDeque::new(),
            postpone_limit: S::MAX_POSTPONED,
            event_name: EventName::new("start"),
            panic_after_exits: None,
            may_need_full_delivery: true,
            may_have_always: true,
            always_has_failed: false,
            entries: 0,
            transitions: 0,
            unhandled: 0,
        }
    }

    /// Writes everything that happens from now on to `trace`, which grows without bound.
    pub fn trace_into(&mut self, trace: Trace) {
        self.services.trace = Some(trace);
    }

    /// Lets the machine postpone more than [`Subsystem::MAX_POSTPONED`] events. This is for an owner
    /// that watches [`postponed`](Self::postponed), and holds back its senders itself.
    pub fn lift_postpone_limit(&mut self) {
        self.postpone_limit = usize::MAX;
    }

    /// When the next timeout or timer is due, on [`Clock::now`].
    #[inline]
    pub fn next_deadline(&self) -> Option<Duration> {
        let timeouts = self.active.iter().filter_map(|active| active.activation.timeout);
        timeouts.chain(self.services.timers.next_deadline()).min()
    }

    /// The names of the active states. Each comes before the states inside it, so without regions
    /// this is the path from the outermost state to the innermost.
    pub fn path(&self) -> Vec<&'static str> {
        self.active.iter().map(|active| active.state.name().short()).collect()
    }

    /// The data of state `T`, if it is active.
    pub fn state<T: State<S>>(&self) -> Option<&T> {
        self.active.iter().find_map(ActiveState::downcast)
    }

    /// Whether the state `T` is active.
    pub fn is_active<T: State<S>>(&self) -> bool {
        self.state::<T>().is_some()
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

    /// How many events are postponed.
    #[inline]
    pub fn postponed(&self) -> usize {
        self.postponed.len() + self.released.len()
    }

    /// Drops the postponed events whose token has been cancelled, so that they no longer count as
    /// [`postponed`](Self::postponed). They would never be delivered in any case.
    pub fn drop_cancelled(&mut self) {
        self.postponed.retain(Postponed::is_wanted);
    }

    /// Describes everything but the subsystem that can affect what the machine does next.
    pub(crate) fn describe_configuration(&self) -> String {
        let now = self.services.clock.now();
        let left = |due: Duration| due.saturating_sub(now);
        let mut text = String::new();
        // Writing to a `String` cannot fail.
        for ActiveState { state, activation } in &self.active {
            let _ =
                writeln!(text, "{} {state:?} {:?}", state.name().0, activation.timeout.map(left));
        }
        let timers = &self.services.timers;
        let mut rest =
            Vec::from_iter(self.history.values().map(|it| format!("was {} {it:?}", it.name().0)));
        rest.extend(
            timers.named.iter().map(|(name, due)| format!("timer {name} {:?}", left(*due))),
        );
        rest.sort();
        rest.extend(
            timers.scheduled().map(|(key, due, it)| format!("{key} {it:?} {:?}", left(due))),
        );
        rest.extend(self.postponed.iter().map(|it| format!("later {:?} {:?}", it.event, it.token)));
        text + &rest.join("\n")
    }

    pub(super) fn name_at(&self, level: Option<usize>) -> StateName {
        level.map_or(StateName::TOP, |level| self.active[level].state.name())
    }

    /// The level of the state that contains the one at `level`. `None` stands for `Top`.
    pub(super) fn parent_of(&self, level: usize) -> Option<usize> {
        let depth = self.active[level].activation.depth;
        self.active[..level].iter().rposition(|it| it.activation.depth < depth)
    }

    /// `level` itself, and then the levels of its ancestors, innermost first.
    pub(super) fn lineage(&self, level: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(level, |level| self.parent_of(*level))
    }

    /// The levels of all the states inside the one at `level`. `None` stands for `Top`.
    pub(super) fn inside(&self, level: Option<usize>) -> std::ops::Range<usize> {
        let Some(level) = level else { return 0..self.active.len() };
        let depth = self.active[level].activation.depth;
        let deeper = self.active[level + 1..].iter().take_while(|it| it.activation.depth > depth);
        level + 1..level + 1 + deeper.count()
    }

    /// The levels of the direct children of the state at `level`.
    pub(super) fn children_of(&self, level: usize) -> impl Iterator<Item = usize> {
        let depth = self.active[level].activation.depth + 1;
        self.inside(Some(level)).filter(move |it| self.active[*it].activation.depth == depth)
    }

    pub(super) fn is_parallel(&self, level: usize) -> bool {
        self.active[level].activation.copy_for_regions.is_some()
    }

    pub(super) fn level_of(&self, serial: u64) -> Option<usize> {
        self.active.iter().position(|it| it.activation.serial == serial)
    }

    /// Runs code of the active state at `level`.
    #[inline]
    pub(super) fn call<R>(
        &mut self,
        level: usize,
        code: impl FnOnce(&mut dyn ErasedState<S>, &mut Context<S>) -> R,
    ) -> R {
        let (earlier, rest) = self.active.split_at_mut(level);
        let (own, later) = rest.split_at_mut(1);
        let ActiveState { state, activation } = &mut own[0];
        let mut cx = Context {
            subsystem: &mut self.subsystem,
            ancestors: Ancestors { earlier, depth: activation.depth },
            own: activation,
            later,
            services: &mut self.services,
        };
        code(&mut **state, &mut cx)
    }
}
