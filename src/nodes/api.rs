//! The public API of the nodes subsystem, for a host (a program that embeds a node). `Nodes` says
//! who leads and who the members are, and invites and removes nodes. A `NodesConsumer` is told when
//! the leader or the members change.

use std::fmt;

use super::{Membership, MembershipError};
use crate::catchup::ChunkServer;
use crate::clock::ClusterClock;
use crate::consensus::{Group, Role};
use crate::error::{Error, ErrorKind};
use crate::model::{Authority, Members, NodeId, Sealed};
use crate::network::PeerNetwork;
use crate::storage::Storage;

/// This node's membership of its cluster. It is cheap to clone.
#[derive(Clone)]
pub struct Nodes {
    pub(crate) storage: Storage,
    pub(crate) network: PeerNetwork,
    pub(crate) group: Group,
    pub(crate) clocks: ClusterClock,
    pub(crate) chunk_server: ChunkServer,
    pub(crate) compactor: crate::compaction::Compactor,
    pub(crate) membership: Membership,
    /// This node was the only voter at its start, so it will lead without waiting for a peer.
    pub(crate) leads_alone: bool,
    /// The certificate authority that is derived from the cluster secret, if the node has a list of
    /// peers. It is known before the cluster has formed.
    pub(crate) authority: Option<Authority>,
    /// Where peers reach this node.
    pub(crate) address: String,
}

/// A node of the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterMember {
    /// The node's id.
    pub id: NodeId,
    /// The node's name, or its id as text if it has no name.
    pub name: String,
    /// The host and port at which peers reach it.
    pub address: String,
    /// False for a learner, and for a new node that is still catching up.
    pub is_voter: bool,
}

/// What a host's states can ask about the cluster. Each method answers from memory.
#[cfg_attr(feature = "mocks", mockall::automock)]
pub trait NodesHandle: Sealed + Send + Sync {
    /// Who leads, as this node last saw it.
    fn role(&self) -> Role;

    /// Whether this node leads and its lease has not run out. Unlike [`role`](Self::role), this is
    /// correct even just after the process was frozen. Call it before work that only the leader may
    /// do.
    fn is_leader(&self) -> bool;

    /// The members, ordered by id. The list is empty until the cluster has formed.
    fn members(&self) -> Vec<ClusterMember>;
}

/// Receives reports about the cluster. Each method is called once at the start, and then on each
/// change. Changes in quick succession may be reported as one. Its methods must not block.
#[cfg_attr(feature = "mocks", mockall::automock)]
#[expect(unused_variables, reason = "each method does nothing by default")]
pub trait NodesConsumer: Send + Sync + 'static {
    /// Says who leads. When the node stops, the last report is [`Role::Leaderless`].
    fn role_changed(&self, role: Role) {}

    /// Lists the members, ordered by id.
    fn members_changed(&self, members: &[ClusterMember]) {}
}

fn list_members(members: &Members) -> Vec<ClusterMember> {
    let all = members.nodes.iter().map(|(id, member)| ClusterMember {
        id: *id,
        name: member.name.clone(),
        address: member.address.clone(),
        is_voter: members.is_voter(*id),
    });
    all.collect()
}

impl Nodes {
    /// Reports to `consumer` until the node stops or the returned future is dropped. Spawn the
    /// future in your actor's scope, so that it ends with the actor.
    pub fn report_to<C: NodesConsumer>(
        &self,
        consumer: C,
    ) -> impl Future<Output = ()> + Send + use<C> {
        let mut role = self.group.status.watch_role();
        let mut members = self.group.status.watch_members();
        role.mark_changed();
        members.mark_changed();
        async move {
            loop {
                tokio::select! {
                    biased;
                    Ok(()) = members.changed() => {
                        let all = list_members(&members.borrow_and_update());
                        consumer.members_changed(&all);
                    }
                    changed = role.changed() => {
                        if changed.is_err() {
                            return consumer.role_changed(Role::Leaderless);
                        }
                        let current = *role.borrow_and_update();
                        consumer.role_changed(current);
                    }
                }
            }
        }
    }

    /// Makes a token with which one new node can [`join`](super::NodesConfig::join).
    pub async fn invite(&self) -> Result<String, Error> {
        Ok(self.membership.invite().await?.0)
    }

    /// Removes the member that has this name or id.
    pub async fn remove(&self, member: &str) -> Result<(), Error> {
        Ok(self.membership.remove(member).await?)
    }
}

impl Sealed for Nodes {}

impl NodesHandle for Nodes {
    fn role(&self) -> Role {
        self.group.status.role()
    }

    fn is_leader(&self) -> bool {
        matches!(self.role(), Role::Leading { .. }) && !self.group.status.lacks_leader_lease()
    }

    fn members(&self) -> Vec<ClusterMember> {
        list_members(&self.group.status.members())
    }
}

impl From<MembershipError> for Error {
    fn from(error: MembershipError) -> Self {
        let kind = match error {
            MembershipError::Later(_) => ErrorKind::Unavailable,
            MembershipError::Refused(_) => ErrorKind::Conflict,
            MembershipError::NoSuchNode => ErrorKind::NotFound,
        };
        Error::new(kind, error)
    }
}

impl fmt::Debug for Nodes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Nodes").field("role", &self.role()).finish_non_exhaustive()
    }
}
