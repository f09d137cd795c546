//! What the node at the other end of an incoming connection has proved about itself.
//!
//! There are two pieces of evidence. One is its TLS certificate, which must be signed by the
//! certificate authority that this node trusts: that of its cluster or, before it joins one, the
//! one derived from its cluster secret. The other is its *hello*, the first message on a
//! connection, which gives its node id and its cluster.

use crate::model::NodeId;

/// Who is calling. A caller that is not a `Member` may make only [`CallKind::Membership`] calls, such
/// as a request to join.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PeerCaller {
    /// The caller has a trusted certificate, and its hello names the cluster that this node is in.
    Member(NodeId),
    /// The caller has a trusted certificate, as any node with the same cluster secret does. But the
    /// caller or this node is in no cluster yet.
    Certified,
    /// The caller has shown no certificate. A node that joins with a token calls like this.
    Stranger,
}
