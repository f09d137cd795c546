//! The error that reports a panic in a state machine, with the states and the event involved.

use std::any::Any;
use std::fmt;

/// A subsystem could not continue: its code panicked, or a state returned
/// [`Outcome::Panic`](crate::Outcome::Panic).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Panic {
    /// The subsystem's [name](crate::Subsystem::NAME).
    pub subsystem: &'static str,
    /// The active states, outermost first.
    pub path: Vec<&'static str>,
    /// The name of the event that was being handled, or of the task or worker that panicked.
    pub during: String,
    /// What went wrong.
    pub cause: String,
}

impl Panic {
    /// Creates a report, for example of a panic in a task that works for a machine.
    pub fn new(
        subsystem: &'static str,
        path: Vec<&'static str>,
        during: impl Into<String>,
        cause: impl Into<String>,
    ) -> Self {
        Panic { subsystem, path, during: during.into(), cause: cause.into() }
    }

    /// Extracts the panic message from a payload that `catch_unwind` returned.
    pub fn cause_of(payload: Box<dyn Any + Send>) -> String {
        match payload.downcast::<String>() {
            Ok(text) => *text,
            Err(other) => other.downcast_ref::<&str>().unwrap_or(&"no message").to_string(),
        }
    }
}

impl fmt::Display for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} panicked", self.subsystem)?;
        if !self.path.is_empty() {
            write!(f, " in {}", self.path.join("/"))?;
        }
        write!(f, " during {}: {}", self.during, self.cause)
    }
}

impl std::error::Error for Panic {}
