use std::fmt::Debug;
use std::path::Path;

use crate::{Child, Context, Event, Outcome, Target};

/// What the states of one machine share: its consumers, and data that outlives any state.
pub trait Subsystem: Sized + Send + 'static {
    /// Names the subsystem in logs, panics and status.
    const NAME: &'static str;

    /// How many events may be postponed at once. One more is a [`Panic`](crate::Panic).
    const MAX_POSTPONED: usize = 1024;

    /// How many events may be raised while one outside event is handled. One more is a
    /// [`Panic`](crate::Panic), so that a cycle of raised events cannot hang the machine.
    const MAX_RAISED: usize = 65_536;

    /// What the machine is sent. Logs show only the first word of its `Debug` form.
    type Message: Debug + Send + 'static;

    /// The state to start in.
    fn initial(&mut self) -> Target<Self>;

    /// What a changed file means when no active state handles [`Event::FileChanged`].
    /// By default it means nothing, and counts as unhandled.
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
    /// The state that contains this one, or [`Top`]. It is made with `Default` when a transition
    /// passes through it on the way in.
    type Parent: State<S> + Default;

    /// What [`resume`](crate::resume) brings back of the states inside this one.
    const HISTORY: History = History::None;

    /// False for a state in which the machine is still starting, so that what depends on it waits.
    const READY: bool = true;

    #[doc(hidden)]
    const DEPTH: usize = <Self::Parent as State<S>>::DEPTH + 1;

    /// Runs when the state becomes active, after its parent's `enter`.
    fn enter(&mut self, _: &mut Context<S>) {}

    /// Runs when the state is left, before its parent's `exit`.
    fn exit(&mut self, _: &mut Context<S>) {}

    /// Where to go on to when a transition ends in this state. See [`child`](crate::child).
    fn initial(&mut self, _: &mut Context<S>) -> Option<Child<S, Self>> {
        None
    }

    /// Decides what an event means here. By default everything goes to the parent.
    fn handle(&mut self, event: Event<S::Message>, _: &mut Context<S>) -> Outcome<S> {
        Outcome::Parent(event)
    }
}

/// The parent of the outermost states, and the behaviour that every machine shares.
///
/// When [`Event::Stop`] gets this far, every state is exited and the machine stops.
/// [`Event::FileChanged`] goes to [`Subsystem::file_changed`]. Anything else is unhandled.
#[derive(Debug, Default)]
pub struct Top;

impl<S: Subsystem> State<S> for Top {
    type Parent = Top;
    const DEPTH: usize = 0;
}

/// How much a state remembers of what was active inside it when it was last left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum History {
    /// Nothing.
    None,
    /// Its direct child, with that child's data. Initial transitions go on from there.
    Shallow,
    /// Every state down to the leaf, each with its data.
    Deep,
}
