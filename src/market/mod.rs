//! Requests and offers: short-lived records that never reach the log. Each node has all that are
//! live, so a subscriber's replay and its first new record have nothing between them.

mod audience;
mod book;
mod broker;
pub(crate) mod client;
mod frames;
mod identity;
mod in_memory;
mod in_redis;
mod jwt;
mod record;
mod states;
mod store;
#[cfg(test)]
pub(crate) mod tests;

use std::fmt;
use std::sync::Arc;

use nightdesk_actors::{Address, Policy, StartError, System};
use tokio::sync::OwnedSemaphorePermit;

pub(crate) use self::frames::{Code, Fault, Outgoing, Reference};
pub(crate) use self::identity::{Admission, Pass, Standing, Warden};
pub(crate) use self::jwt::Issuer;
use self::record::{Draft, Record};
use self::store::{Put, Store};
use crate::model::subject::Pattern;
use crate::network::Network;
use crate::redis_server::RedisServer;

struct Market {
    ledger: Box<dyn Ledger>,
}

/// One connection that has proved who it is.
pub(crate) struct Member {
    pub(crate) number: u64,
    pub(crate) pass: Pass,
    pub(crate) line: Arc<dyn Line>,
}

/// The way to a connection. A call only enqueues, and one that has ended takes nothing.
#[cfg_attr(test, mockall::automock)]
pub(crate) trait Line: Send + Sync {
    fn send(&self, frame: Outgoing);
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Channel {
    Requests(Pattern),
    /// Those for the request with this id.
    Offers(Arc<str>),
}

#[derive(Debug)]
pub(crate) enum Order {
    Subscribe(Channel),
    Unsubscribe(Channel),
    Publish(Draft),
}

/// Who has asked. It holds one of its connection's places until it is dropped.
pub(crate) struct Asker {
    pub(crate) member: Arc<Member>,
    pub(crate) reference: Reference,
    pub(crate) _room: Option<OwnedSemaphorePermit>,
}

#[derive(Debug)]
enum Request {
    Order(Asker, Order),
    Found(Asker, Draft, Result<Vec<Arc<Record>>, String>),
    Stored(Asker, Arc<Record>, Result<Put, String>),
    /// From other nodes, with whether they are old. Some may have come before.
    Arrived(Vec<Arc<Record>>, bool),
    Left(u64),
}

/// The store. A call only enqueues.
#[cfg_attr(test, mockall::automock)]
trait Ledger: Send {
    /// Answers `Found`, with what there is under the id of the draft's request.
    fn find(&self, asker: Asker, draft: Draft);
    /// Answers `Stored`.
    fn store(&self, asker: Asker, record: Arc<Record>);
}

#[derive(Clone)]
pub(crate) struct Exchange(Address<Market>);

impl Exchange {
    pub(crate) fn order(&self, asker: Asker, order: Order) {
        self.0.tell(Request::Order(asker, order));
    }

    pub(crate) fn leave(&self, member: u64) {
        self.0.tell(Request::Left(member));
    }
}

impl fmt::Debug for Asker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{}", self.member.pass.identity, self.member.number)
    }
}

/// Before the network has a peer, since records are sent to each as it is connected.
pub(crate) async fn start(
    system: &System,
    log: crate::storage::Store,
    network: Network,
    redis: Option<RedisServer>,
) -> Result<Exchange, StartError> {
    let store: Arc<dyn Store> = match redis {
        Some(server) => Arc::new(in_redis::InRedis::new(server, system.clock(), move || {
            log.identity().map(|it| it.cluster)
        })),
        None => in_memory::InMemory::new(system.clock(), Some(network)),
    };
    // Connections would not know that their subscriptions had gone.
    let started = system
        .actor()
        .policy(Policy::Stop)
        .start(move |scope| Market { ledger: Box::new(broker::Broker::new(scope, store.clone())) });
    started.await.map(Exchange)
}
