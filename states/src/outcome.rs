//! The values that a state returns to its machine: the [`Outcome`] of handling an event, and the
//! targets of transitions. An initial transition is the one that a state takes into a descendant
//! when a transition ends in that state.

use std::any::TypeId;
use std::marker::PhantomData;

use crate::erased::{BoxedState, name_of};
use crate::{Event, History, State, Subsystem};

/// What the machine does after a state has been given an event.
#[must_use]
#[non_exhaustive]
pub enum Outcome<S: Subsystem> {
    /// The state handled the event, and no transition follows.
    Handled,
    /// The state did not handle the event, so its parent gets it next.
    Parent(Event<S::Message>),
    /// A transition. Made by [`goto`], [`back_to`] and [`resume`].
    Goto(Target<S>),
    /// The machine stores the event, and delivers it again once the innermost active state has
    /// changed, before newer events.
    Postpone(Event<S::Message>),
    /// Every state is exited and the machine stops.
    Stopped,
    /// The subsystem cannot continue, for the given reason. It is reported as a Rust panic would
    /// be.
    Panic(String),
}

/// Where a transition leads. Any state converts into one.
pub struct Target<S: Subsystem>(pub(crate) Route<S>);

pub(crate) enum Route<S: Subsystem> {
    /// A new value of the target state, and how much history to restore inside it.
    To(BoxedState<S>, History),
    /// The type and name of an active ancestor, which keeps its data.
    Ancestor(TypeId, &'static str),
}

impl<S: Subsystem, T: State<S>> From<T> for Target<S> {
    fn from(state: T) -> Self {
        const { assert!(T::DEPTH > 0, "`Top` cannot be the target of a transition") };
        Target(Route::To(Box::new(state), History::None))
    }
}

/// A transition to `state`.
///
/// The machine exits states up to, but not including, the deepest state that is or contains both
/// the handling state and the target. It then enters states down to the target, and follows initial
/// transitions. A state that targets itself is exited and entered again.
///
/// The target always ends up holding the data given here, even an ancestor that stays active.
/// To keep an ancestor's data, use [`back_to`].
pub fn goto<S: Subsystem, T: State<S>>(state: T) -> Outcome<S> {
    Outcome::Goto(state.into())
}

/// A transition to the ancestor `T`, which keeps its data and follows its initial transition.
/// Write it `back_to::<_, Ancestor>()`.
///
/// It is a [`Panic`](crate::Panic) if `T` is not an ancestor of the handling state.
pub fn back_to<S: Subsystem, T: State<S>>() -> Outcome<S> {
    Outcome::Goto(Target(Route::Ancestor(TypeId::of::<T>(), name_of::<T>())))
}

/// Like [`goto`], but also restores the states that were active inside `state` when it was last
/// exited. [`State::HISTORY`] says how many levels are restored. If there is no history yet, the
/// initial transition is followed.
pub fn resume<S: Subsystem, T: State<S>>(state: T) -> Outcome<S> {
    const { assert!(!matches!(T::HISTORY, History::None), "set `HISTORY` on a state to resume it") };
    Outcome::Goto(Target(Route::To(Box::new(state), T::HISTORY)))
}

/// The target of an initial transition of `P`. Made by [`child`].
pub struct Child<S: Subsystem, P> {
    pub(crate) state: BoxedState<S>,
    parent: PhantomData<fn() -> P>,
}

/// An initial transition to `state`, to be returned from [`State::initial`]. `state` may be up to
/// eight levels inside the state that returns it.
///
/// A target outside that state does not compile, and so neither does a cycle:
///
/// ```compile_fail,E0277
/// # use nightdesk_states::prelude::*;
/// # struct S;
/// # impl Subsystem for S {
/// #     const NAME: &'static str = "s";
/// #     type Message = ();
/// #     fn initial(&mut self) -> Target<S> { Outer.into() }
/// # }
/// #[derive(Debug, Default)] struct Outer;
/// #[derive(Debug)] struct Inner;
/// impl State<S> for Outer {
///     type Parent = Top;
///     fn initial(&mut self, _: &mut Context<S>) -> Option<Child<S, Self>> { child(Inner) }
/// }
/// impl State<S> for Inner {
///     type Parent = Outer;
///     fn initial(&mut self, _: &mut Context<S>) -> Option<Child<S, Self>> { child(Outer) }
/// }
/// ```
pub fn child<S, P, T, const LEVELS: usize>(state: T) -> Option<Child<S, P>>
where
    S: Subsystem,
    T: Inside<S, P, LEVELS>,
{
    Some(Child { state: Box::new(state), parent: PhantomData })
}

/// Implemented for a state that is `LEVELS` levels inside `P`, according to [`State::Parent`].
#[diagnostic::on_unimplemented(
    message = "the initial target `{Self}` is not inside `{P}`",
    note = "an initial transition leads to a child of its state, or deeper"
)]
pub trait Inside<S: Subsystem, P, const LEVELS: usize>: State<S> {}

/// The parent of `T`. `Up2` and `Up4` are its ancestors two and four levels up.
type Up<S, T> = <T as State<S>>::Parent;
type Up2<S, T> = Up<S, Up<S, T>>;
type Up4<S, T> = Up2<S, Up2<S, T>>;

// One impl for each level. A recursive impl would never terminate, since `Top` is its own parent.
impl<S: Subsystem, T: State<S>> Inside<S, Up<S, T>, 1> for T {}
impl<S: Subsystem, T: State<S>> Inside<S, Up2<S, T>, 2> for T {}
impl<S: Subsystem, T: State<S>> Inside<S, Up<S, Up2<S, T>>, 3> for T {}
impl<S: Subsystem, T: State<S>> Inside<S, Up4<S, T>, 4> for T {}
impl<S: Subsystem, T: State<S>> Inside<S, Up<S, Up4<S, T>>, 5> for T {}
impl<S: Subsystem, T: State<S>> Inside<S, Up2<S, Up4<S, T>>, 6> for T {}
impl<S: Subsystem, T: State<S>> Inside<S, Up<S, Up2<S, Up4<S, T>>>, 7> for T {}
impl<S: Subsystem, T: State<S>> Inside<S, Up4<S, Up4<S, T>>, 8> for T {}
