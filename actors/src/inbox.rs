//! A stand-in for an actor, for tests of states that hold an [`Address`].

use std::sync::Arc;

use nightdesk_states::{Event, Rig, Subsystem};

use crate::Address;
use crate::mailbox::{AnyMailbox, Mailbox};
use crate::queue::Envelope;

/// Collects what is sent to its [`Address`]. It needs no runtime, so a subsystem that holds an
/// address can run in a [`Rig`]. Dropping it is like the actor's end.
pub struct Inbox<S: Subsystem>(Address<S>);

impl<S: Subsystem> Inbox<S> {
    /// An empty inbox.
    pub fn new() -> Self {
        Inbox(Address::new(Arc::new(Mailbox::new(None))))
    }

    /// The address to give to the subsystem under test.
    pub fn address(&self) -> Address<S> {
        self.0.clone()
    }

    /// Takes the oldest event, which may be a [`Stop`](Event::Stop). As in an actor, one whose
    /// [token](Address::until) has been cancelled is skipped.
    pub fn take(&self) -> Option<Event<S::Message>> {
        self.take_envelope().map(|it| it.event)
    }

    /// Takes all events, and returns those that are messages, oldest first.
    pub fn messages(&self) -> Vec<S::Message> {
        let message =
            |event| if let Event::Message(message) = event { Some(message) } else { None };
        std::iter::from_fn(|| self.take()).filter_map(message).collect()
    }

    /// Passes events to the machine in `rig` until there are none, including those that arrive
    /// meanwhile.
    #[track_caller]
    pub fn deliver_to(&self, rig: &mut Rig<S>) {
        while let Some(Envelope { event, token, .. }) = self.take_envelope() {
            match (event, token) {
                (Event::Message(message), Some(token)) => rig.send_unless(&token, message),
                (event, _) => rig.dispatch(event),
            };
        }
    }

    fn take_envelope(&self) -> Option<Envelope<S::Message>> {
        std::iter::from_fn(|| self.0.mailbox.take()).flatten().find(Envelope::is_wanted)
    }
}

impl<S: Subsystem> Default for Inbox<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: Subsystem> Drop for Inbox<S> {
    fn drop(&mut self) {
        self.0.mailbox.close();
        self.0.mailbox.clear();
        self.0.mailbox.announce_end(Ok(()));
    }
}
