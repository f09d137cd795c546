//! The part of a node that the `server` feature adds: users, delivery, alerts, the market and the
//! HTTP port. `start` starts those subsystems for `Node`. The other files hold and validate their
//! settings.

mod budgets;
mod http_settings;
mod socket_settings;
mod start;

pub(super) use self::start::{PendingServer, ServerSettings, start_market, worker_gateway};
