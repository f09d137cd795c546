//! The port that senders and operators use. It turns requests into messages, and nothing more.

mod api;
mod connection;
mod connection_info;
mod console;
mod ingest;
mod metered;
mod metrics;
mod problem;
mod server;
mod socket;
mod states;
#[cfg(test)]
pub(crate) mod tests;
mod tls;

use std::sync::Arc;

use nightdesk_actors::{Policy, Scope, StartError, System};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};

pub(crate) use self::socket::SocketShared;
pub(crate) use self::tls::ServerTls;
use crate::budget::{BufferBudget, DeliveryBudget};
use crate::catchup::ChunkServer;
use crate::clock::ClusterClock;
use crate::model::AllowedNetworks;
use crate::nodes::Membership;
use crate::topics::Desk;
use crate::users::UserAdmin;

struct Http {
    port: Box<dyn HttpIo>,
}

#[derive(Debug)]
struct Drained;

/// A call only enqueues.
#[cfg_attr(test, mockall::automock)]
trait HttpIo: Send {
    fn serve(&mut self);
    /// Reads the certificate's files again. If they are bad, the old one stays.
    fn reload(&self);
    /// Closes the port, releases long polls, and answers `Drained` when the last request is done.
    fn drain(&self);
}

/// What every request can reach.
#[derive(Clone)]
struct AppState {
    /// In a handler, it finds only the topic that the caller was judged on.
    desk: Desk,
    office: Membership,
    keeper: ChunkServer,
    registry: UserAdmin,
    front: Arc<HttpConfig>,
    /// A panic in its tasks ends only that task.
    scope: Scope<Http>,
    clocks: ClusterClock,
    /// A seat for each connection, and for each request of HTTP/2.
    seats: Arc<Semaphore>,
    /// One for each connection.
    descriptors: Arc<Semaphore>,
    meters: Arc<metrics::Meters>,
    system: System,
    hall: Arc<SocketShared>,
    draining: watch::Receiver<bool>,
}

/// The port's settings.
pub(crate) struct HttpConfig {
    pub(crate) tls: Option<ServerTls>,
    pub(crate) proxies: AllowedNetworks,
    pub(crate) connections: usize,
    /// How many of those the limit on open files allows.
    pub(crate) descriptors: usize,
    pub(crate) request_memory: Arc<BufferBudget>,
    pub(crate) response_memory: Arc<BufferBudget>,
    /// Only for the metrics.
    pub(crate) deliveries: Arc<DeliveryBudget>,
    pub(crate) backup_stall: std::time::Duration,
}

impl AppState {
    async fn until_draining(&self) {
        let _ = self.draining.clone().wait_for(|draining| *draining).await;
    }
}

/// The subsystems that requests go to.
pub(crate) struct HttpHandles {
    pub(crate) desk: Desk,
    pub(crate) office: Membership,
    pub(crate) keeper: ChunkServer,
    pub(crate) registry: UserAdmin,
    pub(crate) hall: SocketShared,
    pub(crate) clocks: ClusterClock,
}

pub(crate) async fn start(
    system: &System,
    listener: TcpListener,
    HttpHandles { desk, office, keeper, registry, hall, clocks }: HttpHandles,
    front: HttpConfig,
) -> Result<(), StartError> {
    let (front, hall) = (Arc::new(front), Arc::new(hall));
    let (mut listener, owner) = (Some(listener), system.clone());
    // A port cannot be bound anew, whatever policy a host's System has.
    let started = system.actor().policy(Policy::Stop).start(move |scope| {
        let (drain, draining) = watch::channel(false);
        let site = AppState {
            desk: desk.clone(),
            office: office.clone(),
            keeper: keeper.clone(),
            registry: registry.clone(),
            front: front.clone(),
            scope: scope.with_policy(Policy::Isolate),
            clocks: clocks.clone(),
            seats: Semaphore::new(front.connections).into(),
            descriptors: Semaphore::new(front.descriptors).into(),
            meters: Arc::default(),
            system: owner.clone(),
            hall: hall.clone(),
            draining,
        };
        Http { port: Box::new(server::Server::new(scope, listener.take(), site, drain)) }
    });
    started.await.map(drop)
}
