//! Finds out where the voters' logs end, for a node that abstains.
//!
//! A node abstains while it may have lost acknowledged entries, because it cannot tell from its own
//! log whether a candidate has them. The newest of all the voters' logs does have them, so the node
//! votes only for a candidate whose log is the newest.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;

use super::VoterLogEnds;
use super::shared::GroupShared;
use crate::model::NodeId;
use crate::network::{CallKind, Channel};

/// Asks every other voter for the id of its last entry. It asks the voters in this node's stored
/// identity, the current leader, and the voters that this node's log names, which may be out of
/// date.
pub(super) async fn poll_voters(group: &GroupShared) -> VoterLogEnds {
    let store = &group.store;
    let own = group.store.log.bounds().1;
    let mut voters: BTreeSet<NodeId> =
        store.metadata.identity().map(|it| it.voters).unwrap_or_default();
    let stored_voters = voters.clone();
    voters.extend(group.members.borrow().voters.clone().into_iter().flatten());
    if let super::Role::Following { leader, .. } = group.role() {
        voters.insert(leader);
    }
    voters.remove(&store.metadata.node());
    let ask = |voter: NodeId| {
        let answer = tokio::time::timeout(
            group.lease / 2,
            group.network.call(voter, Channel::Control, CallKind::LastEntry, Vec::new()),
        );
        async move { Some((voter, serde_json::from_slice(&answer.await.ok()?.ok()?).ok()?)) }
    };
    let others =
        BTreeMap::from_iter(join_all(voters.iter().copied().map(ask)).await.into_iter().flatten());
    // Only the stored voters must answer. A voter that only an old log entry names has left the
    // cluster for good.
    let missing = voters.iter().filter(|it| stored_voters.contains(it) && !others.contains_key(it));
    let replaced = join_all(missing.map(|it| is_replaced(group, *it, &voters))).await;
    VoterLogEnds { own, others, silent: replaced.into_iter().filter(|it| !it).count() }
}

/// Whether a different node, which is not a voter, now answers at `voter`'s address. If so, `voter`
/// has lost its data folder or its stored vote, and will never answer.
async fn is_replaced(group: &GroupShared, voter: NodeId, voters: &BTreeSet<NodeId>) -> bool {
    let Some(address) =
        group.store.metadata.identity().and_then(|mut it| it.contacts.remove(&voter))
    else {
        return false;
    };
    let hello = tokio::time::timeout(group.lease, group.network.probe(&address)).await;
    hello.is_ok_and(|it| {
        it.is_ok_and(|it| !voters.contains(&it.node) && it.node != group.store.metadata.node())
    })
}
