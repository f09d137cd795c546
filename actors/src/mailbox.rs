//! An actor's queue. ractor's own has no bound, and costs an allocation and a round of its select
//! for each message, so it only rings the bell: once for a run of messages.

use std::collections::VecDeque;
use std::pin::pin;

use nightdesk_states::Event;
use parking_lot::{Mutex, MutexGuard};
use ractor::ActorRef;
use tokio::sync::Notify;

use crate::SendError;

const DEFAULT_CAPACITY: usize = 1024;

pub(crate) struct Mailbox<M> {
    pub(crate) bell: ActorRef<()>,
    queue: Mutex<Queue<M>>,
    room: Notify,
}

struct Queue<M> {
    /// `None` says that a timer may be due, or a task may have panicked. The machine knows which
    /// timers still count, so one too many does no harm.
    items: VecDeque<Option<Event<M>>>,
    events: usize,
    capacity: usize,
    /// The actor will look at the queue without being asked again.
    rung: bool,
    /// Senders that wait for room.
    waiting: usize,
    closed: bool,
}

struct Waiting<'a, M>(&'a Mutex<Queue<M>>);

impl<'a, M> Waiting<'a, M> {
    fn on(queue: &'a Mutex<Queue<M>>) -> Self {
        queue.lock().waiting += 1;
        Waiting(queue)
    }
}

impl<M> Drop for Waiting<'_, M> {
    fn drop(&mut self) {
        self.0.lock().waiting -= 1;
    }
}

/// A mailbox, whatever its messages.
pub(crate) trait AnyMailbox: Send + Sync {
    fn len(&self) -> usize;
    /// Makes the actor look at its timers and its resources.
    fn wake(&self);
    fn close(&self);
    /// Drops what is waiting, and with it the replies that it carries.
    fn clear(&self);
}

impl<M> Mailbox<M> {
    pub(crate) fn new(bell: ActorRef<()>) -> Self {
        let queue = Queue {
            items: VecDeque::new(),
            events: 0,
            capacity: DEFAULT_CAPACITY,
            rung: false,
            waiting: 0,
            closed: false,
        };
        Mailbox { bell, queue: Mutex::new(queue), room: Notify::new() }
    }

    pub(crate) fn set_capacity(&self, capacity: usize) {
        self.queue.lock().capacity = capacity;
    }

    /// However full it is. False if it is closed.
    pub(crate) fn force(&self, item: Option<Event<M>>) -> bool {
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
            let _waiting = Waiting::on(&self.queue);
            let mut room = pin!(self.room.notified());
            room.as_mut().enable();
            sent = self.try_send(message);
            if let Err(SendError::Full(_)) = sent {
                room.await;
            }
        }
        sent
    }

    #[inline]
    fn push(&self, mut queue: MutexGuard<Queue<M>>, item: Option<Event<M>>) {
        queue.events += usize::from(item.is_some());
        queue.items.push_back(item);
        if !std::mem::replace(&mut queue.rung, true) {
            drop(queue);
            self.ring();
        }
    }

    /// The actor must ring if it stops taking before this is `None`.
    #[inline]
    pub(crate) fn take(&self) -> Option<Option<Event<M>>> {
        let mut queue = self.queue.lock();
        let item = if queue.closed { None } else { queue.items.pop_front() };
        queue.rung = item.is_some();
        queue.events -= usize::from(matches!(item, Some(Some(_))));
        if queue.waiting > 0 && queue.events < queue.capacity {
            drop(queue);
            self.room.notify_one();
        }
        item
    }

    pub(crate) fn ring(&self) {
        let _ = self.bell.send_message(());
    }
}

impl<M: Send> AnyMailbox for Mailbox<M> {
    fn len(&self) -> usize {
        let queue = self.queue.lock();
        if queue.closed { 0 } else { queue.events }
    }

    fn wake(&self) {
        self.force(None);
    }

    fn close(&self) {
        self.queue.lock().closed = true;
        self.room.notify_waiters();
    }

    fn clear(&self) {
        // Outside the lock, since dropping a message may send one.
        let items = std::mem::take(&mut self.queue.lock().items);
        drop(items);
    }
}
