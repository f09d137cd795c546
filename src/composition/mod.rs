//! Builds the subsystems and wires them: the one place that knows them all.

mod bootstrap;
mod budgets;
mod cluster_settings;
mod config;
mod error;
mod http_settings;
mod offline;
#[cfg(test)]
mod simulation;
mod socket_settings;
#[cfg(test)]
mod tests;
mod topics;

use std::net::SocketAddr;

use nightdesk_actors::System;
use tokio::net::{TcpListener, TcpSocket};

pub use self::config::Config;
pub use self::error::{Error, ErrorKind};
pub use self::topics::{NewSubscription, NewTopic, Topics};
use crate::model::{LogId, limits};
use crate::network::Hello;
use crate::nodes::JoinMethod;
use crate::redis_server::RedisServer;
use crate::{consensus, delivery, fleet, http, network, nodes, storage};

/// A running node. Dropping it asks its [`System`] to stop; [`stop`](Self::stop) also waits.
pub struct Node {
    system: System,
    topics: Topics,
    address: Option<SocketAddr>,
    url: Option<String>,
    #[cfg(test)]
    office: nodes::Membership,
    #[cfg(test)]
    clocks: crate::clock::ClusterClock,
}

impl Node {
    /// Starts a node in a System of its own. One that is alone takes events when this returns. One
    /// of several holds them until there is a leader.
    ///
    /// If it fails, the port and the folder have been let go.
    pub async fn start(config: Config) -> Result<Node, Error> {
        Node::start_in(&System::new(), config).await
    }

    /// Starts a node's subsystems in a System of yours. They stop after the actors that you start
    /// later, and before those that you have started already.
    ///
    /// If it fails, `system` has been stopped.
    pub async fn start_in(system: &System, config: Config) -> Result<Node, Error> {
        // A start that is abandoned halfway leaves nothing running either.
        let mut guard = StopOnDrop(Some(system));
        match Box::pin(Node::assemble(system, config)).await {
            Ok(node) => {
                guard.0 = None;
                Ok(node)
            }
            Err(error) => Err(system.stop().await.map_or_else(Error::from, |()| error)),
        }
    }

    async fn assemble(system: &System, config: Config) -> Result<Node, Error> {
        // What can be refused comes before what changes a file.
        let forward_to = config.check()?;
        let way = config.peering.check(&config.entropy)?;
        let descriptors = config.budgets.check()?;
        let (mut front, member_networks) = config.facing.check(&config.budgets, descriptors)?;
        let issuer = config.sockets.check().await?;
        let redis = config.redis.as_deref().map(RedisServer::at).transpose()?;
        if let Some(redis) = &redis {
            Box::pin(redis.check()).await?;
        }
        let (listener, address) = config.facing.listen.map(bind).transpose()?.unzip();
        let (peer_listener, peer_address) = config.peering.bind()?.unzip();

        let Config { disk, entropy, sync, chunk_bytes, peering, .. } = config.clone();
        let clock = std::sync::Arc::new(crate::clock::SteadyClock::new(system.clock()));
        let (host, system) = (system, &system.with_clock(clock.clone()));
        let store = storage::start(system, disk, sync, entropy.clone(), false).await?;
        // A founding that was cut short has one entry, and may be finished.
        let is_own = |last: LogId| {
            last.index.0 > 0 && !matches!(way, JoinMethod::Alone(_))
                || matches!(way, JoinMethod::Invited(_))
        };
        if store.identity().is_none() && store.bounds().1.is_some_and(is_own) {
            return Err(Error::new(
                ErrorKind::Join,
                "this node has begun a log of its own; empty its data folder before it joins",
            ));
        }
        let me = peering.member(&store, peer_address)?;
        let network = network::start(
            system,
            peering.transport,
            peer_listener,
            Hello::new(store.node(), me.address.clone()),
            descriptors.strangers,
        )
        .await?;
        let exchange =
            crate::market::start(system, store.clone(), network.clone(), redis.clone()).await?;
        nodes::follow_successor(&store, &network, peering.election_timeout).await?;
        let group =
            consensus::start(system, store.clone(), network.clone(), peering.election_timeout)
                .await?;
        let clocks = crate::clock::start(system, clock, group.clone(), network.clone()).await?;
        let leads_alone = match store.identity() {
            Some(_) => group.is_only_voter(),
            None => matches!(way, JoinMethod::Alone(_)),
        };
        let keeper = crate::catchup::start(
            system,
            store.clone(),
            group.clone(),
            network.clone(),
            entropy.clone(),
            peering.catch_up_rate,
        )
        .await?;
        let (peer, authority) = (
            me.address.clone(),
            if let JoinMethod::Peers { authority, .. } = way { Some(authority) } else { None },
        );
        let office = nodes::start(
            system,
            store.clone(),
            group.clone(),
            network.clone(),
            entropy.clone(),
            me,
            way,
        )
        .await?;
        let tip = fleet::start(
            system,
            store.clone(),
            group.clone(),
            network,
            redis,
            entropy.clone(),
            peering.fleet_lease,
        )
        .await?;
        let desk = crate::topics::start(
            system,
            store.clone(),
            group.clone(),
            tip,
            clocks.clone(),
            entropy.clone(),
            crate::topics::Settings { chunk_bytes, max_hops: config.budgets.max_hops },
        )
        .await?;
        let mut desk = bootstrap::start(system, desk, config.clone(), forward_to).await?;
        desk.member_networks = member_networks.clone();
        let registry = crate::users::start(system, desk.clone()).await?;
        if leads_alone {
            // It ends too if the System stops, and what follows then says why.
            let _ =
                tokio::time::timeout(limits::JOIN, desk.founded.wait_for(|founded| *founded)).await;
        }
        config.facing.certify(&mut front, authority, &peer, &store).await?;
        let url = address.map(|address| {
            format!("{}://{address}", if front.tls.is_some() { "https" } else { "http" })
        });
        if config.delivery {
            delivery::start(
                system,
                store,
                group,
                entropy,
                delivery::Connectors::new(member_networks, config.subscribers.clone()),
                front.deliveries.clone(),
            )
            .await?;
            crate::alerts::start(system, desk.clone()).await?;
        }
        if let Some(listener) = listener {
            let warden = crate::market::SocketAuthenticator {
                desk: desk.clone(),
                issuer,
                allows_anonymous: config.sockets.anonymous,
            };
            let hall =
                http::SocketShared::new(exchange, warden, config.sockets.rate, front.descriptors);
            http::start(
                system,
                listener,
                http::HttpHandles {
                    desk: desk.clone(),
                    office: office.clone(),
                    keeper,
                    registry,
                    hall,
                    clocks: clocks.clone(),
                },
                front,
            )
            .await?;
        }
        if system.is_stopping() {
            return Err(Error::new(ErrorKind::Failed, "the node was stopped as it started"));
        }
        Ok(Node {
            system: host.clone(),
            topics: Topics(desk),
            address,
            url,
            #[cfg(test)]
            office,
            #[cfg(test)]
            clocks,
        })
    }

    /// Where it listens, if it does. Port 0 has become a real one here.
    pub fn address(&self) -> Option<SocketAddr> {
        self.address
    }

    /// The same with its scheme, such as `http://127.0.0.1:7410`.
    pub fn url(&self) -> Option<&str> {
        self.url.as_deref()
    }

    /// The way to its topics.
    pub fn topics(&self) -> Topics {
        self.topics.clone()
    }

    /// Its System. An actor that you start there stops before the node's own do.
    pub fn system(&self) -> &System {
        &self.system
    }

    /// Stops its System in order, and returns when the port and the folder have been let go.
    pub async fn stop(self) -> Result<(), Error> {
        Ok(self.system.stop().await?)
    }

    /// Waits until its System has stopped, as it does by itself after a panic.
    pub async fn stopped(&self) -> Result<(), Error> {
        Ok(self.system.stopped().await?)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.system.request_stop();
    }
}

impl std::fmt::Debug for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Node")
            .field("address", &self.address)
            .field("system", &self.system)
            .finish()
    }
}

struct StopOnDrop<'a>(Option<&'a System>);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.inspect(|system| system.request_stop());
    }
}

fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr), Error> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let listener = socket.listen(limits::BACKLOG)?;
        listener.local_addr().map(|bound| (listener, bound))
    };
    listen().map_err(|error| {
        Error::new(ErrorKind::Port, format!("cannot listen on {address}: {error}"))
    })
}
