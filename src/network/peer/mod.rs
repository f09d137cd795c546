//! Our connections to one peer. Its own to us are separate, and need no machine.

mod dialer;
mod states;
#[cfg(test)]
pub(crate) mod tests;

use nightdesk_actors::Scope;

use super::{ConnectError, Hello, PeerEvent, PeerNetwork};
use crate::model::NodeId;

pub(super) struct PeerLink {
    line: Box<dyn LinkIo>,
    id: NodeId,
}

/// The number is that of the attempt.
#[derive(Debug)]
pub(super) enum LinkMessage {
    Connected(u64),
    Greeted(u64, Hello),
    Failed(u64, ConnectError),
    /// It has just called us.
    Hurry,
}

/// Both lanes. A call only enqueues.
#[cfg_attr(test, mockall::automock)]
trait LinkIo: Send {
    /// Answers `Connected` and then `Greeted`, and `Failed` at any time.
    fn dial(&mut self, attempt: u64);
    /// Lets calls through.
    fn open(&mut self);
    /// Calls that are under way fail.
    fn hang_up(&mut self);
    fn announce(&self, news: PeerEvent);
    fn warn(&self, fault: &ConnectError);
}

impl PeerLink {
    pub(super) fn new(
        scope: &Scope<PeerLink>,
        network: PeerNetwork,
        id: NodeId,
        address: String,
    ) -> Self {
        PeerLink { line: Box::new(dialer::Dialer::new(scope, network, id, address)), id }
    }
}
