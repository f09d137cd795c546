//! Type erasure for states. [`State`] is not dyn-compatible, so this file wraps it in a trait that
//! is. A machine can then hold its active states, which have different types, in one stack.

use std::any::{Any, TypeId, type_name};
use std::fmt::{self, Debug, Display};

use crate::inside::{InitialTarget, RegionSet};
use crate::{Context, Event, History, Outcome, State, Subsystem};

pub(crate) type BoxedState<S> = Box<dyn ErasedState<S>>;

/// The dyn-compatible form of [`State`], implemented for every state. Each `on_*` method calls the
/// corresponding method of `State`.
pub(crate) trait ErasedState<S: Subsystem>: Any + Send + Debug {
    fn id(&self) -> TypeId;
    fn name(&self) -> StateName;

    /// The state's nesting depth, which is 1 for an outermost state.
    fn depth(&self) -> usize;
    /// The type of this state's ancestor at `depth`, or of the state itself if it is no deeper.
    fn id_at(&self, depth: usize) -> TypeId;
    /// Creates the parent state with `Default`. The error is the name of a parent that has none.
    fn new_parent(&self) -> Result<BoxedState<S>, StateName>;
    fn history(&self) -> History;
    fn is_ready(&self) -> bool;
    fn is_final(&self) -> bool;
    fn on_enter(&mut self, cx: &mut Context<S>);
    fn on_exit(&mut self, cx: &mut Context<S>);
    fn on_initial(&mut self, cx: &mut Context<S>) -> Option<InitialTarget<S>>;
    fn on_regions(&mut self) -> Option<RegionSet<S>>;
    fn on_intercept(&mut self, event: Event<S::Message>, cx: &mut Context<S>) -> Outcome<S>;
    fn on_always(&mut self, cx: &mut Context<S>) -> Option<Outcome<S>>;
    fn on_event(&mut self, event: Event<S::Message>, cx: &mut Context<S>) -> Outcome<S>;
}

impl<S: Subsystem, T: State<S>> ErasedState<S> for T {
    fn id(&self) -> TypeId {
        TypeId::of::<T>()
    }
    fn name(&self) -> StateName {
        StateName::of::<T>()
    }
    fn depth(&self) -> usize {
        T::DEPTH
    }
    fn id_at(&self, depth: usize) -> TypeId {
        id_at::<S, T>(depth)
    }
    fn new_parent(&self) -> Result<BoxedState<S>, StateName> {
        match T::Parent::stands_for() {
            Some((_, name)) => Err(StateName(name)),
            None => Ok(Box::new(T::Parent::default())),
        }
    }
    fn history(&self) -> History {
        T::HISTORY
    }
    fn is_ready(&self) -> bool {
        T::READY
    }
    fn is_final(&self) -> bool {
        T::FINAL
    }
    fn on_enter(&mut self, cx: &mut Context<S>) {
        self.enter(cx);
    }
    fn on_exit(&mut self, cx: &mut Context<S>) {
        self.exit(cx);
    }
    fn on_initial(&mut self, cx: &mut Context<S>) -> Option<InitialTarget<S>> {
        self.initial(cx).map(|child| child.target)
    }
    fn on_regions(&mut self) -> Option<RegionSet<S>> {
        self.regions().set.filter(|set| !set.states.is_empty())
    }
    fn on_intercept(&mut self, event: Event<S::Message>, cx: &mut Context<S>) -> Outcome<S> {
        self.intercept(event, cx)
    }
    fn on_always(&mut self, cx: &mut Context<S>) -> Option<Outcome<S>> {
        self.always(cx)
    }
    fn on_event(&mut self, event: Event<S::Message>, cx: &mut Context<S>) -> Outcome<S> {
        self.handle(event, cx)
    }
}

fn id_at<S: Subsystem, T: State<S>>(depth: usize) -> TypeId {
    if depth < T::DEPTH {
        return id_at::<S, T::Parent>(depth);
    }
    T::stands_for().map_or(TypeId::of::<T>(), |(id, _)| id)
}

/// The full name of a state's type, which tells `a::Idle` from `b::Idle`. It is displayed short.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StateName(pub(crate) &'static str);

impl StateName {
    pub(crate) const TOP: StateName = StateName("Top");

    pub(crate) fn of<T>() -> Self {
        StateName(type_name::<T>())
    }

    /// The name without its module or its parameters.
    pub(crate) fn short(self) -> &'static str {
        let plain = self.0.split_once('<').map_or(self.0, |(plain, _)| plain);
        plain.rsplit_once(':').map_or(plain, |(_, name)| name)
    }
}

impl Display for StateName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.short())
    }
}
