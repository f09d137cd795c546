//! An actor's bounded message queue. Addresses push to it, and the actor's runner takes from it.
//!
//! Actors run on the ractor library, but do not use its queue for messages. That queue is
//! unbounded, and costs an allocation and a round of ractor's select loop for each message. ractor
//! carries only an empty wake-up message, once for a whole run of messages.

use std::collections::VecDeque;
use std::pin::pin;

use nightdesk_states::Event;
use parking_lot::{Mutex, MutexGuard};
use ractor::ActorRef;
use tokio::sync::Notify;

use crate::SendError;

const DEFAULT_CAPACITY: usize = 1024;

pub(crate) struct Mailbox<M> {
    /// The ractor actor to wake when the queue has items.
    pub(crate) actor: ActorRef<()>,
    queue: Mutex<Queue<M>>,
    /// Wakes senders that wait for a full queue.
    has_capacity: Notify,
}

struct Queue<M> {
    /// A `None` item makes the actor check for a due timer, and for a restart after a task's panic.
    /// A spurious one is harmless, because the machine knows which timers are still running.
    items: VecDeque<Option<Event<M>>>,
    /// The number of `Some` items. Only these count against `capacity`.
    events: usize,
    capacity: usize,
    /// True while the actor has a wake-up pending or is taking items, so a push need not wake it.
    scheduled: bool,
    /// The number of senders that wait for the queue to have capacity.
    waiting: usize,
    closed: bool,
}

/// Counts a sender in `Queue::waiting` until it is dropped, even if the send is cancelled.
struct WaitingSender<'a, M>(&'a Mutex<Queue<M>>);

impl<'a, M> WaitingSender<'a, M> {
    fn on(queue: &'a Mutex<Queue<M>>) -> Self {
        queue.lock().waiting += 1;
        WaitingSender(queue)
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
    /// Makes all waiting and later sends fail. The actor takes no more items.
    fn close(&self);
    /// Drops the queued messages and the replies in them, so that their askers stop waiting.
    fn clear(&self);
}

impl<M> Mailbox<M> {
    pub(crate) fn new(bell: ActorRef<()>) -> Self {
        let queue = Queue {
            items: VecDeque::new(),
            events: 0,
            capacity: DEFAULT_CAPACITY,
            scheduled: false,
            waiting: 0,
            closed: false,
        };
        Mailbox { actor: bell, queue: Mutex::new(queue), has_capacity: Notify::new() }
    }

    pub(crate) fn set_capacity(&self, capacity: usize) {
        self.queue.lock().capacity = capacity;
    }

    /// Queues an item even if the mailbox is full. Returns false if the mailbox is closed.
    pub(crate) fn force_push(&self, item: Option<Event<M>>) -> bool {
        let queue = self.queue.lock();
        let open = !queue.closed;
        if open {
            self.push(queue, item)
        } else {
            drop(queue)
        }
        open
    }

    #[inline]
    pub(crate) fn try_send(&self, message: M) -> Result<(), SendError<M>> {
        let queue = self.queue.lock();
        if queue.closed {
            return Err(SendError::Stopped(message));
        }
        if queue.events >= queue.capacity {
            return Err(SendError::Full(message));
        }
        self.push(queue, Some(Event::Message(message)));
        Ok(())
    }

    pub(crate) async fn send(&self, message: M) -> Result<(), SendError<M>> {
        let mut sent = self.try_send(message);
        while let Err(SendError::Full(message)) = sent {
            let _waiting = WaitingSender::on(&self.queue);
            // Register for the notification before trying again, so that none is missed in between.
            let mut has_capacity = pin!(self.has_capacity.notified());
            has_capacity.as_mut().enable();
            sent = self.try_send(message);
            if let Err(SendError::Full(_)) = sent {
                has_capacity.await;
            }
        }
        sent
    }

    #[inline]
    fn push(&self, mut queue: MutexGuard<Queue<M>>, item: Option<Event<M>>) {
        queue.events += usize::from(item.is_some());
        queue.items.push_back(item);
        if !std::mem::replace(&mut queue.scheduled, true) {
            drop(queue);
            self.schedule_actor();
        }
    }

    /// Takes the next item. Returns `None` if the queue is empty or closed.
    ///
    /// Pushes do not wake the actor until this has returned `None`. An actor that stops taking
    /// items before then must call [`schedule_actor`](Self::schedule_actor).
    #[inline]
    pub(crate) fn take(&self) -> Option<Option<Event<M>>> {
        let mut queue = self.queue.lock();
        let item = if queue.closed { None } else { queue.items.pop_front() };
        queue.scheduled = item.is_some();
        queue.events -= usize::from(matches!(item, Some(Some(_))));
        if queue.waiting > 0 && queue.events < queue.capacity {
            drop(queue);
            self.has_capacity.notify_one();
        }
        item
    }

    /// Sends the wake-up message, which makes the actor take items from the queue.
    pub(crate) fn schedule_actor(&self) {
        let _ = self.actor.send_message(());
    }
}

impl<M: Send> AnyMailbox for Mailbox<M> {
    fn len(&self) -> usize {
        let queue = self.queue.lock();
        if queue.closed { 0 } else { queue.events }
    }

    fn wake(&self) {
        self.force_push(None);
    }

    fn close(&self) {
        self.queue.lock().closed = true;
        self.has_capacity.notify_waiters();
    }

    fn clear(&self) {
        // Drop the items outside the lock, because a message's destructor may send to this mailbox.
        let items = std::mem::take(&mut self.queue.lock().items);
        drop(items);
    }
}
