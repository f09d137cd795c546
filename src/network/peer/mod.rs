//! The actor that keeps this node connected to one peer. The network subsystem runs one for each
//! peer. `states.rs` decides when to dial, and `dialer.rs` does the I/O.
//!
//! These connections carry only this node's calls. The peer opens its own connections for its
//! calls, and `inbound.rs` serves those without a state machine.

mod dialer;
#[cfg(test)]
pub(crate) mod exploration;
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
        PeerLink { io: Box::new(dialer::Dialer::new(scope, network, id, address)), id }
    }
}
