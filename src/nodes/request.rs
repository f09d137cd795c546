//! What nodes ask each other about the cluster. It is sent as JSON.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{LogIndex, Member, NodeId};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum MembershipRequest {
    /// Answered with a [`NodeStatus`].
    Standing,
    /// From a new node to any member. Answered with the identity that it is to have.
    Join { applicant: JoinCandidate, invitation: Option<[u8; 16]> },
    /// From a member to the leader.
    Motion(LeaderRequest),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct JoinCandidate {
    pub(super) id: NodeId,
    pub(super) member: Member,
    /// The highest format level that it can apply.
    pub(super) level: u32,
    /// The id that it had before it lost its vote.
    pub(super) replaces: Option<NodeId>,
}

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
    pub(super) founded: bool,
    pub(super) applied: LogIndex,
    pub(super) leads: bool,
    /// With their addresses.
    pub(super) members: BTreeMap<NodeId, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MembershipError {
    /// Asking again may help.
    #[error("{0}")]
    Later(String),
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
