//! Carries out a planned transition, one step at a time. As in SCXML, it first exits states from the
//! innermost and the last region backwards, and then enters states in the opposite order.
//!
//! Each step is marked as done before a state's code runs, so that it is not repeated if that code
//! panics.

use super::Machine;
use super::machine::{HistoryKey, StepResult};
use super::plan::path_to;
use super::transition::{Descent, Task, Transition, Upcoming};
use crate::context::{ActiveState, Raised};
use crate::erased::BoxedState;
use crate::event::EventName;
use crate::inside::RegionSet;
use crate::timers::Timers;
use crate::trace::Step;
use crate::{History, Subsystem};

impl<S: Subsystem> Machine<S> {
    #[inline(never)]
    pub(super) fn step_transition(&mut self) -> StepResult {
        if let Some(level) = self.active.iter().rposition(|it| it.activation.leaving.is_some()) {
            self.exit(level);
        } else if let Some((serial, state)) = self.in_progress().replacements.pop() {
            if let Some(level) = self.level_of(serial) {
                self.active[level].state = state;
            }
        } else {
            match self.in_progress().tasks.pop() {
                Some(Task::Enter { parent, state, descent }) => self.enter(parent, state, descent),
                Some(Task::Descend { from, descent }) => self.descend(from, descent)?,
                None => self.finish(),
            }
        }
        Ok(())
    }

    fn in_progress(&mut self) -> &mut Transition<S> {
        self.transition.get_or_insert_default()
    }

    /// Exits a state that has none inside it, and saves it as history if an ancestor needs that.
    fn exit(&mut self, level: usize) {
        let Some(leaving) = &mut self.active[level].activation.leaving else { return };
        let comes_back = leaving.comes_back;
        if !std::mem::replace(&mut leaving.has_exited, true) {
            self.services.record(|| Step::Line(format!("exit {}", self.name_at(Some(level)))));
            self.call(level, |state, cx| state.on_exit(cx));
        }
        let key = self.history_key(level);
        let ActiveState { state, activation } = self.active.remove(level);
        // If the state had no active child, any child that was saved for it earlier is out of date.
        let had_child =
            std::mem::replace(&mut self.in_progress().last_exit_depth, activation.depth)
                > activation.depth;
        if !had_child && !self.history.is_empty() {
            self.history.remove(&HistoryKey::ChildOf(activation.id));
        }
        if comes_back {
            self.in_progress().exited.push(state);
        } else if let Some(key) = key {
            self.history.insert(key, state);
        }
    }

    /// Where to save the state at `level` when it is exited. `None` if no ancestor has history for it.
    fn history_key(&self, level: usize) -> Option<HistoryKey> {
        let parent = self.parent_of(level)?;
        let history_at = |level: usize| self.active[level].state.history();
        let is_wanted = history_at(parent) != History::None
            || self.lineage(Some(parent)).any(|it| history_at(it) == History::Deep);
        is_wanted.then(|| match self.is_parallel(parent) {
            true => HistoryKey::Region(self.active[level].activation.id),
            false => HistoryKey::ChildOf(self.active[parent].activation.id),
        })
    }

    fn enter(&mut self, parent: Option<u64>, state: Upcoming<S>, descent: Descent<S>) {
        let state = match state {
            Upcoming::New(state) => state,
            Upcoming::Exited(id) => {
                let exited = &mut self.in_progress().exited;
                let Some(at) = exited.iter().position(|it| it.id() == id) else { return };
                exited.swap_remove(at)
            }
        };
        let parent = parent.and_then(|serial| self.level_of(serial));
        self.services.record(|| Step::Enter {
            state: state.name(),
            parent: parent.map(|level| self.name_at(Some(level))),
            is_region: parent.is_some_and(|level| self.is_parallel(level)),
            is_final: state.is_final(),
        });
        let level = self.inside(parent).end;
        let serial = self.activate(level, state);
        self.in_progress().tasks.push(Task::Descend { from: Some(serial), descent });
        self.call(level, |state, cx| state.on_enter(cx));
    }

    /// Inserts `state` in the list of active states, and returns its serial number.
    pub(super) fn activate(&mut self, level: usize, state: BoxedState<S>) -> u64 {
        self.entries += 1;
        self.active.insert(level, ActiveState::new(state, self.entries));
        self.may_need_full_delivery = true;
        self.may_have_always = true;
        self.entries
    }

    /// Plans the next entries inside a state: its regions, the next state on the way to the target,
    /// a state from history, or the target of its initial transition.
    fn descend(&mut self, from: Option<u64>, mut descent: Descent<S>) -> StepResult {
        if let Some(level) = from.and_then(|serial| self.level_of(serial)) {
            if self.active[level].state.is_final() {
                self.complete(level);
                return Ok(());
            }
            let regions = self.active[level].state.on_regions();
            self.active[level].activation.copy_for_regions = regions.as_ref().map(|it| it.copy);
            if let Some(regions) = regions {
                return self.descend_into_regions(level, regions, descent);
            }
            if descent.path.is_empty() {
                descent = self.history_or_initial(level, descent.history)?;
            }
        }
        if let Some(state) = descent.path.pop() {
            self.in_progress().tasks.push(Task::Enter { parent: from, state, descent });
        }
        Ok(())
    }

    fn history_or_initial(&mut self, level: usize, history: History) -> StepResult<Descent<S>> {
        if let Some(restored) = self.restore_child(level, history) {
            return Ok(restored);
        }
        let Some(target) = self.call(level, |state, cx| state.on_initial(cx)) else {
            return Ok(Descent::by_default());
        };
        let history =
            if target.prefers_history { self.active[level].state.history() } else { History::None };
        if let Some(restored) = self.restore_child(level, history) {
            return Ok(restored);
        }
        self.services.record(|| Step::Initial {
            of: Some(self.name_at(Some(level))),
            to: target.state.name(),
        });
        let path = path_to(target.state, Vec::new(), self.depth_of(Some(level)))?;
        Ok(Descent { path, history: History::None })
    }

    /// Takes the saved child of the state at `level` out of the history, if `history` asks for it.
    fn restore_child(&mut self, level: usize, history: History) -> Option<Descent<S>> {
        if history == History::None {
            return None;
        }
        let child = self.history.remove(&HistoryKey::ChildOf(self.active[level].activation.id))?;
        Some(Descent { path: vec![Upcoming::New(child)], ..Descent::below_restored(history) })
    }

    /// The region that contains the target follows `descent`. The others start by default, or from
    /// history if the parallel state is itself the target.
    fn descend_into_regions(
        &mut self,
        level: usize,
        regions: RegionSet<S>,
        mut descent: Descent<S>,
    ) -> StepResult {
        let parent = Some(self.active[level].activation.serial);
        let history = if descent.path.is_empty() { descent.history } else { History::None };
        let mut targeted = descent.path.pop().map(|state| (state, descent));
        for region in regions.states.into_iter().rev() {
            let key = HistoryKey::Region(region.id());
            let (state, descent) = match targeted.take_if(|(state, _)| state.id() == region.id()) {
                Some(targeted) => targeted,
                None => {
                    let saved = (history != History::None).then(|| self.history.remove(&key));
                    (
                        Upcoming::New(saved.flatten().unwrap_or(region)),
                        Descent::below_restored(history),
                    )
                }
            };
            self.in_progress().tasks.push(Task::Enter { parent, state, descent });
        }
        match targeted {
            Some((Upcoming::New(state), _)) => Err(format!(
                "{} is not one of the regions of {}",
                state.name(),
                self.name_at(Some(level))
            )),
            _ => Ok(()),
        }
    }

    /// Raises `Done` for the parent of a final state, and for each parallel state above it whose
    /// regions are now all done.
    fn complete(&mut self, final_level: usize) {
        let mut next = self.parent_of(final_level);
        while let Some(level) = next.filter(|level| self.is_done(*level)) {
            self.services.raised.push_back(Raised::Done(self.active[level].activation.serial));
            next = self.parent_of(level).filter(|parent| self.is_parallel(*parent));
        }
    }

    fn is_done(&self, level: usize) -> bool {
        if !self.is_parallel(level) {
            return self.children_of(level).any(|child| self.active[child].state.is_final());
        }
        let serial = Some(self.active[level].activation.serial);
        let mut tasks = self.transition.iter().flat_map(|it| &it.tasks);
        let awaits_region =
            tasks.any(|it| matches!(it, Task::Enter { parent, .. } if *parent == serial));
        !awaits_region
            && self
                .children_of(level)
                .all(|it| self.active[it].state.is_final() || self.is_done(it))
    }

    fn finish(&mut self) {
        self.transition = None;
        // Release the postponed events. They go before any events that were released earlier and are
        // still waiting, because they arrived before those.
        self.postponed.append(&mut self.released);
        std::mem::swap(&mut self.postponed, &mut self.released);
        match self.active.first() {
            Some(outermost) if outermost.state.is_final() => {
                self.event_name = EventName::new("final");
                self.plan_stop(Some(0));
            }
            Some(_) => {}
            None => {
                self.services.timers = Timers::new();
                self.history.clear();
            }
        }
    }
}
