//! Starts the subsystem that maintains the Raft log's fleet tip (the position that all nodes read
//! at), and chooses the register that stores the tip.

use std::sync::Arc;

use nightdesk_actors::System;

use super::leader::{LeaderMemory, LeaderRegister};
#[cfg(feature = "redis")]
use super::redis::RedisLogRegister;
use super::register::{ClusterLog, LogRegister};
use super::reporter::Reporter;
use super::{FleetConfig, LogFleet, LogFleetMessage, LogTip};
use crate::consensus::Group;
use crate::error::Error;
use crate::network::CallKind;
use crate::nodes::Nodes;
use crate::redis_server::RedisServer;
use crate::storage::Store;

/// Starts the fleet tip of the log that `nodes` replicates. [`topics::start`](crate::topics::start)
/// needs the result. The tip is stored in the leader's memory, or in `redis`, which must then be
/// the same server on all nodes. After an error, stop `system`.
pub async fn start_for_log(
    system: &System,
    nodes: &Nodes,
    config: FleetConfig,
    redis: Option<RedisServer>,
) -> Result<LogTip, Error> {
    config.check()?;
    let system = nodes.storage.with_node_clock(system);
    let Store { metadata, catalog, damage, .. } = nodes.storage.store.clone();
    let Group { status: cluster, barrier, .. } = nodes.group.clone();
    let network = nodes.network.clone();
    let log = Arc::new(ClusterLog {
        metadata: metadata.clone(),
        catalog: catalog.clone(),
        cluster: cluster.clone(),
        barrier,
    });
    let memory = Arc::new(LeaderMemory::new(log.clone(), system.clock()));
    // Serve the in-memory register even if this node uses Redis, so that a cluster can switch
    // registers one node at a time.
    network.serve(&[CallKind::Fleet], memory.clone());
    let register: Arc<dyn LogRegister> = match redis {
        #[cfg(feature = "redis")]
        Some(server) => Arc::new(RedisLogRegister::new(server, log, nodes.storage.entropy.clone())),
        None => Arc::new(LeaderRegister { memory, cluster: cluster.clone(), network }),
    };
    let tip = LogTip::new(register, catalog, cluster.clone());
    let handle = tip.clone();
    let started = system.actor().start(move |scope| {
        cluster.report_role_to(scope, LogFleetMessage::Role);
        let reporter = Reporter::new(scope, handle.clone(), metadata.clone(), damage.clone());
        LogFleet { io: Box::new(reporter), node: metadata.node(), lease: config.lease }
    });
    started.await?;
    Ok(tip)
}
