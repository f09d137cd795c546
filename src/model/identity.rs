//! What a node stores about the cluster that it belongs to: the cluster's id, the key of its
//! certificate authority, and the last known members. The node needs these to connect to its peers
//! over TLS, even when its log is empty.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::num::NonZeroU32;

use ring::pbkdf2;
use serde::{Deserialize, Serialize};

use super::{ClusterId, Entropy, LogIndex, Members, NodeId};

/// PBKDF2 iterations for deriving the authority's key from a shared secret. Anyone who connects to
/// a peer port sees a signature by that key, and can test guesses at the secret against it. Each
/// guess must therefore be slow.
const PBKDF2_ITERATIONS: NonZeroU32 =
    NonZeroU32::new(if cfg!(test) { 1 } else { 200_000 }).unwrap();

/// The private key of a cluster's certificate authority.
#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(crate) struct Authority(pub(crate) [u8; 32]);

/// A node's stored credentials and contacts for its cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeIdentity {
    pub(crate) authority: Authority,
    pub(crate) cluster: ClusterId,
    /// The node's peer address when it joined.
    pub(crate) address: String,
    /// The addresses of the members, as last known. They are used when the node's own log names no
    /// members, because the node is new or its log was truncated.
    pub(crate) contacts: BTreeMap<NodeId, String>,
    /// The voters, as last known.
    pub(crate) voters: BTreeSet<NodeId>,
    /// The cluster that this one was recovered from, after that cluster lost its majority.
    pub(crate) succeeds: Option<ClusterId>,
    /// Set while this node is not yet a member, and asks to replace the given member.
    pub(crate) replaces: Option<NodeId>,
    /// Further authorities whose certificates the node accepts, during a rotation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) also_trusted: Vec<Authority>,
    /// The latest rotation that the node has taken part in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) rotation: Option<Rotation>,
}

/// One attempt to rotate the authority. Of two that overlap, the greater wins, and the other's remaining steps are refused.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(crate) struct Rotation {
    pub(crate) started_at: LogIndex,
    pub(crate) to: Authority,
}

impl NodeIdentity {
    /// Creates an identity with no known members.
    pub(crate) fn new(authority: Authority, cluster: ClusterId, address: String) -> Self {
        NodeIdentity {
            authority,
            cluster,
            address,
            contacts: BTreeMap::new(),
            voters: BTreeSet::new(),
            succeeds: None,
            replaces: None,
            also_trusted: Vec::new(),
            rotation: None,
        }
    }

    /// Sets `contacts` and `voters` from `members`.
    pub(crate) fn with_members(self, members: &Members) -> Self {
        NodeIdentity {
            contacts: members.addresses(),
            voters: members.voters.iter().flatten().copied().collect(),
            ..self
        }
    }
}

impl Authority {
    pub(crate) fn random(entropy: &Entropy) -> Self {
        Authority(std::array::from_fn(|_| entropy() as u8))
    }

    /// Derives the key from a secret that all nodes of the cluster are configured with.
    pub(crate) fn from_secret(secret: &str) -> Self {
        let mut key = [0; 32];
        pbkdf2::derive(
            pbkdf2::PBKDF2_HMAC_SHA256,
            PBKDF2_ITERATIONS,
            b"nightdesk cluster",
            secret.as_bytes(),
            &mut key,
        );
        Authority(key)
    }
}

impl fmt::Debug for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Authority")
    }
}
