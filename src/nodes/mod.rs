//! Nodes: founds or joins a cluster, changes its members, and elects its leader.
//!
//! [`start`] also starts what a member needs: Raft, catch-up from peers, and the comparison of
//! clocks. A host (the program that embeds the node) can ask who leads, and run work of its own on
//! the leader alone.
//!
//! In the source, `states` makes the decisions and `driver` does their I/O. `membership` serves
//! operators and other nodes, with the messages in `request`. `token` encodes join tokens, and
//! `succession` moves a node to a cluster that was recovered without it.

mod api;
mod config;
mod driver;
#[cfg(test)]
pub(crate) mod exploration;
mod membership;
mod request;
mod rotation;
mod start;
mod states;
mod subsystem;
mod succession;
#[cfg(test)]
pub(crate) mod tests;
mod token;

pub use self::api::{ClusterMember, Nodes, NodesConsumer, NodesHandle};
#[cfg(feature = "mocks")]
#[doc(hidden)]
pub use self::api::{MockNodesConsumer, MockNodesHandle};
pub use self::config::NodesConfig;
pub(crate) use self::membership::Membership;
pub(crate) use self::request::MembershipError;
pub use self::start::start;
pub(crate) use self::subsystem::JoinMethod;
#[cfg(test)]
use self::subsystem::MockMembershipIo;
use self::subsystem::{MembershipIo, NodesMessage, NodesSubsystem, PeerView};
pub(crate) use self::token::JoinToken;
pub use crate::consensus::Role;
