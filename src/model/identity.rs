use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;

use ring::pbkdf2;
use serde::{Deserialize, Serialize};

use super::{ClusterId, Entropy, NodeId};

/// Whoever answers on a peer port shows the authority's signature, so guessing must be slow.
const STRETCH: NonZeroU32 = NonZeroU32::new(200_000).unwrap();

/// The private key of a cluster's certificate authority.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Authority(pub(crate) [u8; 32]);

/// What makes a node one of a cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) authority: Authority,
    pub(crate) cluster: ClusterId,
    /// Where it was reached when it joined.
    pub(crate) address: String,
    /// The members then, to call until its own log names them.
    #[serde(default)]
    pub(crate) contacts: BTreeMap<NodeId, String>,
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
