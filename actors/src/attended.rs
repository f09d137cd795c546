//! A state machine that a task drives directly, without a mailbox. Its panics are still reported to
//! the actor that owns it.

use std::time::Duration;

use nightdesk_states::{Event, Machine, Panic, Subsystem};

use crate::resources::Owner;

/// A machine with no mailbox, which one of an actor's tasks drives directly. It suits the protocol
/// of a connection, where a child actor would cost two more tasks, and a message between tasks in
/// each direction. Made by [`Scope::attend`](crate::Scope::attend).
///
/// A panic ends the machine, and is then treated like a panic in a task of that scope.
pub struct Attended<S: Subsystem> {
    machine: Machine<S>,
    owner: Owner,
    panicked: bool,
}

impl<S: Subsystem> Attended<S> {
    pub(crate) fn start(subsystem: S, owner: Owner) -> Self {
        let machine = Machine::new(subsystem, owner.resources.cell.system.clock());
        let mut attended = Attended { machine, owner, panicked: false };
        attended.run(Machine::start);
        attended
    }

    /// Handles an event, unless the machine has ended.
    pub fn dispatch(&mut self, event: Event<S::Message>) {
        self.run(|machine| machine.dispatch(event));
    }

    /// When [`fire_due`](Self::fire_due) is to be called, on [`Scope::clock`](crate::Scope::clock).
    pub fn next_deadline(&self) -> Option<Duration> {
        self.machine.next_deadline()
    }

    /// Fires the earliest timeout or timer, if it is due.
    pub fn fire_due(&mut self) {
        self.run(|machine| machine.fire_due().map(drop));
    }

    /// Whether the machine has stopped or panicked.
    pub fn has_ended(&self) -> bool {
        self.panicked || self.machine.is_stopped()
    }

    fn run(&mut self, step: impl FnOnce(&mut Machine<S>) -> Result<(), Panic>) {
        if !self.panicked
            && let Err(panic) = step(&mut self.machine)
        {
            self.panicked = true;
            self.owner.report(panic);
        }
    }
}
