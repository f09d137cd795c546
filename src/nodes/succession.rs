//! A node whose cluster was given up for lost finds its successor.

use std::time::Duration;

use futures_util::future::join_all;

use crate::model::NodeIdentity;
use crate::network::{ConnectError, PeerCredentials, PeerNetwork};
use crate::storage::{StorageError, Store};

/// If a former peer has been recovered alone, this node's log is a branch that lost. It is set
/// aside, and the node asks to join. Consensus must not have started.
pub(crate) async fn follow_successor(
    store: &Store,
    network: &PeerNetwork,
    patience: Duration,
) -> Result<(), StorageError> {
    let Some(identity) = store.metadata.identity() else { return Ok(()) };
    network.identify(PeerCredentials::member(identity.authority), Some(&identity));
    let others = identity.contacts.iter().filter(|(id, _)| **id != store.metadata.node());
    let probes = others.map(|(_, address)| tokio::time::timeout(patience, network.probe(address)));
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
