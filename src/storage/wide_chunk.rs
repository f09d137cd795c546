//! Finds a topic's events in *wide* chunks, which have so many topics that the directory does not list them.
//! A lookup reads one page of the chunk's table of contents.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::error::{Result, StorageError};
use super::folder::{FileName, Folder};
use super::format::index::{ContentsPage, IndexContents, TopicSpan};
use crate::catalog::Extent;
use crate::model::{EventId, LogIndex, Timestamp, TopicId};

pub(super) struct WideChunk {
    first: LogIndex,
    pages: Vec<ContentsPage>,
    /// The times in the ids of all of its events.
    id_times: RangeInclusive<Timestamp>,
}

impl WideChunk {
    pub(super) fn new(contents: &IndexContents) -> Self {
        let times = || contents.spans.iter().map(|(span, _)| span.extent.id_times());
        let earliest = times().map(|it| *it.start()).min().unwrap_or_default();
        let latest = times().map(|it| *it.end()).max().unwrap_or_default();
        WideChunk {
            first: contents.first,
            pages: contents.pages.clone(),
            id_times: earliest..=latest,
        }
    }

    pub(super) fn may_have(&self, id: EventId) -> bool {
        self.id_times.contains(&id.created_at())
    }

    /// `None` if the chunk has no events of the topic. Any error is `Unreadable`.
    pub(super) fn find(&self, folder: &Folder, topic: TopicId) -> Result<Option<TopicSpan>> {
        let pages_before = &self.pages[..self.pages.partition_point(|it| it.first_topic <= topic)];
        let Some(page) = pages_before.last() else { return Ok(None) };
        let name = FileName::Index(self.first);
        let read = || {
            let file = folder.open(name)?;
            let [items, flags] =
                page.parts.clone().map(|part| file.read_vec(part.start as u64, part.len()));
            let found = page.find(self.first, topic, &items?, &flags?);
            found.ok_or_else(|| folder.damaged(name, "its table of contents has a wrong checksum"))
        };
        read().map_err(|error| StorageError::Unreadable {
            chunk: Some(self.first),
            problem: error.to_string(),
        })
    }
}

/// A search for the first of a topic's ranges that is wanted.
#[derive(Clone)]
pub(super) struct RangeSearch<S, F> {
    pub(super) topic: TopicId,
    /// True for the ranges that come before the wanted one.
    pub(super) skip: S,
    /// True if a range that is not skipped is certainly the first such.
    pub(super) is_first: F,
}

impl<S: Fn(&Extent) -> bool, F: Fn(&Extent) -> bool> RangeSearch<S, F> {
    /// A binary search that steps over the chunks which lack the topic. A chunk that cannot be read is an
    /// error only if it may hold the answer.
    pub(super) fn run(
        &self,
        folder: &Folder,
        chunks: &[Arc<WideChunk>],
    ) -> Result<Option<TopicSpan>> {
        let (mut low, mut high) = (0, chunks.len());
        let mut found: Option<(usize, TopicSpan)> = None;
        let mut errors = Vec::new();
        while low < high {
            let middle = low.midpoint(high);
            let probe = |at: usize| {
                let span =
                    chunks[at].find(folder, self.topic).map_err(|error| errors.push((at, error)));
                Some((at, span.ok()??))
            };
            match (middle..high).find_map(probe) {
                Some((at, span)) if (self.skip)(&span.extent) => low = at + 1,
                Some((_, span)) if (self.is_first)(&span.extent) => return Ok(Some(span)),
                later => (found, high) = (later.or(found), middle),
            }
        }
        let possible = low..found.map_or(chunks.len(), |(at, _)| at);
        match errors.into_iter().find(|(at, _)| possible.contains(at)) {
            Some((_, error)) => Err(error),
            None => Ok(found.map(|(_, span)| span)),
        }
    }
}
