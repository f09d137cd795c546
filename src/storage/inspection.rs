//! Checking every byte of a sealed chunk, wherever it has come from.

use std::io;
use std::ops::Range;

use super::archive::read_contents;
use super::error::{Result, StorageError};
use super::folder::{FileName, Folder};
use super::format::index::IndexContents;
use super::records::Records;
use super::segment::{Segment, byte_of};
use crate::model::{Digest, EntryKind, LogIndex, Offset, TopicId};

pub(super) struct ChunkDefect {
    pub(super) file: FileName,
    pub(super) problem: String,
    /// The events that cannot be read because of it.
    pub(super) events: Option<(TopicId, Range<Offset>)>,
}

/// Fails at any flaw.
pub(super) fn verify(folder: &Folder, first: LogIndex) -> Result<IndexContents> {
    let contents = read_contents(folder, first)?;
    match flaws(folder, &contents)?.into_iter().next() {
        Some(ChunkDefect { file, problem, events: Some((_, offsets)) }) => Err(folder.damaged(
            file,
            format!("{problem}, at the offsets {} to {}", offsets.start, offsets.end.0 - 1),
        )),
        Some(ChunkDefect { file, problem, .. }) => Err(folder.damaged(file, problem)),
        None => Ok(contents),
    }
}

pub(super) fn flaws(folder: &Folder, contents: &IndexContents) -> Result<Vec<ChunkDefect>> {
    let (name, mut flaws, mut events) = (FileName::Index(contents.first), Vec::new(), Vec::new());
    let index = folder.read(name)?.filter(|it| it.len() as u64 == contents.file_len);
    let index = index.ok_or_else(|| folder.damaged(name, "it changed while it was read"))?;
    for (span, digest) in &contents.spans {
        let (known, all) = (flaws.len(), span.extent.first..span.extent.next);
        for offset in (all.start.0..all.end.0).map(Offset) {
            match span.row(&index[span.position_of(offset) as usize..], offset) {
                Some(row) => events.push((row, span.topic, offset)),
                None => add(&mut flaws, name, "a row's checksum is wrong", span.topic, offset),
            }
        }
        if flaws.len() == known && Digest::of(&index[span.rows()]) != *digest {
            flaws.push(ChunkDefect {
                file: name,
                problem: "a digest is wrong".into(),
                events: Some((span.topic, all)),
            });
        }
    }
    if contents.keys.is_some_and(|keys| {
        Digest::of(&index[keys.at as usize..][..keys.len as usize]) != keys.digest
    }) {
        flaws.push(ChunkDefect {
            file: name,
            problem: "the digest of its keys is wrong".into(),
            events: None,
        });
    }
    drop(index);

    let records = match Records::open(folder, contents.first, contents.frames.is_none()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let missing = |events| ChunkDefect {
                file: FileName::Segment(contents.first),
                problem: "it is missing".into(),
                events,
            };
            flaws.extend(
                contents
                    .spans
                    .iter()
                    .map(|(it, _)| missing(Some((it.topic, it.extent.first..it.extent.next)))),
            );
            flaws.extend(contents.spans.is_empty().then(|| missing(None)));
            return Ok(flaws);
        }
        records => records?,
    };
    events.sort_unstable_by_key(|(row, ..)| row.position);
    let (rows, mut unreadable) = (Vec::from_iter(events.iter().map(|(row, ..)| *row)), Vec::new());
    records.read(&rows, |at, record| {
        unreadable.extend(record.is_none().then_some((events[at].1, events[at].2)));
        io::Result::Ok(())
    })?;
    unreadable.sort_unstable();
    unreadable.iter().for_each(|(topic, offset)| {
        add(&mut flaws, records.name, "an event's checksum is wrong", *topic, *offset)
    });
    if let Some(frames) = contents.frames.filter(|_| unreadable.is_empty()) {
        flaws.extend(walk(folder, contents, frames)?.map(|problem| ChunkDefect {
            file: records.name,
            problem,
            events: None,
        }));
    }
    Ok(flaws)
}

/// Neighbours make one flaw.
fn add(
    flaws: &mut Vec<ChunkDefect>,
    file: FileName,
    problem: &str,
    topic: TopicId,
    offset: Offset,
) {
    match flaws
        .last_mut()
        .filter(|last| last.problem == problem)
        .and_then(|last| last.events.as_mut())
    {
        Some((same, offsets)) if *same == topic && offsets.end == offset => {
            offsets.end = offset.plus(1)
        }
        _ => flaws.push(ChunkDefect {
            file,
            problem: problem.into(),
            events: Some((topic, offset..offset.plus(1))),
        }),
    }
}

/// What is wrong with the frames, if anything.
fn walk(folder: &Folder, contents: &IndexContents, frames: u64) -> Result<Option<String>> {
    let segment = match Segment::open(folder, contents.first) {
        Err(StorageError::Damaged { problem, .. }) => return Ok(Some(problem)),
        segment => segment?,
    };
    let (len, mut position, mut chain, mut last) = (segment.len()?, 0, 0, None);
    while let Some((header, entry)) =
        segment.frame(position, len)?.filter(|(it, _)| it.chain == chain)
    {
        (position, chain, last) = (
            position + entry.framed_len() as u64,
            header.checksum,
            Some((entry.kind, entry.id.index)),
        );
    }
    let whole = (position, len, last) == (frames, frames, Some((EntryKind::Seal, contents.last)));
    Ok((!whole).then(|| format!("the frame at byte {} cannot be read", byte_of(position))))
}
