//! Reading the log after a checkpoint, and telling a torn write from damage. It changes nothing.

use super::error::{Result, StorageError};
use super::folder::{FileName, Folder, FolderListing};
use super::format::document;
use super::format::frame::{FrameHeader, FramePosition, Salt};
use super::segment::{Segment, byte_of};
use crate::model::{Entry, LogIndex};

/// Where the frames that can be read end.
pub(super) struct ReplayEnd {
    pub(super) place: FramePosition,
    /// The checksum of the last frame's header.
    pub(super) chain: u32,
    /// How much of the segment is known to be durable.
    pub(super) synced: u64,
    /// `None` if it cannot be opened.
    pub(super) segment: Option<Segment>,
    /// What follows in it.
    pub(super) rest: Vec<u8>,
    /// The log is known to have gone further.
    pub(super) damage: Option<StorageError>,
}

pub(super) fn replay(
    folder: &Folder,
    listing: &FolderListing,
    mut first: LogIndex,
    mut each: impl FnMut(Entry),
) -> Result<ReplayEnd> {
    let known_end =
        folder.read(FileName::End)?.and_then(|bytes| document::decode::<FramePosition>(&bytes));
    loop {
        let mut end = ReplayEnd {
            place: FramePosition { chunk: first, position: 0 },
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
        let (len, mut next) = (segment.len()?, end.place);
        while next.chunk == first
            && let Some((header, entry)) =
                segment.frame(end.place.position, len)?.filter(|(it, _)| it.chain == end.chain)
        {
            (next, end.chain, end.synced) =
                (end.place.after(&entry), header.checksum, header.synced);
            end.place.position += entry.framed_len() as u64;
            each(entry);
        }
        let goes_on =
            listing.segments.last() > Some(&first) || known_end.is_some_and(|it| it.chunk > first);
        if next.chunk != first && goes_on {
            first = next.chunk;
            continue;
        }
        let position = end.place.position;
        end.rest = segment.read(position, (len - position) as usize)?;
        if goes_on
            || known_end > Some(end.place)
            || was_synced_past(position, &end.rest, segment.salt)
        {
            let problem = format!("what was durable at byte {} cannot be read", byte_of(position));
            end.damage = Some(folder.damaged(FileName::Segment(first), problem));
        }
        return Ok(ReplayEnd { segment: Some(segment), ..end });
    }
}

/// Whether a frame in `rest` was written when what lies at `position` was already durable.
fn was_synced_past(position: u64, rest: &[u8], salt: Salt) -> bool {
    (0..rest.len())
        .filter_map(|at| FrameHeader::parse(&rest[at..], salt))
        .any(|it| it.synced > position)
}
