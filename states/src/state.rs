//! The two traits that define a state machine: [`Subsystem`] for the machine as a whole, and
//! [`State`] for each of its states. States form a tree whose root is [`Top`]. While a state is
//! active, all of its ancestors are active too.

use std::any::{TypeId, type_name};
use std::fmt::Debug;
use std::marker::PhantomData;
use std::path::Path;

use crate::{Child, Context, Event, Outcome, Regions, Target};

/// Defines one state machine, and holds what its states share: data that outlives any one state,
/// and the consumers, which are the traits that states call to have I/O done.
pub trait Subsystem: Sized + Send + 'static {
    /// Names the subsystem in logs, panics and status.
    const NAME: &'static str;

    /// How many events may be postponed at once. In an actor, `send` then waits. In a machine that
    /// has no mailbox, such as a [`Rig`](crate::Rig)'s, one more is a [`Panic`](crate::Panic).
    const MAX_POSTPONED: usize = 1024;

    /// How many raised events and eventless transitions may follow from one external event. One more
    /// is a [`Panic`](crate::Panic), so that a cycle of them cannot hang the machine.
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
    /// transition has to enter it to reach a state inside it. For a parent that has no `Default`,
    /// write [`NoDefault<Parent>`].
    type Parent: State<S> + Default;

    /// How much [`resume`](crate::resume) restores of the states inside this one.
    const HISTORY: History = History::None;

    /// Set this to false for a state in which the machine is still starting. The machine is not
    /// [ready](crate::Machine::is_ready) while such a state is active, so its dependents wait.
    const READY: bool = true;

    /// Set this to true for a state in which its parent's work is complete. When it is entered, the
    /// parent gets [`Event::Done`]. If the parent is [`Top`], the machine stops.
    const FINAL: bool = false;

    #[doc(hidden)]
    const DEPTH: usize = <Self::Parent as State<S>>::DEPTH + 1;

    /// The state that this type stands for in a `Parent`. Only [`NoDefault`] overrides it.
    #[doc(hidden)]
    fn stands_for() -> Option<(TypeId, &'static str)> {
        None
    }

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

    /// Sees an event before the states inside this one do, and before this state's own
    /// [`handle`](Self::handle). Return [`Outcome::Pass`] to let it go on. Any other outcome ends
    /// the event's delivery, as it does in `handle`.
    ///
    /// It does not see [`Event::Timeout`] or [`Event::Done`], each of which goes to one state only.
    fn intercept(&mut self, event: Event<S::Message>, cx: &mut Context<S>) -> Outcome<S> {
        cx.own.may_intercept = false;
        Outcome::Pass(event)
    }

    /// An eventless transition. While this state is active, the machine calls this after every
    /// transition and every event, and before any raised event. Return `None` to stay.
    ///
    /// Inner states are asked first. It may be called often, so it should only test its condition.
    fn always(&mut self, cx: &mut Context<S>) -> Option<Outcome<S>> {
        cx.own.may_have_always = false;
        None
    }

    /// Makes this a parallel state: all of the returned children are active together. It is called
    /// after each `enter`, in place of [`initial`](Self::initial).
    fn regions(&mut self) -> Regions<S, Self> {
        Regions::none()
    }
}

/// Names a parent that has no `Default`: `type Parent = NoDefault<Connected>;`.
///
/// A transition from outside that parent must then supply its value, by targeting the parent or with
/// [`Outcome::with_parent`]. Otherwise it is a [`Panic`](crate::Panic) that names the parent.
pub struct NoDefault<P>(PhantomData<fn() -> P>);

impl<P> Default for NoDefault<P> {
    fn default() -> Self {
        NoDefault(PhantomData)
    }
}

impl<P> Debug for NoDefault<P> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("NoDefault")
    }
}

impl<S: Subsystem, P: State<S>> State<S> for NoDefault<P> {
    type Parent = P::Parent;

    fn stands_for() -> Option<(TypeId, &'static str)> {
        Some((TypeId::of::<P>(), type_name::<P>()))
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
