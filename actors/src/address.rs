use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use nightdesk_states::{Event, Subsystem};

use crate::Reply;
use crate::mailbox::Mailbox;

/// A way to an actor. It is cheap to clone, and stays good through restarts.
pub struct Address<S: Subsystem> {
    pub(crate) mailbox: Arc<Mailbox<S::Message>>,
}

/// A message that was not sent, given back.
#[derive(PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendError<M> {
    /// Only from [`Address::try_send`].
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
    /// The message was not sent.
    #[error("the actor has stopped")]
    Stopped,
    /// The message was sent, and its reply dropped: by a state, a panic or the actor's end.
    #[error("the actor dropped the message without an answer")]
    Unanswered,
    /// The message may yet be handled.
    #[error("the actor did not answer in time")]
    TimedOut,
}

impl<S: Subsystem> Address<S> {
    /// Sends a message, once the mailbox has room.
    pub async fn send(&self, message: S::Message) -> Result<(), SendError<S::Message>> {
        self.mailbox.send(message).await
    }

    /// Sends a message if the mailbox has room now.
    pub fn try_send(&self, message: S::Message) -> Result<(), SendError<S::Message>> {
        self.mailbox.try_send(message)
    }

    /// Sends a message that carries a [`Reply`], and waits for the answer. The deadline covers the
    /// wait for room too.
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

    /// Sends a message however full the mailbox is, and says whether the actor was still there.
    ///
    /// This is for consumers and their results: a state cannot wait, so such work must be bounded
    /// where it comes in.
    pub fn tell(&self, message: S::Message) -> bool {
        self.deliver(Event::Message(message))
    }

    /// Sends [`Event::Stop`], behind the messages that are waiting.
    pub fn stop(&self) {
        self.deliver(Event::Stop);
    }

    pub(crate) fn deliver(&self, event: Event<S::Message>) -> bool {
        self.mailbox.force(Some(event))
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
