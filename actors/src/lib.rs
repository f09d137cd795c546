//! Runs state machines from [`nightdesk_states`] as actors on tokio. A [`System`] starts the actors
//! in order, and stops them in reverse order. By default, a panic in any actor causes that same
//! orderly stop.
//!
//! ```
//! use nightdesk_actors::{Reply, System};
//! use nightdesk_states::prelude::*;
//! use std::time::Duration;
//!
//! struct Tickets;
//!
//! #[derive(Debug)]
//! struct Take(Reply<u32>);
//!
//! impl Subsystem for Tickets {
//!     const NAME: &'static str = "tickets";
//!     type Message = Take;
//!     fn initial(&mut self) -> Target<Self> {
//!         Serving { last: 0 }.into()
//!     }
//! }
//!
//! #[derive(Debug)]
//! struct Serving {
//!     last: u32,
//! }
//!
//! impl State<Tickets> for Serving {
//!     type Parent = Top;
//!     fn handle(&mut self, event: Event<Take>, _: &mut Context<Tickets>) -> Outcome<Tickets> {
//!         let Message(Take(reply)) = event else { return Parent(event) };
//!         self.last += 1;
//!         reply.send(self.last);
//!         Handled
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let system = System::new();
//! let tickets = system.actor().start(|_| Tickets).await?;
//! assert_eq!(tickets.ask(Take, Duration::from_secs(1)).await?, 1);
//! system.stop().await?;
//! # Ok(())
//! # }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | start, watch and stop actors | [`System`], [`Actor`], [`Policy`], [`Status`] |
//! | send messages to an actor | [`Address`], [`Reply`] |
//! | do an actor's I/O | [`Scope`], [`Workers`], [`Attended`] |
//! | test states that hold an address | [`Inbox`] |

mod actor;
mod address;
mod attended;
mod cell;
mod clock;
mod inbox;
mod mailbox;
mod origin;
mod panic_order;
mod policy;
mod queue;
mod reply;
mod resources;
mod runner;
mod scope;
mod system;
mod task;
mod watch;
mod workers;

pub use actor::{Actor, StartError, TryStartError};
pub use address::{Address, AskError, SendError};
pub use attended::Attended;
pub use cell::Status;
pub use inbox::Inbox;
pub use panic_order::note_unwinding;
pub use policy::Policy;
pub use reply::{Answer, Reply};
pub use scope::Scope;
pub use system::{Failure, System, SystemBuilder};
pub use workers::Workers;

// Runs the examples in the README as doctests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Guide;
