//! A one-shot channel for answering a message. The asker puts the [`Reply`] in the message, and
//! awaits the [`Answer`].

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use crate::panic_order::UnwindingGuard;

/// The sending end, through which a state answers a message. It needs no runtime, so it also works
/// in tests of states.
pub struct Reply<T> {
    /// Declared first, so that a panic is noted before the drop of `sender` wakes the asker.
    unwinding: UnwindingGuard,
    sender: oneshot::Sender<T>,
}

/// The other end of a [`Reply`]. As a future it gives `None` if the reply was dropped.
#[derive(Debug)]
pub struct Answer<T>(oneshot::Receiver<T>);

impl<T> Reply<T> {
    /// Creates a reply to put in a message, and the answer to wait for.
    pub fn channel() -> (Reply<T>, Answer<T>) {
        let (sender, receiver) = oneshot::channel();
        (Reply { unwinding: UnwindingGuard, sender }, Answer(receiver))
    }

    /// Sends the answer. If the asker has stopped waiting, the value is dropped.
    pub fn send(self, value: T) {
        // A destructor may answer during a panic, which must be noted before the asker wakes.
        drop(self.unwinding);
        let _ = self.sender.send(value);
    }
}

impl<T> fmt::Debug for Reply<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("_")
    }
}

impl<T> Answer<T> {
    /// Takes the answer without waiting. `None` if it has not been sent, or was already taken.
    pub fn try_take(&mut self) -> Option<T> {
        self.0.try_recv().ok()
    }
}

impl<T> Future for Answer<T> {
    type Output = Option<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        Pin::new(&mut self.0).poll(cx).map(Result::ok)
    }
}
