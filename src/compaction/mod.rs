//! The compaction subsystem, which makes erased, expired and deleted data leave every node's disk. The leader
//! asks for that with a seal, so a node that was down learns of it from the log. Each node then purges its own
//! files.
//!
//! `states` decides when, `driver` does its I/O, and `handle` runs a compaction that an operator has asked for.

mod driver;
#[cfg(test)]
pub(crate) mod exploration;
mod handle;
mod states;
mod subsystem;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use nightdesk_actors::{StartError, System};

pub(crate) use self::handle::Compactor;
#[cfg(test)]
use self::subsystem::MockCompactionIo;
use self::subsystem::{Compaction, CompactionIo, CompactionMessage};
use crate::catchup::ChunkServer;
use crate::consensus::Group;
use crate::network::{CallKind, PeerNetwork};
use crate::storage::Store;

pub(crate) async fn start(
    system: &System,
    store: &Store,
    group: &Group,
    chunk_server: ChunkServer,
    network: PeerNetwork,
) -> Result<Compactor, StartError> {
    let compactor = Compactor {
        node: store.metadata.node(),
        purger: store.purger.clone(),
        cluster: group.status.clone(),
        chunk_server,
        network: network.clone(),
    };
    network.serve(&[CallKind::Compact], Arc::new(compactor.clone()));
    let handle = compactor.clone();
    let build = move |scope: &nightdesk_actors::Scope<Compaction>| Compaction {
        io: Box::new(driver::Driver { scope: scope.clone(), compactor: handle.clone() }),
    };
    system.actor().start(build).await?;
    Ok(compactor)
}
