//! The changes to a subscription's progress that have not been committed to the log yet.

use std::collections::{BTreeMap, BTreeSet};

use super::pending_answer::PendingAnswer;
use crate::catalog::RowMove;
use crate::delivery::machines::PendingStep;
use crate::model::{AttemptRecord, Offset, Offsets, OrderKey, SubscriptionAlert};

/// What has changed since the last save began.
#[derive(Default)]
pub(super) struct Unsaved {
    /// There is something to save.
    pub(super) has_changes: bool,
    /// The save should not be delayed: an event or an operator's action is waiting for it.
    pub(super) urgent: bool,
    /// The changed events, each with whether an earlier save lists it as unfinished. Most events
    /// start and finish between two saves, and so need not be written at all.
    pub(super) events: BTreeMap<Offset, bool>,
    /// The keys whose entry in `Progress::stuck` has changed.
    pub(super) blocked_keys: BTreeSet<OrderKey>,
    /// The events at or beyond the cursor (the next offset to read) that have finished.
    pub(super) finished_ahead: Vec<Offset>,
    /// The order keys whose next event may not be sent until these changes are committed.
    pub(super) keys_awaiting_commit: BTreeSet<OrderKey>,
    /// The order keys that wait for the save that is already in progress.
    pub(super) keys_in_current_save: BTreeSet<OrderKey>,
    /// The events that have become dead letters, or have stopped being dead letters.
    pub(super) dead: BTreeSet<Offset>,
    /// The ranges appended to the replay queue.
    pub(super) replay_added: Vec<std::ops::Range<Offset>>,
    /// How many offsets have left the front of the replay queue.
    pub(super) replay_taken: u64,
    /// `Progress::orders` has changed.
    pub(super) orders_changed: bool,
    /// The changes of rows in the tables, in order.
    pub(super) moves: Vec<RowMove>,
    /// Whether the save that is already in progress has any.
    pub(super) moves_in_current_save: bool,
    /// The keys that have joined or left `Progress::continued`.
    pub(super) continued: BTreeSet<OrderKey>,
    /// The offsets to add to `Progress::cancelled` and to `Progress::expired`.
    pub(super) cancelled: Offsets,
    pub(super) expired: Offsets,
    pub(super) records: PendingRecords,
}

/// The delivery history, alerts, answers and steps that are committed in the same log entry as a `ProgressDelta`.
#[derive(Debug, Default)]
pub(crate) struct PendingRecords {
    pub(crate) attempts: Vec<AttemptRecord>,
    pub(crate) alerts: Vec<SubscriptionAlert>,
    pub(crate) answers: Vec<PendingAnswer>,
    pub(crate) steps: Vec<PendingStep>,
}
