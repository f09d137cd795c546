//! The requests that nodes send each other about membership, and their answers. `membership.rs`
//! serves them. They are sent as JSON, so the names of the fields and variants are part of the
//! protocol.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{KeyId, LogIndex, Member, NodeId, Rotation, RotationStep};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum MembershipRequest {
    /// Asks for the node's [`NodeStatus`].
    Standing,
    /// A new node asks any member to admit it, and gets the `NodeIdentity` that it must save.
    /// `invitation` is the secret of a join token. A node with a cluster certificate needs none.
    Join {
        applicant: JoinCandidate,
        invitation: Option<[u8; 16]>,
        #[serde(default)]
        secrets_keys: Vec<KeyId>,
    },
    /// A member forwards a change of the members to the leader.
    Motion(LeaderRequest),
    /// Asks the node to make one step of a rotation of the cluster's certificate authority.
    Rotate(Rotation, RotationStep),
}

/// A node that asks to join.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct JoinCandidate {
    pub(super) id: NodeId,
    pub(super) member: Member,
    /// The highest version of the data format that the node supports.
    pub(super) level: u32,
    /// The node's id as a former member, if it has lost its vote or set its log aside.
    pub(super) replaces: Option<NodeId>,
}

/// A change of the members, which only the leader can make.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum LeaderRequest {
    Admit(JoinCandidate),
    Remove(NodeId),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct NodeStatus {
    pub(super) id: NodeId,
    pub(super) member: Member,
    /// Whether the node belongs to a cluster.
    pub(super) founded: bool,
    pub(super) applied: LogIndex,
    /// Whether the node is the leader.
    pub(super) leads: bool,
    /// The members that the node knows, with their addresses.
    pub(super) members: BTreeMap<NodeId, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MembershipError {
    /// A temporary failure. The same request may succeed later.
    #[error("{0}")]
    Later(String),
    /// A permanent failure. Repeating the request does not help.
    #[error("{0}")]
    Refused(String),
    #[error("the cluster has no such node")]
    NoSuchNode,
}

impl MembershipError {
    pub(super) fn later(why: impl ToString) -> Self {
        MembershipError::Later(why.to_string())
    }
}
