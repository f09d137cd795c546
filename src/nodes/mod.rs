//! Who is in the cluster: founding it, joining it, and changing its members.

mod driver;
mod membership;
mod request;
mod states;
mod succession;
#[cfg(test)]
pub(crate) mod tests;
mod token;

use std::collections::{BTreeMap, BTreeSet};

use nightdesk_actors::{Policy, Reply, StartError, System};

pub(crate) use self::membership::Membership;
pub(crate) use self::request::MembershipError;
use self::request::{LeaderRequest, NodeStatus};
pub(crate) use self::succession::follow_successor;
pub(crate) use self::token::JoinToken;
use crate::consensus::{FollowerProgress, Group, MembershipChange, Role};
use crate::model::{Authority, Entropy, LogIndex, Member, Members, NodeId, NodeIdentity};
use crate::network::{Hello, PeerCredentials, PeerEvent, PeerNetwork};
use crate::storage::Store;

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

#[derive(Debug, thiserror::Error)]
pub(crate) enum JoinError {
    #[error("this node cannot join: {0}")]
    Refused(String),
    #[error(transparent)]
    Start(#[from] StartError),
}

/// Returns once the node is in a cluster, unless it is to form one with peers that may start later.
pub(crate) async fn start(
    system: &System,
    store: Store,
    group: Group,
    network: PeerNetwork,
    entropy: Entropy,
    me: Member,
    way: JoinMethod,
) -> Result<Membership, JoinError> {
    let actor = system.actor().policy(Policy::Stop).start_deadline(crate::model::limits::JOIN * 2);
    let office = Membership::new(
        actor.address(),
        store.clone(),
        group.clone(),
        network.clone(),
        entropy,
        system.clock(),
        me.clone(),
    );
    match (store.identity(), &way) {
        (Some(identity), _) => {
            network.identify(PeerCredentials::member(identity.authority), Some(&identity))
        }
        (None, JoinMethod::Again(_)) => {}
        (None, JoinMethod::Invited(token)) => {
            network.identify(PeerCredentials::Pinned(token.pin), None)
        }
        (None, JoinMethod::Alone(authority) | JoinMethod::Peers { authority, .. }) => {
            network.identify(PeerCredentials::member(*authority), None)
        }
    }
    let ((refuse, mut refusal), for_actor) = (Reply::channel(), office.clone());
    let mut refuse = Some(refuse);
    let started = actor.start(move |scope| {
        let cluster =
            driver::MembershipDriver::new(scope, for_actor.clone(), way.clone(), refuse.take());
        let way = match store.identity() {
            Some(NodeIdentity { replaces: Some(old), mut contacts, .. }) => {
                contacts.remove(&old);
                Some(JoinMethod::Again(contacts.into_values().collect()))
            }
            Some(_) => None,
            None => Some(way.clone()),
        };
        NodesSubsystem {
            cluster: Box::new(cluster),
            id: store.node(),
            me: me.clone(),
            way,
            view: PeerView::default(),
        }
    });
    match started.await {
        Ok(_) => Ok(office),
        Err(error) => Err(refusal.try_take().map_or(error.into(), JoinError::Refused)),
    }
}
