use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::sync::oneshot;

/// Where a state puts its answer to a message. It needs no runtime, so states are tested with it.
pub struct Reply<T>(oneshot::Sender<T>);

/// The other end of a [`Reply`]. As a future it gives `None` if the reply was dropped.
#[derive(Debug)]
pub struct Answer<T>(oneshot::Receiver<T>);

impl<T> Reply<T> {
    /// A reply to put in a message, and the answer to wait for.
    pub fn channel() -> (Reply<T>, Answer<T>) {
        let (sender, receiver) = oneshot::channel();
        (Reply(sender), Answer(receiver))
    }

    /// Answers. It is no error that the asker has stopped waiting.
    pub fn send(self, value: T) {
        let _ = self.0.send(value);
    }
}

impl<T> fmt::Debug for Reply<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("_")
    }
}

impl<T> Answer<T> {
    /// The answer, if it has been given.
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
