//! The port that senders and operators use. It turns requests into messages, and nothing more.

mod api;
mod app_state;
mod config;
mod connection;
mod connection_info;
mod console;
mod credential;
mod event_view;
mod ingest;
mod metered;
mod meters;
mod metrics;
mod problem;
mod server;
mod socket;
mod socket_shared;
mod start;
mod states;
mod subsystem;
#[cfg(test)]
pub(crate) mod tests;
mod tls;

use self::app_state::AppState;
pub(crate) use self::app_state::NodeView;
pub(crate) use self::config::HttpConfig;
pub(crate) use self::socket_shared::SocketShared;
pub(crate) use self::start::{HttpHandles, start};
#[cfg(test)]
use self::subsystem::MockHttpIo;
use self::subsystem::{Drained, Http, HttpIo};
pub(crate) use self::tls::ServerTls;
