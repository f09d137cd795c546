//! Reads the log entries after a checkpoint, for recovery and for `nightdesk check`. It writes
//! nothing.
//!
//! Where the entries become unreadable, it distinguishes a torn write, which a crash interrupted
//! before it was synced, from damage to data that is known to have been durable.

use super::error::{Result, StorageError};
use super::folder::{FileName, Folder, FolderListing};
use super::format::document;
use super::format::frame::{FrameHeader, FramePosition, Salt};
use super::segment::{Segment, file_position};
use crate::model::{Entry, LogIndex};

/// Where the readable part of the log ends, and what follows it.
pub(super) struct ReplayEnd {
    /// The position just after the last readable frame, or the start of a segment with none.
    pub(super) location: FramePosition,
    /// The checksum of the last readable frame's header in this segment, or 0 if there is none.
    pub(super) chain: u32,
    /// The position up to which the segment is known to have been synced.
    pub(super) synced: u64,
    /// The segment in which reading stopped. `None` if it is missing or its header is damaged.
    pub(super) segment: Option<Segment>,
    /// The segment's bytes after the last readable frame. Zeros are normal preallocated space.
    /// Anything else is a torn write or damage.
    pub(super) rest: Vec<u8>,
    /// Set if the segment cannot be opened, or if the log is known to have been longer.
    pub(super) damage: Option<StorageError>,
}

/// Calls `on_entry` with each readable entry in order, starting at the segment `first`.
pub(super) fn replay(
    folder: &Folder,
    listing: &FolderListing,
    mut first: LogIndex,
    mut on_entry: impl FnMut(Entry),
) -> Result<ReplayEnd> {
    // Where the log ended at the last clean stop.
    let known_end =
        folder.read(FileName::End)?.and_then(|bytes| document::decode::<FramePosition>(&bytes));
    loop {
        let mut end = ReplayEnd {
            location: FramePosition { chunk: first, position: 0 },
            chain: 0,
            synced: 0,
            segment: None,
            rest: Vec::new(),
            damage: None,
        };
        let opened = match listing.segments.contains(&first) {
            true => Segment::open(folder, first),
            false => Err(folder.damaged(FileName::Segment(first), "it is missing")),
        };
        let segment = match opened {
            Err(damage @ StorageError::Damaged { .. }) => {
                return Ok(ReplayEnd { damage: Some(damage), ..end });
            }
            segment => segment?,
        };
        let len = segment.len()?;
        let mut next = end.location;
        while next.chunk == first
            && let Some((header, entry)) = segment
                .read_frame(end.location.position, len)?
                .filter(|(it, _)| it.chain == end.chain)
        {
            (next, end.chain, end.synced) =
                (end.location.after(&entry), header.checksum, header.synced);
            end.location.position += entry.framed_len() as u64;
            on_entry(entry);
        }
        let has_later_segment =
            listing.segments.last() > Some(&first) || known_end.is_some_and(|it| it.chunk > first);
        // The segment ended with a seal, and the log continues in the next one.
        if next.chunk != first && has_later_segment {
            first = next.chunk;
            continue;
        }
        let position = end.location.position;
        end.rest = segment.read(position, (len - position) as usize)?;
        if has_later_segment
            || known_end > Some(end.location)
            || was_synced_past(position, &end.rest, segment.salt)
        {
            let problem =
                format!("what was durable at byte {} cannot be read", file_position(position));
            end.damage = Some(folder.damaged(FileName::Segment(first), problem));
        }
        return Ok(ReplayEnd { segment: Some(segment), ..end });
    }
}

/// Whether `rest` contains a frame header which records that the segment had been synced past
/// `position`. If so, the unreadable bytes at `position` are damage and not a torn write.
fn was_synced_past(position: u64, rest: &[u8], salt: Salt) -> bool {
    (0..rest.len())
        .filter_map(|at| FrameHeader::parse(&rest[at..], salt))
        .any(|it| it.synced > position)
}
