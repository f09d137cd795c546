//! A subscription's delivery progress, in the form that is replicated. The leader's delivery code
//! writes a [`ProgressDelta`] to the log, and every node applies it to its [`Progress`].
//!
//! An event is finished once it is delivered, filtered out, rejected, cancelled, expired or a dead letter. Progress is a
//! cursor plus the unfinished events below it. Those that cannot be sent soon are parked in the tables
//! (see `parked.rs`), so the part in memory is bounded.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::parked::{ParkedSummary, RowMove};
use super::unfinished::{UnfinishedEvent, is_default};
use crate::model::{
    InstanceChange, LogIndex, Offset, Offsets, Order, OrderKey, SubscriptionId, Timestamp, TopicId,
    limits,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// How many deltas have been applied.
    pub(crate) version: u64,
    /// Every event below this offset is finished, unless it is in `unfinished`, parked, or counted in
    /// `stuck`.
    pub(crate) cursor: Offset,
    /// Events that have been read and are queued, in flight or waiting for a retry.
    pub(crate) unfinished: BTreeMap<Offset, UnfinishedEvent>,
    /// The order keys that have more waiting events than are listed in `unfinished`. Only format
    /// level 1 adds keys here.
    pub(crate) stuck: BTreeMap<OrderKey, BlockedKey>,
    /// Events past the cursor that are finished, because they were used to probe the subscriber.
    pub(crate) finished_ahead: BTreeSet<Offset>,
    pub(crate) counts: DeliveryCounts,
    pub(crate) standing: DeliveryStatus,
    /// The dead letters that are not in the tables. At format level 1, that is all of them.
    pub(crate) dead: Offsets,
    /// The offsets that are queued for replay and have not been read yet.
    pub(crate) replay: VecDeque<Range<Offset>>,
    /// The subscription's `order` settings, oldest first. The last is in force. Keys in `stuck` may
    /// refer to earlier ones.
    pub(crate) orders: Vec<Order>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) parked: ParkedSummary,
    /// The order keys whose queue in memory continues in the tables. Any other key with parked events has
    /// one with a wake time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) continued: BTreeSet<OrderKey>,
    /// The offsets that an operator has cancelled. The cursor skips them, but a replay does not.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) cancelled: Offsets,
    /// The latest events that retention has removed before they were delivered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) expired: Offsets,
}

/// The state of a subscription as a whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DeliveryStatus {
    /// The subscriber counts as down.
    pub(crate) down: bool,
    /// Why delivery is stopped, if it is.
    pub(crate) halt: Option<HaltReason>,
    /// The last attempt's error, if that attempt failed.
    pub(crate) error: Option<String>,
    /// The log index of the last operator's action that has been processed.
    #[serde(rename = "errand")]
    pub(crate) last_action: LogIndex,
    /// The last reading of the wall clock to which the events' `due` times refer. If a later
    /// reading is earlier, those times are moved back to match.
    #[serde(default)]
    pub(crate) clock: Timestamp,
    /// A sender's credential has been left out of a delivery, and the alert for that has been
    /// raised.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) credentials_withheld: bool,
    /// The leader cannot read an event or a row that the subscription needs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) cannot_read: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) refusing: Option<Refusing>,
    /// When a worker last called a pull subscription.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) last_worker_at: Option<Timestamp>,
}

/// The subscriber runs, but has refused many events with a 4xx and accepted none since. The fault may be its own,
/// so failures use up no retries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Refusing {
    /// How many different events have failed meanwhile.
    pub(crate) events: usize,
    /// The latest due time that one of them was given. They are retried one after another, as probes.
    pub(crate) last_due: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HaltReason {
    Paused,
    /// The subscriber answered with a status in `retry.disable_on`.
    Disabled,
}

/// Events with one order key that the cursor has passed without listing them, because too many were
/// already queued for that key. They must be read from the topic again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct BlockedKey {
    /// The events lie between this offset and the cursor.
    pub(crate) from: Offset,
    pub(crate) count: u64,
    /// Set if the events were passed under an earlier `order` setting. Holds that setting's index
    /// in `Progress::orders`, and the events' key under it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) former: Option<(usize, OrderKey)>,
}

/// How many events have finished in each way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DeliveryCounts {
    pub(crate) delivered: u64,
    pub(crate) dead: u64,
    pub(crate) expired: u64,
    pub(crate) filtered: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) rejected: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) cancelled: u64,
}

/// The changes to a [`Progress`] since `version`. In `unfinished` and `stuck`, `None` removes an
/// item.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ProgressDelta {
    pub(crate) version: u64,
    pub(crate) cursor: Offset,
    pub(crate) unfinished: Vec<(Offset, Option<UnfinishedEvent>)>,
    pub(crate) stuck: Vec<(OrderKey, Option<BlockedKey>)>,
    /// Offsets to add. Those that the cursor has passed are removed automatically.
    pub(crate) finished_ahead: Vec<Offset>,
    pub(crate) counts: DeliveryCounts,
    pub(crate) standing: DeliveryStatus,
    /// Offsets to add to the dead letters (`true`) or to remove from them (`false`).
    pub(crate) dead: Vec<(Offset, bool)>,
    /// Dead letters below this offset are removed.
    pub(crate) dead_from: Offset,
    pub(crate) replay_added: Vec<Range<Offset>>,
    /// How many offsets to remove from the front of the replay queue.
    pub(crate) replay_taken: u64,
    /// The new list, or `None` if it is unchanged.
    pub(crate) orders: Option<Vec<Order>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) moves: Vec<RowMove>,
    /// The new summary, or `None` if it is unchanged.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) parked: Option<ParkedSummary>,
    /// Keys to add to `continued` (`true`) or to remove from it (`false`).
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) continued: Vec<(OrderKey, bool)>,
    /// Offsets to add to `cancelled`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) cancelled: Offsets,
    /// Offsets to add to `expired`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) expired: Offsets,
}

/// The part of a report that only a machine has.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Steps {
    pub(crate) changes: Vec<InstanceChange>,
    /// The size of the report's first records, which are the events that the steps publish.
    pub(crate) published_bytes: usize,
}

/// The JSON at the start of a report. A line feed follows, and then records of attempts
/// and alerts.
#[derive(Serialize, Deserialize)]
pub(crate) struct ProgressReport {
    pub(crate) topic: TopicId,
    pub(crate) subscription: SubscriptionId,
    pub(crate) advance: ProgressDelta,
    /// The revision of the settings with which the events were read.
    #[serde(default)]
    pub(crate) revision: LogIndex,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) steps: Steps,
}

impl Progress {
    /// Builds a delta that changes only the status.
    pub(crate) fn status_delta(&self, status: DeliveryStatus) -> ProgressDelta {
        ProgressDelta {
            version: self.version,
            cursor: self.cursor,
            counts: self.counts,
            standing: status,
            ..ProgressDelta::default()
        }
    }

    /// Applies `delta`, except for its `moves`. Returns false, and changes nothing, if it is not based on the current
    /// version.
    pub(crate) fn apply_delta(&mut self, delta: ProgressDelta) -> bool {
        if delta.version != self.version {
            return false;
        }
        self.version += 1;
        (self.cursor, self.counts, self.standing) = (delta.cursor, delta.counts, delta.standing);
        delta.dead.into_iter().for_each(|(offset, is_dead)| _ = self.dead.set(offset, is_dead));
        self.dead.remove_before(delta.dead_from);
        self.replay.extend(delta.replay_added);
        self.take_from_replay(delta.replay_taken);
        if let Some(orders) = delta.orders {
            self.orders = orders;
        }
        if let Some(parked) = delta.parked {
            self.parked = parked;
        }
        for (key, is_continued) in delta.continued {
            _ = if is_continued { self.continued.insert(key) } else { self.continued.remove(&key) };
        }
        delta.cancelled.runs().for_each(|run| self.cancelled.add(run));
        delta.expired.runs().for_each(|run| self.expired.add(run));
        self.expired.keep_newest_runs(limits::EXPIRED_RUNS);
        apply_map_changes(&mut self.unfinished, delta.unfinished);
        apply_map_changes(&mut self.stuck, delta.stuck);
        self.finished_ahead.extend(delta.finished_ahead);
        self.finished_ahead = self.finished_ahead.split_off(&self.cursor);
        true
    }

    /// Removes `count` offsets from the front of the replay queue.
    pub(crate) fn take_from_replay(&mut self, mut count: u64) {
        while let Some(front) = self.replay.front_mut().filter(|_| count > 0) {
            let taken = count.min(front.end.since(front.start));
            (front.start, count) = (front.start.plus(taken), count - taken);
            self.replay.pop_front_if(|front| front.is_empty());
        }
    }

    /// The key of the item in `stuck` that would count `event`, if there is one.
    pub(crate) fn blocked_key_of(&self, event: &crate::model::Event) -> Option<OrderKey> {
        let keys = Vec::from_iter(
            self.orders.iter().filter(|_| !self.stuck.is_empty()).map(|it| it.key_of(event)),
        );
        let counts_event = |(key, stuck): &(&OrderKey, &BlockedKey)| {
            let (order, own_key) = stuck.former.unwrap_or((keys.len().saturating_sub(1), **key));
            stuck.from <= event.offset() && keys.get(order) == Some(&Some(own_key))
        };
        self.stuck.iter().find(counts_event).map(|(key, _)| *key)
    }

    /// Moves the cursor past `count` events that the filter has rejected. A delta that an actor has based on
    /// the old cursor becomes stale.
    pub(super) fn skip_filtered(&mut self, count: u64) {
        self.cursor = self.cursor.plus(count);
        self.counts.filtered += count;
        self.version += 1;
    }

    /// How many deliveries remain, if `unread` events past the cursor are still to be read.
    pub(crate) fn backlog(&self, unread: u64) -> u64 {
        let unread = unread.saturating_sub(self.finished_ahead.len() as u64);
        let parked = self.parked.deliveries + self.parked.dead_replay.as_ref().map_or(0, |it| it.1);
        let unfinished =
            self.unfinished.range(..self.cursor).map(|(_, it)| u64::from(it.replays.max(1)));
        let waiting = self
            .stuck
            .values()
            .map(|it| it.count)
            .chain(self.replay.iter().map(|it| it.end.since(it.start)));
        unread + parked + unfinished.chain(waiting).sum::<u64>()
    }

    /// The lowest offset that has been read and is not finished.
    pub(crate) fn oldest_unfinished(&self) -> Option<Offset> {
        let in_memory = self.unfinished.keys().next().copied();
        in_memory
            .into_iter()
            .chain(self.stuck.values().map(|it| it.from))
            .chain(self.parked.oldest)
            .min()
    }

    /// Whether the oldest pending event has failed and no delivery has succeeded since, or cannot be read.
    pub(crate) fn is_failing(&self) -> bool {
        let in_memory = self
            .unfinished
            .first_key_value()
            .filter(|(offset, _)| self.parked.oldest.is_none_or(|it| **offset <= it));
        let has_failed_since_success = |then: Option<u64>| then == Some(self.counts.delivered);
        self.standing.cannot_read
            || match in_memory {
                Some((_, it)) if it.delivered_at_failure.is_none() => {
                    it.attempts > 0 && self.standing.error.is_some()
                }
                Some((_, it)) => has_failed_since_success(it.delivered_at_failure),
                None => has_failed_since_success(self.parked.oldest_delivered_at_failure),
            }
    }

    /// How many pending events have failed, and how many of those have an order key, which they block.
    pub(crate) fn retrying_and_blocked_keys(&self) -> (u64, u64) {
        let failed = || self.unfinished.values().filter(|it| it.attempts > 0);
        (
            self.parked.retrying + failed().count() as u64,
            self.parked.blocked_keys + failed().filter(|it| it.key.is_some()).count() as u64,
        )
    }

    /// How many events workers hold.
    pub(crate) fn leased(&self) -> u64 {
        self.parked.leased + self.unfinished.values().filter(|it| it.lease.is_some()).count() as u64
    }

    /// When the subscription next needs its actor: at once if the result is in the past, and not before
    /// something else changes if it is `None`. The topic retains the events from `first` on.
    pub(crate) fn next_work(
        &self,
        first: Offset,
        first_unread: Option<Offset>,
    ) -> Option<Timestamp> {
        let has_expired =
            self.oldest_unfinished().into_iter().chain(first_unread).any(|it| it < first);
        if has_expired
            || self.parked.is_cancelling()
            || !self.parked.to_retry.is_empty()
            || self.parked.may_have_rows_before(first)
            || !self.dead.is_empty()
        {
            return Some(Timestamp(0));
        }
        let is_idle = first_unread.is_none()
            && self.unfinished.is_empty()
            && self.stuck.is_empty()
            && self.continued.is_empty()
            && self.replay.is_empty()
            && self.parked.dead_replay.is_none();
        let next_wake = self.parked.next_wake.map(|it| self.parked.wall_time(it));
        if is_idle { next_wake } else { Some(Timestamp(0)) }
            .filter(|_| self.standing.halt.is_none())
    }
}

fn apply_map_changes<K: Ord, V>(map: &mut BTreeMap<K, V>, changes: Vec<(K, Option<V>)>) {
    for (key, value) in changes {
        match value {
            Some(value) => map.insert(key, value),
            None => map.remove(&key),
        };
    }
}
