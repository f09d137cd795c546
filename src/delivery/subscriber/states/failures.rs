//! Whose fault a failure is: the subscriber's, which costs no event anything, or the event's.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::catalog::UnfinishedEvent;
use crate::delivery::subscriber::tracker::{DeliveryTracker, EventEnd};
use crate::delivery::subscriber::{AttemptDetails, AttemptResult, Subscriber};
use crate::model::{Offset, Timestamp, digest, limits};

/// What has failed since the last success.
#[derive(Debug, Default)]
pub(super) struct RecentFailures {
    count: usize,
    events: BTreeSet<Offset>,
    /// The events that speak for an outage, and the retries that they get back if it is one.
    witnesses: BTreeMap<Offset, usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FailureCause {
    Up,
    Down,
    /// An operator wants a try now.
    Urged,
}

impl RecentFailures {
    /// It is not known whether anything has succeeded since these failed, so none is held to blame.
    pub(super) fn resumed(ledger: &DeliveryTracker) -> Self {
        RecentFailures { events: ledger.tried().collect(), ..RecentFailures::default() }
    }

    pub(super) fn judge(
        &mut self,
        it: &mut Subscriber,
        offset: Offset,
        attempt: AttemptResult,
        remarks: AttemptDetails,
        excused: bool,
        now: Timestamp,
    ) -> Option<FailureCause> {
        let Subscriber { ledger, spec, topic, .. } = it;
        let (before, subscription) = (ledger.unfinished(offset)?, &spec.name);
        remarks.record.into_iter().for_each(|record| ledger.record(record));
        if remarks.credentials_withheld {
            ledger.note_credentials_withheld();
        }
        let asked = remarks.retry_after.map(|wait| now.plus(wait));
        let tried = |it: &mut UnfinishedEvent| it.attempts = it.attempts.saturating_add(1);
        let dead = |ledger: &mut DeliveryTracker| {
            tracing::warn!(%topic, %subscription, %offset, ?attempt, "an event has become a dead letter");
            ledger.finish(offset, EventEnd::Dead);
        };
        match attempt {
            AttemptResult::Answered(status) if spec.is_success(status) => {
                ledger.finish(offset, EventEnd::Delivered);
                self.succeeded(ledger);
                return Some(FailureCause::Up);
            }
            AttemptResult::Answered(status) if spec.retry.disable_on.contains(&status) => {
                tracing::warn!(%topic, %subscription, status, "the subscription is disabled until it is resumed");
                ledger.put_back(offset, tried);
                ledger.disable(status);
                return None;
            }
            AttemptResult::Answered(status) if spec.retry.give_up_on.contains(&status) => {
                dead(ledger);
                return None;
            }
            AttemptResult::Expired => {
                ledger.finish(offset, EventEnd::Expired);
                return None;
            }
            AttemptResult::Unreadable | AttemptResult::Withheld => {
                let pause = if attempt == AttemptResult::Withheld {
                    limits::FIRST_PROBE
                } else {
                    limits::REREAD
                };
                ledger.put_back(offset, |it| it.due = Some(now.plus(pause)));
                return None;
            }
            _ => {}
        }

        self.count += 1;
        if self.events.len() >= 2 * limits::UNFINISHED_EVENTS {
            self.events.retain(|offset| ledger.unfinished(*offset).is_some());
        }
        // It failed, then another succeeded, and now it fails again.
        let to_blame = self.events.insert(offset) && before.attempts > 0;
        let wait = spec
            .retry
            .waits
            .get(before.refusals)
            .map(|wait| jittered(wait.length(), offset, before.attempts));
        // Out of the way for a moment, so that it does not count among the others.
        ledger.put_back(offset, |it| {
            tried(it);
            it.due = Some(now.plus(wait.unwrap_or_default())).filter(|_| !excused).max(asked);
            // A success of another must not bring it forward.
            it.hurried |= asked.is_some();
        });
        if excused {
            return None;
        }
        if !to_blame {
            self.witnesses.entry(offset).or_default();
        }
        let down = match attempt {
            AttemptResult::NoConnection(_) => true,
            _ if to_blame => false,
            AttemptResult::Answered(429 | 502..=504) if !ledger.has_others_to_try() => true,
            _ => self.witnesses.len() >= limits::FAILURES_FOR_DOWN,
        };
        if down {
            tracing::warn!(%topic, %subscription, ?attempt, "the subscriber is down; its events wait, and it is probed");
            self.witnesses.entry(offset).or_default();
            for (witness, spent) in std::mem::take(&mut self.witnesses) {
                ledger.amend(witness, |it| it.refusals = it.refusals.saturating_sub(spent));
            }
            ledger.put_back(offset, |it| it.due = asked);
            return Some(FailureCause::Down);
        }
        match wait {
            Some(wait) => ledger.put_back(offset, |it| {
                (it.refusals, it.due) = (it.refusals + 1, Some(now.plus(wait)).max(asked))
            }),
            None => dead(ledger),
        }
        self.witnesses.entry(offset).and_modify(|spent| *spent += 1);
        None
    }

    /// A run of failures may have been an outage too short to be known for one.
    fn succeeded(&mut self, ledger: &mut DeliveryTracker) {
        let RecentFailures { count, events, .. } = std::mem::take(self);
        for offset in events.into_iter().filter(|_| count > 1) {
            if ledger.unfinished(offset).is_some_and(|it| it.due.is_some() && !it.hurried) {
                ledger.amend(offset, |it| it.hurried = true);
            }
        }
    }
}

/// Up to a tenth longer, so that events which failed together do not come back together.
fn jittered(wait: Duration, offset: Offset, attempts: u32) -> Duration {
    let [luck] = digest(&[&offset.0.to_le_bytes(), &attempts.to_le_bytes()]);
    wait + wait / 2560 * u32::from(luck)
}
