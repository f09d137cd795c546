//! One connection's protocol. Its connection's own task drives it.

mod states;
#[cfg(test)]
pub(crate) mod tests;

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;

pub(crate) use super::frames::{Command, Delivered, frame, parse};
use super::{Admission, Asker, Fault, Line, Order, Pass, Reference, Standing};
use crate::model::{Name, Offset, Secret};

pub(crate) struct Client {
    pub(crate) number: u64,
    pub(crate) line: Arc<dyn Line>,
    pub(crate) venue: Box<dyn Venue>,
    /// The most frames a second, and at once.
    pub(crate) rate: Option<u32>,
    /// What the handshake has proved.
    pub(crate) admission: Option<Admission>,
}

#[derive(Debug)]
pub(crate) enum Step {
    Frame(Result<Command, Fault>, Receipt),
    Admitted(Result<Admission, Fault>),
    /// Following a topic has come to an end by itself.
    Unfollowed(Name, Fault, Receipt),
    Pong,
    /// The rest end the connection.
    Overflowed,
    Unreadable(Fault),
}

#[derive(Default)]
pub(crate) struct Receipt {
    pub(crate) reference: Reference,
    pub(crate) room: Option<OwnedSemaphorePermit>,
}

impl std::fmt::Debug for Receipt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.reference.as_ref().map_or("_", |it| it.get()))
    }
}

/// The rest of the node. A call only enqueues, or looks at memory.
#[cfg_attr(test, mockall::automock)]
pub(crate) trait Venue: Send {
    /// Answers `Admitted`, and until then no frame comes.
    fn admit(&self, token: Option<Secret>);
    fn standing(&self, pass: &Pass) -> Standing;
    fn order(&self, asker: Asker, order: Order);
    fn leave(&self, member: u64);
    /// Sends `ok` and the events, or answers `Unfollowed`. It replaces an earlier call for that topic.
    fn follow(
        &self,
        pass: &Pass,
        topic: Name,
        from: Option<Offset>,
        raw: bool,
        reference: Reference,
    );
    fn unfollow(&self, topic: &Name);
}
