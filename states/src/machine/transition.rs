//! The transition rule: exit up to the common ancestor, enter down, follow initial transitions.

use std::any::TypeId;

use super::{Checked, Machine};
use crate::context::Active;
use crate::erased::Boxed;
use crate::outcome::Route;
use crate::trace::Step;
use crate::{History, Subsystem, Target};

/// What is left to do of a transition.
pub(super) struct Transition<S: Subsystem> {
    /// How many of the active states stay.
    keep: usize,
    /// New data for the target, when it is an ancestor that stays.
    replacement: Option<Boxed<S>>,
    /// Innermost first, so that the next to enter is popped.
    entering: Vec<Boxed<S>>,
    /// How much is still to be restored below the target.
    history: History,
    /// Whether the innermost active state has yet to be asked for its initial transition.
    descending: bool,
    /// The leaf before, which tells whether the state has changed.
    from: Option<TypeId>,
}

impl<S: Subsystem> Machine<S> {
    pub(super) fn plan(&mut self, handler: Option<usize>, target: Target<S>) -> Checked {
        let handler_depth = handler.map_or(0, |level| level + 1);
        let to = match target.0 {
            Route::Active(id, name) => {
                let ancestors = &self.active[..handler.unwrap_or(0)];
                let Some(level) = ancestors.iter().position(|it| it.state.id() == id) else {
                    return Err(format!("{name} is not an ancestor of {}", self.name_at(handler)));
                };
                self.begin(level + 1);
                name
            }
            Route::To(state, history) => {
                let (name, depth) = (state.name(), state.depth());
                let shared = (0..handler_depth.min(depth))
                    .take_while(|level| self.active[*level].state.id() == state.id_at(level + 1))
                    .count();
                let to_itself = shared == depth && depth == handler_depth;
                let transition = self.begin(shared - usize::from(to_itself));
                transition.history = history;
                if transition.keep == depth {
                    transition.replacement = Some(state);
                } else {
                    transition.entering = with_parents(state, transition.keep);
                }
                name
            }
        };
        self.record_transition(handler, Some(to));
        Ok(())
    }

    pub(super) fn plan_stop(&mut self, handler: Option<usize>) {
        self.record_transition(handler, None);
        self.begin(0).descending = false;
    }

    fn begin(&mut self, keep: usize) -> &mut Transition<S> {
        self.transitions += 1;
        self.transition.insert(Transition {
            keep,
            replacement: None,
            entering: Vec::new(),
            history: History::None,
            descending: true,
            from: self.leaf(),
        })
    }

    fn record_transition(&self, handler: Option<usize>, to: Option<&'static str>) {
        self.agenda.record(|| match (self.active.is_empty(), to) {
            (true, Some(to)) => Step::Initial { of: None, to },
            _ => {
                let level = handler.or((!self.active.is_empty()).then_some(0));
                Step::Transition { from: self.name_at(level), to, on: self.label.as_str().into() }
            }
        });
    }

    fn leaf(&self) -> Option<TypeId> {
        self.active.last().map(|active| active.state.id())
    }

    /// Takes one step. Each is struck off before a state's code runs, since that may panic.
    pub(super) fn step(&mut self) {
        let Some(transition) = &mut self.transition else { return };
        let depth = self.active.len();
        if depth > transition.keep {
            let was_leaf = transition.from;
            self.exit_leaf(was_leaf);
        } else if let Some(state) = transition.replacement.take() {
            self.active[depth - 1].state = state;
        } else if let Some(state) = transition.entering.pop() {
            transition.keep += 1;
            let parent = self.active.last();
            self.agenda.record(|| Step::Enter(state.name(), parent.map(|it| it.state.name())));
            self.active.push(Active { state, timeout: None, exited: false });
            self.call(depth, |state, cx| state.on_enter(cx));
        } else if transition.history != History::None {
            let remembered = self.last_child.remove(&self.active[depth - 1].state.id());
            if remembered.is_none() || transition.history == History::Shallow {
                transition.history = History::None;
            }
            transition.entering.extend(remembered);
        } else if std::mem::take(&mut transition.descending) {
            self.descend();
        } else {
            let from = transition.from;
            self.finish(from);
        }
    }

    fn exit_leaf(&mut self, was_leaf: Option<TypeId>) {
        let level = self.active.len() - 1;
        if !std::mem::replace(&mut self.active[level].exited, true) {
            self.agenda.record(|| Step::Line(format!("exit {}", self.name_at(Some(level)))));
            self.call(level, |state, cx| state.on_exit(cx));
        }
        let Some(Active { state, .. }) = self.active.pop() else { return };
        if was_leaf == Some(state.id()) && !self.last_child.is_empty() {
            self.last_child.remove(&state.id());
        }
        let Some(parent) = self.active.last() else { return };
        if parent.state.history() != History::None
            || self.active.iter().any(|above| above.state.history() == History::Deep)
        {
            self.last_child.insert(parent.state.id(), state);
        }
    }

    fn descend(&mut self) {
        let depth = self.active.len();
        let Some(state) = self.call(depth - 1, |state, cx| state.on_initial(cx)) else { return };
        let of = || Some(self.name_at(Some(depth - 1)));
        self.agenda.record(|| Step::Initial { of: of(), to: state.name() });
        if let Some(transition) = &mut self.transition {
            transition.entering = with_parents(state, depth);
            transition.descending = true;
        }
    }

    fn finish(&mut self, from: Option<TypeId>) {
        self.transition = None;
        if self.leaf() != from {
            // These were postponed before any that are still waiting for their second turn.
            self.postponed.append(&mut self.released);
            std::mem::swap(&mut self.postponed, &mut self.released);
        }
        if self.is_stopped() {
            self.agenda.timers.clear();
            self.last_child.clear();
        }
    }
}

/// `state`, then its ancestors that are deeper than `depth`.
fn with_parents<S: Subsystem>(state: Boxed<S>, depth: usize) -> Vec<Boxed<S>> {
    let parent = |state: &Boxed<S>| (state.depth() > depth + 1).then(|| state.new_parent());
    std::iter::successors(Some(state), parent).collect()
}
