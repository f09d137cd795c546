//! Divides the process's limit on open files among the kinds of connection, so that no one kind can
//! use it up. The node does this once, when it starts.

use crate::model::limits;

/// How many connections of each kind may be open. The remaining descriptors are for storage and for
/// connections with cluster members.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Descriptors {
    /// Connections to the HTTP port, from senders and operators.
    pub(crate) clients: usize,
    /// Connections to subscribers.
    pub(crate) deliveries: usize,
    /// Connections to the peer port whose callers have not proved to be cluster members.
    pub(crate) unauthenticated_peers: usize,
}

impl Descriptors {
    /// Divides `limit` descriptors. Clients and deliveries get the numbers requested if those fit.
    /// If not, up to a third of what is available is reserved for deliveries.
    pub(crate) fn divide(limit: usize, clients: usize, deliveries: usize) -> Self {
        let strangers = limits::UNAUTHENTICATED_PEER_CONNECTIONS.min(limit / 16).max(1);
        let available =
            limit.saturating_sub(limits::RESERVED_DESCRIPTORS.min(limit / 2) + strangers);
        let clients = clients.min(available - deliveries.min(available / 3)).max(1);
        Descriptors {
            clients,
            deliveries: deliveries.min(available.saturating_sub(clients)).max(8),
            unauthenticated_peers: strangers,
        }
    }
}
