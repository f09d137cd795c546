//! An actor's bounded message queue. Addresses push to it, and the actor's runner takes from it.
//!
//! Actors run on the ractor library, but do not use its queue for messages. That queue is
//! unbounded, and costs an allocation and a round of ractor's select loop for each message. ractor
//! carries only an empty wake-up message, once for a whole run of messages.
//!
//! Messages are never dropped under the lock, because a message's destructor may send to this mailbox.

use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Release};

use nightdesk_states::{CancelToken, Event, Panic};
use parking_lot::{Mutex, MutexGuard};
use ractor::ActorRef;
use tokio::sync::{Notify, SetOnce};

use crate::SendError;
use crate::origin::MailboxId;
use crate::queue::{Envelope, Item, Kind, Queue};

pub(crate) struct Mailbox<M> {
    pub(crate) id: MailboxId,
    /// The ractor actor to wake when the queue has items. `None` for an [`Inbox`](crate::Inbox).
    actor: Option<ActorRef<()>>,
    shared: Mutex<Shared<M>>,
    /// Wakes senders that wait for a full queue.
    has_capacity: Notify,
    /// An asker has stopped waiting since the actor last checked.
    asker_has_gone: AtomicBool,
    /// How the actor ended.
    pub(crate) end: SetOnce<Result<(), Panic>>,
}

struct Shared<M> {
    queue: Queue<M>,
    /// True while the actor has a wake-up pending or is taking items, so a push need not wake it.
    scheduled: bool,
    /// The number of senders that wait for the queue to have capacity.
    waiting: usize,
    closed: bool,
}

/// Counts a sender in `Shared::waiting` until it is dropped, even if the send is cancelled.
struct WaitingSender<'a, M>(&'a Mutex<Shared<M>>);

impl<'a, M> WaitingSender<'a, M> {
    fn on(shared: &'a Mutex<Shared<M>>) -> Self {
        shared.lock().waiting += 1;
        WaitingSender(shared)
    }
}

impl<M> Drop for WaitingSender<'_, M> {
    fn drop(&mut self) {
        self.0.lock().waiting -= 1;
    }
}

/// The operations on a mailbox that do not depend on its message type.
pub(crate) trait AnyMailbox: Send + Sync {
    /// The number of queued events, or 0 once the mailbox is closed.
    fn len(&self) -> usize;
    /// Makes the actor check for a due timer and for a pending restart.
    fn wake(&self);
    /// Queues [`Event::Stop`].
    fn stop(&self);
    /// Queues [`Event::WorkFailed`].
    fn report_failed_work(&self, panic: Panic, token: Option<CancelToken>);
    /// Makes all waiting and later sends fail. The actor takes no more items.
    fn close(&self);
    /// Drops the queued messages and the replies in them, so that their askers stop waiting.
    fn clear(&self);
    /// Tells those who wait for the actor's end.
    fn announce_end(&self, end: Result<(), Panic>);
}

impl<M> Mailbox<M> {
    pub(crate) fn new(actor: Option<ActorRef<()>>) -> Self {
        let shared = Shared { queue: Queue::new(), scheduled: false, waiting: 0, closed: false };
        Mailbox {
            id: MailboxId::new(),
            actor,
            shared: Mutex::new(shared),
            has_capacity: Notify::new(),
            asker_has_gone: false.into(),
            end: SetOnce::new(),
        }
    }

    pub(crate) fn set_capacity(&self, capacity: usize) {
        self.shared.lock().queue.capacity = capacity;
    }

    /// Sets whether sent messages are held back. The next [`take`](Self::take) wakes a waiting sender.
    pub(crate) fn set_holding(&self, is_holding: bool) {
        self.shared.lock().queue.is_holding = is_holding;
    }

    /// Queues an item even if the mailbox is full. Returns false if the mailbox is closed.
    #[inline]
    pub(crate) fn force_push(&self, item: Item<M>) -> bool {
        let shared = self.shared.lock();
        let open = !shared.closed;
        if open {
            self.push(shared, item)
        } else {
            drop(shared)
        }
        open
    }

    #[inline]
    pub(crate) fn try_send(
        &self,
        message: M,
        kind: Kind,
        token: Option<&CancelToken>,
    ) -> Result<(), SendError<M>> {
        let shared = self.shared.lock();
        if shared.closed {
            return Err(SendError::Stopped(message));
        }
        if shared.queue.is_full() {
            return Err(SendError::Full(message));
        }
        self.push(
            shared,
            Some(Envelope { event: Event::Message(message), kind, token: token.cloned() }),
        );
        Ok(())
    }

    pub(crate) async fn send(
        &self,
        message: M,
        kind: Kind,
        token: Option<&CancelToken>,
    ) -> Result<(), SendError<M>> {
        let mut sent = self.try_send(message, kind, token);
        while let Err(SendError::Full(message)) = sent {
            let _waiting = WaitingSender::on(&self.shared);
            // Register for the notification before trying again, so that none is missed in between.
            let mut has_capacity = pin!(self.has_capacity.notified());
            has_capacity.as_mut().enable();
            sent = self.try_send(message, kind, token);
            if let Err(SendError::Full(_)) = sent {
                has_capacity.await;
            }
        }
        sent
    }

    #[inline]
    fn push(&self, mut shared: MutexGuard<Shared<M>>, item: Item<M>) {
        shared.queue.push(item);
        if !std::mem::replace(&mut shared.scheduled, true) {
            drop(shared);
            self.schedule_actor();
        }
    }

    /// Takes the next item. Returns `None` if there is none for the actor, or the mailbox is closed.
    ///
    /// Pushes do not wake the actor until this has returned `None`. An actor that stops taking
    /// items before then must call [`schedule_actor`](Self::schedule_actor).
    #[inline]
    pub(crate) fn take(&self) -> Option<Item<M>> {
        let mut shared = self.shared.lock();
        let item = if shared.closed { None } else { shared.queue.pop() };
        shared.scheduled = item.is_some();
        if shared.waiting > 0 && !shared.queue.is_full() {
            drop(shared);
            self.has_capacity.notify_one();
        }
        item
    }

    /// Sends the wake-up message, which makes the actor take items from the queue.
    pub(crate) fn schedule_actor(&self) {
        if let Some(actor) = &self.actor {
            let _ = actor.send_message(());
        }
    }

    /// Makes the actor drop the postponed and held messages of askers that have gone.
    pub(crate) fn note_asker_gone(&self) {
        self.asker_has_gone.store(true, Release);
        self.force_push(None);
    }

    /// If an asker has gone since the last call, drops the held messages that are no longer wanted,
    /// and returns true.
    pub(crate) fn drop_unwanted(&self) -> bool {
        let has_gone = self.asker_has_gone.swap(false, AcqRel);
        let removed = has_gone.then(|| self.shared.lock().queue.remove_unwanted());
        removed.is_some()
    }

    /// Drops the results of the actor's own work, before a restart.
    pub(crate) fn drop_own_results(&self) {
        let removed = self.shared.lock().queue.remove_own_results();
        drop(removed);
    }
}

impl<M: Send> AnyMailbox for Mailbox<M> {
    fn len(&self) -> usize {
        let shared = self.shared.lock();
        if shared.closed { 0 } else { shared.queue.len() }
    }

    fn wake(&self) {
        self.force_push(None);
    }

    fn stop(&self) {
        self.force_push(Some(Envelope { event: Event::Stop, kind: Kind::Told, token: None }));
    }

    fn report_failed_work(&self, panic: Panic, token: Option<CancelToken>) {
        let event = Event::WorkFailed(Box::new(panic));
        self.force_push(Some(Envelope { event, kind: Kind::OwnResult, token }));
    }

    fn close(&self) {
        self.shared.lock().closed = true;
        self.has_capacity.notify_waiters();
    }

    fn clear(&self) {
        let queue = std::mem::replace(&mut self.shared.lock().queue, Queue::new());
        drop(queue);
    }

    fn announce_end(&self, end: Result<(), Panic>) {
        let _ = self.end.set(end);
    }
}
