//! How far a subscription has come, in the form that is replicated.
//!
//! It lists what is unfinished rather than what is done, so its size depends on the trouble that a
//! subscription has, and not on its backlog.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::model::{
    LogIndex, Offset, Offsets, Order, OrderKey, SubscriptionId, Timestamp, TopicId,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// How many advances have been applied.
    pub(crate) version: u64,
    /// Every event below it is finished, unless it is `unfinished` or held in `stuck`.
    pub(crate) cursor: Offset,
    pub(crate) unfinished: BTreeMap<Offset, UnfinishedEvent>,
    pub(crate) stuck: BTreeMap<OrderKey, BlockedKey>,
    /// Events past the cursor that a probe has finished.
    pub(crate) finished_ahead: BTreeSet<Offset>,
    pub(crate) counts: DeliveryCounts,
    pub(crate) standing: DeliveryStatus,
    /// The dead letters that can be replayed.
    pub(crate) dead: Offsets,
    /// What is still to be taken in for replays.
    pub(crate) replay: VecDeque<Range<Offset>>,
    /// The last is in force, and stuck keys may need the others.
    pub(crate) orders: Vec<Order>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DeliveryStatus {
    pub(crate) down: bool,
    pub(crate) halt: Option<HaltReason>,
    /// Of the last attempt, if that failed.
    pub(crate) error: Option<String>,
    /// The last errand that has been taken up.
    pub(crate) errand: LogIndex,
    /// The last reading of the clock that the due times go by.
    #[serde(default)]
    pub(crate) clock: Timestamp,
    /// A sender's credential has been left out of a delivery, and an alert has said so.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) credentials_withheld: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HaltReason {
    Paused,
    /// By a `disable_on` status.
    Disabled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct UnfinishedEvent {
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) key: Option<OrderKey>,
    pub(crate) size: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) attempts: u32,
    /// The attempts that count against its retries.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) refusals: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) due: Option<Timestamp>,
    /// A retry of it has been brought forward, which happens once.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) hurried: bool,
    /// How many deliveries of it are wanted for replays, this one among them.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) replays: u32,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Events of one key between `from` and the cursor, which were passed over and must be found again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct BlockedKey {
    pub(crate) from: Offset,
    pub(crate) count: u64,
    /// If they were passed over under an earlier order: its place in `orders`, and their key by it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) former: Option<(usize, OrderKey)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DeliveryCounts {
    pub(crate) delivered: u64,
    pub(crate) dead: u64,
    pub(crate) expired: u64,
    pub(crate) filtered: u64,
}

/// What has changed since `version`. In its lists, `None` removes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ProgressDelta {
    pub(crate) version: u64,
    pub(crate) cursor: Offset,
    pub(crate) unfinished: Vec<(Offset, Option<UnfinishedEvent>)>,
    pub(crate) stuck: Vec<(OrderKey, Option<BlockedKey>)>,
    /// To add. Those that the cursor has passed go by themselves.
    pub(crate) finished_ahead: Vec<Offset>,
    pub(crate) counts: DeliveryCounts,
    pub(crate) standing: DeliveryStatus,
    /// With whether it is one now.
    pub(crate) dead: Vec<(Offset, bool)>,
    pub(crate) dead_from: Offset,
    pub(crate) replay_added: Vec<Range<Offset>>,
    /// How many offsets have left the front.
    pub(crate) replay_taken: u64,
    pub(crate) orders: Option<Vec<Order>>,
}

/// Starts the data of a `Progress` entry. A line feed and records follow: attempts and alerts.
#[derive(Serialize, Deserialize)]
pub(crate) struct ProgressReport {
    pub(crate) topic: TopicId,
    pub(crate) subscription: SubscriptionId,
    pub(crate) advance: ProgressDelta,
}

impl Progress {
    /// The advance that changes nothing but the standing.
    pub(crate) fn with_standing(&self, standing: DeliveryStatus) -> ProgressDelta {
        ProgressDelta {
            version: self.version,
            cursor: self.cursor,
            counts: self.counts,
            standing,
            ..ProgressDelta::default()
        }
    }

    /// False, and no change, for an advance from any version but the present one.
    pub(crate) fn advance(&mut self, advance: ProgressDelta) -> bool {
        if advance.version != self.version {
            return false;
        }
        self.version += 1;
        (self.cursor, self.counts, self.standing) =
            (advance.cursor, advance.counts, advance.standing);
        advance.dead.into_iter().for_each(|(offset, is_dead)| _ = self.dead.set(offset, is_dead));
        self.dead.forget_before(advance.dead_from);
        self.replay.extend(advance.replay_added);
        self.take_from_replay(advance.replay_taken);
        if let Some(orders) = advance.orders {
            self.orders = orders;
        }
        patch(&mut self.unfinished, advance.unfinished);
        patch(&mut self.stuck, advance.stuck);
        self.finished_ahead.extend(advance.finished_ahead);
        self.finished_ahead = self.finished_ahead.split_off(&self.cursor);
        true
    }

    pub(crate) fn take_from_replay(&mut self, mut count: u64) {
        while let Some(front) = self.replay.front_mut().filter(|_| count > 0) {
            let taken = count.min(front.end.since(front.start));
            (front.start, count) = (front.start.plus(taken), count - taken);
            self.replay.pop_front_if(|front| front.is_empty());
        }
    }

    /// The record of the stuck key that `event` would be counted in.
    pub(crate) fn stuck_key_of(&self, event: &crate::model::Event) -> Option<OrderKey> {
        let keys = Vec::from_iter(
            self.orders.iter().filter(|_| !self.stuck.is_empty()).map(|it| it.key_of(event)),
        );
        let holds = |(key, stuck): &(&OrderKey, &BlockedKey)| {
            let (order, own) = stuck.former.unwrap_or((keys.len().saturating_sub(1), **key));
            stuck.from <= event.offset() && keys.get(order) == Some(&Some(own))
        };
        self.stuck.iter().find(holds).map(|(key, _)| *key)
    }

    /// How many deliveries are still to be made, of a topic that keeps `first..next`. Events that
    /// have not been read yet count, whether or not the filter will want them.
    pub(crate) fn backlog(&self, first: Offset, next: Offset) -> u64 {
        let unread =
            next.since(self.cursor.max(first)).saturating_sub(self.finished_ahead.len() as u64);
        let unfinished =
            self.unfinished.range(..self.cursor).map(|(_, it)| u64::from(it.replays.max(1)));
        let waiting = self
            .stuck
            .values()
            .map(|it| it.count)
            .chain(self.replay.iter().map(|it| it.end.since(it.start)));
        unread + unfinished.chain(waiting).sum::<u64>()
    }

    /// The first that has not been delivered yet, or else the cursor.
    pub(crate) fn oldest(&self) -> Offset {
        self.unfinished
            .keys()
            .next()
            .copied()
            .into_iter()
            .chain(self.stuck.values().map(|it| it.from))
            .fold(self.cursor, Offset::min)
    }
}

fn patch<K: Ord, V>(map: &mut BTreeMap<K, V>, changes: Vec<(K, Option<V>)>) {
    for (key, value) in changes {
        match value {
            Some(value) => map.insert(key, value),
            None => map.remove(&key),
        };
    }
}
