//! Saves a machine as a [`Snapshot`], and restores one from it.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Machine;
use super::machine::{HistoryKey, Postponed};
use crate::context::ActiveState;
use crate::erased::BoxedState;
use crate::registry::{SavedEvent, SavedState, SavedTimer};
use crate::{Clock, Event, Registry, Snapshot, SnapshotError, Subsystem};

fn save_message(message: &impl Serialize) -> Result<Value, SnapshotError> {
    serde_json::to_value(message).map_err(|it| SnapshotError::data("a message", it))
}

fn load_message<M: DeserializeOwned>(message: Value) -> Result<M, SnapshotError> {
    serde_json::from_value(message).map_err(|it| SnapshotError::data("a message", it))
}

impl<S: Subsystem> Machine<S> {
    /// Saves everything but the subsystem, which holds the consumers. Save its data yourself.
    ///
    /// Background work is not saved, and neither is a postponed [`Event::WorkFailed`].
    pub fn snapshot(&self, registry: &Registry<S>) -> Result<Snapshot, SnapshotError>
    where
        S::Message: Serialize,
    {
        if self.transition.is_some()
            || !self.services.raised.is_empty()
            || !self.released.is_empty()
        {
            return Err(SnapshotError::Interrupted);
        }
        let now = self.services.clock.now();
        let left = |due: Duration| due.saturating_sub(now);
        let active = self.active.iter().map(|ActiveState { state, activation }| {
            Ok(SavedState { timeout: activation.timeout.map(left), ..registry.save(&**state)? })
        });
        let active: Vec<SavedState> = active.collect::<Result<_, SnapshotError>>()?;
        let history = self.history.iter().map(|(key, state)| {
            Ok(SavedState {
                region: matches!(key, HistoryKey::Region(_)),
                ..registry.save(&**state)?
            })
        });
        let mut history: Vec<SavedState> = history.collect::<Result<_, SnapshotError>>()?;
        // The same machine always gives the same snapshot.
        history.sort_by(|one, other| one.state.cmp(&other.state));

        let mut postponed = Vec::new();
        for event in self.postponed.iter().filter(|it| it.is_wanted()) {
            postponed.extend(self.save_event(event, &active, registry)?);
        }
        let mut timers = Vec::new();
        for (name, due) in &self.services.timers.named {
            timers.push(SavedTimer::Named {
                name: registry.timer_named(name)?.into(),
                left: left(*due),
            });
        }
        for (key, due, message) in self.services.timers.scheduled() {
            timers.push(SavedTimer::Scheduled {
                key: key.into(),
                left: left(due),
                message: save_message(message)?,
            });
        }
        Ok(Snapshot { active, history, postponed, timers })
    }

    fn save_event(
        &self,
        postponed: &Postponed<S::Message>,
        active: &[SavedState],
        registry: &Registry<S>,
    ) -> Result<Option<SavedEvent>, SnapshotError>
    where
        S::Message: Serialize,
    {
        let owns = |state: &ActiveState<S>| {
            state
                .activation
                .work
                .as_ref()
                .zip(postponed.token.as_ref())
                .is_some_and(|(own, token)| own.0.is_same(token))
        };
        Ok(Some(match (&postponed.event, self.active.iter().position(owns)) {
            (Event::Message(message), Some(level)) => SavedEvent::Result {
                state: active[level].state.clone(),
                message: save_message(message)?,
            },
            (Event::Message(message), None) => SavedEvent::Message(save_message(message)?),
            (Event::Timer(name), _) => SavedEvent::Timer(registry.timer_named(name)?.into()),
            (Event::Stop, _) => SavedEvent::Stop,
            (Event::FileChanged(path), _) => SavedEvent::FileChanged(path.clone()),
            (Event::Timeout | Event::Done | Event::WorkFailed(_), _) => return Ok(None),
        }))
    }

    /// A machine that continues from `snapshot`. Do not [start](Self::start) it.
    ///
    /// No state's `enter` runs. Each timer has the time left that it had in the snapshot.
    pub fn restore(
        subsystem: S,
        clock: Arc<dyn Clock>,
        registry: &Registry<S>,
        snapshot: Snapshot,
    ) -> Result<Self, SnapshotError>
    where
        S::Message: DeserializeOwned,
    {
        let now = clock.now();
        let mut machine = Machine::new(subsystem, clock);
        for saved in snapshot.active {
            let timeout = saved.timeout.map(|left| now.saturating_add(left));
            machine.restore_state(registry.load(saved)?, timeout)?;
        }
        (0..machine.active.len()).try_for_each(|level| machine.restore_regions(level))?;
        for saved in snapshot.history {
            let is_region = saved.region;
            let state = registry.load(saved)?;
            let parent = state.id_at(state.depth().saturating_sub(1));
            let key = if is_region {
                HistoryKey::Region(state.id())
            } else {
                HistoryKey::ChildOf(parent)
            };
            machine.history.insert(key, state);
        }
        for saved in snapshot.postponed {
            machine.restore_event(saved, registry)?;
        }
        let timers = &mut machine.services.timers;
        for saved in snapshot.timers {
            match saved {
                SavedTimer::Named { name, left } => {
                    timers.named.push((registry.timer_named(&name)?, now.saturating_add(left)))
                }
                SavedTimer::Scheduled { key, left, message } => {
                    timers.schedule(key, now.saturating_add(left), load_message(message)?)
                }
            }
        }
        Ok(machine)
    }

    /// Appends `state`, whose parent must be the last restored state or one of its ancestors.
    fn restore_state(
        &mut self,
        state: BoxedState<S>,
        timeout: Option<Duration>,
    ) -> Result<(), SnapshotError> {
        let level = self.active.len();
        let parent_depth = state.depth().saturating_sub(1);
        let is_parent = |it: usize| {
            self.active[it].activation.depth == parent_depth
                && self.active[it].activation.id == state.id_at(parent_depth)
        };
        let fits = if level == 0 {
            parent_depth == 0
        } else {
            self.lineage(Some(level - 1)).any(is_parent)
        };
        if !fits {
            let problem = format!("{} is not inside the states that come before it", state.name());
            return Err(SnapshotError::Structure(problem));
        }
        self.activate(level, state);
        self.active[level].activation.timeout = timeout;
        Ok(())
    }

    /// Marks the state at `level` as parallel if it is, and checks that it has the right children.
    fn restore_regions(&mut self, level: usize) -> Result<(), SnapshotError> {
        let regions = self.active[level].state.on_regions();
        let name = self.name_at(Some(level));
        let children =
            Vec::from_iter(self.children_of(level).map(|it| self.active[it].activation.id));
        match regions {
            Some(regions)
                if regions.states.iter().map(|it| it.id()).eq(children.iter().copied()) =>
            {
                self.active[level].activation.copy_for_regions = Some(regions.copy);
                Ok(())
            }
            Some(regions) => {
                let names = Vec::from_iter(regions.states.iter().map(|it| it.name().short()));
                Err(SnapshotError::Structure(format!("{name} must have the regions {names:?}")))
            }
            None if children.len() > 1 => Err(SnapshotError::Structure(format!(
                "{name} has several children, and is not parallel"
            ))),
            None => Ok(()),
        }
    }

    fn restore_event(
        &mut self,
        saved: SavedEvent,
        registry: &Registry<S>,
    ) -> Result<(), SnapshotError>
    where
        S::Message: DeserializeOwned,
    {
        let mut token = None;
        let event = match saved {
            SavedEvent::Message(message) => Event::Message(load_message(message)?),
            SavedEvent::Result { state, message } => {
                let id = registry.id_of(&state)?;
                let owner = self.active.iter_mut().find(|it| it.activation.id == id);
                let problem =
                    || SnapshotError::Structure(format!("{state} has a result, and is not active"));
                token = Some(owner.ok_or_else(problem)?.activation.cancel_token());
                Event::Message(load_message(message)?)
            }
            SavedEvent::Timer(name) => Event::Timer(registry.timer_named(&name)?),
            SavedEvent::Stop => Event::Stop,
            SavedEvent::FileChanged(path) => Event::FileChanged(path),
        };
        self.postponed.push_back(Postponed { event, token });
        Ok(())
    }
}
