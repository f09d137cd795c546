//! Verifies every byte of a sealed chunk: the rows and keys in its index, the records of its
//! events, and the frames of its segment. It is used for the node's own chunks (by the scrub,
//! backups and `nightdesk check`), and for chunks from a peer or a backup.

use std::io;
use std::ops::Range;

use super::archive::read_contents;
use super::error::{Result, StorageError};
use super::folder::{FileName, Folder};
use super::format::index::IndexContents;
use super::records::{Records, read_index};
use super::segment::{Segment, file_position};
use crate::model::{Digest, EntryKind, LogIndex, Offset, TopicId};

pub(super) struct ChunkDefect {
    pub(super) file: FileName,
    pub(super) problem: String,
    /// The events that the defect makes unreadable. `None` if it affects no particular event.
    pub(super) events: Option<(TopicId, Range<Offset>)>,
}

/// Verifies the chunk that starts at `first`, and returns its table of contents. The first defect
/// is returned as a `Damaged` error.
pub(super) fn verify(folder: &Folder, first: LogIndex) -> Result<IndexContents> {
    let contents = read_contents(folder, first)?;
    match find_defects(folder, &contents)?.into_iter().next() {
        Some(ChunkDefect { file, problem, events: Some((_, offsets)) }) => Err(folder.damaged(
            file,
            format!("{problem}, at the offsets {} to {}", offsets.start, offsets.end.0 - 1),
        )),
        Some(ChunkDefect { file, problem, .. }) => Err(folder.damaged(file, problem)),
        None => Ok(contents),
    }
}

/// Lists every defect of the chunk whose table of contents is `contents`.
pub(super) fn find_defects(folder: &Folder, contents: &IndexContents) -> Result<Vec<ChunkDefect>> {
    let name = FileName::Index(contents.first);
    let mut defects = Vec::new();
    let mut events = Vec::new();
    let index = read_index(folder, contents)?;
    for (span, digest) in &contents.spans {
        let earlier_defects = defects.len();
        let offsets = span.extent.first..span.extent.next;
        for offset in (offsets.start.0..offsets.end.0).map(Offset) {
            match span.parse_row(&index[span.position_of(offset) as usize..], offset) {
                Some(row) => events.push((row, span.topic, offset)),
                None => add_event_defect(
                    &mut defects,
                    name,
                    "a row's checksum is wrong",
                    span.topic,
                    offset,
                ),
            }
        }
        if defects.len() == earlier_defects && Digest::of(&index[span.rows()]) != *digest {
            defects.push(ChunkDefect {
                file: name,
                problem: "a digest is wrong".into(),
                events: Some((span.topic, offsets)),
            });
        }
    }
    if contents.keys.is_some_and(|keys| {
        Digest::of(&index[keys.at as usize..][..keys.len as usize]) != keys.digest
    }) {
        defects.push(ChunkDefect {
            file: name,
            problem: "the digest of its keys is wrong".into(),
            events: None,
        });
    }
    drop(index);

    let records = match Records::open(folder, contents.first, contents.frame_bytes.is_none()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let missing = |events| ChunkDefect {
                file: FileName::Segment(contents.first),
                problem: "it is missing".into(),
                events,
            };
            defects.extend(
                contents
                    .spans
                    .iter()
                    .map(|(it, _)| missing(Some((it.topic, it.extent.first..it.extent.next)))),
            );
            defects.extend(contents.spans.is_empty().then(|| missing(None)));
            return Ok(defects);
        }
        records => records?,
    };
    events.sort_unstable_by_key(|(row, ..)| row.position);
    let rows = Vec::from_iter(events.iter().map(|(row, ..)| *row));
    let mut unreadable = Vec::new();
    records.read(&rows, |at, record| {
        unreadable.extend(record.is_none().then_some((events[at].1, events[at].2)));
        io::Result::Ok(())
    })?;
    unreadable.sort_unstable();
    unreadable.iter().for_each(|(topic, offset)| {
        add_event_defect(
            &mut defects,
            records.name,
            "an event's checksum is wrong",
            *topic,
            *offset,
        )
    });
    // A damaged record also fails its frame's checksum, so skip the frames if one was reported.
    if let Some(frame_bytes) = contents.frame_bytes.filter(|_| unreadable.is_empty()) {
        defects.extend(check_frames(folder, contents, frame_bytes)?.map(|problem| ChunkDefect {
            file: records.name,
            problem,
            events: None,
        }));
    }
    Ok(defects)
}

/// Records a defect in one event. If the previous defect has the same problem and ends just before
/// this event, its range is extended instead.
fn add_event_defect(
    defects: &mut Vec<ChunkDefect>,
    file: FileName,
    problem: &str,
    topic: TopicId,
    offset: Offset,
) {
    match defects
        .last_mut()
        .filter(|last| last.problem == problem)
        .and_then(|last| last.events.as_mut())
    {
        Some((last_topic, offsets)) if *last_topic == topic && offsets.end == offset => {
            offsets.end = offset.plus(1)
        }
        _ => defects.push(ChunkDefect {
            file,
            problem: problem.into(),
            events: Some((topic, offset..offset.plus(1))),
        }),
    }
}

/// Reads all of a segment's frames, which must total `frame_bytes` and end with the chunk's seal.
/// Returns the problem, if there is one.
fn check_frames(
    folder: &Folder,
    contents: &IndexContents,
    frame_bytes: u64,
) -> Result<Option<String>> {
    let segment = match Segment::open(folder, contents.first) {
        Err(StorageError::Damaged { problem, .. }) => return Ok(Some(problem)),
        segment => segment?,
    };
    let len = segment.len()?;
    let mut position = 0;
    let mut chain = 0;
    let mut last = None;
    while let Some((header, entry)) =
        segment.read_frame(position, len)?.filter(|(it, _)| it.chain == chain)
    {
        (position, chain, last) = (
            position + entry.framed_len() as u64,
            header.checksum,
            Some((entry.kind, entry.id.index)),
        );
    }
    let is_intact =
        (position, len, last) == (frame_bytes, frame_bytes, Some((EntryKind::Seal, contents.last)));
    Ok((!is_intact)
        .then(|| format!("the frame at byte {} cannot be read", file_position(position))))
}
