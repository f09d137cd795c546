//! The format of the vote files, checkpoints and other small files: a magic string, JSON, and a
//! checksum. It also defines the contents of the vote files.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::catalog::to_json;
use crate::model::{NodeId, NodeIdentity, Vote};

const MAGIC: &[u8] = b"NDDOC001";

/// The contents of a vote file: the node's id, its Raft vote and its cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredVote {
    /// Increases with each update. If the two vote files differ, the higher serial is current.
    pub(crate) serial: u64,
    pub(crate) node: NodeId,
    pub(crate) vote: Option<Vote>,
    /// The cluster that the node belongs to. `None` until it founds or joins one.
    pub(crate) identity: Option<NodeIdentity>,
    /// The node may have lost entries that it had acknowledged, so it must not vote normally.
    pub(crate) abstaining: bool,
    /// The `aside-*` folder to which recovery last moved log files that it could not use.
    pub(crate) aside: Option<String>,
}

impl StoredVote {
    /// Whether the node has never been in a cluster, and so has no data to lose.
    pub(crate) fn is_blank(&self) -> bool {
        self.vote.is_none() && self.identity.is_none()
    }

    pub(crate) fn has_other_voters(&self) -> bool {
        self.identity.iter().flat_map(|it| &it.voters).any(|voter| *voter != self.node)
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut out = [MAGIC, &to_json(value)].concat();
    super::append_checksum(&mut out, 0, 0);
    out
}

/// Returns `None` if the checksum, the magic string or the JSON is invalid.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    serde_json::from_slice(super::verify_checksum(bytes, 0)?.0.strip_prefix(MAGIC)?).ok()
}
