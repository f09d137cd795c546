//! Plans a transition, without running any state's code: it marks the states to exit, and lists
//! those to enter. `steps.rs` then carries the plan out.
//!
//! The *domain* of a transition is the innermost state that stays active around it. `None` stands for
//! `Top`.

use super::Machine;
use super::machine::StepResult;
use super::transition::{Descent, Task, Upcoming};
use crate::context::Leaving;
use crate::erased::{BoxedState, StateName};
use crate::outcome::Route;
use crate::trace::Step;
use crate::{Subsystem, Target};

impl<S: Subsystem> Machine<S> {
    /// `handler` is the level of the state that asked for the transition, or `None` if no state did,
    /// as at the start.
    pub(super) fn plan_transition(
        &mut self,
        handler: Option<usize>,
        target: Target<S>,
    ) -> StepResult {
        match *target.0 {
            Route::Ancestor(id, name) => {
                let ancestor =
                    self.lineage(handler).skip(1).find(|it| self.active[*it].activation.id == id);
                if ancestor.is_none() {
                    return Err(format!("{name} is not an ancestor of {}", self.name_at(handler)));
                }
                self.plan(handler, ancestor, Some(name), Some(Descent::by_default()));
            }
            Route::To { state, parents, history, reenter } => {
                let name = state.name();
                let contains_target = |level: &usize| {
                    let it = &self.active[*level].activation;
                    it.depth <= state.depth() && it.id == state.id_at(it.depth)
                };
                let common = self.lineage(handler).find(contains_target);
                let active_target =
                    common.filter(|it| self.active[*it].activation.id == state.id());
                if let Some(level) = active_target.filter(|_| common != handler && !reenter) {
                    let serial = self.active[level].activation.serial;
                    let descent = Descent { path: Vec::new(), history };
                    if self.plan(handler, common, Some(name), Some(descent)) {
                        self.transition.get_or_insert_default().replacements.push((serial, state));
                    }
                    return Ok(());
                }
                let mut domain = active_target.map_or(common, |level| self.parent_of(level));
                let mut path = path_to(state, parents, self.depth_of(domain))?;
                // A region cannot be exited or entered alone. As in SCXML, its parallel state is too.
                let mut coming_back = Vec::new();
                while let Some(level) = domain.filter(|it| self.is_parallel(*it)) {
                    path.push(Upcoming::Exited(self.active[level].activation.id));
                    coming_back.push(level);
                    domain = self.parent_of(level);
                }
                if self.plan(handler, domain, Some(name), Some(Descent { path, history })) {
                    for level in coming_back {
                        self.active[level].activation.leaving =
                            Some(Leaving { has_exited: false, comes_back: true });
                    }
                }
            }
        }
        Ok(())
    }

    /// Plans a transition that exits every state. It overrides the transitions of other regions.
    pub(super) fn plan_stop(&mut self, handler: Option<usize>) {
        self.cancel_planned_transition();
        self.plan(handler, None, None, None);
    }

    /// Forgets what has been planned. No step of it may have run.
    pub(super) fn cancel_planned_transition(&mut self) {
        self.transition = None;
        self.active.iter_mut().for_each(|it| it.activation.leaving = None);
    }

    /// Plans to exit everything inside `domain`, and then to descend from it.
    ///
    /// Returns false, and plans nothing, if another region's transition for the same event exits one
    /// of the same states. As in SCXML, the earlier region wins.
    fn plan(
        &mut self,
        handler: Option<usize>,
        domain: Option<usize>,
        to: Option<StateName>,
        descent: Option<Descent<S>>,
    ) -> bool {
        let exits = self.inside(domain);
        let is_leaving = |level: usize| self.active[level].activation.leaving.is_some();
        // A transition from a state to its own child exits nothing, so it has left no mark.
        let is_being_entered = |level: usize| {
            let serial = Some(self.active[level].activation.serial);
            let mut tasks = self.transition.iter().flat_map(|it| &it.tasks);
            tasks.any(|it| matches!(it, Task::Descend { from, .. } if *from == serial))
        };
        if exits.clone().chain(domain).any(|level| is_leaving(level) || is_being_entered(level)) {
            self.services.record(|| {
                Step::Line(format!("{} is overridden by an earlier region", self.name_at(handler)))
            });
            return false;
        }
        self.record_transition(handler, to);
        self.transitions += 1;
        for state in &mut self.active[exits] {
            state.activation.leaving = Some(Leaving { has_exited: false, comes_back: false });
        }
        let from = domain.map(|level| self.active[level].activation.serial);
        // Tasks are taken from the end, and earlier regions are entered first.
        let tasks = &mut self.transition.get_or_insert_default().tasks;
        tasks.splice(..0, descent.map(|descent| Task::Descend { from, descent }));
        true
    }

    fn record_transition(&self, handler: Option<usize>, to: Option<StateName>) {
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

    pub(super) fn depth_of(&self, level: Option<usize>) -> usize {
        level.map_or(0, |level| self.active[level].activation.depth)
    }
}

/// Returns `target`, followed by its ancestors that are deeper than `depth`. Each ancestor is taken
/// from `supplied`, or else is its type's default.
pub(super) fn path_to<S: Subsystem>(
    target: BoxedState<S>,
    mut supplied: Vec<BoxedState<S>>,
    depth: usize,
) -> StepResult<Vec<Upcoming<S>>> {
    let name = target.name();
    let mut path = Vec::new();
    let mut state = target;
    while state.depth() > depth + 1 {
        let parent_id = state.id_at(state.depth() - 1);
        let parent = match supplied.iter().position(|it| it.id() == parent_id) {
            Some(at) => supplied.swap_remove(at),
            None => state.new_parent().map_err(|parent| {
                format!("{name} is inside {parent}, which has no default; give its value with `with_parent`")
            })?,
        };
        path.push(Upcoming::New(std::mem::replace(&mut state, parent)));
    }
    path.push(Upcoming::New(state));
    Ok(path)
}
