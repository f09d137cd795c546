//! Finding the rows of events, in memory or in an index.

use std::sync::Arc;

use super::damage::DamageTracker;
use super::shared::{AppliedState, StoreShared};
use crate::catalog::{Extent, Row, Trim};
use crate::model::{EventId, LogIndex, Offset, Timestamp, TopicId, limits};
use crate::storage::directory::TopicRange;
use crate::storage::disk::File;
use crate::storage::error::{Result, StorageError};
use crate::storage::folder::{FileName, Folder};
use crate::storage::format::index::{ROW_BYTES, TopicSpan};

const ROWS_AT_ONCE: usize = 1024;

/// Which file the records of some rows are in.
#[derive(Clone, Copy, Default)]
pub(super) struct RecordFile {
    pub(super) chunk: LogIndex,
    pub(super) thin: bool,
}

enum FoundRows<T> {
    Now(T),
    In(TopicSpan),
}

/// Finds and reads a topic's events. A read that meets damage reports it, and waits for a repair.
#[derive(Clone)]
pub(crate) struct EventStore(pub(super) Arc<StoreShared>);

impl EventStore {
    pub(super) async fn in_chunk<T: Send + 'static>(
        &self,
        chunk: LogIndex,
        job: impl FnOnce(&Folder) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.0.on_disk(job).await.map_err(|error| match error {
            StorageError::Stopped => error,
            other => StorageError::Unreadable { chunk: Some(chunk), problem: other.to_string() },
        })
    }

    /// A read that meets damage reports it, and waits a little for it to be mended.
    pub(super) async fn patiently<T, F: Future<Output = Result<T>>>(
        &self,
        read: impl Fn() -> F,
    ) -> Result<T> {
        let deadline = tokio::time::Instant::now() + limits::REPAIR_WAIT;
        loop {
            let (chunk, problem) = match read().await {
                Err(StorageError::Unreadable { chunk, problem }) => (chunk, problem),
                other => return other,
            };
            DamageTracker(self.0.clone()).suspect(chunk, problem.clone());
            let mut suspects = DamageTracker(self.0.clone()).suspects();
            let mended = async {
                suspects
                    .wait_for(|all| all.get(&chunk).is_none_or(|it| it.stubborn))
                    .await
                    .is_ok_and(|all| !all.contains_key(&chunk))
            };
            if tokio::time::timeout_at(deadline, mended).await != Ok(true)
                || tokio::time::Instant::now() >= deadline
            {
                return Err(StorageError::Unreadable { chunk, problem });
            }
        }
    }

    /// Up to `count` rows from `from` on, all of one chunk. None, if that event is not kept.
    pub(super) async fn rows(
        &self,
        topic: TopicId,
        from: Offset,
        count: usize,
    ) -> Result<(RecordFile, Vec<Row>)> {
        let found = {
            let AppliedState { catalog, directory, .. } = &*self.0.applied.read();
            let stretch =
                directory.topic_ranges(catalog.open_chunk(), topic, |it| it.next <= from).next();
            match stretch.filter(|stretch| stretch.extent().first <= from) {
                Some(TopicRange::Indexed(span)) => Some(FoundRows::In(span)),
                Some(TopicRange::InMemory { chunk, extent, rows }) => {
                    let rows = rows.iter().skip(from.since(extent.first) as usize).take(count);
                    Some(FoundRows::Now((
                        RecordFile { chunk, thin: false },
                        rows.copied().collect(),
                    )))
                }
                None => None,
            }
        };
        let rows = match found {
            Some(FoundRows::Now(rows)) => Ok(rows),
            Some(FoundRows::In(span)) => {
                let count = count.min(span.extent.next.since(from) as usize);
                self.in_chunk(span.chunk, move |folder| {
                    Ok((
                        RecordFile { chunk: span.chunk, thin: span.is_compacted() },
                        OpenIndex::open(folder, span)?.rows(from, count)?,
                    ))
                })
                .await
            }
            None => Err(StorageError::Unreadable {
                chunk: None,
                problem: format!("no index has the event at offset {from}"),
            }),
        };
        self.unless_dropped(topic, from, rows)
    }

    /// The size of an event's record, without reading it. `None` if that cannot be had now.
    pub(crate) async fn size_of(&self, topic: TopicId, offset: Offset) -> Option<usize> {
        let from = offset.max(self.0.catalog().topic(topic)?.first);
        Some(self.rows(topic, from, 1).await.ok()?.1.first()?.len as usize)
    }

    /// Retention may take files from under a read, and that is no error.
    pub(super) fn unless_dropped<T: Default>(
        &self,
        topic: TopicId,
        offset: Offset,
        read: Result<T>,
    ) -> Result<T> {
        match read {
            Err(_)
                if self
                    .0
                    .catalog()
                    .topic(topic)
                    .is_none_or(|it| !(it.first..it.next).contains(&offset)) =>
            {
                Ok(T::default())
            }
            other => other,
        }
    }

    /// The first event that is kept and no older than `time`, or else the topic's end.
    pub(crate) async fn offset_at(&self, id: TopicId, time: Timestamp) -> Result<Option<Offset>> {
        self.patiently(|| self.try_offset_at(id, time)).await
    }

    async fn try_offset_at(&self, id: TopicId, time: Timestamp) -> Result<Option<Offset>> {
        loop {
            let (first, found) = {
                let AppliedState { catalog, directory, .. } = &*self.0.applied.read();
                let Some(topic) = catalog.topic(id) else { return Ok(None) };
                let passed = |it: &Extent| {
                    topic.clock_resets.capped_time(it.first, it.last_time) < time
                        || it.next <= topic.first
                };
                let found = match directory.topic_ranges(catalog.open_chunk(), id, passed).next() {
                    Some(TopicRange::Indexed(span)) => FoundRows::In(span),
                    Some(TopicRange::InMemory { extent, rows, .. }) => FoundRows::Now(
                        extent.first.plus(rows.partition_point(|row| row.time < time) as u64),
                    ),
                    None => FoundRows::Now(topic.next),
                };
                (topic.first, found)
            };
            let offset = match found {
                FoundRows::Now(offset) => Some(offset),
                FoundRows::In(span) => {
                    let read = self
                        .in_chunk(span.chunk, move |folder| {
                            OpenIndex::open(folder, span)?.offset_at(time).map(Some)
                        })
                        .await;
                    self.unless_dropped(id, span.extent.first.max(first), read)?
                }
            };
            if let Some(offset) = offset {
                return Ok(Some(offset.max(first)));
            }
        }
    }

    /// An id holds the time at which it was made, so only the events of about that time are read.
    pub(crate) async fn offset_of(&self, topic: TopicId, id: EventId) -> Result<Option<Offset>> {
        Ok(self.made_with(topic, id, |it| it == id).await?.first().copied())
    }

    /// The events whose ids are `wanted`, of those that were made in the millisecond of `id`.
    pub(crate) async fn made_with(
        &self,
        topic: TopicId,
        id: EventId,
        wanted: impl Fn(EventId) -> bool,
    ) -> Result<Vec<Offset>> {
        let mut found = Vec::new();
        let candidates: Vec<_> = {
            let AppliedState { catalog, directory, .. } = &*self.0.applied.read();
            let extents = directory
                .topic_ranges(catalog.open_chunk(), topic, |_| false)
                .map(|it| it.extent());
            extents.filter_map(|extent| Some((extent, extent.times_for(id)?))).collect()
        };
        for (extent, (earliest, latest)) in candidates {
            let Some(start) = self.offset_at(topic, earliest).await? else { break };
            // A search by time passes over events whose times were reset, so their whole chunk is read.
            let was_reset = self
                .0
                .catalog()
                .topic(topic)
                .filter(|it| it.clock_resets.has_reset_after(extent.first))
                .map(|it| it.first);
            let mut from = was_reset.unwrap_or(start).max(extent.first);
            while from < extent.next {
                let (_, rows) = self.patiently(|| self.rows(topic, from, ROWS_AT_ONCE)).await?;
                let matches = rows
                    .iter()
                    .zip(from.0..)
                    .filter(|(row, _)| row.id.created_at() == id.created_at() && wanted(row.id));
                found.extend(matches.map(|(_, offset)| Offset(offset)));
                if rows.last().is_none_or(|row| row.time > latest) {
                    break;
                }
                from = from.plus(rows.len() as u64);
            }
        }
        Ok(found)
    }

    /// The trim that gives up the events before `cutoff`, by the settings of `revision`.
    pub(crate) async fn trim_to(
        &self,
        topic: TopicId,
        revision: LogIndex,
        cutoff: Timestamp,
    ) -> Result<Option<Trim>> {
        let Some(first) = self.offset_at(topic, cutoff).await? else { return Ok(None) };
        let trim = |bytes_before, oldest| Trim { topic, revision, first, bytes_before, oldest };
        {
            let catalog = self.0.catalog();
            if let Some(emptied) = catalog.topic(topic).filter(|it| it.next == first) {
                return Ok(Some(trim(emptied.bytes_ever, catalog.time())));
            }
        }
        Ok(self
            .patiently(|| self.rows(topic, first, 1))
            .await?
            .1
            .first()
            .map(|row| trim(row.bytes_before, row.time)))
    }
}

struct OpenIndex<'a> {
    folder: &'a Folder,
    file: Box<dyn File>,
    span: TopicSpan,
}

impl<'a> OpenIndex<'a> {
    fn open(folder: &'a Folder, span: TopicSpan) -> Result<Self> {
        Ok(OpenIndex { folder, file: folder.open(FileName::Index(span.chunk))?, span })
    }

    fn rows(&self, from: Offset, count: usize) -> Result<Vec<Row>> {
        let bytes = self.file.read_vec(self.span.position_of(from), count * ROW_BYTES)?;
        let parse = |(bytes, offset)| {
            let problem = || format!("the row of event {offset} has a wrong checksum");
            self.span
                .parse_row(bytes, Offset(offset))
                .ok_or_else(|| self.folder.damaged(FileName::Index(self.span.chunk), problem()))
        };
        bytes.chunks(ROW_BYTES).zip(from.0..).map(parse).collect()
    }

    fn offset_at(&self, time: Timestamp) -> Result<Offset> {
        let (mut low, mut high) = (self.span.extent.first, self.span.extent.next);
        while low < high {
            let middle = low.plus(high.since(low) / 2);
            if self.rows(middle, 1)?[0].time < time { low = middle.plus(1) } else { high = middle }
        }
        Ok(low)
    }
}
