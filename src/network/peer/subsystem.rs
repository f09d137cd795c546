//! The peer subsystem's data, its messages, and the trait through which its states do I/O.

use super::super::{ConnectError, Hello, PeerEvent};
use crate::model::NodeId;

pub(in crate::network) struct PeerLink {
    pub(super) line: Box<dyn LinkIo>,
    pub(super) id: NodeId,
}

/// The number is that of the attempt.
#[derive(Debug)]
pub(in crate::network) enum LinkMessage {
    Connected(u64),
    Greeted(u64, Hello),
    Failed(u64, ConnectError),
    /// It has just called us.
    Hurry,
}

/// Both lanes. A call only enqueues.
#[cfg_attr(test, mockall::automock)]
pub(super) trait LinkIo: Send {
    /// Answers `Connected` and then `Greeted`, and `Failed` at any time.
    fn dial(&mut self, attempt: u64);
    /// Lets calls through.
    fn open(&mut self);
    /// Calls that are under way fail.
    fn hang_up(&mut self);
    fn announce(&self, news: PeerEvent);
    fn warn(&self, fault: &ConnectError);
}
