//! The part of `DeliveryTracker` for a subscriber that answers everything with a 4xx. See [`Refusing`].

use super::DeliveryTracker;
use crate::catalog::Refusing;
use crate::model::{Timestamp, limits};

impl DeliveryTracker {
    pub(in super::super) fn is_refusing(&self) -> bool {
        self.progress.standing.refusing.is_some()
    }

    /// Whether so many events have been refused that they no longer all stay in memory.
    pub(in super::super) fn has_refused_many(&self) -> bool {
        self.progress.standing.refusing.is_some_and(|it| it.events >= limits::PARK_THRESHOLD)
    }

    /// Returns when to retry an event that has just failed for the `attempts`th time. The times are spaced out, so
    /// the subscriber gets one retry every few seconds, however many events wait.
    pub(in super::super) fn next_probe_time(
        &mut self,
        attempts: u32,
        is_another_event: bool,
    ) -> Timestamp {
        let now = self.progress.standing.clock;
        let Refusing { events, last_due } = self.progress.standing.refusing.get_or_insert_default();
        *events += usize::from(is_another_event);
        *last_due = now.max(*last_due).plus(if attempts < 3 {
            limits::MIN_PROBE_INTERVAL
        } else {
            limits::MAX_PROBE_INTERVAL
        });
        self.unsaved.has_changes = true;
        *last_due
    }

    /// Notes a success. Parked events can only be brought forward all together, so that is done only if the
    /// refusals were many. Otherwise a few bad requests could make other events use up their retries early.
    pub(in super::super) fn end_refusing(&mut self) {
        if self.has_refused_many() {
            self.retry_all_now();
        }
        self.progress.standing.refusing = None;
    }
}
