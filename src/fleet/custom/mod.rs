//! The fleet tip for a host's own store, with the host's own type of position.

mod api;
mod consumer;
#[cfg(test)]
pub(crate) mod exploration;
#[cfg(feature = "redis")]
mod redis;
mod register;
mod reporter;
mod states;
mod subsystem;
#[cfg(test)]
pub(crate) mod tests;

#[cfg(feature = "mocks")]
pub use self::api::MockFleetHandle;
pub use self::api::{Fleet, FleetHandle, start};
pub use self::consumer::FleetConsumer;
#[cfg(feature = "mocks")]
pub use self::consumer::MockFleetConsumer;
pub use self::register::Register;
