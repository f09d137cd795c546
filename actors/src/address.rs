use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use nightdesk_states::{Event, Subsystem};
use ractor::{ActorRef, MessagingErr};
use tokio::sync::Notify;

use crate::Reply;
use crate::runner::Envelope;

/// A way to an actor. It is cheap to clone, and stays good through restarts.
pub struct Address<S: Subsystem> {
    pub(crate) actor: ActorRef<Envelope<S>>,
    pub(crate) mailbox: Arc<Mailbox>,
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
        if self.mailbox.try_reserve() || self.mailbox.reserve().await {
            self.post(message)
        } else {
            Err(SendError::Stopped(message))
        }
    }

    /// Sends a message if the mailbox has room now.
    pub fn try_send(&self, message: S::Message) -> Result<(), SendError<S::Message>> {
        if self.mailbox.try_reserve() {
            self.post(message)
        } else if self.mailbox.closed.load(SeqCst) {
            Err(SendError::Stopped(message))
        } else {
            Err(SendError::Full(message))
        }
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
        self.mailbox.queued.fetch_add(1, SeqCst);
        self.actor.send_message(Envelope::Event(event)).is_ok()
    }

    fn post(&self, message: S::Message) -> Result<(), SendError<S::Message>> {
        match self.actor.send_message(Envelope::Event(Event::Message(message))) {
            Err(MessagingErr::SendErr(Envelope::Event(Event::Message(message)))) => {
                Err(SendError::Stopped(message))
            }
            // ractor's other errors are about a message of the wrong type.
            _ => Ok(()),
        }
    }
}

impl<S: Subsystem> Clone for Address<S> {
    fn clone(&self) -> Self {
        Address { actor: self.actor.clone(), mailbox: self.mailbox.clone() }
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

/// The bound on ractor's unbounded mailbox. A count, since a semaphore takes a lock per message.
pub(crate) struct Mailbox {
    pub(crate) capacity: AtomicUsize,
    queued: AtomicUsize,
    waiting: AtomicUsize,
    room: Notify,
    closed: AtomicBool,
}

impl Mailbox {
    pub(crate) fn new(capacity: usize) -> Self {
        Mailbox {
            capacity: capacity.into(),
            queued: 0.into(),
            waiting: 0.into(),
            room: Notify::new(),
            closed: false.into(),
        }
    }

    #[inline]
    fn try_reserve(&self) -> bool {
        let capacity = self.capacity.load(SeqCst);
        self.queued.fetch_update(SeqCst, SeqCst, |n| (n < capacity).then_some(n + 1)).is_ok()
    }

    /// False if the mailbox closed first.
    async fn reserve(&self) -> bool {
        struct Waiting<'a>(&'a AtomicUsize);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, SeqCst);
            }
        }
        self.waiting.fetch_add(1, SeqCst);
        let _waiting = Waiting(&self.waiting);
        loop {
            let mut room = pin!(self.room.notified());
            room.as_mut().enable();
            if self.closed.load(SeqCst) {
                return false;
            }
            if self.try_reserve() {
                // A wake-up that came meanwhile is passed on when `room` is dropped.
                return true;
            }
            room.await;
        }
    }

    #[inline]
    pub(crate) fn release(&self) {
        let before = self.queued.fetch_sub(1, SeqCst);
        if self.waiting.load(SeqCst) > 0 && before <= self.capacity.load(SeqCst) {
            self.room.notify_one();
        }
    }

    pub(crate) fn close(&self) {
        self.closed.store(true, SeqCst);
        self.room.notify_waiters();
    }

    pub(crate) fn len(&self) -> usize {
        if self.closed.load(SeqCst) { 0 } else { self.queued.load(SeqCst) }
    }
}
