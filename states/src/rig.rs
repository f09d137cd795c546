//! A test harness that runs one state machine on a simulated clock, and records a trace of the run.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use crate::erased::name_of;
use crate::trace::Step;
use crate::{Clock, Event, Machine, Panic, State, Subsystem, Target, Trace};

/// Runs a machine in a test, without a runtime. Its clock moves only in [`advance`](Self::advance).
///
/// A panic in the machine fails the test, except in [`try_dispatch`](Self::try_dispatch). The wall
/// clock starts at the Unix epoch.
pub struct Rig<S: Subsystem> {
    machine: Machine<S>,
    clock: Arc<VirtualClock>,
    trace: Trace,
}

#[derive(Default)]
struct VirtualClock(Mutex<Duration>);

impl VirtualClock {
    fn elapsed(&self) -> MutexGuard<'_, Duration> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Clock for VirtualClock {
    fn now(&self) -> Duration {
        *self.elapsed()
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

    /// Starts a machine directly in `state`, so that a test can skip the events that lead there.
    #[track_caller]
    pub fn starting_in(subsystem: S, state: impl State<S>) -> Self {
        Self::start(subsystem, Trace::new(), |_| state.into())
    }

    #[track_caller]
    fn start(subsystem: S, trace: Trace, target: impl FnOnce(&mut S) -> Target<S>) -> Self {
        let clock = Arc::new(VirtualClock::default());
        let mut machine = Machine::new(subsystem, clock.clone());
        machine.trace_into(trace.clone());
        fail_on_panic(machine.start_with(target));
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
        fail_on_panic(self.try_dispatch(event));
        self
    }

    /// Sends an event, and returns any panic instead of failing the test.
    pub fn try_dispatch(&mut self, event: Event<S::Message>) -> Result<(), Panic> {
        self.machine.dispatch(event)
    }

    /// Advances the clock. Each timeout and timer that becomes due fires with the clock at its
    /// deadline.
    #[track_caller]
    pub fn advance(&mut self, by: Duration) -> &mut Self {
        let end = self.now() + by;
        while let Some(due) = self.machine.next_deadline().filter(|due| *due <= end) {
            self.set_time(due);
            fail_on_panic(self.machine.fire_due());
        }
        self.set_time(end);
        self
    }

    fn set_time(&self, time: Duration) {
        let before = std::mem::replace(&mut *self.clock.elapsed(), time);
        if time > before {
            self.trace.push(Step::Heading(format!("+ {:?}", time - before)));
        }
    }

    /// The simulated time since the rig was created.
    pub fn now(&self) -> Duration {
        self.clock.now()
    }

    /// Fails the test unless `T` is active, as the innermost state or as one of its ancestors.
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
                let wanted = name_of::<T>();
                let path = self.machine.path();
                panic!("{} is in {path:?}, not in {wanted}, after:\n{}", S::NAME, self.trace)
            }
        }
    }

    /// The machine, for access to its active states, its counters and its subsystem.
    pub fn machine(&mut self) -> &mut Machine<S> {
        &mut self.machine
    }

    /// A handle to the trace of this run.
    pub fn trace(&self) -> Trace {
        self.trace.clone()
    }
}

#[track_caller]
fn fail_on_panic<T>(result: Result<T, Panic>) {
    if let Err(panic) = result {
        panic!("{panic}");
    }
}
