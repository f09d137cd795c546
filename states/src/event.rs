//! The inputs of a state machine, and a cheap way to get an input's name for logs and panic
//! reports.

use std::fmt::{self, Debug, Write};
use std::path::PathBuf;

use crate::Panic;

/// An input to a state machine. Events are passed by value, so a message can carry a reply channel.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<M> {
    /// A message from outside, or one that a state [raised](crate::Context::raise).
    Message(M),
    /// This state's [timeout](crate::Context::timeout) expired. It is never passed to the parent.
    Timeout,
    /// The [timer](crate::Context::start_timer) of this name expired.
    Timer(&'static str),
    /// The machine is asked to stop. A state with work to finish handles this, and later returns
    /// [`Outcome::Stopped`](crate::Outcome::Stopped).
    Stop,
    /// A watched file was written, replaced or removed.
    FileChanged(PathBuf),
    /// A [final](crate::State::FINAL) child of this state was entered, or every region of this state
    /// has reached a final state. It is never passed to the parent.
    Done,
    /// A task or a worker's job has panicked, and the actor's policy lets it continue. The result
    /// that a state was waiting for will not come. No state has to handle this.
    WorkFailed(Box<Panic>),
}

impl<M> Event<M> {
    /// A copy for another region. `None` if it is a message that `copy_message` does not copy.
    pub(crate) fn copy(&self, copy_message: fn(&M) -> Option<M>) -> Option<Self> {
        Some(match self {
            Event::Message(message) => Event::Message(copy_message(message)?),
            Event::Timeout => Event::Timeout,
            Event::Timer(name) => Event::Timer(name),
            Event::Stop => Event::Stop,
            Event::FileChanged(path) => Event::FileChanged(path.clone()),
            Event::Done => Event::Done,
            Event::WorkFailed(panic) => Event::WorkFailed(panic.clone()),
        })
    }
}

impl<M: Debug> Event<M> {
    /// The event's name without its contents: for a message, the first word of its `Debug` form.
    pub fn name(&self) -> String {
        let mut label = EventName::new("");
        label.set_from(self);
        label.as_str().to_owned()
    }

    /// The event in full, for a trace.
    pub(crate) fn describe(&self) -> String {
        match self {
            Event::Message(message) => format!("{message:?}"),
            Event::WorkFailed(panic) => format!("WorkFailed({})", panic.during),
            other => format!("{other:?}"),
        }
    }
}

const MAX_NAME_BYTES: usize = 48;

/// The name of an event without its contents, which may be large or secret.
///
/// The machine stores it before every dispatch, because a handler that panics has consumed the
/// event. To be cheap, it allocates nothing, and stops formatting after the first string that
/// `Debug` writes. For a derived `Debug`, that string is the name of the variant or struct.
pub(crate) struct EventName {
    bytes: [u8; MAX_NAME_BYTES],
    len: usize,
}

impl EventName {
    pub(crate) fn new(text: &str) -> Self {
        let mut label = EventName { bytes: [0; MAX_NAME_BYTES], len: 0 };
        label.set(text);
        label
    }

    /// Replaces the stored name with that of `event`.
    #[inline]
    pub(crate) fn set_from<M: Debug>(&mut self, event: &Event<M>) {
        self.len = 0;
        // `write_str` below always returns an error, to stop the formatting early.
        let _ = match event {
            Event::Message(message) => write!(self, "{message:?}"),
            Event::Timer(name) => self.write_str(name),
            other => write!(self, "{other:?}"),
        };
    }

    #[inline]
    fn set(&mut self, text: &str) {
        self.len = text.floor_char_boundary(MAX_NAME_BYTES);
        self.bytes[..self.len].copy_from_slice(&text.as_bytes()[..self.len]);
    }

    /// The name. Any contents that a hand-written `Debug` put in its first string are cut off.
    pub(crate) fn as_str(&self) -> &str {
        let text = str::from_utf8(&self.bytes[..self.len]).unwrap_or_default();
        text.split(['(', '{']).next().unwrap_or_default().trim_end()
    }
}

impl Write for EventName {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.set(text);
        Err(fmt::Error)
    }
}
