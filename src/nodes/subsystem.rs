//! The nodes subsystem's data, its messages, and the trait through which its states do I/O.

use std::collections::{BTreeMap, BTreeSet};

use nightdesk_actors::Reply;

use super::request::{LeaderRequest, MembershipError, NodeStatus};
use super::token::JoinToken;
use crate::consensus::{FollowerProgress, MembershipChange, Role};
use crate::model::{Authority, LogIndex, Member, Members, NodeId};
use crate::network::{Hello, PeerEvent};

/// How a node that is in no cluster gets into one.
#[derive(Clone)]
pub(crate) enum JoinMethod {
    /// It founds one of its own.
    Alone(Authority),
    Invited(JoinToken),
    /// It was a member, and asks at these addresses for a new place.
    Again(Vec<String>),
    /// `advertised` says that its own address is not to be taken from the list.
    Peers {
        addresses: Vec<String>,
        authority: Authority,
        advertised: bool,
    },
}

pub(super) struct NodesSubsystem {
    pub(super) cluster: Box<dyn MembershipIo>,
    pub(super) id: NodeId,
    pub(super) me: Member,
    /// `None` if it is in one.
    pub(super) way: Option<JoinMethod>,
    pub(super) view: PeerView,
}

/// What this node knows of the others.
#[derive(Default)]
pub(super) struct PeerView {
    pub(super) role: Role,
    pub(super) members: Members,
    pub(super) heard: BTreeMap<NodeId, Hello>,
    /// Addresses from a peer whose log is ahead.
    pub(super) hearsay: BTreeMap<NodeId, String>,
    pub(super) up: BTreeSet<NodeId>,
    /// Before this, on the monotonic clock, it does not hand over again for lack of disk space.
    pub(super) next_handover: std::time::Duration,
}

#[derive(Debug)]
pub(super) enum NodesMessage {
    Role(Role),
    Members(Members),
    Peer(PeerEvent),
    /// What each address of the list said, or why it did not.
    Surveyed(Vec<(String, Result<NodeStatus, String>)>),
    Joined,
    Rebuffed(MembershipError),
    /// Only a leader grants one.
    Motion(LeaderRequest, Reply<Result<(), MembershipError>>),
    Amended(Result<(), String>),
    Polled(Vec<NodeStatus>),
    /// This node's disk is full, or too full for a batch of events. It comes again while that lasts.
    OutOfSpace,
}

/// A call only enqueues, or reads memory.
#[cfg_attr(test, mockall::automock)]
pub(super) trait MembershipIo: Send {
    /// Answers `Joined`.
    fn found(&self, members: Members);
    /// Answers `Surveyed`.
    fn survey(&self);
    fn advertise(&self, address: &str);
    /// Asks at each address until one answers. Answers `Joined` or `Rebuffed`.
    fn apply(&self, addresses: Vec<String>, me: Member);
    /// Fails the node's start.
    fn give_up(&mut self, why: &str);
    fn keep(&self, peers: BTreeMap<NodeId, String>);
    /// Answers `Amended`, and so does the next.
    fn amend(&self, amendment: MembershipChange);
    fn raise_level(&self, level: u32);
    fn hand_over(&self, to: NodeId);
    /// Gives up the lease of a leader that is dead, and asks who else has.
    fn succeed(&self, leader: NodeId);
    /// Answers `Polled`.
    fn poll(&self);
    fn warn(&self, text: &str);
    fn followers(&self) -> BTreeMap<NodeId, FollowerProgress>;
    /// Whether a majority could store events without any node whose disk is full.
    fn majority_has_space(&self) -> bool;
    /// Keeps them apart from the log, which may be lost.
    fn remember(&self, members: Members);
    fn is_abstaining(&self) -> bool;
    /// The members that it last remembered.
    fn contacts(&self) -> BTreeMap<NodeId, String>;
    fn applied(&self) -> LogIndex;
    fn level(&self) -> u32;
}
