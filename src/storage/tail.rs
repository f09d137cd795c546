//! The in-memory view of the tail of the log: the entries that Raft has not purged. It records
//! where each of them is on disk, and caches the newest ones. The `Store` uses it to serve Raft's
//! reads, and it does no I/O itself.

use std::collections::VecDeque;
use std::ops::Range;

use super::format::document::StoredVote;
use super::format::frame::FramePosition;
use crate::model::{Entry, LogId, LogIndex, limits};

#[derive(Default)]
pub(super) struct Tail {
    /// A copy of what the vote files hold.
    pub(super) stored_vote: StoredVote,
    /// The entry that the `commit` file named as committed when the log was loaded.
    pub(super) committed: Option<LogId>,
    /// The last entry before the tail. Raft can no longer read it or any earlier entry.
    purged: Option<LogId>,
    /// One slot for each entry after `purged`, in order.
    slots: VecDeque<EntrySlot>,
    /// Where the next appended entry will be written.
    end: FramePosition,
    /// The newest entries, which correspond to the last slots.
    cache: VecDeque<Entry>,
    cache_bytes: usize,
    /// The first entry that may not be in its segment file yet. It and all later entries must stay
    /// in the cache.
    unwritten: LogIndex,
}

/// Where one entry is on disk.
#[derive(Clone, Copy, Debug)]
pub(super) struct EntrySlot {
    pub(super) id: LogId,
    pub(super) location: FramePosition,
    /// The entry's size in bytes, including its frame header.
    pub(super) framed_len: usize,
}

impl Tail {
    /// An empty tail that follows `seal`, or starts the log if that is `None`.
    pub(super) fn after(seal: Option<LogId>) -> Self {
        let chunk = seal.map_or(LogIndex(0), |seal| seal.index.next());
        Tail { purged: seal, end: FramePosition { chunk, position: 0 }, ..Tail::default() }
    }

    pub(super) fn purged(&self) -> Option<LogId> {
        self.purged
    }

    pub(super) fn last(&self) -> Option<LogId> {
        self.slots.back().map(|slot| slot.id).or(self.purged)
    }

    pub(super) fn end(&self) -> FramePosition {
        self.end
    }

    pub(super) fn push(&mut self, entry: Entry) {
        self.slots.push_back(EntrySlot {
            id: entry.id,
            location: self.end,
            framed_len: entry.framed_len(),
        });
        self.end = self.end.after(&entry);
        self.cache_bytes += entry.framed_len();
        self.cache.push_back(entry);
    }

    /// Records that the entries before `index` are in their segment files, and evicts the oldest of
    /// them while the cache is over its limit.
    pub(super) fn mark_written_before(&mut self, index: LogIndex) {
        self.unwritten = index;
        while self.cache_bytes > limits::LOG_CACHE_BYTES && self.evict_before(self.unwritten) {}
    }

    /// Evicts the oldest cached entry if it is before `index`. Returns whether it did.
    fn evict_before(&mut self, index: LogIndex) -> bool {
        let evicted = self.cache.pop_front_if(|oldest| oldest.id.index < index);
        evicted.inspect(|entry| self.cache_bytes -= entry.framed_len()).is_some()
    }

    /// Drops the entries from `index` on. Returns the position of the first one, or `None` if there
    /// were none.
    pub(super) fn truncate(&mut self, index: LogIndex) -> Option<FramePosition> {
        let retained = self.slots.partition_point(|slot| slot.id.index < index);
        self.end = self.slots.drain(retained..).next()?.location;
        while let Some(entry) = self.cache.pop_back_if(|newest| newest.id.index >= index) {
            self.cache_bytes -= entry.framed_len();
        }
        Some(self.end)
    }

    /// Drops the entries up to and including `through`. Any that are not written yet stay cached.
    pub(super) fn purge(&mut self, through: LogId) {
        self.purged = self.purged.max(Some(through));
        let purged_count = self.slots.partition_point(|slot| slot.id.index <= through.index);
        self.slots.drain(..purged_count);
        while self.evict_before(through.index.next().min(self.unwritten)) {}
    }

    /// Whether the tail has an entry with exactly this id, including its term.
    pub(super) fn contains(&self, id: LogId) -> bool {
        self.slots
            .binary_search_by_key(&id.index, |slot| slot.id.index)
            .is_ok_and(|at| self.slots[at].id == id)
    }

    pub(super) fn cached(&self, index: LogIndex) -> Option<&Entry> {
        let at = index.0.checked_sub(self.cache.front()?.id.index.0)?;
        self.cache.get(at as usize).filter(|entry| entry.id.index == index)
    }

    /// Finds the entries in `range`, up to a total of `max_bytes` but at least one if there is any.
    /// Returns the slots of the older entries, which the caller must read from disk, and then the
    /// cached entries that follow them.
    pub(super) fn get(
        &self,
        range: Range<LogIndex>,
        max_bytes: usize,
    ) -> (Vec<EntrySlot>, Vec<Entry>) {
        let from = self.slots.partition_point(|slot| slot.id.index < range.start);
        let mut on_disk = Vec::new();
        let mut cached = Vec::new();
        let mut total = 0;
        for slot in self.slots.range(from..).take_while(|slot| slot.id.index < range.end) {
            if total > 0 && total + slot.framed_len > max_bytes {
                break;
            }
            total += slot.framed_len;
            match self.cached(slot.id.index) {
                Some(entry) => cached.push(entry.clone()),
                None => on_disk.push(*slot),
            }
        }
        (on_disk, cached)
    }
}
