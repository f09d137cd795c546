//! Panic policies: what happens to an actor and its System after a panic. This file also computes
//! the limit and the backoff of restarts.

use std::collections::VecDeque;
use std::time::Duration;

/// What follows a panic in an actor, or in one of its tasks, workers or children. Those can have a
/// policy of their own: see [`Scope::with_policy`](crate::Scope::with_policy).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Policy {
    /// The actor ends at once, and the others are stopped in order.
    #[default]
    Stop,
    /// The panic is logged and counted, and the actor continues. The message, task or job that
    /// caused the panic is lost. After a task's or a job's panic, the states get
    /// [`Event::WorkFailed`](nightdesk_states::Event::WorkFailed).
    KeepGoing,
    /// The subsystem is built again behind the same address. Meanwhile, messages wait in its
    /// mailbox. The results of the old subsystem's tasks, jobs and children are dropped.
    Restart {
        /// How many restarts are allowed in the period `within`. A further panic acts as `Stop`.
        limit: usize,
        /// The length of the sliding window in which restarts are counted.
        within: Duration,
        /// The pause before a restart. It doubles with each earlier restart in the window.
        backoff: Duration,
    },
    /// Only the actor, child or task that has this policy ends. The panic is logged and counted,
    /// and everything else goes on.
    Isolate,
}

/// What a policy decides for one panic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PanicAction {
    KeepGoing,
    RestartAfter(Duration),
    /// The actor ends, and the System goes on.
    End,
    /// The actor ends, and the System stops.
    Stop,
}

impl Policy {
    /// Decides what follows a panic at time `now`. `restarts` holds the times of recent restarts.
    /// `Restart` removes those outside its window, and adds `now` if it allows another.
    pub(crate) fn action_for_panic(
        self,
        restarts: &mut VecDeque<Duration>,
        now: Duration,
    ) -> PanicAction {
        match self {
            Policy::Stop => PanicAction::Stop,
            Policy::KeepGoing => PanicAction::KeepGoing,
            Policy::Isolate => PanicAction::End,
            Policy::Restart { limit, within, backoff } => {
                restarts.retain(|at| now.saturating_sub(*at) < within);
                if restarts.len() >= limit {
                    return PanicAction::Stop;
                }
                let pause = backoff.saturating_mul(1 << restarts.len().min(31));
                restarts.push_back(now);
                PanicAction::RestartAfter(pause)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_and_old_restarts_are_forgotten() {
        let seconds = Duration::from_secs;
        let policy = Policy::Restart { limit: 3, within: seconds(60), backoff: seconds(1) };
        let mut restarts = VecDeque::new();
        let actions =
            [0, 10, 20, 30, 75].map(|at| policy.action_for_panic(&mut restarts, seconds(at)));
        let after = |pause| PanicAction::RestartAfter(seconds(pause));
        assert_eq!(actions, [after(1), after(2), after(4), PanicAction::Stop, after(2)]);
    }
}
