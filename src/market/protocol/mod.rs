//! One connection's protocol. Its connection's own task drives it.

mod states;
mod subsystem;
#[cfg(test)]
pub(crate) mod tests;

#[cfg(test)]
pub(crate) use self::subsystem::MockProtocolIo;
pub(crate) use self::subsystem::{PageReceipt, ProtocolIo, ProtocolMessage, SocketProtocol};
pub(crate) use super::frames::{ClientCommand, Delivered, frame, parse};
