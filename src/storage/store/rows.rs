//! Finds a topic's events by offset, by time or by id. It works on rows: a row holds one event's id
//! and time, and says where the event's bytes (its record) are. The rows of a chunk (a run of log
//! entries) are in memory until the chunk has been sealed and indexed, and then in its index file.
//! `read.rs` uses the rows to read the events themselves.

use std::ops::Range;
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
use crate::storage::wide_chunk::RangeSearch;

/// How many rows a search by id reads at a time.
const ROWS_AT_ONCE: usize = 1024;

/// The file that holds the records of some rows.
#[derive(Clone, Copy, Default)]
pub(super) struct RecordFile {
    /// The chunk's first log index.
    pub(super) chunk: LogIndex,
    /// If true, the records are in the chunk's index file. Otherwise they are in its segment.
    pub(super) is_compacted: bool,
}

/// The part of a lookup that is done under the catalog's lock.
enum FoundRows<T> {
    /// The result, which needed no disk read.
    Ready(T),
    /// The part of an index file that must be read, once the lock is released.
    InIndex(TopicSpan),
}

/// Finds and reads a topic's events. A read that meets damage reports it, and waits for a repair.
#[derive(Clone)]
pub(crate) struct EventStore(pub(super) Arc<StoreShared>);

impl EventStore {
    /// Runs `job` on a reader thread. Any failure but `Stopped` becomes `Unreadable` for `chunk`.
    pub(super) async fn read_chunk<T: Send + 'static>(
        &self,
        chunk: LogIndex,
        job: impl FnOnce(&Folder) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.0.run_on_reader(job).await.map_err(|error| match error {
            StorageError::Stopped => error,
            other => StorageError::Unreadable { chunk: Some(chunk), problem: other.to_string() },
        })
    }

    /// Runs `read`. If it meets damage, this reports the damage, and runs `read` again after the
    /// repair. It returns the error if the repair fails, or after `REPAIR_WAIT` in total.
    pub(super) async fn retry_after_repair<T, F: Future<Output = Result<T>>>(
        &self,
        read: impl Fn() -> F,
    ) -> Result<T> {
        let deadline = tokio::time::Instant::now() + limits::REPAIR_WAIT;
        loop {
            let (chunk, problem) = match read().await {
                Err(StorageError::Unreadable { chunk, problem }) => (chunk, problem),
                other => return other,
            };
            DamageTracker(self.0.clone()).report(chunk, problem.clone());
            let mut suspects = DamageTracker(self.0.clone()).watch_suspects();
            let repaired = async {
                suspects
                    .wait_for(|suspects| suspects.get(&chunk).is_none_or(|it| it.repair_failed))
                    .await
                    .is_ok_and(|suspects| !suspects.contains_key(&chunk))
            };
            if tokio::time::timeout_at(deadline, repaired).await != Ok(true)
                || tokio::time::Instant::now() >= deadline
            {
                return Err(StorageError::Unreadable { chunk, problem });
            }
        }
    }

    /// Finds the range that `search` asks for. If its rows are in memory, or there is no such range, the
    /// result is what `in_memory` makes of it.
    async fn find_range<T, S, F>(
        &self,
        search: RangeSearch<S, F>,
        in_memory: impl FnOnce(Option<(LogIndex, Extent, &[Row])>) -> T,
    ) -> Result<FoundRows<T>>
    where
        S: Fn(&Extent) -> bool + Send + 'static,
        F: Fn(&Extent) -> bool + Send + 'static,
    {
        let (listed, wide_chunks) = {
            let AppliedState { catalog, directory, .. } = &*self.0.applied.read();
            let range =
                directory.topic_ranges(catalog.open_chunk(), search.topic, &search.skip).next();
            let is_certain = range.as_ref().is_some_and(|it| (search.is_first)(&it.extent()));
            let listed = match range {
                Some(TopicRange::Indexed(span)) => FoundRows::InIndex(span),
                Some(TopicRange::InMemory { chunk, extent, rows }) => {
                    FoundRows::Ready(in_memory(Some((chunk, extent, rows))))
                }
                None => FoundRows::Ready(in_memory(None)),
            };
            (
                listed,
                if is_certain {
                    Vec::new()
                } else {
                    directory.wide_chunks(search.topic, &search.skip)
                },
            )
        };
        if wide_chunks.is_empty() {
            return Ok(listed);
        }
        let earlier = self.0.run_on_reader(move |folder| search.run(folder, &wide_chunks)).await?;
        Ok(earlier.map_or(listed, FoundRows::InIndex))
    }

    /// Up to `count` rows from the offset `from` on, all from one chunk. The list is empty if the
    /// event at `from` has been removed, or does not exist yet.
    pub(super) async fn rows(
        &self,
        topic: TopicId,
        from: Offset,
        count: usize,
    ) -> Result<(RecordFile, Vec<Row>)> {
        let search = RangeSearch {
            topic,
            skip: move |it: &Extent| it.next <= from,
            is_first: move |it: &Extent| it.first <= from,
        };
        let found = self.find_range(search, |range| {
            let (chunk, extent, rows) = range.filter(|(_, extent, _)| extent.first <= from)?;
            let rows = rows.iter().skip(from.since(extent.first) as usize).take(count);
            Some((RecordFile { chunk, is_compacted: false }, rows.copied().collect()))
        });
        let rows = match found.await {
            Ok(FoundRows::Ready(Some(rows))) => Ok(rows),
            Ok(FoundRows::InIndex(span)) if span.extent.first <= from => {
                let count = count.min(span.extent.next.since(from) as usize);
                self.read_chunk(span.chunk, move |folder| {
                    Ok((
                        RecordFile { chunk: span.chunk, is_compacted: span.is_compacted() },
                        OpenIndex::open(folder, span)?.rows(from, count)?,
                    ))
                })
                .await
            }
            Err(error) => Err(error),
            Ok(_) => Err(StorageError::Unreadable {
                chunk: None,
                problem: format!("no index has the event at offset {from}"),
            }),
        };
        self.ignore_error_if_removed(topic, from, rows)
    }

    /// The size in bytes of the record at `offset`, or of the oldest retained one if that has
    /// expired. The record is not read. `None` if there is no such event, or its row is unreadable.
    pub(crate) async fn record_size(&self, topic: TopicId, offset: Offset) -> Option<usize> {
        let from = offset.max(self.0.catalog().topic(topic)?.first);
        Some(self.rows(topic, from, 1).await.ok()?.1.first()?.len as usize)
    }

    /// When the event at `offset` was stored. `None` if there is no such event, or its row is unreadable.
    pub(crate) async fn time_of(&self, topic: TopicId, offset: Offset) -> Option<Timestamp> {
        Some(self.rows(topic, offset, 1).await.ok()?.1.first()?.time)
    }

    /// Turns a failed `read` into an empty result if the topic does not have `offset`. Retention
    /// may remove files during a read, and that is not an error.
    pub(super) fn ignore_error_if_removed<T: Default>(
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

    /// The offset of the first retained event that is no older than `time`, or else the topic's
    /// next offset. `None` if there is no such topic.
    pub(crate) async fn offset_at(&self, id: TopicId, time: Timestamp) -> Result<Option<Offset>> {
        self.retry_after_repair(|| self.try_offset_at(id, time)).await
    }

    async fn try_offset_at(&self, id: TopicId, time: Timestamp) -> Result<Option<Offset>> {
        loop {
            let topic =
                self.0.catalog().topic(id).map(|it| (it.retained(), it.clock_resets.clone()));
            let Some((Range { start: first, end: next }, resets)) = topic else { return Ok(None) };
            let is_old = Arc::new(move |extent: &Extent, stored_at| {
                resets.capped_time(extent.first, stored_at) < time
            });
            let has_old_end = is_old.clone();
            let search = RangeSearch {
                topic: id,
                skip: move |it: &Extent| has_old_end(it, it.last_time) || it.next <= first,
                is_first: move |it: &Extent| is_old(it, it.first_time) || it.first <= first,
            };
            let in_memory = |range: Option<(LogIndex, Extent, &[Row])>| {
                range.map_or(next, |(_, extent, rows)| {
                    extent.first.plus(rows.partition_point(|row| row.time < time) as u64)
                })
            };
            let found = self.find_range(search, in_memory).await?;
            let offset = match found {
                FoundRows::Ready(offset) => Some(offset),
                FoundRows::InIndex(span) => {
                    let read = self
                        .read_chunk(span.chunk, move |folder| {
                            OpenIndex::open(folder, span)?.offset_at(time).map(Some)
                        })
                        .await;
                    self.ignore_error_if_removed(id, span.extent.first.max(first), read)?
                }
            };
            if let Some(offset) = offset {
                return Ok(Some(offset.max(first)));
            }
        }
    }

    /// Finds an event by its id. An id contains its creation time, so only the rows from around
    /// that time are read.
    pub(crate) async fn offset_of(&self, topic: TopicId, id: EventId) -> Result<Option<Offset>> {
        Ok(self.find_in_same_millisecond(topic, id, |it| it == id).await?.first().copied())
    }

    async fn extents_that_may_have(&self, topic: TopicId, id: EventId) -> Result<Vec<Extent>> {
        let (mut extents, wide_chunks) = {
            let AppliedState { catalog, directory, .. } = &*self.0.applied.read();
            let listed = directory
                .topic_ranges(catalog.open_chunk(), topic, |_| false)
                .map(|it| it.extent());
            (
                Vec::from_iter(listed.filter(|it| it.times_for(id).is_some())),
                directory.wide_chunks_that_may_have(id),
            )
        };
        if !wide_chunks.is_empty() {
            let find = move |folder: &Folder| {
                wide_chunks.iter().map(|it| it.find(folder, topic)).collect()
            };
            let spans: Vec<Option<TopicSpan>> = self.0.run_on_reader(find).await?;
            extents.extend(spans.into_iter().flatten().map(|it| it.extent));
            extents.sort_unstable_by_key(|it| it.first);
        }
        Ok(extents)
    }

    /// The offsets of the events whose ids were created in the same millisecond as `id`, and for
    /// which `is_match` is true.
    pub(crate) async fn find_in_same_millisecond(
        &self,
        topic: TopicId,
        id: EventId,
        is_match: impl Fn(EventId) -> bool,
    ) -> Result<Vec<Offset>> {
        let mut found = Vec::new();
        let extents = self.retry_after_repair(|| self.extents_that_may_have(topic, id)).await?;
        for (extent, (earliest, latest)) in
            extents.into_iter().filter_map(|it| Some((it, it.times_for(id)?)))
        {
            let Some(start) = self.offset_at(topic, earliest).await? else { break };
            // A search by time skips events from before a reset of the log's clock. In that case,
            // scan the chunk from the topic's first retained event.
            let start_if_reset = self
                .0
                .catalog()
                .topic(topic)
                .filter(|it| it.clock_resets.has_reset_after(extent.first))
                .map(|it| it.first);
            let mut from = start_if_reset.unwrap_or(start).max(extent.first);
            while from < extent.next {
                let (_, rows) =
                    self.retry_after_repair(|| self.rows(topic, from, ROWS_AT_ONCE)).await?;
                let matches = rows
                    .iter()
                    .zip(from.0..)
                    .filter(|(row, _)| row.id.created_at() == id.created_at() && is_match(row.id));
                found.extend(matches.map(|(_, offset)| Offset(offset)));
                if rows.last().is_none_or(|row| row.time > latest) {
                    break;
                }
                from = from.plus(rows.len() as u64);
            }
        }
        Ok(found)
    }

    /// Builds the `Trim` that expires the events older than `cutoff`. `revision` is the revision of
    /// the topic's settings from which `cutoff` was computed. `None` if the topic, or the event
    /// that would become its first, has been removed meanwhile, or if a machine still needs its oldest event.
    pub(crate) async fn trim_to(
        &self,
        topic: TopicId,
        revision: LogIndex,
        cutoff: Timestamp,
    ) -> Result<Option<Trim>> {
        let Some(mut first) = self.offset_at(topic, cutoff).await? else { return Ok(None) };
        let needed = self
            .0
            .catalog()
            .topic(topic)
            .and_then(|it| Some((it.first, it.oldest_machine_input()?)));
        match needed.filter(|(_, needed)| *needed < first) {
            Some((current, needed)) if needed == current => return Ok(None),
            Some((_, needed)) => first = needed,
            None => {}
        }
        let trim = |bytes_before, oldest| Trim { topic, revision, first, bytes_before, oldest };
        {
            let catalog = self.0.catalog();
            if let Some(emptied) = catalog.topic(topic).filter(|it| it.next == first) {
                return Ok(Some(trim(emptied.bytes_ever, catalog.time())));
            }
        }
        Ok(self
            .retry_after_repair(|| self.rows(topic, first, 1))
            .await?
            .1
            .first()
            .map(|row| trim(row.bytes_before, row.time)))
    }
}

/// An open index file, and the part of it that has one topic's rows.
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

    /// Binary search for the first event that is no older than `time`.
    fn offset_at(&self, time: Timestamp) -> Result<Offset> {
        let mut low = self.span.extent.first;
        let mut high = self.span.extent.next;
        while low < high {
            let middle = low.plus(high.since(low) / 2);
            if self.rows(middle, 1)?[0].time < time { low = middle.plus(1) } else { high = middle }
        }
        Ok(low)
    }
}
