//! The one writer of segments and votes. It blocks, so it lives on a thread of its own.

use super::error::Result;
use super::folder::{FileName, Folder};
use super::format::document::{self, StoredVote};
use super::format::frame::{FrameHeader, FramePosition, Salt};
use super::segment::{Segment, byte_of};
use crate::model::{Entropy, Entry, EntryKind, LogId, LogIndex};

/// Data of this size is written from where it is, since a copy would cost more than a call.
const UNCOPIED_BYTES: usize = 64 << 10;
/// A sync is twice as fast in a part of the file that is there already. For more than this, the
/// zeros cost as much as they save.
const SMALL_SYNC_BYTES: u64 = 64 << 10;
/// As many as the segment has bytes, within these.
const ZEROS_BYTES: (u64, u64) = (4 << 10, 1 << 20);

pub(super) struct Writer {
    folder: Folder,
    entropy: Entropy,
    ballot: StoredVote,
    segment: Segment,
    /// The checksum of the last frame's header.
    chain: u32,
    synced: u64,
    written: u64,
    /// From `written` to here, the file has zeros.
    zeroed: u64,
    /// What is to follow `written`.
    buffer: Vec<u8>,
    /// And what is to follow that.
    large: Option<bytes::Bytes>,
    /// The first entry of the next segment, once a seal has been taken.
    successor: Option<LogIndex>,
}

impl Writer {
    /// `segment` must be durable up to `end`, and end there.
    pub(super) fn new(
        folder: Folder,
        entropy: Entropy,
        ballot: StoredVote,
        segment: Segment,
        end: u64,
        chain: u32,
    ) -> Self {
        Writer {
            folder,
            entropy,
            ballot,
            segment,
            chain,
            synced: end,
            written: end,
            zeroed: end,
            buffer: Vec::new(),
            large: None,
            successor: None,
        }
    }

    /// If it fails, the entry has not been taken. Every step here can be tried again.
    pub(super) fn append(&mut self, entry: &Entry) -> Result<()> {
        crate::planted::trigger(crate::planted::Place::Storage, &entry.data);
        if self.large.is_some() || self.successor.is_some() {
            self.flush()?;
        }
        self.chain =
            FrameHeader::write(&mut self.buffer, entry, self.synced, self.chain, self.segment.salt);
        if entry.data.len() >= UNCOPIED_BYTES {
            self.large = Some(entry.data.clone());
        } else {
            self.buffer.extend_from_slice(&entry.data);
        }
        self.successor = (entry.kind == EntryKind::Seal).then(|| entry.id.index.next());
        Ok(())
    }

    /// Goes on in a new segment.
    pub(super) fn begin(&mut self, first: LogIndex) -> Result<()> {
        self.segment = Segment::create(&self.folder, first, Salt((self.entropy)() as u32))?;
        (self.chain, self.synced, self.written, self.zeroed) = (0, 0, 0, 0);
        Ok(())
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        // Or else a start would find a torn write, and abstain.
        self.write_out().inspect_err(|_| _ = self.trim())
    }

    fn trim(&mut self) -> Result<()> {
        self.zeroed = self.written;
        Ok(self.segment.cut(self.written)?)
    }

    fn zero_ahead(&mut self) -> Result<()> {
        let zeros = self.written.clamp(ZEROS_BYTES.0, ZEROS_BYTES.1);
        self.zeroed = self.written + zeros;
        match self.segment.write(self.written, &vec![0; zeros as usize]) {
            Err(error) if super::disk::is_full(&error) => self.trim(),
            written => Ok(written?),
        }
    }

    fn write_out(&mut self) -> Result<()> {
        if !self.buffer.is_empty() {
            self.segment.write(self.written, &self.buffer)?;
            self.written += self.buffer.len() as u64;
            self.buffer.clear();
        }
        if let Some(large) = &self.large {
            self.segment.write(self.written, large)?;
            (self.written, self.large) = (self.written + large.len() as u64, None);
        }
        if let Some(first) = self.successor {
            self.trim()?;
            // Recovery may then take any fault in a segment that has a successor for damage.
            self.segment.sync()?;
            self.begin(first)?;
            self.successor = None;
        }
        Ok(())
    }

    pub(super) fn sync(&mut self) -> Result<()> {
        self.flush()?;
        if self.synced < self.written {
            if self.zeroed <= self.written && self.written - self.synced <= SMALL_SYNC_BYTES {
                self.zero_ahead()?;
            }
            self.segment.sync()?;
            self.synced = self.written;
        }
        Ok(())
    }

    /// Durably removes the frame at `from`, and all after it.
    pub(super) fn truncate(&mut self, from: FramePosition) -> Result<()> {
        self.flush()?;
        self.folder.remove(FileName::End)?;
        self.folder.sync()?;
        // Newest first and one at a time, so that a crash leaves no gap.
        for &later in self.folder.list()?.segments.range(from.chunk.next()..).rev() {
            self.folder.remove(FileName::Segment(later))?;
            self.folder.sync()?;
        }
        self.segment = Segment::open(&self.folder, from.chunk)?;
        let Some((first_cut, _)) = self.segment.frame(from.position, self.segment.len()?)? else {
            let problem = format!("no frame starts at byte {}", byte_of(from.position));
            return Err(self.folder.damaged(FileName::Segment(from.chunk), problem));
        };
        self.segment.cut(from.position)?;
        self.segment.sync()?;
        (self.chain, self.synced, self.written) = (first_cut.chain, from.position, from.position);
        self.zeroed = from.position;
        Ok(())
    }

    /// After all that has been appended.
    pub(super) fn amend_ballot(&mut self, change: impl FnOnce(&mut StoredVote)) -> Result<()> {
        self.sync()?;
        super::vote_files::amend(&self.folder, &mut self.ballot, change)
    }

    pub(super) fn ballot(&self) -> StoredVote {
        self.ballot.clone()
    }

    pub(super) fn chunk(&self) -> LogIndex {
        self.segment.first
    }

    /// Only a hint, so it is not synced.
    pub(super) fn committed(&mut self, id: LogId) -> Result<()> {
        match self
            .folder
            .create(FileName::Commit)
            .and_then(|it| it.write(0, &document::encode(&id)))
        {
            Err(error) if super::disk::is_full(&error) => Ok(()),
            written => Ok(written?),
        }
    }

    /// Records the exact end, so that the next start can tell damage there from a torn write.
    pub(super) fn close(&mut self) -> Result<()> {
        self.sync()?;
        self.trim()?;
        let end = FramePosition { chunk: self.segment.first, position: self.synced };
        Ok(self.folder.replace(FileName::End, &document::encode(&end))?)
    }
}
