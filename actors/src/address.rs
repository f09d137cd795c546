//! The handle through which other code sends messages to an actor, and the errors of sending.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use nightdesk_states::{Event, Subsystem};

use crate::Reply;
use crate::mailbox::Mailbox;

/// A handle for sending messages to an actor. It is cheap to clone, and stays valid across
/// restarts.
pub struct Address<S: Subsystem> {
    pub(crate) mailbox: Arc<Mailbox<S::Message>>,
}

/// Why a message was not sent. Each variant returns the message to the caller.
#[derive(PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendError<M> {
    /// The mailbox is full. Only [`Address::try_send`] returns this.
    #[error("the actor's mailbox is full")]
    Full(M),
    /// The actor has ended.
    #[error("the actor has stopped")]
    Stopped(M),
}

/// Why [`Address::ask`] has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AskError {
    /// The actor has ended, so the message was not sent.
    #[error("the actor has stopped")]
    Stopped,
    /// The message was sent, but its [`Reply`] was dropped: by a state, in a panic, or because the
    /// actor ended.
    #[error("the actor dropped the message without an answer")]
    Unanswered,
    /// The deadline passed. The actor may still handle the message.
    #[error("the actor did not answer in time")]
    TimedOut,
}

impl<S: Subsystem> Address<S> {
    /// Sends a message. Waits while the mailbox is full.
    pub async fn send(&self, message: S::Message) -> Result<(), SendError<S::Message>> {
        self.mailbox.send(message).await
    }

    /// Sends a message, or fails at once if the mailbox is full.
    pub fn try_send(&self, message: S::Message) -> Result<(), SendError<S::Message>> {
        self.mailbox.try_send(message)
    }

    /// Sends a message that carries a [`Reply`], and waits for the answer. `deadline` includes any
    /// time spent waiting for a full mailbox.
    pub async fn ask<T>(
        &self,
        message: impl FnOnce(Reply<T>) -> S::Message,
        deadline: Duration,
    ) -> Result<T, AskError> {
        let (reply, answer) = Reply::channel();
        let exchange = async {
            self.send(message(reply)).await.map_err(|_| AskError::Stopped)?;
            answer.await.ok_or(AskError::Unanswered)
        };
        tokio::time::timeout(deadline, exchange).await.unwrap_or(Err(AskError::TimedOut))
    }

    /// Sends a message even if the mailbox is full. Returns false if the actor has ended.
    ///
    /// This is for states, which cannot wait, and for the results of the I/O that they ask for.
    /// Nothing limits these messages here, so limit such work where it enters the program.
    pub fn tell(&self, message: S::Message) -> bool {
        self.deliver(Event::Message(message))
    }

    /// Sends [`Event::Stop`], behind the messages that are waiting.
    pub fn stop(&self) {
        self.deliver(Event::Stop);
    }

    /// Like [`tell`](Self::tell), for any event.
    pub(crate) fn deliver(&self, event: Event<S::Message>) -> bool {
        self.mailbox.force_push(Some(event))
    }
}

impl<S: Subsystem> Clone for Address<S> {
    fn clone(&self) -> Self {
        Address { mailbox: self.mailbox.clone() }
    }
}

impl<S: Subsystem> fmt::Debug for Address<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Address({})", S::NAME)
    }
}

impl<M> fmt::Debug for SendError<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            SendError::Full(_) => "Full(..)",
            SendError::Stopped(_) => "Stopped(..)",
        })
    }
}
