//! Computes the steps of durable machines. A *step* gives a handler an instance and one input. The subscription's actor
//! commits its result with the input's acknowledgement.
//!
//! A handler is an HTTP service, whose requests and answers are in `protocol`, or a `durable` Rust machine, which
//! `handlers` finds by name. Either gives the `step` its result, with the events in an `outbox`.

mod durable;
mod handlers;
mod outbox;
pub(super) mod protocol;
mod step;

pub use self::durable::DurableMachine;
pub(crate) use self::handlers::Handlers;
#[cfg(feature = "mocks")]
pub use self::outbox::MockOutbox;
pub use self::outbox::{Outbox, Publish};
pub(super) use self::step::{PendingStep, Step, StepFailure, StepResult};
