//! How far a subscription has come, in the form that is replicated.
//!
//! It lists what is unfinished rather than what is done, so its size depends on the trouble that a
//! subscription has, and not on its backlog.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::{Offset, OrderKey, SubscriptionId, Timestamp, TopicId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// How many advances have been applied.
    pub(crate) version: u64,
    /// Every event below it is finished, unless it is `unfinished` or held in `stuck`.
    pub(crate) cursor: Offset,
    pub(crate) unfinished: BTreeMap<Offset, Unfinished>,
    pub(crate) stuck: BTreeMap<OrderKey, Stuck>,
    /// Events past the cursor that a probe has finished.
    pub(crate) finished_ahead: BTreeSet<Offset>,
    pub(crate) counts: Counts,
    pub(crate) down: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Unfinished {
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
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Events of one key between `from` and the cursor, which were passed over and must be found again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stuck {
    pub(crate) from: Offset,
    pub(crate) count: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Counts {
    pub(crate) delivered: u64,
    pub(crate) dead: u64,
    pub(crate) expired: u64,
}

/// What has changed since `version`. In its lists, `None` removes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Advance {
    pub(crate) version: u64,
    pub(crate) cursor: Offset,
    pub(crate) unfinished: Vec<(Offset, Option<Unfinished>)>,
    pub(crate) stuck: Vec<(OrderKey, Option<Stuck>)>,
    /// To add. Those that the cursor has passed go by themselves.
    pub(crate) finished_ahead: Vec<Offset>,
    pub(crate) counts: Counts,
    pub(crate) down: bool,
}

/// The data of a `Progress` entry.
#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) topic: TopicId,
    pub(crate) subscription: SubscriptionId,
    pub(crate) advance: Advance,
}

impl Progress {
    /// False, and no change, for an advance from any version but the present one.
    pub(crate) fn advance(&mut self, advance: Advance) -> bool {
        if advance.version != self.version {
            return false;
        }
        self.version += 1;
        (self.cursor, self.counts, self.down) = (advance.cursor, advance.counts, advance.down);
        patch(&mut self.unfinished, advance.unfinished);
        patch(&mut self.stuck, advance.stuck);
        self.finished_ahead.extend(advance.finished_ahead);
        self.finished_ahead = self.finished_ahead.split_off(&self.cursor);
        true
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
