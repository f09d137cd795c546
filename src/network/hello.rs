//! The hello, which is the first message that each of two nodes sends on a connection, and the
//! errors that prevent a connection. Nodes refuse each other if they share no protocol version, or
//! belong to different clusters.

use std::io;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};

use rustls::AlertDescription::{BadCertificate, DecryptError, UnknownCA};
use rustls::CertificateError::{BadSignature, UnknownIssuer};
use serde::{Deserialize, Serialize};

use super::PeerCaller;
use super::frame::{self, CallKind};
use super::transport::Stream;
use crate::catalog::to_json;
use crate::model::{ClusterId, FORMAT_LEVEL, KeyId, NodeId, limits};

/// The oldest and the newest protocol version that this release speaks. The range must include the
/// previous release's version, so that nodes can be upgraded one at a time.
const PROTOCOLS: (u32, u32) = (1, 1);

/// A node's description of itself, sent as JSON. Later releases may add fields, but must keep
/// these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hello {
    /// The oldest and the newest protocol version that the node speaks.
    pub(super) protocols: (u32, u32),
    /// The highest format level, or version of the data format, that the node can apply.
    pub(crate) level: u32,
    pub(crate) node: NodeId,
    /// `None` until the node has joined or created a cluster.
    pub(crate) cluster: Option<ClusterId>,
    /// The cluster that the node's cluster was recovered from, after a majority was lost.
    pub(crate) succeeds: Option<ClusterId>,
    /// Where peers can reach the node now.
    pub(crate) address: String,
    /// The first key in the node's `secrets_key`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) secrets_key: Option<KeyId>,
}

/// Why a connection to another node failed. In the messages, "it" is the other node.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum ConnectError {
    #[error("nothing listens there")]
    ConnectionRefused,
    #[error("it closed the connection")]
    ClosedByPeer,
    #[error(
        "its certificate authority differs from this node's: it belongs to another cluster, or has another cluster secret or join token"
    )]
    OtherAuthority,
    #[error("it belongs to the cluster {theirs}, and this node belongs to {ours}")]
    OtherCluster { ours: ClusterId, theirs: ClusterId },
    /// The other node's cluster, given here, was recovered from this node's cluster.
    #[error(
        "it has been recovered without this node, as the cluster {0}; restart this node, and it sets its log aside and joins"
    )]
    Superseded(ClusterId),
    #[error(
        "it speaks the protocols {theirs:?}, and this node {ours:?}; upgrade one release at a time"
    )]
    OtherVersion { ours: (u32, u32), theirs: (u32, u32) },
    #[error("{0}")]
    Other(String),
}

impl ConnectError {
    /// Whether the error is permanent, so that trying again will not help.
    pub(crate) fn is_permanent(&self) -> bool {
        !matches!(
            self,
            ConnectError::ConnectionRefused | ConnectError::ClosedByPeer | ConnectError::Other(_)
        )
    }
}

impl From<io::Error> for ConnectError {
    fn from(error: io::Error) -> Self {
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(BadSignature | UnknownIssuer)) => {
                ConnectError::OtherAuthority
            }
            Some(rustls::Error::AlertReceived(BadCertificate | DecryptError | UnknownCA)) => {
                ConnectError::OtherAuthority
            }
            _ if error.kind() == io::ErrorKind::ConnectionRefused => {
                ConnectError::ConnectionRefused
            }
            _ if matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe) => {
                ConnectError::ClosedByPeer
            }
            _ => ConnectError::Other(error.to_string()),
        }
    }
}

impl Hello {
    pub(crate) fn new(node: NodeId, address: String) -> Self {
        Hello {
            protocols: PROTOCOLS,
            level: FORMAT_LEVEL,
            node,
            cluster: None,
            succeeds: None,
            address,
            secrets_key: None,
        }
    }

    /// Sends this hello, and returns the other node's if the two are compatible. Both sides send
    /// before they read and both run the check, so each learns the reason for a refusal.
    pub(super) async fn exchange(&self, stream: &mut Stream) -> Result<Hello, ConnectError> {
        frame::write(stream, 0, CallKind::Hello, &[to_json(self)]).await?;
        tokio::io::AsyncWriteExt::flush(stream).await?;
        let frame = frame::read(stream, limits::UNAUTHENTICATED_FRAME_BYTES).await?;
        let theirs = serde_json::from_slice(&frame.payload)
            .map_err(|_| ConnectError::Other("it did not say hello".into()))?;
        self.check_compatible(&theirs).map(|()| theirs)
    }

    /// Checks that the two nodes share a protocol version, and are not in different clusters.
    pub(super) fn check_compatible(&self, other: &Hello) -> Result<(), ConnectError> {
        let (ours, theirs) = (self.protocols, other.protocols);
        if ours.0.max(theirs.0) > ours.1.min(theirs.1) {
            return Err(ConnectError::OtherVersion { ours, theirs });
        }
        match self.cluster.zip(other.cluster) {
            Some((ours, theirs)) if other.succeeds == Some(ours) => {
                Err(ConnectError::Superseded(theirs))
            }
            Some((ours, theirs)) if ours != theirs => {
                Err(ConnectError::OtherCluster { ours, theirs })
            }
            _ => Ok(()),
        }
    }

    /// Classifies the node that sent `other`. `certified` is whether it has shown a certificate
    /// from this cluster's authority.
    pub(super) fn classify_caller(&self, other: &Hello, certified: bool) -> PeerCaller {
        match certified {
            true if self.cluster.is_some() && self.cluster == other.cluster => {
                PeerCaller::Member(other.node)
            }
            true => PeerCaller::Certified,
            false => PeerCaller::Stranger,
        }
    }
}
