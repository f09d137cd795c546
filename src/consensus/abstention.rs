//! A node that may have lost acknowledged entries cannot tell whether a candidate has them. But the
//! newest of all the voters' logs does, so it backs that one and no other.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;

use super::Group;
use crate::model::{LogId, NodeId};
use crate::network::{CallKind, Channel};

/// Where the voters' logs end.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct VoterLogEnds {
    pub(super) own: Option<LogId>,
    pub(super) others: BTreeMap<NodeId, Option<LogId>>,
    pub(super) silent: usize,
}

impl VoterLogEnds {
    pub(super) fn allows(&self, candidate: Option<LogId>) -> bool {
        self.silent == 0 && self.others.values().chain([&self.own]).all(|last| *last <= candidate)
    }
}

impl Group {
    /// Of the voters that it last knew of, and of those in its log, which may be out of date.
    pub(super) async fn tally(&self) -> VoterLogEnds {
        let (store, own) = (&self.0.store, self.0.store.bounds().1);
        let mut voters: BTreeSet<NodeId> = store.identity().map(|it| it.voters).unwrap_or_default();
        let remembered = voters.clone();
        voters.extend(self.members().voters.into_iter().flatten());
        if let super::Role::Following { leader, .. } = self.role() {
            voters.insert(leader);
        }
        voters.remove(&store.node());
        let ask = |voter: NodeId| {
            let answer = tokio::time::timeout(
                self.0.lease / 2,
                self.0.network.call(voter, Channel::Control, CallKind::LastEntry, Vec::new()),
            );
            async move { Some((voter, serde_json::from_slice(&answer.await.ok()?.ok()?).ok()?)) }
        };
        let others = BTreeMap::from_iter(
            join_all(voters.iter().copied().map(ask)).await.into_iter().flatten(),
        );
        // One that only an old entry names has left for good, and is not waited for.
        let missing =
            voters.iter().filter(|it| remembered.contains(it) && !others.contains_key(it));
        let replaced = join_all(missing.map(|it| self.is_replaced(*it, &voters))).await;
        VoterLogEnds { own, others, silent: replaced.into_iter().filter(|it| !it).count() }
    }

    /// Whether a new node of ours is in a voter's place. Then that one has lost its folder or its
    /// vote, and will never answer.
    async fn is_replaced(&self, voter: NodeId, voters: &BTreeSet<NodeId>) -> bool {
        let Some(address) = self.0.store.identity().and_then(|mut it| it.contacts.remove(&voter))
        else {
            return false;
        };
        let hello = tokio::time::timeout(self.0.lease, self.0.network.probe(&address)).await;
        hello.is_ok_and(|it| {
            it.is_ok_and(|it| !voters.contains(&it.node) && it.node != self.0.store.node())
        })
    }
}
