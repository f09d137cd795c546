//! The saved form of a machine, and the registry that maps its names to the program's types.

use std::any::{Any, TypeId};
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::erased::{BoxedState, ErasedState, StateName};
use crate::{State, Subsystem};

/// Everything that a machine needs to continue, apart from its subsystem: the active states with
/// their data, the history, the postponed events, and the timers with the time that they have left.
///
/// Data is held as JSON values, so store a snapshot in a self-describing format such as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Snapshot {
    /// In the order of [`Machine::path`](crate::Machine::path).
    pub(crate) active: Vec<SavedState>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) history: Vec<SavedState>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) postponed: Vec<SavedEvent>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) timers: Vec<SavedTimer>,
}

impl Snapshot {
    /// The names of the active states in the [`Registry`], in the order of [`Machine::path`](crate::Machine::path).
    pub fn path(&self) -> impl Iterator<Item = &str> {
        self.active.iter().map(|it| &*it.state)
    }

    /// What is due first, and the time that it has left. The name is a timer's, a scheduled message's key, or that of
    /// the state whose timeout it is.
    pub fn next_timer(&self) -> Option<(&str, Duration)> {
        let timeouts = self.active.iter().rev().filter_map(|it| Some((&*it.state, it.timeout?)));
        let timers = self.timers.iter().map(|it| match it {
            SavedTimer::Named { name, left } | SavedTimer::Scheduled { key: name, left, .. } => {
                (&**name, *left)
            }
        });
        timeouts.chain(timers).min_by_key(|(_, left)| *left)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SavedState {
    pub(crate) state: String,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub(crate) data: Value,
    /// What is left of the state's timeout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) timeout: Option<Duration>,
    /// In the history: the state is a region of a parallel state.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) region: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SavedEvent {
    Message(Value),
    /// The result of work that belongs to the active state of this name.
    Result {
        state: String,
        message: Value,
    },
    Timer(String),
    Stop,
    FileChanged(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SavedTimer {
    Named { name: String, left: Duration },
    Scheduled { key: String, left: Duration, message: Value },
}

/// Why a snapshot could not be taken or restored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SnapshotError {
    /// The [`Registry`] has no state of this name.
    UnknownState(String),
    /// The [`Registry`] has no timer of this name.
    UnknownTimer(String),
    /// The [`Registry`] has two states of this name. Give one another with [`Registry::state_as`].
    AmbiguousState(String),
    /// The data of a state or a message does not fit its type.
    Data {
        /// The name of the state, or `a message`.
        of: String,
        /// What serde said.
        problem: String,
    },
    /// The states do not nest in the way that their types say.
    Structure(String),
    /// A panic has interrupted the machine, which has not [carried on](crate::Machine::carry_on).
    Interrupted,
}

impl fmt::Display for SnapshotError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownState(name) => write!(f, "the registry has no state {name:?}"),
            Self::UnknownTimer(name) => write!(f, "the registry has no timer {name:?}"),
            Self::AmbiguousState(name) => write!(f, "the registry has two states named {name:?}"),
            Self::Data { of, problem } => write!(f, "the data of {of} does not fit: {problem}"),
            Self::Structure(problem) => f.write_str(problem),
            Self::Interrupted => f.write_str("a panic has interrupted the machine"),
        }
    }
}

impl std::error::Error for SnapshotError {}

impl SnapshotError {
    pub(crate) fn data(of: &str, problem: serde_json::Error) -> Self {
        SnapshotError::Data { of: of.into(), problem: problem.to_string() }
    }
}

/// Lists the states and the timer names that may be in a [`Snapshot`] of a machine of `S`.
#[must_use]
pub struct Registry<S: Subsystem> {
    states: Vec<RegisteredState<S>>,
    timers: Vec<&'static str>,
}

struct RegisteredState<S: Subsystem> {
    name: &'static str,
    id: TypeId,
    /// It only loads the state of older snapshots.
    is_migration: bool,
    save: fn(&dyn Any) -> serde_json::Result<Value>,
    load: fn(Value) -> serde_json::Result<BoxedState<S>>,
}

impl<S: Subsystem> Default for Registry<S> {
    fn default() -> Self {
        Registry { states: Vec::new(), timers: Vec::new() }
    }
}

impl<S: Subsystem> Registry<S> {
    /// An empty registry.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a state, under the name of its type.
    pub fn state<T: State<S> + Serialize + DeserializeOwned>(self) -> Self {
        self.state_as::<T>(StateName::of::<T>().short())
    }

    /// Adds a state under another name: one that older snapshots have, or one that tells it from a
    /// namesake in another module. A state may have several names. It is saved under its first.
    pub fn state_as<T: State<S> + Serialize + DeserializeOwned>(
        mut self,
        name: &'static str,
    ) -> Self {
        self.states.push(RegisteredState {
            name,
            id: TypeId::of::<T>(),
            is_migration: false,
            save: |state| serde_json::to_value(state.downcast_ref::<T>()),
            load: |data| Ok(Box::new(serde_json::from_value::<T>(data)?)),
        });
        self
    }

    /// Loads a state that older snapshots have under `name`, with data of the type `Old`, as the state `New`. `New` must
    /// have the same parent. It keeps the old state's timeout, and its `enter` does not run.
    pub fn migrate<Old: DeserializeOwned, New: State<S> + From<Old>>(
        mut self,
        name: &'static str,
    ) -> Self {
        self.states.push(RegisteredState {
            name,
            id: TypeId::of::<New>(),
            is_migration: true,
            save: |_| Ok(Value::Null),
            load: |data| Ok(Box::new(New::from(serde_json::from_value::<Old>(data)?))),
        });
        self
    }

    /// Whether a state that a snapshot has under this name can be loaded.
    pub fn has_state(&self, name: &str) -> bool {
        self.named(name).is_ok()
    }

    /// Adds the name of a timer that states start with [`start_timer`](crate::Context::start_timer).
    pub fn timer(mut self, name: &'static str) -> Self {
        self.timers.push(name);
        self
    }

    fn named(&self, name: &str) -> Result<&RegisteredState<S>, SnapshotError> {
        let mut namesakes = self.states.iter().filter(|it| it.name == name);
        let first = namesakes.next().ok_or_else(|| SnapshotError::UnknownState(name.into()))?;
        match namesakes.all(|it| it.id == first.id) {
            true => Ok(first),
            false => Err(SnapshotError::AmbiguousState(name.into())),
        }
    }

    pub(crate) fn id_of(&self, name: &str) -> Result<TypeId, SnapshotError> {
        self.named(name).map(|it| it.id)
    }

    /// It also checks that the data can be loaded again, so that a bad snapshot is never stored.
    pub(crate) fn save(&self, state: &dyn ErasedState<S>) -> Result<SavedState, SnapshotError> {
        let found = self.states.iter().find(|it| it.id == state.id() && !it.is_migration);
        let found = found.ok_or_else(|| SnapshotError::UnknownState(state.name().to_string()))?;
        let data = (found.save)(state).map_err(|it| SnapshotError::data(found.name, it))?;
        let saved = SavedState { state: found.name.into(), data, timeout: None, region: false };
        self.load(saved.clone()).map(|_| saved)
    }

    pub(crate) fn load(&self, saved: SavedState) -> Result<BoxedState<S>, SnapshotError> {
        (self.named(&saved.state)?.load)(saved.data)
            .map_err(|it| SnapshotError::data(&saved.state, it))
    }

    pub(crate) fn timer_named(&self, name: &str) -> Result<&'static str, SnapshotError> {
        let found = self.timers.iter().copied().find(|it| *it == name);
        found.ok_or_else(|| SnapshotError::UnknownTimer(name.into()))
    }
}
