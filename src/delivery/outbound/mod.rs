//! The HTTP client for calls to subscribers. Deliveries use it on the leader, and reads on every node.
//!
//! `request` builds a request, `pool` sends it on a reused `connection`, and `connector` opens connections, perhaps
//! through a `proxy`. `tap` hears the status of a response that hyper cannot. `reads` passes callers' reads on.

mod connection;
mod connector;
mod pool;
mod proxy;
mod reads;
pub(super) mod request;
mod tap;

pub(crate) use self::connector::Connectors;
use self::pool::Spawner;
pub(super) use self::pool::{ConnectionPool, Exchange, SendError};
pub(crate) use self::proxy::DeliveryProxy;
pub(crate) use self::reads::{ReadError, ReadForwarder};
