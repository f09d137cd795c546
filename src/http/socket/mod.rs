//! `/ws`, the WebSocket endpoint. This module does the I/O, and the states in `market/protocol/`
//! decide how each frame is answered.
//!
//! `task.rs` answers the handshake and runs the connection. `outbox.rs` queues its outgoing frames.
//! `services.rs` carries out what the states ask for, and `following.rs` streams a topic's events.

mod following;
mod job;
mod outbox;
mod services;
mod task;

pub(super) use self::task::{PATH, handshake, serve};
