//! Hierarchical state machines with no runtime, no I/O and no clock of their own.
//!
//! A [`Subsystem`] defines a machine, and holds the data that its states share. Each [`State`] is a
//! type that names its parent, and passes the events that it does not handle to that parent.
//! This machine turns a porch light on at any motion, and off 30 seconds after the last:
//!
//! ```
//! use nightdesk_states::prelude::*;
//! use std::time::Duration;
//!
//! struct Porch;
//!
//! #[derive(Debug)]
//! struct Motion;
//!
//! impl Subsystem for Porch {
//!     const NAME: &'static str = "porch";
//!     type Message = Motion;
//!     fn initial(&mut self) -> Target<Self> {
//!         Dark.into()
//!     }
//! }
//!
//! #[derive(Debug)]
//! struct Dark;
//!
//! impl State<Porch> for Dark {
//!     type Parent = Top;
//!     fn handle(&mut self, event: Event<Motion>, _: &mut Context<Porch>) -> Outcome<Porch> {
//!         match event {
//!             Message(Motion) => goto(Lit),
//!             other => Parent(other),
//!         }
//!     }
//! }
//!
//! #[derive(Debug)]
//! struct Lit;
//!
//! impl State<Porch> for Lit {
//!     type Parent = Top;
//!     fn enter(&mut self, cx: &mut Context<Porch>) {
//!         cx.timeout(Duration::from_secs(30));
//!     }
//!     fn handle(&mut self, event: Event<Motion>, _: &mut Context<Porch>) -> Outcome<Porch> {
//!         match event {
//!             Message(Motion) => goto(Lit),
//!             Timeout => goto(Dark),
//!             other => Parent(other),
//!         }
//!     }
//! }
//!
//! let mut rig = nightdesk_states::Rig::new(Porch);
//! rig.send(Motion).assert_in::<Lit>();
//! rig.advance(Duration::from_secs(30)).assert_in::<Dark>();
//! ```
//!
//! | To | Use |
//! |---|---|
//! | write a machine | [`Subsystem`], [`State`], [`Context`], [`Outcome`] |
//! | test it | [`Rig`], [`Trace`], [`Chart`] |
//! | run it | the `nightdesk-actors` crate, or [`Machine`] in a loop of your own |

mod chart;
mod clock;
mod context;
mod erased;
mod event;
mod machine;
mod outcome;
mod panic;
mod rig;
mod state;
mod trace;

pub use chart::Chart;
pub use clock::Clock;
pub use context::{Ancestors, Context};
pub use event::Event;
pub use machine::Machine;
pub use outcome::{Child, Inside, Outcome, Target, back_to, child, goto, resume};
pub use panic::Panic;
pub use rig::Rig;
pub use state::{History, State, Subsystem, Top};
pub use trace::Trace;

/// The imports for a file that defines states, including the variants of [`Event`] and [`Outcome`].
pub mod prelude {
    pub use crate::Event::{self, FileChanged, Message, Stop, Timeout, Timer};
    pub use crate::Outcome::{self, Handled, Panic, Parent, Postpone, Stopped};
    pub use crate::{
        Child, Context, History, State, Subsystem, Target, Top, back_to, child, goto, resume,
    };
}
