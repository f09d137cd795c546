//! The values that a state returns to its machine: the [`Outcome`] of handling an event, and the
//! targets of transitions.

use std::any::TypeId;

use crate::erased::{BoxedState, StateName};
use crate::{Event, History, State, Subsystem};

/// What the machine does after a state has been given an event.
#[must_use]
#[non_exhaustive]
pub enum Outcome<S: Subsystem> {
    /// The state handled the event, and no transition follows.
    Handled,
    /// The state did not handle the event, so its parent gets it next.
    Parent(Event<S::Message>),
    /// A transition. Made by [`goto`], [`reenter`], [`back_to`] and [`resume`].
    Goto(Target<S>),
    /// The machine stores the event, and delivers it again after the next transition, before newer
    /// events.
    Postpone(Event<S::Message>),
    /// Every state is exited and the machine stops.
    Stopped,
    /// The subsystem cannot continue, for the given reason. It is reported as a Rust panic would
    /// be, so no state's `exit` runs.
    Panic(String),
    /// Every state is exited, and then this is reported like [`Panic`](Self::Panic). The machine
    /// has stopped, so it cannot [carry on](crate::Machine::carry_on).
    ExitAndPanic(String),
    /// [`State::intercept`] lets the event go on. From `handle`, it means the same as
    /// [`Parent`](Self::Parent).
    Pass(Event<S::Message>),
}

impl<S: Subsystem> Outcome<S> {
    /// Supplies the value of one of the target's ancestors, in place of its `Default`. The value is
    /// used only if the transition has to enter that ancestor.
    pub fn with_parent(self, parent: impl State<S>) -> Self {
        match self {
            Outcome::Goto(target) => Outcome::Goto(target.with_parent(parent)),
            other => other,
        }
    }
}

/// Where a transition leads. Any state converts into one.
pub struct Target<S: Subsystem>(pub(crate) Box<Route<S>>);

impl<S: Subsystem> Target<S> {
    /// As [`Outcome::with_parent`], for [`Subsystem::initial`].
    #[must_use]
    pub fn with_parent(mut self, parent: impl State<S>) -> Self {
        if let Route::To { parents, .. } = &mut *self.0 {
            parents.push(Box::new(parent));
        }
        self
    }

    fn to<T: State<S>>(state: T, history: History, reenter: bool) -> Self {
        const { assert!(T::DEPTH > 0, "`Top` cannot be the target of a transition") };
        Target(Box::new(Route::To {
            state: Box::new(state),
            parents: Vec::new(),
            history,
            reenter,
        }))
    }
}

pub(crate) enum Route<S: Subsystem> {
    To {
        /// A new value of the target state.
        state: BoxedState<S>,
        /// Values for the target's ancestors, in any order.
        parents: Vec<BoxedState<S>>,
        /// How much history to restore inside the target.
        history: History,
        /// The target is exited first, even if it contains the handling state.
        reenter: bool,
    },
    /// The type and name of an active ancestor, which keeps its data.
    Ancestor(TypeId, StateName),
}

impl<S: Subsystem, T: State<S>> From<T> for Target<S> {
    fn from(state: T) -> Self {
        Target::to(state, History::None, false)
    }
}

/// A transition to `state`.
///
/// The machine exits states up to, but not including, the deepest state that is or contains both
/// the handling state and the target. It then enters states down to the target, and follows initial
/// transitions. A state that targets itself is exited and entered again. If
/// that deepest state is parallel, as when a region targets itself, all of its regions start again.
///
/// If the target is an ancestor of the handling state, it stays active: its data is replaced, but its
/// `exit` and `enter` do not run, and its timeout and its work go on. To run them, use [`reenter`].
/// To keep its data, use [`back_to`].
pub fn goto<S: Subsystem, T: State<S>>(state: T) -> Outcome<S> {
    Outcome::Goto(state.into())
}

/// Like [`goto`], but a target that is active is always exited with its old data, and then entered
/// with the new.
pub fn reenter<S: Subsystem, T: State<S>>(state: T) -> Outcome<S> {
    Outcome::Goto(Target::to(state, History::None, true))
}

/// A transition to the ancestor `T`, which keeps its data and follows its initial transition.
/// Write it `back_to::<_, Ancestor>()`.
///
/// It is a [`Panic`](crate::Panic) if `T` is not an ancestor of the handling state.
pub fn back_to<S: Subsystem, T: State<S>>() -> Outcome<S> {
    Outcome::Goto(Target(Box::new(Route::Ancestor(TypeId::of::<T>(), StateName::of::<T>()))))
}

/// Like [`goto`], but also restores the states that were active inside `state` when it was last
/// exited. [`State::HISTORY`] says how many levels are restored. If there is no history yet, the
/// initial transition is followed.
pub fn resume<S: Subsystem, T: State<S>>(state: T) -> Outcome<S> {
    const { assert!(!matches!(T::HISTORY, History::None), "set `HISTORY` on a state to resume it") };
    Outcome::Goto(Target::to(state, T::HISTORY, false))
}
