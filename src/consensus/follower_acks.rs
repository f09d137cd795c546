//! Who has lately taken this node for the leader.
//!
//! openraft keeps such a record too, but matches answers to appends by their last entry. So a late
//! answer counts for a later, empty append, and a leader that was frozen believes that it still leads.

use std::collections::BTreeMap;

use tokio::time::Instant;

use crate::model::{Members, NodeId};

/// When the last append that each peer has accepted was sent.
#[derive(Default)]
pub(super) struct FollowerAcks(BTreeMap<NodeId, Instant>);

impl FollowerAcks {
    pub(super) fn note(&mut self, peer: NodeId, sent: Instant) {
        self.0.entry(peer).and_modify(|last| *last = sent.max(*last)).or_insert(sent);
    }

    /// Whether a quorum, with `own` in it, has accepted appends that are `fresh`.
    pub(super) fn holds(
        &self,
        members: &Members,
        own: NodeId,
        fresh: impl Fn(Instant) -> bool,
    ) -> bool {
        members.has_quorum(|node| node == own || self.last_of(node).is_some_and(&fresh))
    }

    pub(super) fn last_of(&self, peer: NodeId) -> Option<Instant> {
        self.0.get(&peer).copied()
    }
}

#[cfg(test)]
#[test]
fn it_takes_a_fresh_majority_of_both_sets_of_voters() {
    let (mut backing, then) = (FollowerAcks::default(), Instant::now());
    let now = then + std::time::Duration::from_secs(1);
    let voters = [[1, 2, 3], [3, 4, 5]].map(|set| set.map(NodeId).into()).into();
    let members = Members { voters, ..Members::default() };
    for (peer, sent, holds) in [(3, now, false), (4, then, false), (4, now, true), (4, then, true)]
    {
        backing.note(NodeId(peer), sent);
        assert_eq!(backing.holds(&members, NodeId(1), |it| it >= now), holds);
    }
}
