//! What nodes ask each other about the cluster. It is sent as JSON.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{LogIndex, Member, NodeId};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Petition {
    /// Answered with a [`Standing`].
    Standing,
    /// From a new node to any member. Answered with the identity that it is to have.
    Join { applicant: Applicant, invitation: Option<[u8; 16]> },
    /// From a member to the leader.
    Motion(Motion),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Applicant {
    pub(super) id: NodeId,
    pub(super) member: Member,
    /// The highest format level that it can apply.
    pub(super) level: u32,
    /// The id that it had before it lost its vote.
    pub(super) replaces: Option<NodeId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Motion {
    Admit(Applicant),
    Remove(NodeId),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Standing {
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
pub(crate) enum Denial {
    /// Asking again may help.
    #[error("{0}")]
    Later(String),
    #[error("{0}")]
    Refused(String),
    #[error("the cluster has no such node")]
    NoSuchNode,
}

impl Denial {
    pub(super) fn later(why: impl ToString) -> Self {
        Denial::Later(why.to_string())
    }
}
