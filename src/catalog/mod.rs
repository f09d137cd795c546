//! The catalog: the state machine that the Raft log drives. It holds the cluster's topics,
//! subscriptions, delivery progress, users and tokens, but not the events' bytes.
//!
//! Storage calls [`Catalog::apply`] for each committed entry, and the other subsystems read the
//! result. Applying reads no clock and no file, so all nodes that have applied the same entries
//! hold the same catalog.
//!
//! The log is divided into chunks. A seal is the entry that closes the newest, open chunk.

mod changes;
mod chunk;
mod clock_reset;
mod cluster;
mod command;
mod events;
mod format;
mod progress;
mod recent;
mod rights;
mod subscriptions;
#[cfg(test)]
pub(crate) mod tests;
mod topic;
mod users;

use std::collections::{BTreeMap, HashMap};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use self::chunk::{Chunk, Extent, FirstUse, Row};
pub(crate) use self::clock_reset::{ClockResets, RESET_CLOCK};
use self::cluster::Invitation;
pub(crate) use self::cluster::{ClusterCommand, InvitationError};
pub(crate) use self::command::{
    ApplyResult, Change, ChangeRefusal, Changed, EventResult, Origin, Precondition, Stamp,
    SubscriptionAction, Trim, to_json,
};
use self::format::FormatRules;
pub(crate) use self::progress::{
    BlockedKey, HaltReason, Progress, ProgressDelta, ProgressReport, UnfinishedEvent,
};
use self::recent::RecentSummaries;
pub(crate) use self::recent::TopicSummary;
pub(crate) use self::rights::Permission;
pub(crate) use self::topic::{Subscription, Topic};
use self::users::Accounts;
pub(crate) use self::users::{PasswordChange, Token, User};
use crate::model::{
    ClusterId, DedupeKey, Entry, EntryKind, LogId, LogIndex, Members, Name, NodeId, Offset,
    SubscriptionId, Timestamp, TokenHash, TopicId, limits,
};

/// The cluster's replicated state. Its serde form is the checkpoint file. A checkpoint is taken at
/// a seal, when the open chunk is empty.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Catalog {
    /// The last entry that was applied.
    applied: Option<LogId>,
    /// The log's time: the latest time of any entry, unless the clock has been reset since. Events
    /// are stamped with it, and dedupe keys expire by it.
    time: Timestamp,
    /// The time against which credentials are checked while an entry is applied. At format level 2
    /// it is that entry's own time, so that a clock which was once ahead does not expire every
    /// later credential.
    #[serde(skip)]
    now: Timestamp,
    /// The current membership, with the entry that set it.
    members: Option<(LogId, Members)>,
    /// `None` until the cluster has been founded.
    cluster: Option<ClusterId>,
    /// The format level that every member supports. See `format.rs`.
    #[serde(default)]
    level: u32,
    /// Join tokens for new nodes.
    #[serde(default)]
    invitations: BTreeMap<TokenHash, Invitation>,
    accounts: Accounts,
    topics: BTreeMap<TopicId, Topic>,
    names: BTreeMap<Name, TopicId>,
    /// The results of recent proposals, by the proposing node and its boot id. These are Raft
    /// client sessions, which make a retried proposal apply only once. They are not users' logins.
    sessions: BTreeMap<NodeId, BTreeMap<u64, PendingResults>>,
    /// Maps each sealed chunk that has dedupe keys to when its last key expires. Storage uses this
    /// to distinguish an index file that is lost from one that is no longer needed.
    #[serde(default)]
    keyed: BTreeMap<LogIndex, Timestamp>,
    /// What has been stored since the last seal.
    #[serde(skip)]
    open: Chunk,
    /// Earlier states of topics, for reads at the fleet tip.
    #[serde(skip)]
    past: RecentSummaries,
}

/// The results of the proposals that one run of one node may still retry.
#[derive(Debug, Default, Serialize, Deserialize)]
struct PendingResults {
    /// The node will not retry any proposal with a lower sequence number.
    settled: u64,
    /// The results, by sequence number.
    answers: BTreeMap<u64, ApplyResult>,
    last_used: Timestamp,
}

/// Tells the subsystems that watch the catalog what an entry has changed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CatalogUpdate {
    /// The topic now retains the offsets `first..next`.
    Range {
        topic: TopicId,
        first: Offset,
        next: Offset,
        /// Whether the topic has any subscription.
        subscribed: bool,
    },
    TopicRemoved(TopicId),
    /// The subscription was created, changed or removed.
    Subscription(TopicId, SubscriptionId),
    /// An operator's action was queued for the subscription.
    Errand(TopicId, SubscriptionId),
}

/// The effects of applying one entry.
#[derive(Debug)]
pub(crate) struct AppliedEntry {
    /// The result for the entry's proposer.
    pub(crate) answer: ApplyResult,
    pub(crate) notices: Vec<CatalogUpdate>,
    /// The chunk that the entry closed, if it was a seal.
    pub(crate) sealed: Option<Chunk>,
}

/// An entry that has a correct checksum, but that this release cannot decode or apply.
#[derive(Debug, thiserror::Error)]
#[error("entry {0} of the log cannot be read ({1}); was it written by a newer release?")]
pub(crate) struct UnreadableEntry(LogIndex, String);

/// The earlier uses, in sealed chunks, of the dedupe keys in the entry being applied. The caller
/// reads them from disk beforehand, because the catalog does no I/O.
pub(crate) type SealedKeys = HashMap<DedupeKey, FirstUse>;

impl Catalog {
    /// Applies the next committed entry. After an error, the caller must not go on to later
    /// entries, because this node's state would then differ from its peers'.
    pub(crate) fn apply(
        &mut self,
        entry: &Entry,
        keys: &SealedKeys,
    ) -> Result<AppliedEntry, UnreadableEntry> {
        self.time = self.time.max(entry.time);
        self.now = if self.rules() == FormatRules::Format1 { self.time } else { entry.time };
        if self.open.entries == 0 {
            self.open.first = entry.id.index;
        }
        let mut updates = Vec::new();
        let answer = self.apply_by_kind(entry, keys, &mut updates);
        let answer = answer.map_err(|cause| UnreadableEntry(entry.id.index, cause))?;
        self.applied = Some(entry.id);
        self.open.entries += 1;
        self.open.bytes += entry.framed_len() as u64;
        let sealed = (entry.kind == EntryKind::Seal).then(|| self.seal());
        if sealed.is_some() && entry.data == RESET_CLOCK && self.rules() != FormatRules::Format1 {
            self.reset_clock(entry.time, &mut updates);
        }
        Ok(AppliedEntry { answer, notices: updates, sealed })
    }

    fn apply_by_kind(
        &mut self,
        entry: &Entry,
        keys: &SealedKeys,
        updates: &mut Vec<CatalogUpdate>,
    ) -> Result<ApplyResult, String> {
        match entry.kind {
            EntryKind::Blank | EntryKind::Seal => {}
            EntryKind::Members => self.members = Some((entry.id, from_json(&entry.data)?)),
            EntryKind::Events => {
                return self.apply_once(entry, |catalog, _| {
                    catalog.store(entry, Stamp::BYTES, keys, updates)
                });
            }
            EntryKind::Change => {
                return self
                    .apply_once(entry, |catalog, data| catalog.audited(entry, data, updates));
            }
            EntryKind::Progress => return self.report(entry, updates),
            EntryKind::Cluster => return self.command(from_json(&entry.data)?),
            EntryKind::Trim => {
                let trims: Vec<Trim> = from_json(&entry.data)?;
                updates
                    .extend(trims.into_iter().filter_map(|trim| self.trim(entry.id.index, trim)));
            }
        }
        Ok(ApplyResult::Done)
    }

    /// Runs `apply` on the data after the entry's [`Stamp`], unless the same proposal has been
    /// applied before. A repeat gets the original result, or `Stale` if its proposer has stopped
    /// waiting.
    fn apply_once(
        &mut self,
        entry: &Entry,
        apply: impl FnOnce(&mut Self, &[u8]) -> Result<ApplyResult, String>,
    ) -> Result<ApplyResult, String> {
        let (stamp, rest) = Stamp::read(&entry.data).ok_or("the entry has no stamp")?;
        let pending = self.pending_results(stamp.origin);
        pending.settled = pending.settled.max(stamp.settled);
        pending.answers.retain(|sequence, _| *sequence >= pending.settled);
        if stamp.sequence < pending.settled {
            return Ok(ApplyResult::Stale);
        }
        if let Some(answer) = pending.answers.get(&stamp.sequence) {
            return Ok(answer.clone());
        }
        let answer = apply(self, rest)?;
        self.pending_results(stamp.origin).answers.insert(stamp.sequence, answer.clone());
        Ok(answer)
    }

    /// The stored results for `origin`, which this marks as recently used.
    fn pending_results(&mut self, origin: Origin) -> &mut PendingResults {
        let pending = self.sessions.entry(origin.node).or_default().entry(origin.boot).or_default();
        pending.last_used = self.time;
        pending
    }

    /// Drops a topic's oldest events. Returns `None`, and changes nothing, if `trim` is out of date
    /// or out of range.
    fn trim(&mut self, at: LogIndex, trim: Trim) -> Option<CatalogUpdate> {
        let topic = self.topics.get_mut(&trim.topic)?;
        if trim.revision != topic.revision || trim.first < topic.first || trim.first > topic.next {
            return None;
        }
        self.past.remember(at, topic);
        (topic.first, topic.bytes_trimmed, topic.oldest) = (
            trim.first,
            trim.bytes_before,
            topic.clock_resets.capped(trim.first, trim.oldest).min(self.time),
        );
        topic.clock_resets.forget_before(trim.first);
        Some(range_of(topic))
    }

    /// Closes the open chunk and returns it. Also drops old proposal results and expired `keyed`
    /// items.
    fn seal(&mut self) -> Chunk {
        let cutoff = self.time.minus(limits::ANSWER_MEMORY);
        self.sessions.retain(|_, boots| {
            boots.retain(|_, pending| pending.last_used >= cutoff);
            !boots.is_empty()
        });
        let expiry = self.open.keys.values().map(|first_use| first_use.expires).max();
        self.keyed.extend(expiry.map(|expiry| (self.open.first, expiry)));
        self.keyed.retain(|_, expiry| *expiry > self.time);
        std::mem::take(&mut self.open)
    }

    /// The first log index of each sealed chunk that has unexpired dedupe keys.
    pub(crate) fn keyed_chunks(&self) -> impl Iterator<Item = LogIndex> {
        self.keyed.iter().filter(|(_, expiry)| **expiry > self.time).map(|(first, _)| *first)
    }

    pub(crate) fn applied(&self) -> Option<LogId> {
        self.applied
    }

    /// The index of the last applied entry, or 0 if there is none.
    pub(crate) fn tip(&self) -> LogIndex {
        self.applied.map_or(LogIndex(0), |id| id.index)
    }

    /// The log's time.
    pub(crate) fn time(&self) -> Timestamp {
        self.time
    }

    pub(crate) fn members(&self) -> Option<&(LogId, Members)> {
        self.members.as_ref()
    }

    pub(crate) fn is_founded(&self) -> bool {
        self.cluster.is_some()
    }

    pub(crate) fn topic(&self, id: TopicId) -> Option<&Topic> {
        self.topics.get(&id)
    }

    /// Finds a topic by name. It never returns a journal, which is a hidden topic of delivery
    /// history.
    pub(crate) fn topic_named(&self, name: &str) -> Option<&Topic> {
        self.topics.get(self.names.get(name).filter(|id| !id.is_journal())?)
    }

    /// The topics in order of name, starting at `from`. Journals are included.
    pub(crate) fn topics(&self, from: &str) -> impl Iterator<Item = &Topic> {
        use std::ops::Bound::{Included, Unbounded};
        let names = self.names.range::<str, _>((Included(from), Unbounded));
        names.filter_map(|(_, id)| self.topics.get(id))
    }

    /// Whether `topic` still retains an event before the offset `end`.
    pub(crate) fn keeps(&self, topic: TopicId, end: Offset) -> bool {
        self.topics.get(&topic).is_some_and(|topic| topic.first < end)
    }

    pub(crate) fn open_chunk(&self) -> &Chunk {
        &self.open
    }
}

fn range_of(topic: &Topic) -> CatalogUpdate {
    let subscribed = !topic.subscriptions.is_empty();
    CatalogUpdate::Range { topic: topic.id, first: topic.first, next: topic.next, subscribed }
}

fn from_json<T: DeserializeOwned>(data: &[u8]) -> Result<T, String> {
    serde_json::from_slice(data).map_err(|error| error.to_string())
}
