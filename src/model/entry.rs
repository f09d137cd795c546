//! The types of the Raft log: entries, their ids, votes and cluster membership. They do not depend
//! on openraft, so storage and the catalog can use them without it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{LogIndex, NodeId, Timestamp};

/// The size of the header that precedes each entry in a segment file. The catalog uses it to
/// compute where each record is in the segment, so every node arrives at the same positions.
pub(crate) const FRAME_HEADER_BYTES: usize = 60;

/// The highest version of the data format that this release can apply. A command that needs a given
/// level may be proposed only once the catalog's level shows that every member supports it.
pub(crate) const FORMAT_LEVEL: u32 = 2;

/// Identifies one entry permanently: two different entries never have the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct LogId {
    pub(crate) term: u64,
    pub(crate) leader: NodeId,
    pub(crate) index: LogIndex,
}

/// A Raft vote for `leader` in `term`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Vote {
    pub(crate) term: u64,
    pub(crate) leader: NodeId,
    /// A quorum has granted the vote.
    pub(crate) committed: bool,
}

/// One entry of the log.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) id: LogId,
    /// The leader's clock when it accepted the entry, or 0 if the entry needs no time.
    pub(crate) time: Timestamp,
    pub(crate) kind: EntryKind,
    pub(crate) data: Bytes,
}

impl Entry {
    /// The entry's size in a segment file, with its header.
    pub(crate) fn framed_len(&self) -> usize {
        FRAME_HEADER_BYTES + self.data.len()
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}@{}", self.kind, self.id.index)
    }
}

/// What an entry's data contains. The numbers are stored on disk, so they must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EntryKind {
    /// No data. Raft appends one when a leader's term starts.
    Blank = 1,
    /// The cluster's new membership.
    Members = 2,
    /// A batch of events.
    Events = 3,
    /// A change of topics, subscriptions, users or tokens.
    Change = 4,
    /// The delivery progress of one subscription. Only format level 1 proposes it.
    Progress = 5,
    /// Drops events whose retention has ended.
    Trim = 6,
    /// Closes the open chunk of the log.
    Seal = 7,
    /// A command about join tokens or the format level.
    Cluster = 8,
    /// The delivery progress of any number of subscriptions.
    Reports = 9,
    /// Delayed events that have fallen due, and runs of schedules.
    Release = 10,
}

impl EntryKind {
    /// Whether a follower may forward an entry of this kind to the leader. Only a leader proposes
    /// the other kinds, and such a proposal must not outlive that leader's term.
    pub(crate) fn may_be_forwarded(self) -> bool {
        matches!(self, EntryKind::Events | EntryKind::Change | EntryKind::Cluster | EntryKind::Seal)
    }

    pub(crate) fn from_number(number: u32) -> Option<Self> {
        use EntryKind::*;
        [Blank, Members, Events, Change, Progress, Trim, Seal, Cluster, Reports, Release]
            .into_iter()
            .find(|it| *it as u32 == number)
    }
}

/// The nodes of a cluster, and which of them vote.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Members {
    /// One set, or two while the voters are changing (joint consensus). A node that is in no set is
    /// a learner.
    pub(crate) voters: Vec<BTreeSet<NodeId>>,
    pub(crate) nodes: BTreeMap<NodeId, Member>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Member {
    /// The address at which peers reach the node.
    pub(crate) address: String,
    #[serde(default)]
    pub(crate) name: String,
    /// The node must never be promoted to a voter.
    #[serde(default)]
    pub(crate) learner: bool,
}

impl Members {
    pub(crate) fn is_voter(&self, node: NodeId) -> bool {
        self.voters.iter().any(|voters| voters.contains(&node))
    }

    /// Whether the nodes for which `counts` is true are a majority of each set of voters.
    pub(crate) fn has_quorum(&self, counts: impl Fn(NodeId) -> bool) -> bool {
        self.voters.iter().all(|set| 2 * set.iter().filter(|it| counts(**it)).count() > set.len())
    }

    pub(crate) fn addresses(&self) -> BTreeMap<NodeId, String> {
        self.nodes.iter().map(|(id, member)| (*id, member.address.clone())).collect()
    }

    pub(crate) fn has_only_voter(&self, node: NodeId) -> bool {
        self.voters == [BTreeSet::from([node])]
    }
}
