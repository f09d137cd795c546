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
//! | write a machine | [`Subsystem`], [`State`], [`Context`], [`Outcome`], and optionally [`machine!`] |
//! | test it | [`Rig`], [`Explorer`], [`Trace`], [`Chart`] |
//! | save and restore it | `Machine::snapshot` and `Registry`, with the `serde` feature |
//! | run it | the `nightdesk-actors` crate, or [`Machine`] in a loop of your own |

mod cancel;
mod chart;
mod clock;
mod context;
mod erased;
mod event;
mod explorer;
mod inside;
mod macros;
mod outcome;
mod panic;
#[cfg(feature = "serde")]
mod registry;
mod rig;
mod runtime;
mod state;
mod timers;
mod trace;

pub use cancel::CancelToken;
pub use chart::Chart;
pub use clock::Clock;
pub use context::{Ancestors, Context};
pub use event::Event;
pub use explorer::{Exploration, Explorer, Finding, Problem, Replies};
pub use inside::{Child, Inside, Regions, child, history_or};
pub use outcome::{Outcome, Target, back_to, goto, reenter, resume};
pub use panic::Panic;
#[cfg(feature = "serde")]
pub use registry::{Registry, Snapshot, SnapshotError};
pub use rig::Rig;
pub use runtime::Machine;
pub use state::{History, NoDefault, State, Subsystem, Top};
pub use trace::Trace;

/// The imports for a file that defines states, including the variants of [`Event`] and [`Outcome`].
///
/// This list never grows, because a new name could clash with one of a program's own glob imports.
/// [`statechart`] has more.
pub mod prelude {
    pub use crate::Event::{self, FileChanged, Message, Stop, Timeout, Timer};
    pub use crate::Outcome::{self, Handled, Panic, Parent, Postpone, Stopped};
    pub use crate::{
        Child, Context, History, State, Subsystem, Target, Top, back_to, child, goto, resume,
    };
}

/// Everything in the [`prelude`], and the names for regions, final states, interception, work that
/// belongs to a state, and the [`machine!`] macro.
pub mod statechart {
    pub use crate::Event::{Done, WorkFailed};
    pub use crate::Outcome::{ExitAndPanic, Pass};
    pub use crate::prelude::*;
    pub use crate::{CancelToken, NoDefault, Regions, history_or, machine, reenter};
}
