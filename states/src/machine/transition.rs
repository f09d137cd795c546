//! Carries out a machine's transitions. A transition exits states up to the common ancestor of its
//! source and target, enters states down to the target, and then restores history or follows
//! initial transitions. It is planned as data and run in steps, so that it can continue after a
//! state's code panics.
//!
//! The *leaf* is the innermost active state. A state's *level* is its index among the active
//! states, outermost first, and its *depth* is its level plus one.

use std::any::TypeId;

use super::{Machine, StepResult};
use crate::context::ActiveState;
use crate::erased::BoxedState;
use crate::outcome::Route;
use crate::trace::Step;
use crate::{History, Subsystem, Target};

/// The remaining work of a transition.
pub(super) struct Transition<S: Subsystem> {
    /// How many active states, from the outermost, are not exited. It grows as states are entered.
    retained: usize,
    /// New data for the target, if the target is an ancestor that stays active.
    replacement: Option<BoxedState<S>>,
    /// The states still to enter, innermost first, so that `pop` gives the next one.
    entering: Vec<BoxedState<S>>,
    /// How much history is still to be restored inside the target.
    history: History,
    /// Whether the innermost active state has yet to be asked for its initial transition.
    initial_pending: bool,
    /// The leaf before the transition. Postponed events are released only if the leaf changes.
    from: Option<TypeId>,
}

impl<S: Subsystem> Machine<S> {
    /// Plans a transition to `target`, without running any state's code. `handler` is the level of
    /// the state that asked for it, or `None` if no state did, as at the start.
    pub(super) fn plan_transition(
        &mut self,
        handler: Option<usize>,
        target: Target<S>,
    ) -> StepResult {
        let handler_depth = handler.map_or(0, |level| level + 1);
        let to = match target.0 {
            Route::Ancestor(id, name) => {
                let ancestors = &self.active[..handler.unwrap_or(0)];
                let Some(level) = ancestors.iter().position(|it| it.state.id() == id) else {
                    return Err(format!("{name} is not an ancestor of {}", self.name_at(handler)));
                };
                self.begin(level + 1);
                name
            }
            Route::To(state, history) => {
                let name = state.name();
                let depth = state.depth();
                let common_depth = (0..handler_depth.min(depth))
                    .take_while(|level| self.active[*level].state.id() == state.id_at(level + 1))
                    .count();
                let to_itself = common_depth == depth && depth == handler_depth;
                let transition = self.begin(common_depth - usize::from(to_itself));
                transition.history = history;
                if transition.retained == depth {
                    transition.replacement = Some(state);
                } else {
                    transition.entering = with_parents(state, transition.retained);
                }
                name
            }
        };
        self.record_transition(handler, Some(to));
        Ok(())
    }

    /// Plans a transition that exits every state.
    pub(super) fn plan_stop(&mut self, handler: Option<usize>) {
        self.record_transition(handler, None);
        self.begin(0).initial_pending = false;
    }

    fn begin(&mut self, retained: usize) -> &mut Transition<S> {
        self.transitions += 1;
        self.transition.insert(Transition {
            retained,
            replacement: None,
            entering: Vec::new(),
            history: History::None,
            initial_pending: true,
            from: self.leaf(),
        })
    }

    fn record_transition(&self, handler: Option<usize>, to: Option<&'static str>) {
        self.services.record(|| match (self.active.is_empty(), to) {
            (true, Some(to)) => Step::Initial { of: None, to },
            _ => {
                let level = handler.or((!self.active.is_empty()).then_some(0));
                Step::Transition {
                    from: self.name_at(level),
                    to,
                    on: self.event_name.as_str().into(),
                }
            }
        });
    }

    fn leaf(&self) -> Option<TypeId> {
        self.active.last().map(|active| active.state.id())
    }

    /// Runs one step of the transition in progress. The step is marked as done before a state's
    /// code runs, so that it is not repeated if that code panics.
    pub(super) fn step_transition(&mut self) {
        let Some(transition) = &mut self.transition else { return };
        let depth = self.active.len();
        if depth > transition.retained {
            let original_leaf = transition.from;
            self.exit_leaf(original_leaf);
        } else if let Some(state) = transition.replacement.take() {
            self.active[depth - 1].state = state;
        } else if let Some(state) = transition.entering.pop() {
            transition.retained += 1;
            let parent = self.active.last();
            self.services.record(|| Step::Enter(state.name(), parent.map(|it| it.state.name())));
            self.active.push(ActiveState { state, timeout: None, exited: false });
            self.call(depth, |state, cx| state.on_enter(cx));
        } else if transition.history != History::None {
            let remembered = self.last_child.remove(&self.active[depth - 1].state.id());
            if remembered.is_none() || transition.history == History::Shallow {
                transition.history = History::None;
            }
            transition.entering.extend(remembered);
        } else if std::mem::take(&mut transition.initial_pending) {
            self.follow_initial_transition();
        } else {
            let from = transition.from;
            self.finish(from);
        }
    }

    /// Exits the current leaf, and saves it as history if an ancestor needs that. `original_leaf`
    /// is the leaf from before the transition.
    fn exit_leaf(&mut self, original_leaf: Option<TypeId>) {
        let level = self.active.len() - 1;
        if !std::mem::replace(&mut self.active[level].exited, true) {
            self.services.record(|| Step::Line(format!("exit {}", self.name_at(Some(level)))));
            self.call(level, |state, cx| state.on_exit(cx));
        }
        let Some(ActiveState { state, .. }) = self.active.pop() else { return };
        // The original leaf had no active child, so any child saved for it earlier is out of date.
        if original_leaf == Some(state.id()) && !self.last_child.is_empty() {
            self.last_child.remove(&state.id());
        }
        let Some(parent) = self.active.last() else { return };
        if parent.state.history() != History::None
            || self.active.iter().any(|above| above.state.history() == History::Deep)
        {
            self.last_child.insert(parent.state.id(), state);
        }
    }

    /// Asks the leaf for its initial transition, and plans the entries that it needs.
    fn follow_initial_transition(&mut self) {
        let depth = self.active.len();
        let Some(state) = self.call(depth - 1, |state, cx| state.on_initial(cx)) else { return };
        let of = || Some(self.name_at(Some(depth - 1)));
        self.services.record(|| Step::Initial { of: of(), to: state.name() });
        if let Some(transition) = &mut self.transition {
            transition.entering = with_parents(state, depth);
            transition.initial_pending = true;
        }
    }

    fn finish(&mut self, from: Option<TypeId>) {
        self.transition = None;
        if self.leaf() != from {
            // Release the postponed events. They go before any events that were released earlier
            // and are still waiting, because they arrived before those.
            self.postponed.append(&mut self.released);
            std::mem::swap(&mut self.postponed, &mut self.released);
        }
        if self.is_stopped() {
            self.services.timers.clear();
            self.last_child.clear();
        }
    }
}

/// Returns `state`, followed by default values of its ancestors that are deeper than `depth`.
fn with_parents<S: Subsystem>(state: BoxedState<S>, depth: usize) -> Vec<BoxedState<S>> {
    let parent = |state: &BoxedState<S>| (state.depth() > depth + 1).then(|| state.new_parent());
    std::iter::successors(Some(state), parent).collect()
}
