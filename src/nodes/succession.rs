//! Moves a node to the successor of its cluster. A successor is the new cluster that `nightdesk
//! cluster recover` creates from one surviving node, after a majority was lost. Every start checks
//! for one before Raft runs.

use std::time::Duration;

use futures_util::future::join_all;

use crate::model::NodeIdentity;
use crate::network::{ConnectError, PeerCredentials, PeerNetwork};
use crate::storage::{StorageError, Store};

/// Asks each last known member whether it now belongs to a successor. If one does, this node's log
/// may have diverged from the successor's. It is then moved to a subfolder, and the node is marked
/// to ask to join again. Raft must not have started.
pub(crate) async fn follow_successor(
    store: &Store,
    network: &PeerNetwork,
    probe_timeout: Duration,
) -> Result<(), StorageError> {
    let Some(identity) = store.metadata.identity() else { return Ok(()) };
    network.set_identity(PeerCredentials::of(&identity), Some(&identity));
    let others = identity.contacts.iter().filter(|(id, _)| **id != store.metadata.node());
    let probes =
        others.map(|(_, address)| tokio::time::timeout(probe_timeout, network.probe(address)));
    let successor = join_all(probes).await.into_iter().find_map(|it| {
        if let Ok(Err(ConnectError::Superseded(by))) = it { Some(by) } else { None }
    });
    let Some(cluster) = successor else { return Ok(()) };
    tracing::warn!(
        "this node's cluster has been recovered as {cluster} without it, so it sets its log aside and joins that"
    );
    store
        .applier
        .start_over(NodeIdentity {
            cluster,
            succeeds: Some(identity.cluster),
            replaces: Some(store.metadata.node()),
            ..identity
        })
        .await
}
