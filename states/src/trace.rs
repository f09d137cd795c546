//! A readable record of what a state machine did. Tests compare it with snapshots, and
//! [`Chart`](crate::Chart) draws diagrams from it.

use std::fmt::{self, Display};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::erased::StateName;

/// The record of a run: its events, its transitions, and notes. Clones share the same record.
///
/// Its `Display` form is meant for people to read, and for snapshot tests.
#[derive(Clone, Debug, Default)]
pub struct Trace(Arc<Mutex<Vec<Step>>>);

#[derive(Debug)]
pub(crate) enum Step {
    /// An unindented line: an event, or an advance of the clock.
    Heading(String),
    /// An indented line: something that happened under the last heading.
    Line(String),
    /// A state was entered. `parent` is `None` for an outermost state.
    Enter { state: StateName, parent: Option<StateName>, is_region: bool, is_final: bool },
    /// An initial transition of the state `of`. `of` is `None` when the machine starts.
    Initial { of: Option<StateName>, to: StateName },
    /// A transition caused by the event named `on`. `to` is `None` when the machine stops.
    Transition { from: StateName, to: Option<StateName>, on: String },
    /// No state handled the event of this name. `state` is the path of the active states.
    Unhandled { event: String, state: String },
}

impl Trace {
    /// An empty trace.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a line. Mocks use this to show their calls in order among the machine's steps.
    pub fn note(&self, text: impl Display) {
        self.push(Step::Line(format!("· {text}")));
    }

    /// Removes all steps so far, such as those that only set up a test.
    pub fn clear(&self) {
        self.steps().clear();
    }

    pub(crate) fn push(&self, step: Step) {
        self.steps().push(step);
    }

    pub(crate) fn steps(&self) -> MutexGuard<'_, Vec<Step>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.steps().iter().try_for_each(|step| match step {
            Step::Heading(text) => writeln!(f, "{text}"),
            Step::Line(text) => writeln!(f, "    {text}"),
            Step::Unhandled { .. } => writeln!(f, "    unhandled"),
            Step::Enter { state, .. } => writeln!(f, "    enter {state}"),
            Step::Initial { of: None, .. } => writeln!(f, "> start"),
            Step::Initial { .. } => Ok(()),
            Step::Transition { from, to: Some(to), .. } => writeln!(f, "    {from} -> {to}"),
            Step::Transition { from, to: None, .. } => writeln!(f, "    {from} stops"),
        })
    }
}
