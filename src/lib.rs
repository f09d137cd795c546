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
//! | start and stop a node, or some of one | [`Config`], [`Node`] |
//! | make topics and subscriptions | [`Topics`], [`NewTopic`], [`NewSubscription`] |
//! | publish and read | [`Topics`], [`Receipt`], [`Page`], [`Event`] |
//! | make the nodes of another store answer alike | [`fleet`] |
//! | add subsystems of your own | [`Node::system`], [`actors`], [`states`] |

// Each imports only from those below it. docs/architecture.md has the map.
mod composition;

mod http;

mod alerts;
mod delivery;
mod market;

mod users;

mod topics;

mod clock;
pub mod fleet;

mod catchup;
mod nodes;

mod consensus;

mod network;
mod redis_server;
mod storage;

mod catalog;

mod signatures;

mod budget;

mod planted;

mod model;

#[cfg(any(test, feature = "testing"))]
#[doc(hidden)]
pub mod parsers;
#[cfg(feature = "testing")]
#[doc(hidden)]
pub use planted::{Place, plant_panic};
#[cfg(test)]
mod scenarios;

pub use composition::{Config, Error, ErrorKind, NewSubscription, NewTopic, Node, Topics};
pub use model::{Event, EventId, Offset, Page};
pub use nightdesk_actors as actors;
pub use nightdesk_states as states;
pub use storage::{Damage, SyncPolicy};
pub use topics::Receipt;
