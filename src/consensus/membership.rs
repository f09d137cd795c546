//! What the nodes subsystem does to the group.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;

use super::shared::GroupShared;
use crate::catalog::to_json;
use crate::model::{Entry, EntryKind, LogId, LogIndex, Member, Members, NodeId, Timestamp, Vote};
use crate::storage::{StorageError, Store};

/// One change of members.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum MembershipChange {
    AddLearner(NodeId, Member),
    Promote(NodeId),
    RemoveVoter(NodeId),
    RemoveLearner(NodeId),
    Move(NodeId, Member),
    /// Finishes a change of voters that was left halfway.
    Settle,
}

/// Founds a cluster, changes its members, and moves its leadership.
#[derive(Clone)]
pub(crate) struct MemberControl(pub(super) Arc<GroupShared>);

impl MemberControl {
    /// Writes a new cluster's first entry, unless a start that was cut short has.
    pub(crate) async fn found(&self, members: Members) -> Result<(), String> {
        if self.0.store.log.bounds().1.is_some() {
            return Ok(());
        }
        // The engine's first entry can have only voters. The others ask to join.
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

    pub(crate) async fn amend(&self, amendment: MembershipChange) -> Result<(), String> {
        let change = match amendment {
            MembershipChange::AddLearner(id, member) => {
                ChangeMembers::AddNodes([(id, member)].into())
            }
            MembershipChange::Promote(id) => ChangeMembers::AddVoterIds([id].into()),
            MembershipChange::RemoveVoter(id) => ChangeMembers::RemoveVoters([id].into()),
            MembershipChange::RemoveLearner(id) => ChangeMembers::RemoveNodes([id].into()),
            // Safe, since the network checks who answers at an address.
            MembershipChange::Move(id, member) => ChangeMembers::SetNodes([(id, member)].into()),
            MembershipChange::Settle => ChangeMembers::AddVoterIds(BTreeSet::new()),
        };
        let changed =
            self.0.raft().map_err(|it| it.to_string())?.change_membership(change, false).await;
        changed.map(drop).map_err(|error| error.to_string())
    }

    pub(crate) async fn hand_over(&self, to: NodeId) {
        if let Ok(raft) = self.0.raft() {
            let _ = raft.trigger().transfer_leader(to).await;
        }
    }

    /// If `dead` leads, gives up its lease and asks for pre-votes. Only those who have given it up
    /// too will grant one, so a mistake disturbs nobody.
    pub(crate) async fn succeed(&self, dead: NodeId) {
        let Ok(raft) = self.0.raft() else { return };
        let vote = raft.server_metrics().borrow_watched().vote;
        if vote.committed
            && vote.leader_id.node_id == dead
            && !self.0.store.metadata.is_abstaining()
        {
            // A handover to another node is the one way to make the engine drop a lease.
            let _ = raft.handle_transfer_leader(TransferLeaderRequest::new(vote, dead, None)).await;
            let _ = raft.trigger().elect(true).await;
        }
    }
}

/// Makes a node whose engine is not running the only member. All of its log then counts as committed.
pub(crate) async fn secede(store: &Store, member: Member) -> Result<(), StorageError> {
    let (node, last) = (store.metadata.node(), store.log.bounds().1);
    let term =
        store.metadata.vote().map_or(0, |vote| vote.term).max(last.map_or(0, |last| last.term)) + 1;
    store.metadata.save_vote(Vote { term, leader: node, committed: false }).await?;
    let members = Members { voters: vec![[node].into()], nodes: [(node, member)].into() };
    let id =
        LogId { term, leader: node, index: last.map_or(LogIndex(0), |last| last.index.next()) };
    let (reply, written) = nightdesk_actors::Reply::channel();
    store.log.append(
        vec![Entry { id, time: Timestamp(0), kind: EntryKind::Members, data: to_json(&members) }],
        |it| reply.send(it),
    );
    written.await.unwrap_or(Err(StorageError::Stopped))
}
