//! The HTTP subsystem: the port that senders, operators and WebSocket clients use. It parses
//! requests, passes them to the other subsystems, and turns the results into responses.
//!
//! `start.rs` starts the subsystem, and `states.rs` decides when it serves and when it stops.
//! `server.rs` accepts connections. `connection.rs` serves each one, and routes its requests to
//! `front/` (`/in/`, `/answers/` and topics' own hosts), `socket/` (`/ws`) or `api/` (all other paths, including `console/`).

mod api;
mod app_state;
mod config;
mod connection;
mod connection_info;
mod console;
mod credential;
mod event_view;
#[cfg(test)]
pub(crate) mod exploration;
mod front;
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
mod topic_metrics;

use self::app_state::AppState;
pub(crate) use self::app_state::NodeView;
pub(crate) use self::config::HttpConfig;
pub(crate) use self::socket_shared::SocketShared;
pub(crate) use self::start::{HttpHandles, start};
#[cfg(test)]
use self::subsystem::MockHttpIo;
use self::subsystem::{Drained, Http, HttpIo};
pub(crate) use self::tls::ServerTls;
