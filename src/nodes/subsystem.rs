//! Defines the data and the messages of the nodes subsystem, which founds or joins a cluster and
//! changes its members. `MembershipIo` is the trait through which its states do I/O, and
//! `driver.rs` implements it.

use std::collections::{BTreeMap, BTreeSet};

use nightdesk_actors::Reply;

use super::request::{LeaderRequest, MembershipError, NodeStatus};
use super::token::JoinToken;
use crate::consensus::{FollowerProgress, MembershipChange, Role};
use crate::model::{Authority, KeyId, LogIndex, Member, Members, NodeId};
use crate::network::{Hello, PeerEvent};

/// How a node that is not a member of a cluster becomes one.
#[derive(Clone)]
pub(crate) enum JoinMethod {
    /// It founds a cluster of one, with this certificate authority.
    Alone(Authority),
    /// It joins with a token that a member has issued.
    Invited(JoinToken),
    /// It was a member, but has lost its vote or set its log aside. It asks the members at these
    /// addresses to admit it again.
    Rejoin(Vec<String>),
    /// It joins the cluster of the nodes at `addresses`, or founds one with them. Unless
    /// `advertised` says that its own address was configured, it finds that address in the list.
    Peers { addresses: Vec<String>, authority: Authority, advertised: bool },
}

pub(super) struct NodesSubsystem {
    pub(super) io: Box<dyn MembershipIo>,
    pub(super) id: NodeId,
    /// This node's name and address, and whether it is a permanent learner.
    pub(super) me: Member,
    /// `None` if the node was already a member when it started.
    pub(super) join_method: Option<JoinMethod>,
    pub(super) view: PeerView,
}

/// What this node knows about the other nodes.
#[derive(Default)]
pub(super) struct PeerView {
    pub(super) role: Role,
    pub(super) members: Members,
    /// The latest hello from each peer, which gives the peer's address and format level.
    pub(super) hellos: BTreeMap<NodeId, Hello>,
    /// The members' addresses according to a peer whose log is ahead of this node's.
    pub(super) reported_addresses: BTreeMap<NodeId, String>,
    /// The peers to which this node is connected.
    pub(super) connected: BTreeSet<NodeId>,
    /// The earliest time, on the monotonic clock, at which this node may again hand over leadership
    /// for lack of disk space.
    pub(super) next_handover: std::time::Duration,
}

#[derive(Debug)]
pub(super) enum NodesMessage {
    Role(Role),
    Members(Members),
    Peer(PeerEvent),
    /// For each configured peer address, that node's status or why it gave none.
    Surveyed(Vec<(String, Result<NodeStatus, String>)>),
    /// This node has founded or joined a cluster, and has saved its identity.
    Joined,
    /// An attempt to found or join a cluster has failed.
    JoinFailed(MembershipError),
    /// A request to admit or remove a node. Only the leader can grant it.
    ChangeRequested(LeaderRequest, Reply<Result<(), MembershipError>>),
    /// A change of the members, the format level or the secrets key has ended.
    ChangeFinished(Result<(), String>),
    /// The status of each member that answered, including this node.
    Polled(Vec<NodeStatus>),
    /// This node's disk is full, or too full for a batch of events. The message repeats while that
    /// lasts.
    OutOfSpace,
}

/// The states' access to Raft, the network and storage. No method blocks: each either reads memory,
/// or starts work whose result, if any, arrives as a `NodesMessage`.
#[cfg_attr(test, mockall::automock)]
pub(super) trait MembershipIo: Send {
    /// Founds a cluster with these members. Answers `Joined` or `JoinFailed`.
    fn found_cluster(&self, members: Members);
    /// Asks each configured peer address for its status. Answers `Surveyed`.
    fn survey(&self);
    /// Sets the address that this node gives its peers.
    fn advertise(&self, address: &str);
    /// Asks to join at each address in turn, until one admits or refuses this node. Answers
    /// `Joined` or `JoinFailed`.
    fn request_join(&self, addresses: Vec<String>, me: Member);
    /// Gives `why` as the reason that the node's start fails.
    fn fail_start(&mut self, why: &str);
    /// Maintains connections to these peers, and to no others.
    fn set_peers(&self, peers: BTreeMap<NodeId, String>);
    /// Proposes a change of the members. Answers `ChangeFinished`.
    fn change_members(&self, change: MembershipChange);
    /// Proposes a new format level for the cluster. Answers `ChangeFinished`.
    fn raise_format_level(&self, level: u32);
    /// Proposes that the cluster encrypts its secrets with this key. Answers `ChangeFinished`.
    fn adopt_secrets_key(&self, key: KeyId);
    /// Transfers leadership to the node `to`.
    fn hand_over(&self, to: NodeId);
    /// If the dead node `leader` is the current leader, ends its lease and starts a pre-vote. Only
    /// nodes that have also ended the lease grant that vote.
    fn replace_dead_leader(&self, leader: NodeId);
    /// Asks each member for its status. Answers `Polled`.
    fn poll_members(&self);
    fn warn(&self, text: &str);
    /// Each follower's replication progress. Only a leader knows it.
    fn followers(&self) -> BTreeMap<NodeId, FollowerProgress>;
    /// Whether a majority could store events without any node whose disk is full.
    fn majority_has_space(&self) -> bool;
    /// Saves the members outside the log, so that the node can find them even if it loses its log.
    fn save_contacts(&self, members: Members);
    /// Whether this node may have lost entries that it had acknowledged.
    fn is_abstaining(&self) -> bool;
    /// The addresses that `save_contacts` last saved.
    fn contacts(&self) -> BTreeMap<NodeId, String>;
    fn applied_index(&self) -> LogIndex;
    /// The cluster's format level, which is the version of the data format that it uses.
    fn format_level(&self) -> u32;
    /// This node's first secrets key, unless the cluster already uses it.
    fn unadopted_secrets_key(&self) -> Option<KeyId>;
}
