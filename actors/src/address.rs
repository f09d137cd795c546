//! The handle through which other code sends messages to an actor, and the errors of sending.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use nightdesk_states::{CancelToken, Event, Panic, Subsystem};

use crate::Reply;
use crate::mailbox::{AnyMailbox, Mailbox};
use crate::queue::{Envelope, Kind};

/// A handle for sending messages to an actor. It is cheap to clone, and stays valid across
/// restarts.
pub struct Address<S: Subsystem> {
    pub(crate) mailbox: Arc<Mailbox<S::Message>>,
    /// Set by [`until`](Self::until).
    token: Option<CancelToken>,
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
    /// The deadline passed. The actor may still handle the message, but will not keep it postponed.
    #[error("the actor did not answer in time")]
    TimedOut,
}

impl<S: Subsystem> Address<S> {
    pub(crate) fn new(mailbox: Arc<Mailbox<S::Message>>) -> Self {
        Address { mailbox, token: None }
    }

    /// Returns an address of the same actor, for the results of work that belongs to a state. Once
    /// `cancelled` has been cancelled, no state sees a message that was sent to it, even one that is
    /// already queued or postponed. This does not apply to [`ask`](Self::ask) and [`stop`](Self::stop).
    #[must_use]
    pub fn until(&self, cancelled: CancelToken) -> Self {
        Address { mailbox: self.mailbox.clone(), token: Some(cancelled) }
    }

    /// Sends a message. Waits while the mailbox is full, and while the actor has postponed
    /// [as many events as it may](Subsystem::MAX_POSTPONED).
    pub async fn send(&self, message: S::Message) -> Result<(), SendError<S::Message>> {
        self.mailbox.send(message, Kind::Sent, self.token.as_ref()).await
    }

    /// Sends a message, or fails at once where [`send`](Self::send) would wait.
    pub fn try_send(&self, message: S::Message) -> Result<(), SendError<S::Message>> {
        self.mailbox.try_send(message, Kind::Sent, self.token.as_ref())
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
            let token = CancelToken::new();
            let sent = self.mailbox.send(message(reply), Kind::Asked, Some(&token)).await;
            sent.map_err(|_| AskError::Stopped)?;
            let mut asker = Asker { mailbox: &self.mailbox, token, is_waiting: true };
            let answer = answer.await;
            asker.is_waiting = false;
            answer.ok_or(AskError::Unanswered)
        };
        tokio::time::timeout(deadline, exchange).await.unwrap_or(Err(AskError::TimedOut))
    }

    /// Sends a message even if the mailbox is full. Returns false if the actor has ended.
    ///
    /// This is for states, which cannot wait, and for the results of the I/O that they ask for.
    /// Nothing limits these messages here, so limit such work where it enters the program.
    ///
    /// If the actor's own states, tasks, jobs or children call this, a restart drops the message.
    pub fn tell(&self, message: S::Message) -> bool {
        let kind = if self.mailbox.id.owns_running_code() { Kind::OwnResult } else { Kind::Told };
        self.deliver(Event::Message(message), kind)
    }

    /// Sends [`Event::Stop`], behind the messages that are waiting.
    pub fn stop(&self) {
        self.mailbox.stop();
    }

    /// Waits until the actor has ended, and its tasks, workers and children with it. The error is the
    /// panic that ended it. A restart is not an end.
    pub async fn ended(&self) -> Result<(), Panic> {
        self.mailbox.end.wait().await.clone()
    }

    /// Like [`tell`](Self::tell), for any event.
    #[inline]
    pub(crate) fn deliver(&self, event: Event<S::Message>, kind: Kind) -> bool {
        self.mailbox.force_push(Some(Envelope { event, kind, token: self.token.clone() }))
    }

    pub(crate) fn token(&self) -> Option<&CancelToken> {
        self.token.as_ref()
    }
}

/// Tells the actor if the caller of `ask` stops waiting for the answer.
struct Asker<'a, M> {
    mailbox: &'a Mailbox<M>,
    token: CancelToken,
    is_waiting: bool,
}

impl<M> Drop for Asker<'_, M> {
    fn drop(&mut self) {
        if self.is_waiting {
            self.token.cancel();
            self.mailbox.note_asker_gone();
        }
    }
}

impl<S: Subsystem> Clone for Address<S> {
    fn clone(&self) -> Self {
        Address { mailbox: self.mailbox.clone(), token: self.token.clone() }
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
