//! What the node at the other end of an incoming connection has proved about itself.

use crate::model::NodeId;

/// Who is calling. A caller that is not a `Member` may make only [`CallKind::Membership`] calls, such
/// as a request to join.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PeerCaller {
    /// The caller has a certificate from this cluster's authority, and its hello names this
    /// cluster.
    Member(NodeId),
    /// The caller has such a certificate, as any node with the cluster secret does. But the caller
    /// or this node is in no cluster yet.
    Certified,
    /// The caller has shown no certificate. A node that joins with a token calls like this.
    Stranger,
}
