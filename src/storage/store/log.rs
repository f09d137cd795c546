//! The log, as consensus uses it. Its writes take effect in the order of the calls.

use std::ops::Range;
use std::sync::Arc;

use super::shared::StoreShared;
use crate::model::{Entry, LogId, LogIndex};
use crate::storage::error::{Result, StorageError};
use crate::storage::folder::{FileName, Folder};
use crate::storage::segment::{Segment, file_position};
use crate::storage::tail::EntrySlot;
use crate::storage::{LogWrite, StorageMessage, WriteCallback, WriteJob};

/// Appends, reads and removes the entries of the Raft log.
#[derive(Clone)]
pub(crate) struct LogStore(pub(super) Arc<StoreShared>);

impl LogStore {
    /// How far a start may apply before it has heard from a leader.
    pub(crate) fn committed(&self) -> Option<LogId> {
        self.0.tail.lock().committed
    }

    /// The last entry that has been purged, and the last of all.
    pub(crate) fn bounds(&self) -> (Option<LogId>, Option<LogId>) {
        let tail = self.0.tail.lock();
        (tail.purged(), tail.last())
    }

    /// The entries can be read at once. `done` is called when they are as durable as the sync
    /// policy demands, or never will be.
    pub(crate) fn append(
        &self,
        entries: Vec<Entry>,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        let mut tail = self.0.tail.lock();
        entries.iter().for_each(|entry| tail.push(entry.clone()));
        drop(tail);
        let (store, last) = (self.clone(), entries.last().map(|entry| entry.id.index));
        let done = WriteCallback::new(move |written| {
            if let Some(last) = last.filter(|_| written) {
                store.0.tail.lock().mark_written_before(last.next());
            }
            done(written.then_some(()).ok_or(StorageError::Stopped));
        });
        self.0
            .actor
            .tell(StorageMessage::Write(WriteJob { write: LogWrite::Append(entries), done }));
    }

    /// Removes the entries from `index` on. Nothing may be appended until it returns.
    pub(crate) async fn truncate(&self, index: LogIndex) -> Result<()> {
        let Some(from) = self.0.tail.lock().truncate(index) else { return Ok(()) };
        tracing::info!(from = %index, "entries that were never committed give way to the leader's");
        self.0.write(LogWrite::Truncate(from)).await?;
        self.0.tail.lock().mark_written_before(index);
        Ok(())
    }

    /// Only moves a pointer: the files stay for as long as they hold events.
    pub(crate) fn purge(&self, through: LogId) {
        self.0.tail.lock().purge(through);
        self.0.sweep();
    }

    /// As much of `range` as there is, up to `bytes` but at least one entry.
    pub(crate) async fn entries(&self, range: Range<LogIndex>, bytes: usize) -> Result<Vec<Entry>> {
        loop {
            let (slots, cached) = self.0.tail.lock().get(range.clone(), bytes);
            let Some(last) = slots.last().map(|slot| slot.id) else { return Ok(cached) };
            let first = slots[0].id;
            match self.0.on_disk(move |folder| read_entries(folder, &slots)).await {
                Ok(read) => return Ok(read.into_iter().chain(cached).collect()),
                // They were purged or truncated meanwhile.
                Err(_) if !self.holds(first) || !self.holds(last) => {}
                Err(error) => return Err(error),
            }
        }
    }

    pub(crate) fn holds(&self, id: LogId) -> bool {
        self.0.tail.lock().contains(id)
    }
}

fn read_entries(folder: &Folder, slots: &[EntrySlot]) -> Result<Vec<Entry>> {
    let mut entries = Vec::with_capacity(slots.len());
    for slots in slots.chunk_by(|one, other| one.location.chunk == other.location.chunk) {
        let segment = Segment::open(folder, slots[0].location.chunk)?;
        for EntrySlot { id, location: place, framed_len } in slots {
            let frame = segment.read_frame(place.position, place.position + *framed_len as u64)?;
            let Some((_, entry)) = frame.filter(|(header, _)| header.id == *id) else {
                let problem =
                    format!("entry {} is not at byte {}", id.index, file_position(place.position));
                return Err(folder.damaged(FileName::Segment(place.chunk), problem));
            };
            entries.push(entry);
        }
    }
    Ok(entries)
}
