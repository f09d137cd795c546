//! The catch-up subsystem downloads sealed chunks from peers, when this node is too far behind for
//! Raft's log or when its own copy is damaged. A sealed chunk is a run of log entries that never
//! changes, so any peer can serve it, and only the entries after the last seal need Raft. The
//! subsystem also serves chunks to peers, starts backups, and runs the scrub, which is a periodic
//! check of this node's chunks.
//!
//! `states` decides when to start and to finish, and `fetcher` does its I/O with the help of
//! `survey` (which chunks are needed) and `transfer` (one download). [`queue`] schedules the
//! downloads, `chunk_fetch` tracks each one, and [`sources`] chooses the peer. `handle` answers
//! peers' calls.

mod chunk_fetch;
#[cfg(test)]
pub(crate) mod exploration;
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

/// Starts the subsystem, and registers its calls with `network`. `rate` is how many bytes a second
/// each peer may download from this node.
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
    let server = ChunkServer {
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
    network.serve(
        &[CallKind::Snapshot, CallKind::ListChunks, CallKind::FetchChunk],
        Arc::new(server.clone()),
    );
    let handle = server.clone();
    actor
        .start(move |scope| CatchUp {
            io: Box::new(fetcher::ChunkFetcher::new(scope, handle.clone())),
            entropy: entropy.clone(),
        })
        .await?;
    Ok(server)
}
