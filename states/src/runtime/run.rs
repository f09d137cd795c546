//! The event loop of a state machine: what is handled next, and how a panic becomes an error.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::Machine;
use super::machine::{Postponed, StepResult};
use crate::context::Raised;
use crate::trace::Step;
use crate::{CancelToken, Event, Outcome, Panic, Subsystem, Target};

impl<S: Subsystem> Machine<S> {
    /// Enters the [initial](Subsystem::initial) state.
    pub fn start(&mut self) -> Result<(), Panic> {
        self.start_with(S::initial)
    }

    pub(crate) fn start_with(&mut self, to: impl FnOnce(&mut S) -> Target<S>) -> Result<(), Panic> {
        self.run_catching_panics(|machine| {
            let target = to(&mut machine.subsystem);
            machine.apply_outcome(None, Outcome::Goto(target), None)
        })
    }

    /// Handles an event, then the events that it raised, and then any postponed events that its
    /// transition released.
    #[inline]
    pub fn dispatch(&mut self, event: Event<S::Message>) -> Result<(), Panic> {
        self.run_catching_panics(|machine| machine.deliver(event, None, ">"))
    }

    /// Like [`dispatch`](Self::dispatch), but no state sees the event once `cancelled` has been
    /// cancelled. That also holds if a state postpones the event first.
    pub fn dispatch_unless(
        &mut self,
        cancelled: &CancelToken,
        event: Event<S::Message>,
    ) -> Result<(), Panic> {
        if cancelled.is_cancelled() {
            self.services.record(|| Step::Heading(format!("> cancelled: {}", event.describe())));
            return Ok(());
        }
        self.dispatch_keeping_until(cancelled, event)
    }

    /// Like [`dispatch`](Self::dispatch), but if a state postpones the event, it is kept only until
    /// `cancelled` is cancelled.
    pub fn dispatch_keeping_until(
        &mut self,
        cancelled: &CancelToken,
        event: Event<S::Message>,
    ) -> Result<(), Panic> {
        self.run_catching_panics(|machine| machine.deliver(event, Some(cancelled), ">"))
    }

    /// Fires the earliest timeout or timer if it is due. Returns whether one fired.
    pub fn fire_due(&mut self) -> Result<bool, Panic> {
        let Some(due) = self.next_deadline().filter(|due| *due <= self.services.clock.now()) else {
            return Ok(false);
        };
        if let Some(level) = self.active.iter().rposition(|it| it.activation.timeout == Some(due)) {
            self.active[level].activation.timeout = None;
            self.run_catching_panics(|machine| machine.deliver_to_one(level, Event::Timeout))?;
        } else if let Some(event) = self.services.timers.take(due) {
            self.dispatch(event)?;
        }
        Ok(true)
    }

    /// Continues after a panic, as though the code that panicked had returned. The event that
    /// caused the panic is lost. A transition in progress is finished, so entries and exits still
    /// pair up.
    pub fn carry_on(&mut self) -> Result<(), Panic> {
        let ask_later = std::mem::take(&mut self.always_has_failed);
        self.may_have_always &= !ask_later;
        let result = self.run_catching_panics(|_| Ok(()));
        self.may_have_always |= ask_later;
        result
    }

    /// Runs `first` and all the work that follows from it, and converts any panic into an error.
    #[inline]
    fn run_catching_panics(
        &mut self,
        first: impl FnOnce(&mut Self) -> StepResult,
    ) -> Result<(), Panic> {
        match catch_unwind(AssertUnwindSafe(|| first(self).and_then(|()| self.run_to_completion())))
        {
            Ok(Ok(())) if self.panic_after_exits.is_none() => Ok(()),
            Ok(Ok(())) => {
                self.panic_after_exits.take().map_or(Ok(()), |it| Err(self.trace_panic(*it)))
            }
            Ok(Err(cause)) => Err(self.trace_panic(self.panic(cause))),
            Err(payload) => Err(self.trace_panic(self.panic(Panic::cause_of(payload)))),
        }
    }

    #[cold]
    fn trace_panic(&self, panic: Panic) -> Panic {
        self.services.record(|| Step::Line(format!("panic: {}", panic.cause)));
        panic
    }

    /// Works until nothing is pending. A transition comes first, then eventless transitions, then
    /// raised events, and then released events.
    #[inline]
    fn run_to_completion(&mut self) -> StepResult {
        let mut raised = 0;
        let mut eventless = 0;
        loop {
            if self.transition.is_some() {
                self.step_transition()?;
            } else if self.may_have_always && self.take_eventless_transitions()? {
                eventless += 1;
                if eventless > S::MAX_RAISED {
                    // Stop the machine, or carrying on would resume the cycle.
                    let cause = format!(
                        "more than {} eventless transitions were taken in a row",
                        S::MAX_RAISED
                    );
                    self.cancel_planned_transition();
                    self.apply_outcome(None, Outcome::ExitAndPanic(cause), None)?;
                }
            } else if let Some(event) = self.services.raised.pop_front() {
                raised += 1;
                if raised > S::MAX_RAISED {
                    self.unhandled += 1 + self.services.raised.drain(..).len() as u64;
                    return Err(format!("more than {} events were raised in a row", S::MAX_RAISED));
                }
                self.deliver_raised(event)?;
            } else if let Some(released) = self.released.pop_front() {
                self.deliver_again(released)?;
            } else {
                return Ok(());
            }
        }
    }

    #[inline(never)]
    fn deliver_raised(&mut self, raised: Raised<S::Message>) -> StepResult {
        match raised {
            Raised::Message(message) => self.deliver(Event::Message(message), None, "> raised:"),
            // The state may have been exited since.
            Raised::Done(serial) => self
                .level_of(serial)
                .map_or(Ok(()), |level| self.deliver_to_one(level, Event::Done)),
        }
    }

    #[inline(never)]
    fn deliver_again(&mut self, released: Postponed<S::Message>) -> StepResult {
        if released.is_wanted() {
            return self.deliver(released.event, released.token.as_ref(), "> again:");
        }
        self.services
            .record(|| Step::Heading(format!("> cancelled: {}", released.event.describe())));
        Ok(())
    }
}
