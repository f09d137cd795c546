//! What is known of the node at the other end of a connection.

use crate::model::NodeId;

/// What is known of who is calling. Any but a member can call only [`CallKind::Petition`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PeerCaller {
    Member(NodeId),
    /// It has the cluster's secret, and is in no cluster yet.
    Certified,
    Stranger,
}
