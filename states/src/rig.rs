use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use crate::erased::name_of;
use crate::trace::Step;
use crate::{Clock, Event, Machine, Panic, State, Subsystem, Target, Trace};

/// Runs a machine in a test, with no runtime, on a clock that moves only when told to.
///
/// A panic in the machine fails the test, unless it comes from [`try_dispatch`](Self::try_dispatch).
/// The wall clock starts at the Unix epoch.
pub struct Rig<S: Subsystem> {
    machine: Machine<S>,
    clock: Arc<VirtualClock>,
    trace: Trace,
}

#[derive(Default)]
struct VirtualClock(Mutex<Duration>);

impl VirtualClock {
    fn hand(&self) -> MutexGuard<'_, Duration> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Clock for VirtualClock {
    fn now(&self) -> Duration {
        *self.hand()
    }

    fn wall(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + self.now()
    }
}

impl<S: Subsystem> Rig<S> {
    /// Starts a machine in its initial state.
    #[track_caller]
    pub fn new(subsystem: S) -> Self {
        Self::with_trace(subsystem, Trace::new())
    }

    /// Starts a machine that writes to `trace`, in which its mocks can [note](Trace::note) calls.
    #[track_caller]
    pub fn with_trace(subsystem: S, trace: Trace) -> Self {
        Self::start(subsystem, trace, S::initial)
    }

    /// Starts a machine in `state`, to test that state without the way to it.
    #[track_caller]
    pub fn starting_in(subsystem: S, state: impl State<S>) -> Self {
        Self::start(subsystem, Trace::new(), |_| state.into())
    }

    #[track_caller]
    fn start(subsystem: S, trace: Trace, target: impl FnOnce(&mut S) -> Target<S>) -> Self {
        let clock = Arc::new(VirtualClock::default());
        let mut machine = Machine::new(subsystem, clock.clone());
        machine.trace_into(trace.clone());
        must(machine.start_with(target));
        Rig { machine, clock, trace }
    }

    /// Sends a message.
    #[track_caller]
    pub fn send(&mut self, message: S::Message) -> &mut Self {
        self.dispatch(Event::Message(message))
    }

    /// Sends any event, such as [`Event::Stop`].
    #[track_caller]
    pub fn dispatch(&mut self, event: Event<S::Message>) -> &mut Self {
        must(self.try_dispatch(event));
        self
    }

    /// Sends an event that may end in a panic.
    pub fn try_dispatch(&mut self, event: Event<S::Message>) -> Result<(), Panic> {
        self.machine.dispatch(event)
    }

    /// Moves the clock, and fires each timeout and timer on the way at its own moment.
    #[track_caller]
    pub fn advance(&mut self, by: Duration) -> &mut Self {
        let end = self.now() + by;
        while let Some(due) = self.machine.next_deadline().filter(|due| *due <= end) {
            self.move_to(due);
            must(self.machine.fire_due());
        }
        self.move_to(end);
        self
    }

    fn move_to(&self, time: Duration) {
        let before = std::mem::replace(&mut *self.clock.hand(), time);
        if time > before {
            self.trace.push(Step::Heading(format!("+ {:?}", time - before)));
        }
    }

    /// How far the clock has moved.
    pub fn now(&self) -> Duration {
        self.clock.now()
    }

    /// Fails the test unless `T` is active, as the leaf or above it.
    #[track_caller]
    pub fn assert_in<T: State<S>>(&mut self) -> &mut Self {
        self.state::<T>();
        self
    }

    /// The data of state `T`. Fails the test unless it is active.
    #[track_caller]
    pub fn state<T: State<S>>(&self) -> &T {
        match self.machine.state() {
            Some(state) => state,
            None => {
                let (wanted, path) = (name_of::<T>(), self.machine.path());
                panic!("{} is in {path:?}, not in {wanted}, after:\n{}", S::NAME, self.trace)
            }
        }
    }

    /// The machine, for its path, its counts and its subsystem.
    pub fn machine(&mut self) -> &mut Machine<S> {
        &mut self.machine
    }

    /// The story so far.
    pub fn trace(&self) -> Trace {
        self.trace.clone()
    }
}

#[track_caller]
fn must<T>(result: Result<T, Panic>) {
    if let Err(panic) = result {
        panic!("{panic}");
    }
}
