use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::num::NonZeroU32;

use ring::pbkdf2;
use serde::{Deserialize, Serialize};

use super::{ClusterId, Entropy, Members, NodeId};

/// Whoever answers on a peer port shows the authority's signature, so guessing must be slow.
const STRETCH: NonZeroU32 = NonZeroU32::new(if cfg!(test) { 1 } else { 200_000 }).unwrap();

/// The private key of a cluster's certificate authority.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Authority(pub(crate) [u8; 32]);

/// What makes a node one of a cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeIdentity {
    pub(crate) authority: Authority,
    pub(crate) cluster: ClusterId,
    /// Where it was reached when it joined.
    pub(crate) address: String,
    /// The members as last known, for when its own log does not name them: it is new, or was cut.
    pub(crate) contacts: BTreeMap<NodeId, String>,
    pub(crate) voters: BTreeSet<NodeId>,
    /// The cluster whose majority was lost, and which this one was recovered from.
    pub(crate) succeeds: Option<ClusterId>,
    /// It is not a member yet, and asks for the place of this one.
    pub(crate) replaces: Option<NodeId>,
}

impl NodeIdentity {
    /// Of a new cluster, whose members are still to be filled in.
    pub(crate) fn new(authority: Authority, cluster: ClusterId, address: String) -> Self {
        NodeIdentity {
            authority,
            cluster,
            address,
            contacts: BTreeMap::new(),
            voters: BTreeSet::new(),
            succeeds: None,
            replaces: None,
        }
    }

    pub(crate) fn among(self, members: &Members) -> Self {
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

    pub(crate) fn from_secret(secret: &str) -> Self {
        let mut key = [0; 32];
        pbkdf2::derive(
            pbkdf2::PBKDF2_HMAC_SHA256,
            STRETCH,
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
