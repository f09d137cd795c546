//! The way from a pull subscription's worker to that subscription's actor on the leader.
//!
//! `api` is the handle for a host program, and `gateway` is what it and the HTTP API call. `router` takes the
//! `messages` to the leader. Only offsets come back, and each node reads the events from its own storage.

mod api;
mod gateway;
mod messages;
mod router;

pub use self::api::Worker;
pub use self::gateway::LeasedEvent;
pub(crate) use self::gateway::WorkerGateway;
pub use self::messages::LeaseId;
pub(crate) use self::messages::{Demand, Settlement};
pub(super) use self::messages::{WorkerAnswer, WorkerCall, WorkerMessage};
pub(crate) use self::router::WorkerRouter;
