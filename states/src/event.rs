use std::fmt::{self, Debug, Write};
use std::path::PathBuf;

/// What a state is asked to handle. Events move, so a message can carry a reply port.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<M> {
    /// A message from outside, or one that a state [raised](crate::Context::raise).
    Message(M),
    /// This state's [timeout](crate::Context::timeout) ran out. It never goes to the parent.
    Timeout,
    /// The [timer](crate::Context::start_timer) of this name ran out.
    Timer(&'static str),
    /// The machine is asked to stop. A state with work to finish handles this, and later returns
    /// [`Outcome::Stopped`](crate::Outcome::Stopped).
    Stop,
    /// A watched file was written, replaced or removed.
    FileChanged(PathBuf),
}

impl<M: Debug> Event<M> {
    /// The event's name without its contents: for a message, the first word of its `Debug` form.
    pub fn name(&self) -> String {
        let mut label = Label::new("");
        label.take_from(self);
        label.as_str().to_owned()
    }

    /// The event in full, for a trace.
    pub(crate) fn describe(&self) -> String {
        match self {
            Event::Message(message) => format!("{message:?}"),
            other => format!("{other:?}"),
        }
    }
}

const LABEL_BYTES: usize = 48;

/// The name of an event without its contents, which may be large or secret.
///
/// It is taken before every dispatch, since a panic leaves no event to look at. So it allocates
/// nothing, and ends the formatting after the first piece: a derived `Debug` starts with the name.
pub(crate) struct Label {
    bytes: [u8; LABEL_BYTES],
    len: usize,
}

impl Label {
    pub(crate) fn new(text: &str) -> Self {
        let mut label = Label { bytes: [0; LABEL_BYTES], len: 0 };
        label.set(text);
        label
    }

    #[inline]
    pub(crate) fn take_from<M: Debug>(&mut self, event: &Event<M>) {
        self.len = 0;
        // The error is how `write_str` ends the formatting.
        let _ = match event {
            Event::Message(message) => write!(self, "{message:?}"),
            Event::Timer(name) => self.write_str(name),
            other => write!(self, "{other:?}"),
        };
    }

    #[inline]
    fn set(&mut self, text: &str) {
        self.len = text.floor_char_boundary(LABEL_BYTES);
        self.bytes[..self.len].copy_from_slice(&text.as_bytes()[..self.len]);
    }

    pub(crate) fn as_str(&self) -> &str {
        let text = str::from_utf8(&self.bytes[..self.len]).unwrap_or_default();
        text.split(['(', '{']).next().unwrap_or_default().trim_end()
    }
}

impl Write for Label {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.set(text);
        Err(fmt::Error)
    }
}
