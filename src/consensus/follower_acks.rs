//! Records which followers have recently accepted this node as their leader. The leader's lease and
//! linearizable reads depend on this record.
//!
//! openraft keeps such a record too, but it matches answers to appends by their last entry. So a
//! late answer counts for a later, empty append, and a leader that was frozen believes that it
//! still leads.

use std::collections::BTreeMap;

use tokio::time::Instant;

use crate::model::{Members, NodeId};

/// For each peer, the time at which this node sent the latest append that the peer has accepted.
#[derive(Default)]
pub(super) struct FollowerAcks(BTreeMap<NodeId, Instant>);

impl FollowerAcks {
    /// Records that `peer` has accepted an append that was sent at `sent`.
    pub(super) fn record(&mut self, peer: NodeId, sent: Instant) {
        self.0.entry(peer).and_modify(|last| *last = sent.max(*last)).or_insert(sent);
    }

    /// Whether a quorum has accepted appends whose send times satisfy `is_recent`. This node,
    /// `own`, always counts as having accepted.
    pub(super) fn has_quorum(
        &self,
        members: &Members,
        own: NodeId,
        is_recent: impl Fn(Instant) -> bool,
    ) -> bool {
        members.has_quorum(|node| {
            node == own || self.last_acked_send_time(node).is_some_and(&is_recent)
        })
    }

    pub(super) fn last_acked_send_time(&self, peer: NodeId) -> Option<Instant> {
        self.0.get(&peer).copied()
    }
}

#[cfg(test)]
#[test]
fn a_quorum_needs_recent_acks_from_a_majority_of_both_voter_sets() {
    let mut acks = FollowerAcks::default();
    let earlier = Instant::now();
    let now = earlier + std::time::Duration::from_secs(1);
    let voters = [[1, 2, 3], [3, 4, 5]].map(|set| set.map(NodeId).into()).into();
    let members = Members { voters, ..Members::default() };
    for (peer, sent, expected) in
        [(3, now, false), (4, earlier, false), (4, now, true), (4, earlier, true)]
    {
        acks.record(NodeId(peer), sent);
        assert_eq!(acks.has_quorum(&members, NodeId(1), |it| it >= now), expected);
    }
}
