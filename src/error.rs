//! The one error type of the public API. Each subsystem converts its own errors to it.

use nightdesk_actors::{Failure, StartError};
use nightdesk_states::Panic;

use crate::model::Invalid;

/// An error from Nightdesk. Its text names the cause, and its [`kind`](Self::kind) classifies it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    panic: Option<Box<Panic>>,
}

/// The categories of [`Error`] that a program may want to handle differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting or an event cannot be used as it is.
    Invalid,
    /// There is no such topic, subscription or event.
    NotFound,
    /// The name is taken, or the `Idempotency-Key` was used for another request.
    Conflict,
    /// Nothing was stored, and trying again may work.
    Unavailable,
    /// The event or change may or may not have been stored.
    OutcomeUnknown,
    /// The node cannot listen on the address.
    Port,
    /// The data folder is locked, damaged, of a newer format, or cannot be used.
    Storage,
    /// The cluster did not let the node in, or could not be reached.
    Join,
    /// A subsystem panicked, or did not start or stop in time, or the node was stopped while it was
    /// starting. [`Error::panic`] gives the details of a subsystem's panic.
    Failed,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Error { kind, message: message.to_string(), panic: None }
    }

    /// The error's category.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The panic that stopped the node, if one did.
    pub fn panic(&self) -> Option<&Panic> {
        self.panic.as_deref()
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Error {
            kind: ErrorKind::Failed,
            message: failure.to_string(),
            panic: failure.panic.map(Box::new),
        }
    }
}

impl From<StartError> for Error {
    fn from(error: StartError) -> Self {
        let failed = Error::new(ErrorKind::Failed, &error);
        if let StartError::Panicked(panic) = error {
            Error { panic: Some(panic.into()), ..failed }
        } else {
            failed
        }
    }
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Error::new(ErrorKind::Invalid, invalid)
    }
}
