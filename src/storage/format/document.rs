//! The small files: JSON, between a mark and a checksum.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::catalog::to_json;
use crate::model::{NodeId, NodeIdentity, Vote};

const MARK: &[u8] = b"NDDOC001";

/// Who a node is, and what it has promised. Of two copies, that with the higher `serial` holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredVote {
    pub(crate) serial: u64,
    pub(crate) node: NodeId,
    pub(crate) vote: Option<Vote>,
    pub(crate) identity: Option<NodeIdentity>,
    /// It may have lost entries that it had acknowledged.
    pub(crate) abstaining: bool,
    /// The folder in which part of its log was last set aside.
    pub(crate) aside: Option<String>,
}

impl StoredVote {
    /// Its node has never been in a cluster, so it has nothing to lose.
    pub(crate) fn is_blank(&self) -> bool {
        self.vote.is_none() && self.identity.is_none()
    }

    pub(crate) fn has_other_voters(&self) -> bool {
        self.identity.iter().flat_map(|it| &it.voters).any(|voter| *voter != self.node)
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut out = [MARK, &to_json(value)].concat();
    super::close(&mut out, 0, 0);
    out
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    serde_json::from_slice(super::open(bytes, 0)?.0.strip_prefix(MARK)?).ok()
}
