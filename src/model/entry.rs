//! The replicated log's own terms, free of the consensus library's types.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{LogIndex, NodeId, Timestamp};

/// What a segment adds to each entry. With this, every node reckons the same positions.
pub(crate) const FRAME_HEADER_BYTES: usize = 60;

/// The highest level of commands that this release can apply. A command of a later level may be
/// proposed only once the catalog's level says that every member can.
pub(crate) const FORMAT_LEVEL: u32 = 2;

/// Names one entry for good: no two different entries ever have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct LogId {
    pub(crate) term: u64,
    pub(crate) leader: NodeId,
    pub(crate) index: LogIndex,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Vote {
    pub(crate) term: u64,
    pub(crate) leader: NodeId,
    /// A quorum granted it.
    pub(crate) committed: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) id: LogId,
    /// The leader's clock when it took the entry, or 0 where the entry has no use for one.
    pub(crate) time: Timestamp,
    pub(crate) kind: EntryKind,
    pub(crate) data: Bytes,
}

impl Entry {
    pub(crate) fn framed_len(&self) -> usize {
        FRAME_HEADER_BYTES + self.data.len()
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}@{}", self.kind, self.id.index)
    }
}

/// How an entry's data is to be read. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EntryKind {
    Blank = 1,
    Members = 2,
    Events = 3,
    Change = 4,
    Progress = 5,
    Trim = 6,
    Seal = 7,
    Cluster = 8,
}

impl EntryKind {
    /// The others are a leader's own, and must not outlive its term.
    pub(crate) fn may_be_forwarded(self) -> bool {
        matches!(self, EntryKind::Events | EntryKind::Change | EntryKind::Cluster | EntryKind::Seal)
    }

    pub(crate) fn from_number(number: u32) -> Option<Self> {
        use EntryKind::*;
        [Blank, Members, Events, Change, Progress, Trim, Seal, Cluster]
            .into_iter()
            .find(|it| *it as u32 == number)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Members {
    /// One set, or two while the voters are changing. A node in neither is a learner.
    pub(crate) voters: Vec<BTreeSet<NodeId>>,
    pub(crate) nodes: BTreeMap<NodeId, Member>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Member {
    /// Where its peers reach it.
    pub(crate) address: String,
    #[serde(default)]
    pub(crate) name: String,
    /// It is never to vote.
    #[serde(default)]
    pub(crate) learner: bool,
}

impl Members {
    pub(crate) fn votes(&self, node: NodeId) -> bool {
        self.voters.iter().any(|voters| voters.contains(&node))
    }

    /// Whether the nodes that `count` are a majority of each set of voters.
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
