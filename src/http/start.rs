//! Starts the HTTP subsystem on a port that is already bound.

use std::sync::Arc;

use nightdesk_actors::{Policy, StartError, System};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};

use super::app_state::AppState;
use super::server::Server;
use super::{Http, HttpConfig, NodeView, SocketShared};
use crate::catchup::ChunkServer;
use crate::clock::ClusterClock;
use crate::compaction::Compactor;
use crate::delivery::workers::WorkerGateway;
use crate::delivery::{Connectors, ReadForwarder};
use crate::model::limits;
use crate::nodes::Membership;
use crate::topics::TopicHandles;
use crate::users::UserAdmin;

/// The handles of the subsystems that HTTP requests are passed to.
pub(crate) struct HttpHandles {
    pub(crate) topics: TopicHandles,
    pub(crate) users: UserAdmin,
    pub(crate) membership: Membership,
    pub(crate) chunk_server: ChunkServer,
    pub(crate) compactor: Compactor,
    pub(crate) cluster_clock: ClusterClock,
    pub(crate) node: NodeView,
    pub(crate) sockets: SocketShared,
    pub(crate) connectors: Connectors,
    pub(crate) workers: WorkerGateway,
}

pub(crate) async fn start(
    system: &System,
    listener: TcpListener,
    handles: HttpHandles,
    config: HttpConfig,
) -> Result<(), StartError> {
    let system = system.clone();
    // The listener can be used only once, so the actor must not restart, whatever restart policy
    // the host program has set.
    let stop_delay = config.stop_delay;
    let actor =
        system.actor().policy(Policy::Stop).stop_deadline(stop_delay + limits::DRAIN_TIMEOUT * 2);
    let started = actor.start_once(move |scope| {
        let (drain, draining) = watch::channel(false);
        let tasks = scope.with_policy(Policy::Isolate);
        let spawn = Arc::new(move |name, task| tasks.spawn(name, task));
        let reads = ReadForwarder::new(
            handles.node.catalog.clone(),
            handles.connectors,
            config.deliveries.clone(),
            spawn,
        );
        let app = AppState {
            reads: reads.into(),
            waiting_callers: Semaphore::new(config.max_waiting_callers()).into(),
            topics: handles.topics,
            users: handles.users,
            workers: handles.workers.into(),
            membership: handles.membership.into(),
            chunk_server: handles.chunk_server.into(),
            compactor: handles.compactor.into(),
            cluster_clock: handles.cluster_clock,
            node: handles.node.into(),
            sockets: handles.sockets.into(),
            scope: scope.with_policy(Policy::Isolate),
            clock: system.clock(),
            slots: Semaphore::new(config.max_connections).into(),
            descriptors: Semaphore::new(config.descriptors).into(),
            config: config.into(),
            ingest_metrics: Arc::default(),
            system,
            draining,
        };
        Http { io: Box::new(Server::new(scope, Some(listener), app, drain)), stop_delay }
    });
    started.await.map(drop)
}
