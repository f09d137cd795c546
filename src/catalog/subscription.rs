//! The catalog's state for one subscription: its settings, its secrets and its delivery progress. The
//! field names are stored in checkpoints of format 1, so they must not change.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::candidates::Candidates;
use super::filter_history::FilterHistory;
use super::unfinished::is_default;
use super::{HaltReason, MachineSummary, Progress, SubscriptionAction};
use crate::model::{
    Event, Filter, LogIndex, Name, Offset, Secret, SubscriptionId, SubscriptionSpec, Timestamp,
};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Subscription {
    pub(crate) id: SubscriptionId,
    pub(crate) spec: Arc<SubscriptionSpec>,
    /// The index of the entry that last changed `spec` or `secret`.
    pub(crate) revision: LogIndex,
    pub(crate) created: Timestamp,
    /// The offset at which the subscription started.
    pub(crate) start: Offset,
    pub(crate) progress: Progress,
    /// The secret or private key that signs deliveries.
    pub(crate) secret: Secret,
    /// The user who created the subscription. `None` if no user did, or if that user has been
    /// removed or may no longer read the topic. Admins then control it.
    pub(crate) owner: Option<Name>,
    /// The subscription may reach only public addresses and networks that the operator allows. This
    /// is set if its owner is not an admin, or if it is `restricted`.
    pub(crate) guarded: bool,
    /// A token without `manage` chose the destination. The subscription then has only a member's
    /// privileges, whoever owns it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) restricted: bool,
    /// Earlier secrets, newest first, each with the time until which it also signs deliveries.
    pub(crate) retired: Vec<(Secret, Timestamp)>,
    /// Operators' actions that the subscription's actor has not processed yet, each with the index
    /// of the entry that requested it.
    #[serde(rename = "errands")]
    pub(crate) actions: Vec<(LogIndex, SubscriptionAction)>,
    /// `None` if the subscription reads every event: it has no filter, or the format level is 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) candidates: Option<Candidates>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) former_filters: FilterHistory,
    /// Its owner was given it by someone else, and so needs no grant on the topic.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_handed_over: bool,
    /// When it was last handed over. Earlier responses came from someone else's subscriber.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) handed_over_at: Timestamp,
    /// It was `guarded` when it was handed over, and stays so whoever owns it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) stays_guarded: bool,
    /// Its state, and since when it has had it. `None` at format level 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) state_since: Option<(DeliveryState, Timestamp)>,
    /// `None` unless it is a machine.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) machine: Option<Box<MachineSummary>>,
}

/// A subscription's state, from the least to the most urgent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DeliveryState {
    Delivering,
    Paused,
    Failing,
    Disabled,
    Down,
}

impl DeliveryState {
    pub(crate) const ALL: [Self; 5] =
        [Self::Delivering, Self::Paused, Self::Failing, Self::Disabled, Self::Down];

    /// The name in the API and in metrics.
    pub(crate) fn as_str(self) -> &'static str {
        ["delivering", "paused", "failing", "disabled", "down"][self as usize]
    }
}

impl Subscription {
    /// Why delivery will be stopped once the pending actions are processed. `None` if it will run.
    pub(crate) fn halt_reason(&self) -> Option<HaltReason> {
        self.actions.iter().fold(self.progress.standing.halt, |halt, (_, action)| match action {
            SubscriptionAction::Pause => Some(HaltReason::Paused),
            SubscriptionAction::Resume => None,
            _ => halt,
        })
    }

    /// The signing secrets, current one first, each with the time at which it stops signing.
    pub(crate) fn secrets(&self) -> Vec<(Secret, Timestamp)> {
        [(self.secret.clone(), Timestamp(u64::MAX))]
            .into_iter()
            .chain(self.retired.clone())
            .collect()
    }

    pub(super) fn may_have_rows(&self) -> bool {
        self.progress.parked.version > 0 || self.machine.is_some()
    }

    /// How many of a machine's instances have an input that has run out of retries.
    pub(crate) fn parked_instances(&self) -> u64 {
        let in_memory =
            |_| self.progress.unfinished.values().filter(|it| it.is_exhausted).count() as u64;
        self.progress.parked.exhausted + self.machine.as_ref().map_or(0, in_memory)
    }

    pub(super) fn indexed_filter(&self) -> Option<&Filter> {
        self.candidates.as_ref().and(self.spec.filter.as_ref())
    }

    /// Has `apply` find the candidates from now on, if the filter allows that. Until the cursor has passed
    /// them, all of `unexamined` are candidates.
    pub(super) fn start_candidates(&mut self, unexamined: Range<Offset>) {
        let can_be_indexed =
            self.spec.filter.as_ref().is_some_and(|it| it.conditions().next().is_some());
        // A subscription that loses its filter must still skip what that filter has rejected.
        let skipped = unexamined.start.since(self.progress.cursor);
        if skipped > 0 && !can_be_indexed {
            self.progress.skip_filtered(skipped);
        }
        self.candidates = can_be_indexed.then(Candidates::default);
        self.candidates.iter_mut().for_each(|it| it.add(unexamined.clone()));
    }

    /// The first event that the subscription has yet to read, in a topic whose next offset is `next`.
    pub(crate) fn first_unread(&self, next: Offset) -> Option<Offset> {
        let unread = self.progress.cursor..next;
        match &self.candidates {
            Some(candidates) => candidates.within(unread).next().map(|it| it.start),
            None => (!unread.is_empty()).then_some(unread.start),
        }
    }

    /// How many of `offsets` the subscription will read.
    pub(crate) fn count_candidates(&self, offsets: Range<Offset>) -> u64 {
        let all = offsets.end.since(offsets.start);
        self.candidates.as_ref().map_or(all, |it| it.count_within(offsets))
    }

    /// How many events the filter has skipped, in a topic whose next offset is `next`.
    pub(crate) fn filtered(&self, next: Offset) -> u64 {
        let cursor = self.progress.cursor;
        self.progress.counts.filtered + next.since(cursor) - self.count_candidates(cursor..next)
    }

    /// How many deliveries remain, including those of pending replay actions, in a topic that retains the
    /// offsets `retained`. An unread event counts unless the index of filters has ruled it out.
    pub(crate) fn backlog(&self, retained: Range<Offset>) -> u64 {
        let requested = self.actions.iter().flat_map(|(_, action)| {
            if let SubscriptionAction::Replay(runs) = action { &runs[..] } else { &[] }
        });
        let unread = self.progress.cursor.max(retained.start)..retained.end;
        let cancelled =
            self.progress.cancelled.within(unread.clone()).map(|it| self.count_candidates(it));
        let unread = self.count_candidates(unread) - cancelled.sum::<u64>();
        self.progress.backlog(unread) + requested.map(|run| run.end.since(run.start)).sum::<u64>()
    }

    /// When the subscription next needs its actor. See [`Progress::next_work`].
    pub(crate) fn next_work(&self, retained: Range<Offset>) -> Option<Timestamp> {
        match self.actions.is_empty() {
            true => self.progress.next_work(retained.start, self.first_unread(retained.end)),
            false => Some(Timestamp(0)),
        }
    }

    /// The oldest event that is still to be delivered for the first time, or is being retried.
    pub(crate) fn oldest_pending(&self, retained: Range<Offset>) -> Option<Offset> {
        let pending =
            self.progress.oldest_unfinished().into_iter().chain(self.first_unread(retained.end));
        pending.min().map(|it| it.max(retained.start)).filter(|it| *it < retained.end)
    }

    /// Whether the filter that has judged `event`, or will, lets it through. `None` if that filter is forgotten.
    pub(crate) fn filter_passes(&self, event: &Event) -> Option<bool> {
        let filter = self.former_filters.filter_at(event.offset(), &self.spec.filter)?;
        Some(self.spec.passes(filter.as_ref(), event))
    }

    pub(crate) fn state(&self) -> DeliveryState {
        match self.halt_reason() {
            Some(HaltReason::Paused) => DeliveryState::Paused,
            Some(HaltReason::Disabled) => DeliveryState::Disabled,
            None if self.progress.standing.down => DeliveryState::Down,
            None if self.progress.is_failing() || self.parked_instances() > 0 => {
                DeliveryState::Failing
            }
            None => DeliveryState::Delivering,
        }
    }

    /// Updates `state_since`. Call it after any change that may alter the state.
    pub(super) fn note_state(&mut self, now: Timestamp) {
        let state = self.state();
        if self.state_since.is_none_or(|(old, _)| old != state) {
            self.state_since = Some((state, now));
        }
    }

    /// A key that sorts the subscriptions in most trouble last. Dead letters count for more than a pause,
    /// which is deliberate.
    pub(crate) fn trouble(&self, retained: Range<Offset>) -> impl Ord + use<> {
        let (state, dead) = (self.state(), self.progress.counts.dead);
        (state.max(DeliveryState::Paused), dead > 0, state, self.backlog(retained), dead)
    }
}
