//! Making a node whole. Sealed history is final, so any peer can serve it; only the tail needs Raft.
//!
//! The [`queue`] decides which chunks are under way, the [`sources`] whom to ask, and the states
//! when to begin and what comes of it.

mod chunk_fetch;
mod fetcher;
mod handle;
mod queue;
mod sources;
mod states;
mod subsystem;
mod survey;
#[cfg(test)]
pub(crate) mod tests;
mod transfer;

use std::sync::Arc;

use nightdesk_actors::{Policy, StartError, System};

pub(crate) use self::handle::ChunkServer;
pub(crate) use self::subsystem::CatchUpProgress;
#[cfg(test)]
use self::subsystem::MockCatchUpIo;
use self::subsystem::{
    CatchUp, CatchUpGoal, CatchUpIo, CatchUpMessage, Comparison, FetchError, FetchId, Source,
};
use crate::consensus::Group;
use crate::model::Entropy;
use crate::network::{CallKind, PeerNetwork};
use crate::storage::Store;

/// `rate` is how many bytes a second this node gives a peer.
pub(crate) async fn start(
    system: &System,
    store: &Store,
    group: &Group,
    network: PeerNetwork,
    entropy: Entropy,
    rate: u64,
) -> Result<ChunkServer, StartError> {
    let actor = system.actor().policy(Policy::Stop);
    let Store { metadata, catalog, chunks, damage, backups, .. } = store.clone();
    let Group { status, writer, barrier, snapshots, .. } = group.clone();
    let keeper = ChunkServer {
        actor: actor.address(),
        metadata,
        catalog,
        chunks,
        damage,
        backups,
        cluster: status,
        writer,
        barrier,
        snapshots,
        network: network.clone(),
        rate,
        progress: Arc::default(),
    };
    network
        .serve(&[CallKind::Snapshot, CallKind::Offer, CallKind::Fetch], Arc::new(keeper.clone()));
    let handle = keeper.clone();
    actor
        .start(move |scope| CatchUp {
            history: Box::new(fetcher::ChunkFetcher::new(scope, handle.clone())),
            entropy: entropy.clone(),
        })
        .await?;
    Ok(keeper)
}
