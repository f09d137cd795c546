//! The two traits that define a state machine: [`Subsystem`] for the machine as a whole, and
//! [`State`] for each of its states. States form a tree whose root is [`Top`]. While a state is
//! active, all of its ancestors are active too.

use std::fmt::Debug;
use std::path::Path;

use crate::{Child, Context, Event, Outcome, Target};

/// Defines one state machine, and holds what its states share: data that outlives any one state,
/// and the consumers, which are the traits that states call to have I/O done.
pub trait Subsystem: Sized + Send + 'static {
    /// Names the subsystem in logs, panics and status.
    const NAME: &'static str;

    /// How many events may be postponed at once. One more is a [`Panic`](crate::Panic).
    const MAX_POSTPONED: usize = 1024;

    /// How many events may be raised while one external event is handled. One more is a
    /// [`Panic`](crate::Panic), so that a cycle of raised events cannot hang the machine.
    const MAX_RAISED: usize = 65_536;

    /// The type of the machine's messages. Logs show only the first word of a message's `Debug`
    /// form.
    type Message: Debug + Send + 'static;

    /// The state to start in.
    fn initial(&mut self) -> Target<Self>;

    /// Handles an [`Event::FileChanged`] that no active state handled. By default the event counts
    /// as unhandled.
    fn file_changed(&mut self, path: &Path) -> Outcome<Self> {
        Outcome::Parent(Event::FileChanged(path.to_owned()))
    }
}

/// One state of subsystem `S`. Its fields are the data that is valid only while it is active.
///
/// A state cannot be its own ancestor:
///
/// ```compile_fail,E0391
/// # use nightdesk_states::prelude::*;
/// # struct S;
/// # impl Subsystem for S {
/// #     const NAME: &'static str = "s";
/// #     type Message = ();
/// #     fn initial(&mut self) -> Target<S> { Hen.into() }
/// # }
/// #[derive(Debug, Default)] struct Hen;
/// #[derive(Debug, Default)] struct Egg;
/// impl State<S> for Hen { type Parent = Egg; }
/// impl State<S> for Egg { type Parent = Hen; }
/// # nightdesk_states::Rig::new(S);
/// ```
pub trait State<S: Subsystem>: Debug + Send + Sized + 'static {
    /// The state that contains this one, or [`Top`]. The machine creates it with `Default` when a
    /// transition has to enter it to reach a state inside it.
    type Parent: State<S> + Default;

    /// How much [`resume`](crate::resume) restores of the states inside this one.
    const HISTORY: History = History::None;

    /// Set this to false for a state in which the machine is still starting. The machine is not
    /// [ready](crate::Machine::is_ready) while such a state is active, so its dependents wait.
    const READY: bool = true;

    #[doc(hidden)]
    const DEPTH: usize = <Self::Parent as State<S>>::DEPTH + 1;

    /// Runs when the state becomes active, after its parent's `enter`.
    fn enter(&mut self, _: &mut Context<S>) {}

    /// Runs when the state is exited, before its parent's `exit`.
    fn exit(&mut self, _: &mut Context<S>) {}

    /// The descendant to enter when a transition ends in this state, made with
    /// [`child`](crate::child). With `None`, this state becomes the innermost active state.
    fn initial(&mut self, _: &mut Context<S>) -> Option<Child<S, Self>> {
        None
    }

    /// Handles an event. By default every event is passed to the parent.
    fn handle(&mut self, event: Event<S::Message>, _: &mut Context<S>) -> Outcome<S> {
        Outcome::Parent(event)
    }
}

/// The parent of the outermost states, and the behaviour that every machine shares.
///
/// If no state handles [`Event::Stop`], every state is exited and the machine stops.
/// [`Event::FileChanged`] goes to [`Subsystem::file_changed`]. Any other event is unhandled.
#[derive(Debug, Default)]
pub struct Top;

impl<S: Subsystem> State<S> for Top {
    type Parent = Top;
    const DEPTH: usize = 0;
}

/// Which of the states that were active inside a state are saved when that state is exited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum History {
    /// No state is saved.
    None,
    /// The direct child, with its data. Initial transitions continue from that child.
    Shallow,
    /// Every state down to the innermost, each with its data.
    Deep,
}
