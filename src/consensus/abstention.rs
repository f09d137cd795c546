//! A node that may have lost acknowledged entries cannot tell whether a candidate has them. But the
//! newest of all the voters' logs does, so it backs that one and no other.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;

use super::VoterLogEnds;
use super::shared::GroupShared;
use crate::model::NodeId;
use crate::network::{CallKind, Channel};

/// Of the voters that it last knew of, and of those in its log, which may be out of date.
pub(super) async fn poll_voters(group: &GroupShared) -> VoterLogEnds {
    let (store, own) = (&group.store, group.store.log.bounds().1);
    let mut voters: BTreeSet<NodeId> =
        store.metadata.identity().map(|it| it.voters).unwrap_or_default();
    let remembered = voters.clone();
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
    // One that only an old entry names has left for good, and is not waited for.
    let missing = voters.iter().filter(|it| remembered.contains(it) && !others.contains_key(it));
    let replaced = join_all(missing.map(|it| is_replaced(group, *it, &voters))).await;
    VoterLogEnds { own, others, silent: replaced.into_iter().filter(|it| !it).count() }
}

/// Whether a new node of ours is in a voter's place. Then that one has lost its folder or its
/// vote, and will never answer.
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
