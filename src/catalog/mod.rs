//! The replicated state, as a pure function of the log: every node that has applied the same
//! entries holds the same catalog. It reads no clock and no file.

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

/// Its serde form is the checkpoint, which is taken at a seal, when the open chunk is empty.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Catalog {
    applied: Option<LogId>,
    /// The log's time: the latest of any entry. Events and dedupe keys go by it.
    time: Timestamp,
    /// The time that credentials go by, while an entry is being applied. In format 2 it is that
    /// entry's own, so that a clock which was once ahead does not end every later credential.
    #[serde(skip)]
    now: Timestamp,
    members: Option<(LogId, Members)>,
    cluster: Option<ClusterId>,
    #[serde(default)]
    level: u32,
    #[serde(default)]
    invitations: BTreeMap<TokenHash, Invitation>,
    accounts: Accounts,
    topics: BTreeMap<TopicId, Topic>,
    names: BTreeMap<Name, TopicId>,
    sessions: BTreeMap<NodeId, BTreeMap<u64, PendingResults>>,
    /// Sealed chunks with dedupe keys, and when the last expires. It tells a lost index from one
    /// that is needed no more.
    #[serde(default)]
    keyed: BTreeMap<LogIndex, Timestamp>,
    #[serde(skip)]
    open: Chunk,
    #[serde(skip)]
    past: RecentSummaries,
}

/// The answers that one run of one node may still ask for again.
#[derive(Debug, Default, Serialize, Deserialize)]
struct PendingResults {
    settled: u64,
    answers: BTreeMap<u64, ApplyResult>,
    last_used: Timestamp,
}

/// What an entry changed, for those who follow the catalog.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CatalogUpdate {
    /// The offsets that a topic keeps have moved.
    Range {
        topic: TopicId,
        first: Offset,
        next: Offset,
        subscribed: bool,
    },
    TopicRemoved(TopicId),
    /// It was made, changed or removed.
    Subscription(TopicId, SubscriptionId),
    Errand(TopicId, SubscriptionId),
}

#[derive(Debug)]
pub(crate) struct AppliedEntry {
    pub(crate) answer: ApplyResult,
    pub(crate) notices: Vec<CatalogUpdate>,
    pub(crate) sealed: Option<Chunk>,
}

/// An entry whose checksum is right, and which this release cannot read.
#[derive(Debug, thiserror::Error)]
#[error("entry {0} of the log cannot be read ({1}); was it written by a newer release?")]
pub(crate) struct UnreadableEntry(LogIndex, String);

/// What sealed chunks hold for the keys of the entry being applied.
pub(crate) type SealedKeys = HashMap<DedupeKey, FirstUse>;

impl Catalog {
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
        let mut notices = Vec::new();
        let answer = self.answer(entry, keys, &mut notices);
        let answer = answer.map_err(|cause| UnreadableEntry(entry.id.index, cause))?;
        self.applied = Some(entry.id);
        self.open.entries += 1;
        self.open.bytes += entry.framed_len() as u64;
        let sealed = (entry.kind == EntryKind::Seal).then(|| self.seal());
        if sealed.is_some() && entry.data == RESET_CLOCK && self.rules() != FormatRules::Format1 {
            self.reset_clock(entry.time, &mut notices);
        }
        Ok(AppliedEntry { answer, notices, sealed })
    }

    fn answer(
        &mut self,
        entry: &Entry,
        keys: &SealedKeys,
        notices: &mut Vec<CatalogUpdate>,
    ) -> Result<ApplyResult, String> {
        match entry.kind {
            EntryKind::Blank | EntryKind::Seal => {}
            EntryKind::Members => self.members = Some((entry.id, from_json(&entry.data)?)),
            EntryKind::Events => {
                return self.once(entry, |it, _| it.store(entry, Stamp::BYTES, keys, notices));
            }
            EntryKind::Change => {
                return self.once(entry, |it, data| it.audited(entry, data, notices));
            }
            EntryKind::Progress => return self.report(entry, notices),
            EntryKind::Cluster => return self.command(from_json(&entry.data)?),
            EntryKind::Trim => {
                let trims: Vec<Trim> = from_json(&entry.data)?;
                notices
                    .extend(trims.into_iter().filter_map(|trim| self.trim(entry.id.index, trim)));
            }
        }
        Ok(ApplyResult::Done)
    }

    /// Applies a stamped entry unless it has been applied before, and gives the first answer.
    fn once(
        &mut self,
        entry: &Entry,
        apply: impl FnOnce(&mut Self, &[u8]) -> Result<ApplyResult, String>,
    ) -> Result<ApplyResult, String> {
        let (stamp, rest) = Stamp::read(&entry.data).ok_or("it has no stamp")?;
        let session = self.session(stamp.origin);
        session.settled = session.settled.max(stamp.settled);
        session.answers.retain(|sequence, _| *sequence >= session.settled);
        if stamp.sequence < session.settled {
            return Ok(ApplyResult::Stale);
        }
        if let Some(answer) = session.answers.get(&stamp.sequence) {
            return Ok(answer.clone());
        }
        let answer = apply(self, rest)?;
        self.session(stamp.origin).answers.insert(stamp.sequence, answer.clone());
        Ok(answer)
    }

    fn session(&mut self, origin: Origin) -> &mut PendingResults {
        let session = self.sessions.entry(origin.node).or_default().entry(origin.boot).or_default();
        session.last_used = self.time;
        session
    }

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

    fn seal(&mut self) -> Chunk {
        let forgotten = self.time.minus(limits::ANSWER_MEMORY);
        self.sessions.retain(|_, boots| {
            boots.retain(|_, session| session.last_used >= forgotten);
            !boots.is_empty()
        });
        let expire = self.open.keys.values().map(|seen| seen.expires).max();
        self.keyed.extend(expire.map(|expire| (self.open.first, expire)));
        self.keyed.retain(|_, expire| *expire > self.time);
        std::mem::take(&mut self.open)
    }

    /// The sealed chunks whose keys can still make a duplicate.
    pub(crate) fn keyed_chunks(&self) -> impl Iterator<Item = LogIndex> {
        self.keyed.iter().filter(|(_, expire)| **expire > self.time).map(|(first, _)| *first)
    }

    pub(crate) fn applied(&self) -> Option<LogId> {
        self.applied
    }

    pub(crate) fn tip(&self) -> LogIndex {
        self.applied.map_or(LogIndex(0), |id| id.index)
    }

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

    pub(crate) fn topic_named(&self, name: &str) -> Option<&Topic> {
        self.topics.get(self.names.get(name).filter(|id| !id.is_journal())?)
    }

    /// By name, from `from` on, with the journals.
    pub(crate) fn topics(&self, from: &str) -> impl Iterator<Item = &Topic> {
        use std::ops::Bound::{Included, Unbounded};
        let names = self.names.range::<str, _>((Included(from), Unbounded));
        names.filter_map(|(_, id)| self.topics.get(id))
    }

    /// Whether a topic still has an event before `end`.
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
