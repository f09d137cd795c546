//! Nodes: founds or joins a cluster, changes its members, and elects its leader.
//!
//! [`start`] also starts what a member needs: Raft, catch-up from peers, and the comparison of
//! clocks. A host can ask who leads, and run work of its own on the leader alone.

mod api;
mod config;
mod driver;
mod membership;
mod request;
mod start;
mod states;
mod succession;
#[cfg(test)]
pub(crate) mod tests;
mod token;

use std::collections::{BTreeMap, BTreeSet};

use nightdesk_actors::Reply;

pub use self::api::{ClusterMember, Nodes, NodesConsumer, NodesHandle};
#[cfg(feature = "mocks")]
#[doc(hidden)]
pub use self::api::{MockNodesConsumer, MockNodesHandle};
pub use self::config::NodesConfig;
pub(crate) use self::membership::Membership;
pub(crate) use self::request::MembershipError;
use self::request::{LeaderRequest, NodeStatus};
pub use self::start::start;
pub(crate) use self::token::JoinToken;
pub use crate::consensus::Role;
use crate::consensus::{FollowerProgress, MembershipChange};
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

struct NodesSubsystem {
    cluster: Box<dyn MembershipIo>,
    id: NodeId,
    me: Member,
    /// `None` if it is in one.
    way: Option<JoinMethod>,
    view: PeerView,
}

/// What this node knows of the others.
#[derive(Default)]
struct PeerView {
    role: Role,
    members: Members,
    heard: BTreeMap<NodeId, Hello>,
    /// Addresses from a peer whose log is ahead.
    hearsay: BTreeMap<NodeId, String>,
    up: BTreeSet<NodeId>,
    /// Before this, on the monotonic clock, it does not hand over again for lack of disk space.
    next_handover: std::time::Duration,
}

#[derive(Debug)]
enum NodesMessage {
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
trait MembershipIo: Send {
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
