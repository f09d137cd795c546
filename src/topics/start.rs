//! Starts the topics subsystem, and wires its handles to storage, consensus and the fleet tip.

use std::sync::Arc;

use nightdesk_actors::{Address, System};
use tokio::sync::{Semaphore, watch};

use super::answer_waiters::AnswerWaiters;
use super::bootstrap::{self, BootstrapTask};
use super::event_ids::EventIds;
use super::ingest_state::IngestState;
use super::proposals::PendingProposals;
use super::proposer::{Proposer, report_growth};
use super::reader::CatalogSources;
use super::{
    CatalogReader, ChangeWriter, Publisher, TopicHandles, Topics, TopicsConfig, TopicsMessage,
    TopicsSubsystem,
};
use crate::catalog::Origin;
use crate::error::Error;
use crate::fleet::{self, FleetConfig, LogTip};
use crate::model::{AllowedNetworks, limits};
use crate::network::{self, NetworkConfig};
use crate::nodes::{self, Nodes, NodesConfig};
use crate::storage::Storage;

/// Starts topics on the log that `nodes` replicates. `tip` is from [`fleet::start_for_log`].
///
/// On a single node, this waits a limited time for the founding: the log entry that creates the admin
/// and the built-in topics. In a larger cluster, each call waits for a leader. After an error, stop `system`.
pub async fn start(
    system: &System,
    nodes: &Nodes,
    tip: &LogTip,
    config: TopicsConfig,
) -> Result<Topics, Error> {
    let (forward_to, member_networks) = config.check()?;
    let system = &nodes.storage.with_node_clock(system);
    let store = &nodes.storage.store;
    let (founding_done, mut founded) = watch::channel(false);
    let sources = CatalogSources {
        catalog: store.catalog.clone(),
        barrier: nodes.group.barrier.clone(),
        tip: tip.clone(),
        clock: system.clock(),
        founded: founded.clone(),
    };
    let address = start_actor(system, nodes, config.chunk_bytes).await?;
    let handles = wire_handles(address, nodes, sources, config.max_hops, member_networks);

    super::timers::start(system, nodes.group.status.clone(), handles.publisher.0.clone()).await?;
    let mut task = BootstrapTask {
        topics: handles.clone(),
        cluster: nodes.group.status.clone(),
        metadata: store.metadata.clone(),
        operator_files: store.operator_files.clone(),
        config,
        forward_to,
        has_reset: Arc::default(),
    };
    task.topics.reader.waits_for_founding = false;
    bootstrap::start(system, task, founding_done).await?;
    if nodes.leads_alone {
        // If the wait times out or the System stops, the next call on the handle reports the cause.
        let _ =
            tokio::time::timeout(limits::JOIN_TIMEOUT, founded.wait_for(|founded| *founded)).await;
    }
    Ok(Topics { handles, cluster: nodes.group.status.clone() })
}

/// Starts topics on `storage` as a cluster of one node, which opens no port.
///
/// This is short for [`network::start`], [`nodes::start`] and [`fleet::start_for_log`] with their
/// default settings, followed by [`start`].
pub async fn start_alone(
    system: &System,
    storage: &Storage,
    config: TopicsConfig,
) -> Result<Topics, Error> {
    let network = network::start(system, storage, NetworkConfig::default()).await?;
    let nodes = nodes::start(system, storage, &network, NodesConfig::default()).await?;
    let tip = fleet::start_for_log(system, &nodes, FleetConfig::default(), None).await?;
    start(system, &nodes, &tip, config).await
}

async fn start_actor(
    system: &System,
    nodes: &Nodes,
    chunk_bytes: u64,
) -> Result<Address<TopicsSubsystem>, Error> {
    let Nodes { storage: Storage { store, entropy, .. }, group, clocks, .. } = nodes.clone();
    let actor = system.actor().stop_deadline(limits::RESPONSE_DEADLINE * 2);
    let started = actor.start(move |scope| {
        group.status.report_role_to(scope, TopicsMessage::Role);
        scope.spawn("growth", report_growth(store.catalog.clone(), scope.address().clone()));
        let proposer = Proposer {
            scope: scope.clone(),
            catalog: store.catalog.clone(),
            events: store.events.clone(),
            cluster: group.status.clone(),
            writer: group.writer.clone(),
            clocks: clocks.clone(),
        };
        let proposals =
            PendingProposals::new(Origin { node: store.metadata.node(), boot: entropy() });
        TopicsSubsystem { log: Box::new(proposer), proposals, chunk_bytes }
    });
    Ok(started.await?)
}

fn wire_handles(
    address: Address<TopicsSubsystem>,
    nodes: &Nodes,
    sources: CatalogSources,
    max_hops: u32,
    member_networks: AllowedNetworks,
) -> TopicHandles {
    let Storage { store, entropy, .. } = &nodes.storage;
    let ids = Arc::new(EventIds::new(sources.clock.clone(), entropy.clone()));
    let reader =
        CatalogReader { sources: sources.into(), confined_to: None, waits_for_founding: true };
    let ingest = IngestState {
        address: address.clone(),
        reader: reader.clone(),
        events: store.events.clone(),
        tables: store.tables.clone(),
        writer: nodes.group.writer.clone(),
        ids: ids.clone(),
        small_budget: Semaphore::new(limits::SMALL_IN_FLIGHT_BYTES).into(),
        large_budget: Semaphore::new(limits::LARGE_IN_FLIGHT_BYTES).into(),
        rates: Default::default(),
        max_hops,
        highest_hops: 0.into(),
    };
    let waiters = AnswerWaiters::default();
    store.catalog.add_observer(waiters.clone());
    TopicHandles {
        publisher: Publisher(ingest.into()),
        changes: ChangeWriter { address, reader: reader.clone(), ids, entropy: entropy.clone() },
        waiters,
        reader,
        tables: store.tables.clone(),
        events: store.events.clone(),
        entropy: entropy.clone(),
        member_networks,
    }
}
