//! Applies the result of a delivery attempt to the `DeliveryTracker`, for the states of a
//! subscription's actor. In comments, "the subscriber" is the remote service. The type `Subscriber`
//! is the data of the actor that delivers to it.
//!
//! Most failures are either part of an *outage* or a *refusal*. In an outage the subscriber is
//! down, and no event uses up a retry. A refusal concerns one event, which uses up a retry, and
//! becomes a dead letter when none is left.
//!
//! A 4xx other than 429 is never an outage, because the subscriber runs and may accept the next event. If many
//! events in a row get one, the subscriber is *refusing*: new events are still sent at once, but no event uses up a
//! retry until one succeeds.
//!
//! The other failures say nothing about an outage: a status in `disable_on` or `give_up_on`, and an attempt that
//! sent no request (`Expired`, `Unreadable` or `Withheld`).

use std::collections::{BTreeMap, BTreeSet};

use crate::catalog::UnfinishedEvent;
use crate::delivery::subscriber::subsystem::SubscriberSignal;
use crate::delivery::subscriber::tracker::{DeliveryTracker, EventEnd};
use crate::delivery::subscriber::{AttemptDetails, AttemptResult, Subscriber};
use crate::model::{Offset, Timestamp, Verdict, limits};

/// The error is for the subscription's owner, so it names no file.
pub(super) const UNREADABLE: &str = "the leader cannot read an event of this topic; see its log";

/// The failures since the last successful delivery.
#[derive(Debug, Default)]
pub(super) struct RecentFailures {
    /// The number of failed attempts.
    count: usize,
    /// The events that have failed. A failure of an event that is listed here is never blamed on
    /// that event, because no success has shown since then that the subscriber works.
    events: BTreeSet<Offset>,
    /// The failed events that count as evidence that the fault is the subscriber's.
    outage_evidence: BTreeMap<Offset, Evidence>,
}

#[derive(Debug, Default)]
struct Evidence {
    /// The retries that the event has used up since the last success. It gets them back if the subscriber turns out
    /// to be down or refusing.
    retries_used: usize,
    /// Its last attempt got a 4xx other than 429.
    is_client_error: bool,
}

impl RecentFailures {
    /// The value for an actor that has just started. Progress that was stored at format level 1 does not say
    /// whether any delivery succeeded after an event's last failure. So every unfinished event that has been
    /// tried is listed in `events`. `count` and `outage_evidence` start empty.
    pub(super) fn resumed(tracker: &DeliveryTracker) -> Self {
        RecentFailures { events: tracker.tried().collect(), ..RecentFailures::default() }
    }

    /// Whether no failure counts towards an outage.
    pub(super) fn is_empty(&self) -> bool {
        self.outage_evidence.is_empty()
    }

    /// Whether the event's failure counts towards an outage, so that it may yet get its retries back.
    pub(super) fn is_evidence(&self, offset: Offset) -> bool {
        self.outage_evidence.contains_key(&offset)
    }

    /// Whether the event has failed since the last success.
    pub(super) fn has_failed(&self, offset: Offset) -> bool {
        self.events.contains(&offset)
    }

    /// Records an attempt, and finishes or reschedules its event. Returns `None` if the attempt
    /// shows neither a success nor the start of an outage. During an outage, a failure uses up
    /// no retry.
    pub(super) fn apply_attempt(
        &mut self,
        subscriber: &mut Subscriber,
        offset: Offset,
        attempt: AttemptResult,
        details: AttemptDetails,

        now: Timestamp,
    ) -> Option<SubscriberSignal> {
        let Subscriber { tracker, spec, topic_name: topic, .. } = subscriber;
        let before = tracker.unfinished(offset)?;
        let during_outage = tracker.is_down();
        let subscription = &spec.name;
        details.record.into_iter().for_each(|record| tracker.record_attempt(record));
        if details.credentials_withheld {
            tracker.note_credentials_withheld();
        }
        let retry_after_time = details.retry_after.map(|wait| now.plus(wait));
        let delivered = tracker.delivered_so_far();
        let count_attempt = |it: &mut UnfinishedEvent| {
            (it.attempts, it.delivered_at_failure) = (it.attempts.saturating_add(1), delivered)
        };
        let mut answer = details.answer.map(|it| *it);
        let verdict = match attempt {
            AttemptResult::Answered(status) => {
                Some((spec.verdict(status, answer.is_some() && !spec.is_machine()), status))
            }
            _ => None,
        };
        if let Some((verdict @ (Verdict::Success | Verdict::Reject), _)) = verdict {
            if verdict == Verdict::Reject {
                tracker.note_rejection(offset, answer.as_ref());
            }
            details.step.into_iter().for_each(|it| tracker.record_step(*it));
            answer.into_iter().for_each(|it| tracker.record_answer(it, false));
            tracker.finish(
                offset,
                if verdict == Verdict::Reject { EventEnd::Rejected } else { EventEnd::Delivered },
            );
            self.succeeded(tracker);
            return Some(SubscriberSignal::Up);
        }
        let mut make_dead_letter = |tracker: &mut DeliveryTracker| {
            tracing::warn!(%topic, %subscription, %offset, ?attempt, "an event has become a dead letter");
            answer.take().into_iter().for_each(|it| tracker.record_answer(it, true));
            tracker.finish(offset, EventEnd::Dead);
        };
        match attempt {
            _ if before.is_cancelled || attempt == AttemptResult::Cancelled => {
                tracker.finish(offset, EventEnd::Cancelled);
                return None;
            }
            AttemptResult::Answered(status) if verdict == Some((Verdict::Disable, status)) => {
                tracing::warn!(%topic, %subscription, status, "the subscription is disabled until it is resumed");
                tracker.reschedule(offset, count_attempt);
                tracker.disable(status);
                return None;
            }
            AttemptResult::Answered(status) if verdict == Some((Verdict::GiveUp, status)) => {
                make_dead_letter(tracker);
                return None;
            }
            AttemptResult::Unfit => {
                make_dead_letter(tracker);
                return None;
            }
            AttemptResult::Expired => {
                tracker.finish(offset, EventEnd::Expired);
                return None;
            }
            // No request was sent, so no attempt is counted and no retry is used up. `Withheld`
            // means that sending was not allowed: this node's lease as leader had ended, or the
            // subscription was paused, disabled or removed.
            AttemptResult::Unreadable | AttemptResult::Withheld => {
                let pause = if attempt == AttemptResult::Withheld {
                    limits::MIN_PROBE_INTERVAL
                } else {
                    tracker.set_error(UNREADABLE.into());
                    limits::READ_RETRY_DELAY
                };
                tracker.reschedule(offset, |it| it.due = Some(now.plus(pause)));
                return None;
            }
            _ => {}
        }

        self.count += 1;
        // Only a success empties `events`, so dead letters and expired events pile up in it while
        // everything fails. Drop those. Waiting for twice the number of tracked events makes this
        // pass rare.
        if self.events.len() >= 2 * limits::UNFINISHED_EVENTS {
            self.events.retain(|offset| tracker.unfinished(*offset).is_some());
        }
        // The event is at fault if it failed, then another event succeeded, and now it fails again.
        // That holds for this attempt only. The event is now in `events`, so a further failure with
        // no success in between counts as evidence of an outage.
        let is_first_since_success = self.events.insert(offset);
        let is_at_fault = match before.delivered_at_failure {
            // The handler runs, and parking the instance loses nothing.
            _ if attempt == AttemptResult::InvalidStep => true,
            // This also holds for an event that was parked, or was last tried by another actor.
            Some(then) => Some(then) < delivered,
            None => is_first_since_success && before.attempts > 0,
        };
        let wait = tracker.wait_before_retry(offset, &before);
        // Take the event out of flight, and make it wait, so that `has_others_to_try` below counts
        // only other events. During an outage this due time is final: it is the `Retry-After`, or
        // none. Otherwise it is provisional, and is replaced once the failure has been classified.
        tracker.reschedule(offset, |it| {
            count_attempt(it);
            it.due = Some(now.plus(wait.unwrap_or_default()))
                .filter(|_| !during_outage)
                .max(retry_after_time);
            // `hurried` means "may not be retried early". `succeeded` sets it when the event has
            // had its one early retry. Here it is set so that no early retry overrides
            // `Retry-After`.
            it.hurried |= retry_after_time.is_some();
        });
        let is_client_error = matches!(attempt, AttemptResult::Answered(400..=428 | 430..=499));
        let is_invalid_step = attempt == AttemptResult::InvalidStep;
        if during_outage && !is_client_error && !is_invalid_step {
            return None;
        }
        // A subscriber that is refusing stays so for any status that shows it to be running.
        let is_running = matches!(attempt, AttemptResult::Answered(..=428 | 430..=501));
        let goes_on_refusing = during_outage || tracker.is_refusing() && is_running;
        if !is_at_fault && !goes_on_refusing {
            self.outage_evidence.entry(offset).or_default().is_client_error = is_client_error;
        }
        let other_failures = self.outage_evidence.values().filter(|it| !it.is_client_error).count();
        let is_outage = match attempt {
            AttemptResult::NoConnection(_) => true,
            _ if is_at_fault || is_client_error || goes_on_refusing => false,
            AttemptResult::Answered(429 | 502..=504) if !tracker.has_others_to_try() => true,
            _ => other_failures >= limits::FAILURES_FOR_DOWN,
        };
        if is_outage {
            tracing::warn!(%topic, %subscription, ?attempt, "the subscriber is down; its events wait, and it is probed");
            // This makes the events available to probes. A `Retry-After` still holds, because `Down` sends no probe
            // before it.
            self.give_retries_back(tracker, |_, _| None);
            tracker.reschedule(offset, |it| it.due = retry_after_time);
            return Some(SubscriberSignal::Down);
        }
        let starts_refusing =
            !is_at_fault && self.outage_evidence.len() >= limits::FAILURES_FOR_DOWN;
        if !is_invalid_step && (starts_refusing || goes_on_refusing || tracker.is_refusing()) {
            if starts_refusing {
                self.outage_evidence.remove(&offset);
                self.give_retries_back(tracker, |tracker, attempts| {
                    Some(tracker.next_probe_time(attempts, true))
                });
            }
            let due =
                tracker.next_probe_time(before.attempts.saturating_add(1), is_first_since_success);
            tracker.reschedule(offset, |it| it.due = Some(due).max(retry_after_time));
            return during_outage.then_some(SubscriberSignal::Up);
        }
        match wait {
            Some(wait) => tracker.reschedule(offset, |it| {
                (it.refusals, it.due) =
                    (it.refusals + 1, Some(now.plus(wait)).max(retry_after_time))
            }),
            None if spec.is_machine() => {
                tracing::warn!(%topic, %subscription, %offset, "an input has run out of retries, so its instance is parked");
                tracker.exhaust(offset);
            }
            None => make_dead_letter(tracker),
        }
        self.outage_evidence.entry(offset).and_modify(|it| it.retries_used += 1);
        during_outage.then_some(SubscriberSignal::Up)
    }

    /// Gives back the retries that the failures since the last success have used up, because they were the
    /// subscriber's fault. `due` gives each event's new due time, from its number of attempts.
    fn give_retries_back(
        &mut self,
        tracker: &mut DeliveryTracker,
        due: impl Fn(&mut DeliveryTracker, u32) -> Option<Timestamp>,
    ) {
        for (offset, Evidence { retries_used, .. }) in std::mem::take(&mut self.outage_evidence) {
            let Some(event) = tracker.unfinished(offset).filter(|it| !it.is_exhausted) else {
                continue;
            };
            // `hurried` may stand for a `Retry-After`, which a probe's turn must not shorten.
            let due = due(tracker, event.attempts)
                .map(|it| it.max(event.due.filter(|_| event.hurried).unwrap_or(it)));
            tracker.update(offset, |it| {
                (it.refusals, it.due) = (it.refusals.saturating_sub(retries_used), due)
            });
        }
    }

    /// Forgets the failures. Two or more in a row may have been an outage that was too short to
    /// detect, so their events are retried at once. Each event gets this early retry only once.
    fn succeeded(&mut self, tracker: &mut DeliveryTracker) {
        let RecentFailures { count, events, .. } = std::mem::take(self);
        let were_several = count > 1 || tracker.is_refusing();
        tracker.end_refusing();
        for offset in events.into_iter().filter(|_| were_several) {
            if tracker.unfinished(offset).is_some_and(|it| it.due.is_some() && !it.hurried) {
                // `update` clears the due time before it runs the closure, which is what makes the
                // event ready now. Setting `hurried` only prevents a second early retry.
                tracker.update(offset, |it| it.hurried = true);
            }
        }
    }
}
