//! The catalog's data, and the types that applying an entry takes and returns.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::accounts::Accounts;
use super::chunk::{Chunk, FirstUse};
use super::command::ApplyResult;
use super::invitation::Invitation;
use super::summary::RecentSummaries;
use super::topic::Topic;
use super::tracked::Tracked;
use super::unfinished::is_default;
use crate::model::{
    ClusterId, DedupeKey, EventId, HostName, KeyId, Keyring, LogId, LogIndex, Members, Name,
    NodeId, Offset, SubscriptionId, Timestamp, TokenHash, TopicId,
};

/// The cluster's replicated state. A seal stores it, when the open chunk is empty: see `stored.rs`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Catalog {
    /// The last entry that was applied.
    pub(super) applied: Option<LogId>,
    /// The log's time: the latest time of any entry, unless the clock has been reset since. Events
    /// are stamped with it, and dedupe keys expire by it.
    pub(super) time: Timestamp,
    /// The time against which credentials are checked while an entry is applied. At format level 2
    /// it is that entry's own time, so that a clock which was once ahead does not expire every
    /// later credential.
    #[serde(skip)]
    pub(super) now: Timestamp,
    /// The current membership, with the entry that set it.
    pub(super) members: Option<(LogId, Members)>,
    /// `None` until the cluster has been founded.
    pub(super) cluster: Option<ClusterId>,
    /// The format level that every member supports. See `format.rs`.
    #[serde(default)]
    pub(super) level: u32,
    /// The key with which secrets are encrypted. See `secrets.rs`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) secrets_key: Option<KeyId>,
    #[serde(skip)]
    pub(super) keyring: Keyring,
    /// Join tokens for new nodes.
    #[serde(default)]
    pub(super) invitations: BTreeMap<TokenHash, Invitation>,
    pub(super) accounts: Accounts,
    pub(super) topics: Tracked<TopicId, Topic>,
    pub(super) names: BTreeMap<Name, TopicId>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) hosts: BTreeMap<HostName, TopicId>,
    /// The results of recent proposals, by the proposing node and its boot id. These are Raft
    /// client sessions, which make a retried proposal apply only once. They are not users' logins.
    pub(super) sessions: BTreeMap<NodeId, BTreeMap<u64, PendingResults>>,
    /// Maps each sealed chunk that has dedupe keys to when its last key expires. Storage uses this
    /// to distinguish an index file that is lost from one that is no longer needed.
    #[serde(default)]
    pub(super) keyed: BTreeMap<LogIndex, Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) compaction: CompactionMarks,
    /// For each user with a quota of bytes, how many more their topics may take. `None` if it must be computed.
    #[serde(skip)]
    pub(super) bytes_left: Option<BTreeMap<Name, u64>>,
    #[serde(skip)]
    pub(super) schedules: super::schedule_set::Schedules,
    /// The queues that have events, by the due time of `DelayedSummary::earliest`.
    #[serde(skip)]
    pub(super) delay_queues: BTreeSet<(Timestamp, super::DelayQueue)>,
    /// The topic of each machine.
    #[serde(skip)]
    pub(super) machines: BTreeMap<SubscriptionId, TopicId>,
    /// What has been stored since the last seal.
    #[serde(skip)]
    pub(super) open: Chunk,
    /// Earlier states of topics, for reads at the fleet tip.
    #[serde(skip)]
    pub(super) past: RecentSummaries,
    /// The last seal that has written the catalog table. Settings with a later revision are not in it.
    #[serde(skip)]
    pub(super) stored_until: Option<LogIndex>,
    /// The subscriptions of the topics that have been removed since the last seal.
    #[serde(skip)]
    pub(super) removed_subscriptions: Vec<(TopicId, SubscriptionId)>,
}

/// The log positions from which nodes tell whether their files hold data that should be gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CompactionMarks {
    /// The last entry that erased an event, or deleted a topic, a subscription or a user.
    pub(super) removal: LogIndex,
    /// The last entry that removed a row which held users' data, such as a delayed event.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) row_removal: LogIndex,
    /// When something was first erased, deleted or expired after the last request.
    pub(crate) needed_since: Option<Timestamp>,
    /// The last seal that asked every node to compact its files.
    pub(crate) requested: LogIndex,
    /// That seal has just been applied, and something was removed since the one before.
    #[serde(skip)]
    pub(super) rewrites_table: bool,
}

impl CompactionMarks {
    /// Whether the tables' files may hold a removed row that has users' data.
    pub(crate) fn has_removal(&self) -> bool {
        self.removal.max(self.row_removal) > self.requested
    }

    pub(super) fn note_removed_rows(&mut self, at: LogIndex, now: Timestamp) {
        self.row_removal = at;
        self.needed_since.get_or_insert(now);
    }
}

/// The results of the proposals that one run of one node may still retry.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct PendingResults {
    /// The node will not retry any proposal with a lower sequence number.
    pub(super) settled: u64,
    /// The results, by sequence number.
    pub(super) answers: BTreeMap<u64, ApplyResult>,
    pub(super) last_used: Timestamp,
}

/// Tells the subsystems that watch the catalog what an entry has changed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CatalogUpdate {
    /// The topic now retains the offsets `first..next`.
    Range {
        topic: TopicId,
        first: Offset,
        next: Offset,
        /// Whether the topic has any subscription that reads every event.
        subscribed: bool,
    },
    TopicRemoved(TopicId),
    /// Retention has removed some of the topic's events. A `Range` comes with it.
    Trimmed(TopicId),
    /// The topic has a new event that this filtered subscription may want.
    Candidate(TopicId, SubscriptionId),
    /// The subscription was created, changed or removed.
    Subscription(TopicId, SubscriptionId),
    /// An operator's action was queued for the subscription.
    ActionQueued(TopicId, SubscriptionId),
    /// The answer with this id is now at this offset of a topic's journal.
    Answered {
        journal: TopicId,
        offset: Offset,
        id: EventId,
    },
    /// The subscription that answers this topic's callers is down, paused or disabled.
    ResponderStalled(TopicId),
    /// A delayed event or a run of a schedule may now be due earlier than any before.
    TimerSet,
}

/// The effects of applying one entry.
#[derive(Debug)]
pub(crate) struct AppliedEntry {
    /// The result for the entry's proposer.
    pub(crate) result: ApplyResult,
    pub(crate) updates: Vec<CatalogUpdate>,
    /// The chunk that the entry closed, if it was a seal.
    pub(crate) sealed: Option<Chunk>,
}

/// An entry that has a correct checksum, but that this release cannot decode or apply.
#[derive(Debug, thiserror::Error)]
#[error("entry {0} of the log cannot be read ({1}); was it written by a newer release?")]
pub(crate) struct UnreadableEntry(pub(super) LogIndex, pub(super) String);

/// The earlier uses, in sealed chunks, of the dedupe keys in the entry being applied. The caller
/// reads them from disk beforehand, because the catalog does no I/O.
pub(crate) type SealedKeys = HashMap<DedupeKey, FirstUse>;

pub(super) fn range_update(topic: &Topic) -> CatalogUpdate {
    let subscribed = topic.subscriptions.reading_all().len() > 0;
    CatalogUpdate::Range { topic: topic.id, first: topic.first, next: topic.next, subscribed }
}
