use std::fmt::{self, Display};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The story of a run: events, transitions, and notes from whoever holds a clone.
///
/// Its `Display` form is made to be read, and to be kept as a snapshot.
#[derive(Clone, Debug, Default)]
pub struct Trace(Arc<Mutex<Vec<Step>>>);

#[derive(Debug)]
pub(crate) enum Step {
    Heading(String),
    Line(String),
    /// A state and its parent.
    Enter(&'static str, Option<&'static str>),
    Initial {
        of: Option<&'static str>,
        to: &'static str,
    },
    /// `to` is `None` when the machine stops.
    Transition {
        from: &'static str,
        to: Option<&'static str>,
        on: String,
    },
}

impl Trace {
    /// An empty trace.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a line. A mock that notes its calls puts them into the story where they happened.
    pub fn note(&self, text: impl Display) {
        self.push(Step::Line(format!("· {text}")));
    }

    /// Forgets everything so far, such as the steps that only set a test up.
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
            Step::Enter(state, _) => writeln!(f, "    enter {state}"),
            Step::Initial { of: None, .. } => writeln!(f, "> start"),
            Step::Initial { .. } => Ok(()),
            Step::Transition { from, to: Some(to), .. } => writeln!(f, "    {from} -> {to}"),
            Step::Transition { from, to: None, .. } => writeln!(f, "    {from} stops"),
        })
    }
}
