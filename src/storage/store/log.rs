//! The log as Raft uses it: appending, truncating, purging and reading entries. Writes go to the
//! storage actor, and take effect in the order of the calls. Reads come from a cache of the newest
//! entries, or else from the segment files that hold the entries on disk.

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
    /// The last entry that was known to be committed when the log was loaded. A starting node may
    /// apply up to it before it hears from a leader.
    pub(crate) fn committed(&self) -> Option<LogId> {
        self.0.tail.lock().committed
    }

    /// The last purged entry, and the last entry of the log.
    pub(crate) fn bounds(&self) -> (Option<LogId>, Option<LogId>) {
        let tail = self.0.tail.lock();
        (tail.purged(), tail.last())
    }

    /// The entries can be read as soon as this returns. `done` gets `Ok` once they are as durable
    /// as the sync policy requires, or an error if storage stops first.
    pub(crate) fn append(
        &self,
        entries: Vec<Entry>,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        let mut tail = self.0.tail.lock();
        entries.iter().for_each(|entry| tail.push(entry.clone()));
        drop(tail);
        let store = self.clone();
        let last = entries.last().map(|entry| entry.id.index);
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

    /// Makes the entries up to and including `through` unavailable to Raft. Their files stay for as
    /// long as they hold unexpired events.
    pub(crate) fn purge(&self, through: LogId) {
        self.0.tail.lock().purge(through);
        self.0.reclaim_space();
    }

    /// Reads the entries in `range` that the log has, up to `max_bytes` in total. It returns at
    /// least one entry if there is any.
    pub(crate) async fn entries(
        &self,
        range: Range<LogIndex>,
        max_bytes: usize,
    ) -> Result<Vec<Entry>> {
        loop {
            let (slots, cached) = self.0.tail.lock().get(range.clone(), max_bytes);
            let Some(last) = slots.last().map(|slot| slot.id) else { return Ok(cached) };
            let first = slots[0].id;
            match self.0.run_on_reader(move |folder| read_entries(folder, &slots)).await {
                Ok(read) => return Ok(read.into_iter().chain(cached).collect()),
                // The entries were purged or truncated during the read, so try again.
                Err(_) if !self.contains(first) || !self.contains(last) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Whether the log has an unpurged entry with exactly this id, including its term.
    pub(crate) fn contains(&self, id: LogId) -> bool {
        self.0.tail.lock().contains(id)
    }
}

fn read_entries(folder: &Folder, slots: &[EntrySlot]) -> Result<Vec<Entry>> {
    let mut entries = Vec::with_capacity(slots.len());
    for slots in slots.chunk_by(|one, other| one.location.chunk == other.location.chunk) {
        let segment = Segment::open(folder, slots[0].location.chunk)?;
        for EntrySlot { id, location, framed_len } in slots {
            let frame =
                segment.read_frame(location.position, location.position + *framed_len as u64)?;
            let Some((_, entry)) = frame.filter(|(header, _)| header.id == *id) else {
                let problem = format!(
                    "entry {} is not at byte {}",
                    id.index,
                    file_position(location.position)
                );
                return Err(folder.damaged(FileName::Segment(location.chunk), problem));
            };
            entries.push(entry);
        }
    }
    Ok(entries)
}
