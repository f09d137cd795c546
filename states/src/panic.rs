use std::any::Any;
use std::fmt;

/// A subsystem could not go on: its code panicked, or a state returned
/// [`Outcome::Panic`](crate::Outcome::Panic).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Panic {
    /// The subsystem's [name](crate::Subsystem::NAME).
    pub subsystem: &'static str,
    /// The active states, outermost first.
    pub path: Vec<&'static str>,
    /// What it was busy with: the name of a message, a task or a worker.
    pub during: String,
    /// What went wrong.
    pub cause: String,
}

impl Panic {
    /// A panic in something that works for a machine, such as a task.
    pub fn new(
        subsystem: &'static str,
        path: Vec<&'static str>,
        during: impl Into<String>,
        cause: impl Into<String>,
    ) -> Self {
        Panic { subsystem, path, during: during.into(), cause: cause.into() }
    }

    /// The text of what `catch_unwind` caught.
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
