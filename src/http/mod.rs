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
#[cfg(test)]
pub(crate) mod tests;
mod tls;

use self::app_state::AppState;
pub(crate) use self::app_state::NodeView;
pub(crate) use self::config::HttpConfig;
pub(crate) use self::socket_shared::SocketShared;
pub(crate) use self::start::{HttpHandles, start};
pub(crate) use self::tls::ServerTls;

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
