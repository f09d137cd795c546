//! Type erasure for states. [`State`] is not dyn-compatible, so this file wraps it in a trait that
//! is. A machine can then hold its active states, which have different types, in one stack.

use std::any::{Any, TypeId, type_name};

use crate::{Context, Event, History, Outcome, State, Subsystem};

pub(crate) type BoxedState<S> = Box<dyn ErasedState<S>>;

/// The dyn-compatible form of [`State`], implemented for every state. Each `on_*` method calls the
/// corresponding method of `State`.
pub(crate) trait ErasedState<S: Subsystem>: Any + Send {
    fn id(&self) -> TypeId;
    fn name(&self) -> &'static str;
    /// The state's nesting depth, which is 1 for an outermost state.
    fn depth(&self) -> usize;
    /// The type of this state's ancestor at `depth`, or of the state itself if it is no deeper.
    fn id_at(&self, depth: usize) -> TypeId;
    /// Creates the parent state with `Default`.
    fn new_parent(&self) -> BoxedState<S>;
    fn history(&self) -> History;
    fn is_ready(&self) -> bool;
    fn on_enter(&mut self, cx: &mut Context<S>);
    fn on_exit(&mut self, cx: &mut Context<S>);
    fn on_initial(&mut self, cx: &mut Context<S>) -> Option<BoxedState<S>>;
    fn on_event(&mut self, event: Event<S::Message>, cx: &mut Context<S>) -> Outcome<S>;
}

impl<S: Subsystem, T: State<S>> ErasedState<S> for T {
    fn id(&self) -> TypeId {
        TypeId::of::<T>()
    }
    fn name(&self) -> &'static str {
        name_of::<T>()
    }
    fn depth(&self) -> usize {
        T::DEPTH
    }
    fn id_at(&self, depth: usize) -> TypeId {
        id_at::<S, T>(depth)
    }
    fn new_parent(&self) -> BoxedState<S> {
        Box::new(T::Parent::default())
    }
    fn history(&self) -> History {
        T::HISTORY
    }
    fn is_ready(&self) -> bool {
        T::READY
    }
    fn on_enter(&mut self, cx: &mut Context<S>) {
        self.enter(cx);
    }
    fn on_exit(&mut self, cx: &mut Context<S>) {
        self.exit(cx);
    }
    fn on_initial(&mut self, cx: &mut Context<S>) -> Option<BoxedState<S>> {
        self.initial(cx).map(|child| child.state)
    }
    fn on_event(&mut self, event: Event<S::Message>, cx: &mut Context<S>) -> Outcome<S> {
        self.handle(event, cx)
    }
}

fn id_at<S: Subsystem, T: State<S>>(depth: usize) -> TypeId {
    if depth >= T::DEPTH { TypeId::of::<T>() } else { id_at::<S, T::Parent>(depth) }
}

/// A type's name without its module or its parameters.
pub(crate) fn name_of<T>() -> &'static str {
    let full = type_name::<T>();
    let plain = full.split_once('<').map_or(full, |(plain, _)| plain);
    plain.rsplit_once(':').map_or(plain, |(_, name)| name)
}
