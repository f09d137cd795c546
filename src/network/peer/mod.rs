//! Our connections to one peer. Its own to us are separate, and need no machine.

mod dialer;
mod states;
#[cfg(test)]
pub(crate) mod tests;

use nightdesk_actors::Scope;

use super::{Fault, Hello, Network, News};
use crate::model::NodeId;

pub(super) struct Peer {
    line: Box<dyn Line>,
    id: NodeId,
}

/// The number is that of the attempt.
#[derive(Debug)]
pub(super) enum Step {
    Connected(u64),
    Greeted(u64, Hello),
    Failed(u64, Fault),
    /// It has just called us.
    Hurry,
}

/// Both lanes. A call only enqueues.
#[cfg_attr(test, mockall::automock)]
trait Line: Send {
    /// Answers `Connected` and then `Greeted`, and `Failed` at any time.
    fn dial(&mut self, attempt: u64);
    /// Lets calls through.
    fn open(&mut self);
    /// Calls that are under way fail.
    fn hang_up(&mut self);
    fn announce(&self, news: News);
    fn warn(&self, fault: &Fault);
}

impl Peer {
    pub(super) fn new(scope: &Scope<Peer>, network: Network, id: NodeId, address: String) -> Self {
        Peer { line: Box::new(dialer::Dialer::new(scope, network, id, address)), id }
    }
}
