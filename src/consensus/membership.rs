//! Changes the Raft group's members and its leader. The nodes subsystem decides on each change, and
//! carries it out through [`MemberControl`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;

use super::Role;
use super::shared::GroupShared;
use crate::catalog::{ClusterCommand, to_json};
use crate::model::{Entry, EntryKind, LogId, LogIndex, Member, Members, NodeId, Vote};
use crate::storage::{StorageError, Store};

/// One change of members.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum MembershipChange {
    AddLearner(NodeId, Member),
    Promote(NodeId),
    RemoveVoter(NodeId),
    RemoveLearner(NodeId),
    /// Replaces a member's details, such as its address.
    ChangeAddress(NodeId, Member),
    /// Completes a change of voters that was interrupted in Raft's joint configuration.
    FinishJointChange,
}

/// The handle that creates a cluster, changes its members, and moves its leadership.
#[derive(Clone)]
pub(crate) struct MemberControl(pub(super) Arc<GroupShared>);

impl MemberControl {
    /// Writes a new cluster's first entry. Does nothing if the log is not empty, because an
    /// interrupted earlier start has then written that entry.
    pub(crate) async fn create_cluster(&self, members: Members) -> Result<(), String> {
        if self.0.store.log.bounds().1.is_some() {
            return Ok(());
        }
        // openraft's first entry can name only voters. The learners ask to join later.
        let voters = BTreeMap::from_iter(
            members
                .nodes
                .iter()
                .filter(|(id, _)| members.is_voter(**id))
                .map(|(id, it)| (*id, it.clone())),
        );
        self.0
            .raft()
            .map_err(|it| it.to_string())?
            .initialize(voters)
            .await
            .map_err(|it| it.to_string())
    }

    /// Makes one change, and returns when it is committed. Fails unless this node leads.
    pub(crate) async fn change_members(&self, requested: MembershipChange) -> Result<(), String> {
        let change = match requested {
            MembershipChange::AddLearner(id, member) => {
                ChangeMembers::AddNodes([(id, member)].into())
            }
            MembershipChange::Promote(id) => ChangeMembers::AddVoterIds([id].into()),
            MembershipChange::RemoveVoter(id) => ChangeMembers::RemoveVoters([id].into()),
            MembershipChange::RemoveLearner(id) => ChangeMembers::RemoveNodes([id].into()),
            // Changing an address is safe, because the network checks the id of the node that
            // answers there.
            MembershipChange::ChangeAddress(id, member) => {
                ChangeMembers::SetNodes([(id, member)].into())
            }
            MembershipChange::FinishJointChange => ChangeMembers::AddVoterIds(BTreeSet::new()),
        };
        let changed =
            self.0.raft().map_err(|it| it.to_string())?.change_membership(change, false).await;
        changed.map(drop).map_err(|error| error.to_string())
    }

    /// Starts to transfer leadership to the node `to`, and does not wait for the result.
    pub(crate) async fn hand_over(&self, to: NodeId) {
        if let Ok(raft) = self.0.raft() {
            if let Role::Leading { term } = self.0.role() {
                self.0.handed_over_term.store(term, SeqCst);
            }
            let _ = raft.trigger().transfer_leader(to).await;
        }
    }

    /// Starts an election early if the leader is `dead`, a node whose process seems to have ended.
    ///
    /// This node stops honouring that leader's lease, and asks for pre-votes. Only nodes that have
    /// dropped the lease too will grant one, so a wrong guess does not disturb a live leader.
    pub(crate) async fn replace_dead_leader(&self, dead: NodeId) {
        let Ok(raft) = self.0.raft() else { return };
        let vote = raft.server_metrics().borrow_watched().vote;
        if vote.committed
            && vote.leader_id.node_id == dead
            && !self.0.store.metadata.is_abstaining()
        {
            // The only way to make openraft drop a lease is to tell it that leadership is being
            // transferred to another node. So this names `dead` as its own successor.
            let _ = raft.handle_transfer_leader(TransferLeaderRequest::new(vote, dead, None)).await;
            let _ = raft.trigger().elect(true).await;
        }
    }
}

/// Makes this node the only member of its cluster, for a recovery or a restore. Its whole log then
/// counts as committed. The Raft engine must not be running. `commands` are appended to that log.
pub(crate) async fn become_only_member(
    store: &Store,
    member: Member,
    commands: &[ClusterCommand],
) -> Result<(), StorageError> {
    let node = store.metadata.node();
    let last = store.log.bounds().1;
    let term =
        store.metadata.vote().map_or(0, |vote| vote.term).max(last.map_or(0, |last| last.term)) + 1;
    store.metadata.save_vote(Vote { term, leader: node, committed: false }).await?;
    let now = store.catalog.read().time();
    let members = Members { voters: vec![[node].into()], nodes: [(node, member)].into() };
    let commands = commands.iter().map(|it| (EntryKind::Cluster, to_json(it)));
    let contents = [(EntryKind::Members, to_json(&members))].into_iter().chain(commands);
    let entries =
        contents.zip(last.map_or(0, |last| last.index.0 + 1)..).map(|((kind, data), index)| {
            Entry {
                id: LogId { term, leader: node, index: LogIndex(index) },
                time: now,
                kind,
                data,
            }
        });
    let (reply, written) = nightdesk_actors::Reply::channel();
    store.log.append(entries.collect(), |it| reply.send(it));
    written.await.unwrap_or(Err(StorageError::Stopped))
}
