//! The order in which an actor gets its messages. A [`Mailbox`](crate::mailbox::Mailbox) keeps one
//! [`Queue`] behind a lock.

use std::collections::VecDeque;

use nightdesk_states::{CancelToken, Event};

const DEFAULT_CAPACITY: usize = 1024;

/// An event, with how it was sent.
pub(crate) struct Envelope<M> {
    pub(crate) event: Event<M>,
    pub(crate) kind: Kind,
    /// Cancelled once the event is no longer wanted.
    pub(crate) token: Option<CancelToken>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// From `send` or `try_send`. It is held back while too many events are postponed.
    Sent,
    /// From `ask`. It is like `Sent`, but is still handled once if its token is cancelled in the queue.
    Asked,
    /// From `tell`, or any other call that cannot wait.
    Told,
    /// Like `Told`, but from the actor's own states, tasks, jobs or children. A restart drops it.
    OwnResult,
}

impl<M> Envelope<M> {
    pub(crate) fn is_wanted(&self) -> bool {
        !self.token.as_ref().is_some_and(CancelToken::is_cancelled)
    }
}

/// `None` makes the actor check for a due timer, for askers that have gone, and for a restart after a
/// task's panic. A spurious one is harmless.
pub(crate) type Item<M> = Option<Envelope<M>>;

pub(crate) struct Queue<M> {
    items: VecDeque<Item<M>>,
    /// Sent messages that reached the front while `is_holding`. They are older than all of `items`.
    held: VecDeque<Envelope<M>>,
    /// The actor has postponed as many events as it may.
    pub(crate) is_holding: bool,
    /// The number of envelopes in `items` and `held`. Only these count against `capacity`.
    events: usize,
    pub(crate) capacity: usize,
}

impl<M> Queue<M> {
    pub(crate) fn new() -> Self {
        Queue {
            items: VecDeque::new(),
            held: VecDeque::new(),
            is_holding: false,
            events: 0,
            capacity: DEFAULT_CAPACITY,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.events
    }

    /// Whether a sender has to wait.
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.events >= self.capacity || self.is_holding
    }

    #[inline]
    pub(crate) fn push(&mut self, item: Item<M>) {
        self.events += usize::from(item.is_some());
        self.items.push_back(item);
    }

    /// The next item that the actor may have.
    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Item<M>> {
        let item = if self.is_holding || !self.held.is_empty() {
            self.pop_around_held()
        } else {
            self.items.pop_front()
        };
        self.events -= usize::from(matches!(item, Some(Some(_))));
        item
    }

    #[cold]
    fn pop_around_held(&mut self) -> Option<Item<M>> {
        if !self.is_holding {
            return self.held.pop_front().map(Some);
        }
        let is_limited = |item: &mut Item<M>| {
            item.as_ref().is_some_and(|it| matches!(it.kind, Kind::Sent | Kind::Asked))
        };
        while let Some(item) = self.items.pop_front_if(is_limited) {
            self.held.extend(item);
        }
        // A stop must not overtake messages whose `send` has succeeded, so they go first, limit or not.
        if let Some(Some(Envelope { event: Event::Stop, .. })) = self.items.front()
            && let Some(held) = self.held.pop_front()
        {
            return Some(Some(held));
        }
        self.items.pop_front()
    }

    /// Removes the held messages that are no longer wanted.
    pub(crate) fn remove_unwanted(&mut self) -> VecDeque<Envelope<M>> {
        let (wanted, removed) =
            std::mem::take(&mut self.held).into_iter().partition(Envelope::is_wanted);
        self.held = wanted;
        self.events -= VecDeque::len(&removed);
        removed
    }

    /// Removes the results of the actor's own work.
    pub(crate) fn remove_own_results(&mut self) -> VecDeque<Item<M>> {
        let is_own = |item: &Item<M>| item.as_ref().is_some_and(|it| it.kind == Kind::OwnResult);
        let (removed, kept) = std::mem::take(&mut self.items).into_iter().partition(is_own);
        self.items = kept;
        self.events -= VecDeque::len(&removed);
        removed
    }
}
