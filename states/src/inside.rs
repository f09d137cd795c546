//! How a state names the states inside it: the target of its initial transition, or its regions. An
//! initial transition is the one that a state takes into a descendant when a transition ends in that
//! state. The compiler checks that each named state really is inside.

use std::marker::PhantomData;

use crate::erased::BoxedState;
use crate::{History, NoDefault, State, Subsystem};

pub(crate) struct InitialTarget<S: Subsystem> {
    pub(crate) state: BoxedState<S>,
    /// `state` is only the default, for when there is no history.
    pub(crate) prefers_history: bool,
}

/// Copies a message for another region, if it can.
pub(crate) type CopyMessage<M> = fn(&M) -> Option<M>;

pub(crate) struct RegionSet<S: Subsystem> {
    pub(crate) states: Vec<BoxedState<S>>,
    pub(crate) copy: CopyMessage<S::Message>,
}

/// The target of an initial transition of `P`. Made by [`child`] and [`history_or`].
pub struct Child<S: Subsystem, P> {
    pub(crate) target: InitialTarget<S>,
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
    Some(Child {
        target: InitialTarget { state: Box::new(state), prefers_history: false },
        parent: PhantomData,
    })
}

/// An initial transition to the states that were active inside this one when it was last exited,
/// or to `default` if there are none yet. [`State::HISTORY`] says how many levels are restored.
pub fn history_or<S, P, T, const LEVELS: usize>(default: T) -> Option<Child<S, P>>
where
    S: Subsystem,
    P: State<S>,
    T: Inside<S, P, LEVELS>,
{
    const { assert!(!matches!(P::HISTORY, History::None), "set `HISTORY` to use `history_or`") };
    Some(Child {
        target: InitialTarget { state: Box::new(default), prefers_history: true },
        parent: PhantomData,
    })
}

/// The regions of the parallel state `P`, to be returned from [`State::regions`]. A region is a direct
/// child of `P`. Regions are entered, and get each event, in the order in which they are added.
#[must_use]
pub struct Regions<S: Subsystem, P> {
    pub(crate) set: Option<RegionSet<S>>,
    parent: PhantomData<fn() -> P>,
}

impl<S: Subsystem, P> Regions<S, P> {
    /// An empty set of regions, each of which will get a clone of every message.
    #[expect(clippy::new_without_default, reason = "a default would look like `none`")]
    pub fn new() -> Self
    where
        S::Message: Clone,
    {
        Regions::copying(|message: &S::Message| Some(message.clone()))
    }

    /// As [`new`](Self::new), for messages that are not all `Clone`. A message for which `copy`
    /// returns `None` goes to one region after another, until one handles it.
    pub fn copying(copy: fn(&S::Message) -> Option<S::Message>) -> Self {
        Regions { set: Some(RegionSet { states: Vec::new(), copy }), parent: PhantomData }
    }

    pub(crate) fn none() -> Self {
        Regions { set: None, parent: PhantomData }
    }

    /// Adds a region.
    pub fn with<T: Inside<S, P, LEVELS>, const LEVELS: usize>(mut self, region: T) -> Self {
        const { assert!(LEVELS % VIA_NO_DEFAULT == 1, "a region must be a direct child") };
        if let Some(set) = &mut self.set {
            set.states.push(Box::new(region));
        }
        self
    }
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

/// Added to `LEVELS` where the state is named through [`NoDefault`], so that the impls do not overlap.
const VIA_NO_DEFAULT: usize = 100;

/// Implements [`Inside`] for the case that `$below`, which is `T` or an ancestor of it, names `P`
/// through [`NoDefault`].
macro_rules! inside_no_default {
    ($($levels:literal: $below:ty;)+) => {$(
        #[doc(hidden)]
        impl<S: Subsystem, T: State<S>, P> Inside<S, P, { VIA_NO_DEFAULT + $levels }> for T where
            Up<S, $below>: NamesParent<P>
        {
        }
    )+};
}

#[doc(hidden)]
pub trait NamesParent<P> {}

impl<P> NamesParent<P> for NoDefault<P> {}

inside_no_default! {
    1: T;
    2: Up<S, T>;
    3: Up2<S, T>;
    4: Up<S, Up2<S, T>>;
    5: Up4<S, T>;
    6: Up<S, Up4<S, T>>;
    7: Up2<S, Up4<S, T>>;
    8: Up<S, Up2<S, Up4<S, T>>>;
}
