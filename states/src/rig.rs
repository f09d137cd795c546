//! A test harness that runs one state machine on a simulated clock, and records a trace of the run.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use crate::erased::StateName;
use crate::trace::Step;
use crate::{CancelToken, Clock, Event, Machine, Panic, State, Subsystem, Target, Trace};

/// Runs a machine in a test, without a runtime. Its clock moves only in [`advance`](Self::advance).
///
/// A panic in the machine fails the test, except in the methods that start with `try_`. The wall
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
        fail_on_panic(Self::try_new(subsystem))
    }

    /// Like [`new`](Self::new), but returns a panic.
    pub fn try_new(subsystem: S) -> Result<Self, Panic> {
        Self::try_with_trace(subsystem, Trace::new())
    }

    /// Starts a machine that writes to `trace`, in which its mocks can [note](Trace::note) calls.
    #[track_caller]
    pub fn with_trace(subsystem: S, trace: Trace) -> Self {
        fail_on_panic(Self::try_with_trace(subsystem, trace))
    }

    /// Like [`with_trace`](Self::with_trace), but returns a panic.
    pub fn try_with_trace(subsystem: S, trace: Trace) -> Result<Self, Panic> {
        Self::start(subsystem, trace, S::initial)
    }

    /// Starts a machine directly in `state`, so that a test can skip the events that lead there.
    #[track_caller]
    pub fn starting_in(subsystem: S, state: impl State<S>) -> Self {
        fail_on_panic(Self::try_starting_in(subsystem, state))
    }

    /// Like [`starting_in`](Self::starting_in), but returns a panic.
    pub fn try_starting_in(subsystem: S, state: impl State<S>) -> Result<Self, Panic> {
        Self::start(subsystem, Trace::new(), |_| state.into())
    }

    /// Continues from a snapshot, as [`Machine::restore`] does.
    #[cfg(feature = "serde")]
    pub fn restore(
        subsystem: S,
        registry: &crate::Registry<S>,
        snapshot: crate::Snapshot,
    ) -> Result<Self, crate::SnapshotError>
    where
        S::Message: serde::de::DeserializeOwned,
    {
        let clock = Arc::new(VirtualClock::default());
        let mut machine = Machine::restore(subsystem, clock.clone(), registry, snapshot)?;
        let trace = Trace::new();
        machine.trace_into(trace.clone());
        Ok(Rig { machine, clock, trace })
    }

    fn start(
        subsystem: S,
        trace: Trace,
        target: impl FnOnce(&mut S) -> Target<S>,
    ) -> Result<Self, Panic> {
        let clock = Arc::new(VirtualClock::default());
        let mut machine = Machine::new(subsystem, clock.clone());
        machine.trace_into(trace.clone());
        machine.start_with(target)?;
        Ok(Rig { machine, clock, trace })
    }

    /// Sends a message.
    #[track_caller]
    pub fn send(&mut self, message: S::Message) -> &mut Self {
        self.dispatch(Event::Message(message))
    }

    /// Like [`send`](Self::send), but returns a panic.
    pub fn try_send(&mut self, message: S::Message) -> Result<&mut Self, Panic> {
        self.try_dispatch(Event::Message(message)).map(|()| self)
    }

    /// Sends the result of work that belongs to a state. No state sees it if `cancelled` has been
    /// cancelled.
    #[track_caller]
    pub fn send_unless(&mut self, cancelled: &CancelToken, message: S::Message) -> &mut Self {
        fail_on_panic(self.try_send_unless(cancelled, message))
    }

    /// Like [`send_unless`](Self::send_unless), but returns a panic.
    pub fn try_send_unless(
        &mut self,
        cancelled: &CancelToken,
        message: S::Message,
    ) -> Result<&mut Self, Panic> {
        self.machine.dispatch_unless(cancelled, Event::Message(message)).map(|()| self)
    }

    /// Sends any event, such as [`Event::Stop`].
    #[track_caller]
    pub fn dispatch(&mut self, event: Event<S::Message>) -> &mut Self {
        fail_on_panic(self.try_dispatch(event));
        self
    }

    /// Like [`dispatch`](Self::dispatch), but returns a panic.
    pub fn try_dispatch(&mut self, event: Event<S::Message>) -> Result<(), Panic> {
        self.machine.dispatch(event)
    }

    /// Advances the clock. Each timeout and timer that becomes due fires with the clock at its
    /// deadline.
    #[track_caller]
    pub fn advance(&mut self, by: Duration) -> &mut Self {
        fail_on_panic(self.try_advance(by))
    }

    /// Like [`advance`](Self::advance), but returns a panic. The clock then stays at its time.
    pub fn try_advance(&mut self, by: Duration) -> Result<&mut Self, Panic> {
        let end = self.now() + by;
        while self.machine.next_deadline().is_some_and(|due| due <= end) {
            self.fire_next()?;
        }
        self.set_time(end);
        Ok(self)
    }

    /// Advances the clock to the next deadline, and fires that one timeout or timer.
    pub(crate) fn fire_next(&mut self) -> Result<(), Panic> {
        if let Some(due) = self.machine.next_deadline() {
            self.set_time(due);
        }
        self.machine.fire_due().map(drop)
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
                let wanted = StateName::of::<T>();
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
fn fail_on_panic<T>(result: Result<T, Panic>) -> T {
    match result {
        Ok(value) => value,
        Err(panic) => panic!("{panic}"),
    }
}
