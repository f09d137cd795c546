//! Our connections to one peer. Its own to us are separate, and need no machine.

mod dialer;
mod states;
mod subsystem;
#[cfg(test)]
pub(crate) mod tests;

use nightdesk_actors::Scope;

use self::subsystem::LinkIo;
#[cfg(test)]
use self::subsystem::MockLinkIo;
pub(super) use self::subsystem::{LinkMessage, PeerLink};
use super::PeerNetwork;
use crate::model::NodeId;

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
