//! The builder that says how to make a machine, which inputs to try, and what must always hold.

use std::fmt::Debug;
use std::time::Duration;

use super::Replies;
use crate::{Event, Machine, Subsystem};

type Build<S> = Box<dyn Fn(&Replies<<S as Subsystem>::Message>) -> S>;
type Inputs<S> = Box<dyn Fn(&Machine<S>) -> Vec<Event<<S as Subsystem>::Message>>>;
type Check<S> = Box<dyn Fn(&Machine<S>) -> bool>;
type Describe<S> = Box<dyn Fn(&Machine<S>) -> String>;

/// Visits every configuration that a machine can reach, nearest first, up to a bound.
///
/// In each configuration it tries each of your inputs, each [promised answer](Replies), the next
/// timeout or timer, and one [`Event::Stop`]. It needs no `Clone`: it builds a new subsystem and
/// replays the inputs, so the machine must be deterministic.
///
/// A *configuration* is the `Debug` form of the active states, the history, the postponed events and
/// the promised answers, with the time that each timer has left. Two runs that reach the same
/// configuration count as one. If other data affects what states do, add it with
/// [`distinguish`](Self::distinguish).
#[must_use]
pub struct Explorer<S: Subsystem> {
    pub(super) build: Build<S>,
    pub(super) inputs: Vec<Inputs<S>>,
    pub(super) waits: Vec<Duration>,
    pub(super) invariants: Vec<(&'static str, Check<S>)>,
    pub(super) extra_data: Vec<Describe<S>>,
    pub(super) max_depth: usize,
    pub(super) max_configurations: usize,
}

impl<S: Subsystem> Explorer<S> {
    /// `build` makes a new subsystem. Its mocks can promise answers through the [`Replies`].
    pub fn new(build: impl Fn(&Replies<S::Message>) -> S + 'static) -> Self {
        Explorer {
            build: Box::new(build),
            inputs: Vec::new(),
            waits: Vec::new(),
            invariants: Vec::new(),
            extra_data: Vec::new(),
            max_depth: 20,
            max_configurations: 10_000,
        }
    }

    /// Adds messages that may arrive at any time. `messages` gets the machine, so it can leave out
    /// those that cannot arrive in the present state.
    pub fn messages<I: IntoIterator<Item = S::Message>>(
        self,
        messages: impl Fn(&Machine<S>) -> I + 'static,
    ) -> Self {
        self.events(move |machine| {
            messages(machine).into_iter().map(Event::Message).collect::<Vec<_>>()
        })
    }

    /// As [`messages`](Self::messages), for any event, such as [`Event::WorkFailed`].
    pub fn events<I: IntoIterator<Item = Event<S::Message>>>(
        mut self,
        events: impl Fn(&Machine<S>) -> I + 'static,
    ) -> Self {
        self.inputs.push(Box::new(move |machine| events(machine).into_iter().collect()));
        self
    }

    /// Also lets this much time pass between two inputs. Without it, the clock moves only to the next
    /// deadline, so an input never arrives partway through a timeout.
    pub fn wait(mut self, time: Duration) -> Self {
        self.waits.push(time);
        self
    }

    /// Adds a condition that must hold after every input.
    pub fn invariant(
        mut self,
        name: &'static str,
        holds: impl Fn(&Machine<S>) -> bool + 'static,
    ) -> Self {
        self.invariants.push((name, Box::new(holds)));
        self
    }

    /// Makes `data` part of the configuration. Use it for the subsystem's own fields, and for those
    /// that a state's `Debug` leaves out.
    pub fn distinguish<T: Debug>(mut self, data: impl Fn(&Machine<S>) -> T + 'static) -> Self {
        self.extra_data.push(Box::new(move |machine| format!("{:?}", data(machine))));
        self
    }

    /// Sets how many inputs a run may have. The default is 20.
    pub fn max_depth(self, max_depth: usize) -> Self {
        Explorer { max_depth, ..self }
    }

    /// Sets how many configurations are visited at most. The default is 10,000.
    pub fn max_configurations(self, max_configurations: usize) -> Self {
        Explorer { max_configurations, ..self }
    }
}
