//! Writes the open chunk's segment (its file of log entries) and the vote files. A node has one
//! `Writer`, which runs on a dedicated thread because its calls block.
//!
//! Each entry is stored as a frame: a header followed by the entry's data. Positions are in bytes,
//! counted from the end of the segment's header.

use super::error::Result;
use super::folder::{FileName, Folder};
use super::format::document::{self, StoredVote};
use super::format::frame::{FrameHeader, FramePosition, Salt};
use super::segment::{Segment, file_position};
use crate::model::{Entropy, Entry, EntryKind, LogId, LogIndex};

/// Entry data of at least this size is not copied into the buffer, because the copy would cost more
/// than a separate write call.
const LARGE_ENTRY_BYTES: usize = 64 << 10;
/// The largest sync for which the file is extended with zeros in advance. A sync is twice as fast
/// if it does not grow the file, but above this size writing the zeros costs as much as it saves.
const SMALL_SYNC_BYTES: u64 = 64 << 10;
/// How many syncs in a row must be small. Under load, a single small one is followed by large ones, which gain nothing
/// from zeros.
const SMALL_SYNCS_BEFORE_ZEROS: u32 = 8;
/// The minimum and maximum number of zeros to write ahead. Within these bounds, the number equals
/// the segment's current size.
const ZERO_AHEAD_BYTES: (u64, u64) = (4 << 10, 1 << 20);

pub(super) struct Writer {
    folder: Folder,
    entropy: Entropy,
    /// The contents of the vote files.
    stored_vote: StoredVote,
    /// The segment that is being appended to.
    segment: Segment,
    /// The checksum of the last frame's header, which the next frame's header includes.
    chain: u32,
    /// The segment is durable up to this position.
    synced: u64,
    /// Frames have been written to the file up to this position.
    written: u64,
    /// The file holds zeros from `written` up to this position.
    zeroed: u64,
    /// How many of the latest syncs in a row were small.
    small_syncs: u32,
    /// Appended bytes that are yet to be written, at `written`.
    buffer: Vec<u8>,
    /// The data of a large entry, to be written after `buffer`, which ends with its header.
    large_data: Option<bytes::Bytes>,
    /// Set when a seal has been appended: the first log index of the next segment, which the next
    /// flush creates.
    next_segment: Option<LogIndex>,
}

impl Writer {
    /// `segment` must end at the position `end`, and be durable up to there. `chain` is the
    /// checksum of its last frame's header, or 0 if it has no frames.
    pub(super) fn new(
        folder: Folder,
        entropy: Entropy,
        stored_vote: StoredVote,
        segment: Segment,
        end: u64,
        chain: u32,
    ) -> Self {
        Writer {
            folder,
            entropy,
            stored_vote,
            segment,
            chain,
            synced: end,
            written: end,
            zeroed: end,
            small_syncs: 0,
            buffer: Vec::new(),
            large_data: None,
            next_segment: None,
        }
    }

    /// Buffers `entry` for the next flush. On failure the entry was not added, and the call can be
    /// retried.
    pub(super) fn append(&mut self, entry: &Entry) -> Result<()> {
        crate::planted::trigger(crate::planted::Place::Storage, &entry.data);
        if self.large_data.is_some() || self.next_segment.is_some() {
            self.flush()?;
        }
        self.chain =
            FrameHeader::write(&mut self.buffer, entry, self.synced, self.chain, self.segment.salt);
        if entry.data.len() >= LARGE_ENTRY_BYTES {
            self.large_data = Some(entry.data.clone());
        } else {
            self.buffer.extend_from_slice(&entry.data);
        }
        self.next_segment = (entry.kind == EntryKind::Seal).then(|| entry.id.index.next());
        Ok(())
    }

    /// Creates the segment whose first entry will be `first`, and appends to it from now on.
    pub(super) fn start_segment(&mut self, first: LogIndex) -> Result<()> {
        self.segment = Segment::create(&self.folder, first, Salt((self.entropy)() as u32))?;
        (self.chain, self.synced, self.written, self.zeroed) = (0, 0, 0, 0);
        Ok(())
    }

    /// Writes the buffered entries to the file. It syncs only a segment that ends with a seal.
    pub(super) fn flush(&mut self) -> Result<()> {
        // Remove what a failed write left behind. Otherwise the next start would find a torn write,
        // and the node would abstain from voting.
        self.write_buffered().inspect_err(|_| _ = self.trim_to_written())
    }

    /// Shortens the file to `written`, which removes any zeros or partial write after it.
    fn trim_to_written(&mut self) -> Result<()> {
        self.zeroed = self.written;
        Ok(self.segment.truncate(self.written)?)
    }

    /// Extends the file with zeros to speed up later syncs, unless the disk is full.
    fn zero_ahead(&mut self) -> Result<()> {
        let zeros = self.written.clamp(ZERO_AHEAD_BYTES.0, ZERO_AHEAD_BYTES.1);
        self.zeroed = self.written + zeros;
        match self.segment.write(self.written, &vec![0; zeros as usize]) {
            Err(error) if super::disk::is_full(&error) => self.trim_to_written(),
            written => Ok(written?),
        }
    }

    fn write_buffered(&mut self) -> Result<()> {
        if !self.buffer.is_empty() {
            self.segment.write(self.written, &self.buffer)?;
            self.written += self.buffer.len() as u64;
            self.buffer.clear();
        }
        if let Some(large_data) = &self.large_data {
            self.segment.write(self.written, large_data)?;
            (self.written, self.large_data) = (self.written + large_data.len() as u64, None);
        }
        if let Some(first) = self.next_segment {
            self.trim_to_written()?;
            // Sync before the next segment exists. Recovery can then treat any fault in a segment
            // that has a successor as damage, and not as a torn write.
            self.segment.sync()?;
            self.start_segment(first)?;
            self.next_segment = None;
        }
        Ok(())
    }

    /// Makes every appended entry durable.
    pub(super) fn sync(&mut self) -> Result<()> {
        self.flush()?;
        if self.synced < self.written {
            let is_small = self.written - self.synced <= SMALL_SYNC_BYTES;
            self.small_syncs = if is_small { self.small_syncs.saturating_add(1) } else { 0 };
            if self.zeroed <= self.written && self.small_syncs >= SMALL_SYNCS_BEFORE_ZEROS {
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
        // The log is about to end before the position that the last clean stop recorded.
        self.folder.remove(FileName::End)?;
        self.folder.sync()?;
        // Remove later segments newest first, with a sync for each, so that a crash leaves no gap.
        for &later in self.folder.list()?.segments.range(from.chunk.next()..).rev() {
            self.folder.remove(FileName::Segment(later))?;
            self.folder.sync()?;
        }
        self.segment = Segment::open(&self.folder, from.chunk)?;
        let Some((first_removed, _)) =
            self.segment.read_frame(from.position, self.segment.len()?)?
        else {
            let problem = format!("no frame starts at byte {}", file_position(from.position));
            return Err(self.folder.damaged(FileName::Segment(from.chunk), problem));
        };
        self.segment.truncate(from.position)?;
        self.segment.sync()?;
        (self.chain, self.synced, self.written) =
            (first_removed.chain, from.position, from.position);
        self.zeroed = from.position;
        Ok(())
    }

    /// Syncs every appended entry, and then durably applies `change` to the vote files.
    pub(super) fn update_stored_vote(
        &mut self,
        change: impl FnOnce(&mut StoredVote),
    ) -> Result<()> {
        self.sync()?;
        super::vote_files::update(&self.folder, &mut self.stored_vote, change)
    }

    pub(super) fn stored_vote(&self) -> StoredVote {
        self.stored_vote.clone()
    }

    /// The first log index of the segment that is being appended to.
    pub(super) fn chunk(&self) -> LogIndex {
        self.segment.first
    }

    /// Records that the entry `id` is committed. The file is only a hint for the next start, so it
    /// is not synced, and a full disk is ignored.
    pub(super) fn write_commit_hint(&mut self, id: LogId) -> Result<()> {
        match self
            .folder
            .create(FileName::Commit)
            .and_then(|it| it.write(0, &document::encode(&id)))
        {
            Err(error) if super::disk::is_full(&error) => Ok(()),
            written => Ok(written?),
        }
    }

    /// Syncs the log and records where it ends, so that the next start can tell damage in the last
    /// write from a torn write.
    pub(super) fn close(&mut self) -> Result<()> {
        self.sync()?;
        self.trim_to_written()?;
        let end = FramePosition { chunk: self.segment.first, position: self.synced };
        Ok(self.folder.replace(FileName::End, &document::encode(&end))?)
    }
}
