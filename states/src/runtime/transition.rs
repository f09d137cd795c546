//! The remaining work of a transition. It is data, and not a call stack, so that the transition can
//! continue after a state's code has panicked.

use std::any::TypeId;

use crate::erased::BoxedState;
use crate::{History, Subsystem};

/// The states to exit are not listed here: they are marked in the machine's list of active states.
pub(super) struct Transition<S: Subsystem> {
    /// New data for targets that stay active, each with the serial number of its activation.
    pub(super) replacements: Vec<(u64, BoxedState<S>)>,
    /// What to do after the exits. The last is the next.
    pub(super) tasks: Vec<Task<S>>,
    /// Parallel states that have been exited, and are about to be entered again.
    pub(super) exited: Vec<BoxedState<S>>,
    /// The depth of the state that was exited last, or 0.
    pub(super) last_exit_depth: usize,
}

impl<S: Subsystem> Default for Transition<S> {
    fn default() -> Self {
        Transition {
            replacements: Vec::new(),
            tasks: Vec::new(),
            exited: Vec::new(),
            last_exit_depth: 0,
        }
    }
}

/// A state is named by the serial number of its activation. `None` stands for `Top`.
pub(super) enum Task<S: Subsystem> {
    /// Enters `state`, and then descends from it.
    Enter { parent: Option<u64>, state: Upcoming<S>, descent: Descent<S> },
    /// Chooses the states to enter inside an active state that has none.
    Descend { from: Option<u64>, descent: Descent<S> },
}

/// How to go on inside a state.
pub(super) struct Descent<S: Subsystem> {
    /// The states on the way to the target, innermost first.
    pub(super) path: Vec<Upcoming<S>>,
    /// How much history to restore inside the last state of `path`.
    pub(super) history: History,
}

impl<S: Subsystem> Descent<S> {
    /// Follows initial transitions.
    pub(super) fn by_default() -> Self {
        Descent { path: Vec::new(), history: History::None }
    }

    /// Goes on inside a state that `history` has just restored.
    pub(super) fn below_restored(history: History) -> Self {
        let history = if history == History::Deep { History::Deep } else { History::None };
        Descent { path: Vec::new(), history }
    }
}

/// A state that is about to be entered.
pub(super) enum Upcoming<S: Subsystem> {
    New(BoxedState<S>),
    /// Its value is in [`Transition::exited`].
    Exited(TypeId),
}

impl<S: Subsystem> Upcoming<S> {
    pub(super) fn id(&self) -> TypeId {
        match self {
            Upcoming::New(state) => state.id(),
            Upcoming::Exited(id) => *id,
        }
    }
}
