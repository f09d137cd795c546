//! A replicated inbox for HTTP requests. A node takes a service's POSTs, PUTs and DELETEs into a
//! log, and delivers them unchanged when the service is up.
//!
//! The `nightdesk` command runs one. This library runs one inside a program of yours:
//!
//! ```
//! use nightdesk::{Config, NewTopic, Node, Offset};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), nightdesk::Error> {
//! let node = Node::start(Config::in_memory()).await?;
//! let topics = node.topics();
//! topics.create(NewTopic::named("orders")).await?;
//! topics.publish("orders", "two coffees").await?;
//! let page = topics.read("orders", Offset(0), 100).await?;
//! assert_eq!(page.events[0].body(), "two coffees");
//! node.stop().await
//! # }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | start and stop a whole node | [`Config`], [`Node`] |
//! | make topics and subscriptions | [`Topics`], [`NewTopic`], [`NewSubscription`] |
//! | publish and read | [`Topics`], [`Receipt`], [`Page`], [`Event`] |
//! | publish later, or again and again | [`Delay`], [`NewSchedule`] |
//! | consume with acknowledgements | [`NewSubscription::pull`], `Node::worker` |
//! | run a durable state machine for each key | [`NewSubscription::machine`], `Node::run_machine` |
//! | use only some of a node's subsystems | [`storage`], [`network`], [`nodes`], [`topics`] |
//! | make the copies of your own store answer alike | [`fleet`] |
//! | add subsystems of your own | [`Node::system`], [`actors`], [`states`] |
//!
//! | Feature | Adds |
//! |---|---|
//! | `server` (default) | the HTTP API, the console, the socket, delivery, encryption, and the `nightdesk` command |
//! | `redis` (part of `server`) | Redis as the register of the fleet tip |
//! | `mocks` | the module `mocks`, with a mock of each subsystem's handle and consumer |

#![cfg_attr(
    not(feature = "server"),
    allow(dead_code, unused_imports, reason = "much of the lower layers is there for the server")
)]

// The modules are in layers, and each imports only from those below it. docs/architecture.md has the map.
#[cfg(feature = "mocks")]
pub mod mocks;

mod composition;

#[cfg(feature = "server")]
mod http;

#[cfg(feature = "server")]
mod alerts;
#[cfg(feature = "server")]
mod delivery;
#[cfg(feature = "server")]
mod market;

#[cfg(feature = "server")]
mod users;

pub mod topics;

pub mod fleet;

pub mod nodes;

mod compaction;

mod catchup;
mod clock;

mod consensus;

pub mod network;

#[cfg_attr(not(feature = "redis"), path = "no_redis_server.rs")]
mod redis_server;
pub mod storage;

mod catalog;

mod signatures;

mod budget;
mod error;
mod planted;
mod steady_clock;

mod model;

#[cfg(feature = "testing")]
#[doc(hidden)]
pub mod parsers;
#[cfg(feature = "testing")]
#[doc(hidden)]
pub use planted::{Place, plant_panic};
#[cfg(test)]
mod exploration;
#[cfg(test)]
mod scenarios;

pub use bytes::Bytes;
pub use composition::{Config, Node};
#[cfg(feature = "server")]
pub use delivery::machines::{DurableMachine, Outbox, Publish};
#[cfg(feature = "server")]
pub use delivery::workers::{LeaseId, LeasedEvent, Worker};
pub use error::{Error, ErrorKind};
pub use model::{Event, EventId, NodeId, Offset, Page};
pub use nightdesk_actors as actors;
pub use nightdesk_states as states;
pub use storage::{Damage, SyncPolicy};
pub use topics::{Delay, NewSchedule, NewSubscription, NewTopic, Receipt, Topics};

// The Rust in the manual is compiled and run as doctests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../docs/guides/embed.md")]
    struct Embed;
    #[doc = include_str!("../docs/guides/subsystem.md")]
    struct Subsystem;
    #[doc = include_str!("../docs/composing.md")]
    struct Composing;
    #[doc = include_str!("../docs/guides/workers.md")]
    struct Workers;
}
