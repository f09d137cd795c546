//! The protocol of one WebSocket connection, as a state machine: authentication, limits, and the
//! reasons for closing. It is not an actor: the connection's own task, in `http/socket/task.rs`,
//! drives it. `states.rs` has the states, and `subsystem.rs` their data, messages and I/O trait.

#[cfg(test)]
pub(crate) mod exploration;
mod states;
mod subsystem;
#[cfg(test)]
pub(crate) mod tests;

#[cfg(test)]
pub(crate) use self::subsystem::MockProtocolIo;
pub(crate) use self::subsystem::{FrameContext, ProtocolIo, ProtocolMessage, SocketProtocol};
pub(crate) use super::frames::{ClientCommand, MessageFrame, format_frame, parse};
