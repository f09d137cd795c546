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
    /// The panic is logged and counted. The message, task or job that caused it is gone.
    KeepGoing,
    /// The subsystem is built anew behind the same address; messages wait in its mailbox.
    Restart {
        /// How many restarts are allowed `within` a stretch of time. One more is a `Stop`.
        limit: usize,
        /// That stretch of time.
        within: Duration,
        /// The pause before a restart. It doubles with each earlier restart in the stretch.
        backoff: Duration,
    },
    /// Only the actor, child or task that has this policy ends. The panic is logged and counted,
    /// and everything else goes on.
    Isolate,
}

/// A policy's answer to one panic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    KeepGoing,
    RestartAfter(Duration),
    /// The actor ends, and the System goes on.
    End,
    Stop,
}

impl Policy {
    /// `restarts` holds the moments of the recent ones, and gains this one.
    pub(crate) fn judge(self, restarts: &mut VecDeque<Duration>, now: Duration) -> Verdict {
        match self {
            Policy::Stop => Verdict::Stop,
            Policy::KeepGoing => Verdict::KeepGoing,
            Policy::Isolate => Verdict::End,
            Policy::Restart { limit, within, backoff } => {
                restarts.retain(|at| now.saturating_sub(*at) < within);
                if restarts.len() >= limit {
                    return Verdict::Stop;
                }
                let pause = backoff.saturating_mul(1 << restarts.len().min(31));
                restarts.push_back(now);
                Verdict::RestartAfter(pause)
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
        let verdicts = [0, 10, 20, 30, 75].map(|at| policy.judge(&mut restarts, seconds(at)));
        let after = |pause| Verdict::RestartAfter(seconds(pause));
        assert_eq!(verdicts, [after(1), after(2), after(4), Verdict::Stop, after(2)]);
    }
}
