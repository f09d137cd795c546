//! The end of the log, as consensus sees it: where each entry is, and the newest ones themselves.

use std::collections::VecDeque;
use std::ops::Range;

use super::format::document::StoredVote;
use super::format::frame::FramePosition;
use crate::model::{Entry, LogId, LogIndex, limits};

#[derive(Default)]
pub(super) struct Tail {
    /// As the disk has it.
    pub(super) ballot: StoredVote,
    /// The last entry that the disk knows to be committed.
    pub(super) committed: Option<LogId>,
    purged: Option<LogId>,
    /// One for each entry after `purged`.
    slots: VecDeque<EntrySlot>,
    end: FramePosition,
    /// The entries of the last slots.
    cache: VecDeque<Entry>,
    cache_bytes: usize,
    /// The first entry that a read of the segment might not find yet.
    unwritten: LogIndex,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct EntrySlot {
    pub(super) id: LogId,
    pub(super) place: FramePosition,
    pub(super) framed_len: usize,
}

impl Tail {
    /// An empty one, which follows a seal or starts the log.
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
            place: self.end,
            framed_len: entry.framed_len(),
        });
        self.end = self.end.after(&entry);
        self.cache_bytes += entry.framed_len();
        self.cache.push_back(entry);
    }

    pub(super) fn written_before(&mut self, index: LogIndex) {
        self.unwritten = index;
        while self.cache_bytes > limits::TAIL_BYTES && self.evict_before(self.unwritten) {}
    }

    fn evict_before(&mut self, index: LogIndex) -> bool {
        let evicted = self.cache.pop_front_if(|oldest| oldest.id.index < index);
        evicted.inspect(|entry| self.cache_bytes -= entry.framed_len()).is_some()
    }

    /// Drops the entries from `index` on, and says where they began if there were any.
    pub(super) fn truncate(&mut self, index: LogIndex) -> Option<FramePosition> {
        let kept = self.slots.partition_point(|slot| slot.id.index < index);
        self.end = self.slots.drain(kept..).next()?.place;
        while let Some(entry) = self.cache.pop_back_if(|newest| newest.id.index >= index) {
            self.cache_bytes -= entry.framed_len();
        }
        Some(self.end)
    }

    pub(super) fn purge(&mut self, through: LogId) {
        self.purged = self.purged.max(Some(through));
        let gone = self.slots.partition_point(|slot| slot.id.index <= through.index);
        self.slots.drain(..gone);
        while self.evict_before(through.index.next().min(self.unwritten)) {}
    }

    pub(super) fn holds(&self, id: LogId) -> bool {
        self.slots
            .binary_search_by_key(&id.index, |slot| slot.id.index)
            .is_ok_and(|at| self.slots[at].id == id)
    }

    pub(super) fn cached(&self, index: LogIndex) -> Option<&Entry> {
        let at = index.0.checked_sub(self.cache.front()?.id.index.0)?;
        self.cache.get(at as usize).filter(|entry| entry.id.index == index)
    }

    /// As much of `range` as there is, up to `bytes` but at least one entry: first those that must
    /// be read from disk, and then the rest.
    pub(super) fn get(&self, range: Range<LogIndex>, bytes: usize) -> (Vec<EntrySlot>, Vec<Entry>) {
        let from = self.slots.partition_point(|slot| slot.id.index < range.start);
        let (mut on_disk, mut cached, mut total) = (Vec::new(), Vec::new(), 0);
        for slot in self.slots.range(from..).take_while(|slot| slot.id.index < range.end) {
            if total > 0 && total + slot.framed_len > bytes {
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
