//! Reads pages of a topic's events, for the API and for delivery. `rows.rs` finds each event's row,
//! which says where the event's bytes (its record) are. This file reads the records from the cache
//! or from disk, and verifies each against its checksum.

use bytes::Bytes;

use super::rows::{EventStore, RecordFile};
use crate::catalog::{Row, TopicSummary};
use crate::model::{Event, LogIndex, Offset, Page, Record, TopicId};
use crate::storage::error::Result;
use crate::storage::folder::Folder;
use crate::storage::records::Records;

/// Asks for the events from the offset `from` on, up to a number of `events` and a total size of
/// `bytes`. The first event is returned even if it is larger than `bytes`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PageRequest {
    pub(crate) from: Offset,
    pub(crate) events: usize,
    pub(crate) bytes: usize,
}

impl PageRequest {
    /// Asks for the one event at `offset`, or for the oldest retained event if that one has
    /// expired.
    pub(crate) fn only(offset: Offset) -> Self {
        PageRequest { from: offset, events: 1, bytes: 0 }
    }
}

impl EventStore {
    /// Reads a page at this node's applied index. `None` if there is no such topic.
    pub(crate) async fn page(&self, topic: TopicId, request: PageRequest) -> Result<Option<Page>> {
        loop {
            let (summary, read_at) = {
                let catalog = self.0.catalog();
                let Some(found) = catalog.topic(topic) else { return Ok(None) };
                (TopicSummary::from(found), catalog.applied_index())
            };
            if let Some(page) = self.page_at(&summary, read_at, request).await? {
                return Ok(Some(page));
            }
        }
    }

    /// Reads a page of `topic`, which is the topic's summary at the log position `read_at`. `None`
    /// if retention has since removed some of the page's events.
    pub(crate) async fn page_at(
        &self,
        topic: &TopicSummary,
        read_at: LogIndex,
        request: PageRequest,
    ) -> Result<Option<Page>> {
        self.retry_after_repair(|| self.try_page(topic, read_at, request)).await
    }

    async fn try_page(
        &self,
        summary: &TopicSummary,
        read_at: LogIndex,
        request: PageRequest,
    ) -> Result<Option<Page>> {
        let &TopicSummary { id: topic, first, next: end, .. } = summary;
        let mut page = Page { events: Vec::new(), first, next: request.from.max(first), read_at };
        let mut bytes = 0;
        while page.next < end && page.events.len() < request.events {
            let count = (request.events - page.events.len()).min(end.since(page.next) as usize);
            let (record_file, mut rows) = self.rows(topic, page.next, count).await?;
            let found = rows.len();
            rows.retain(|row| {
                let is_first = bytes == 0;
                bytes += row.len as usize;
                is_first || bytes <= request.bytes
            });
            let fitting = rows.len();
            let events = self.load_events(record_file, page.next, rows).await;
            let events = self.ignore_error_if_removed(topic, page.next, events)?;
            if found == 0 || events.len() < fitting {
                return Ok(None);
            }
            page.next = page.next.plus(fitting as u64);
            page.events.extend(events);
            if fitting < found {
                break;
            }
        }
        Ok(self.without_erased_data(summary, page))
    }

    /// Empties the events that are erased now, whatever position the page was read at. `None` if one has
    /// been overwritten because it has expired since that position.
    fn without_erased_data(&self, summary: &TopicSummary, mut page: Page) -> Option<Page> {
        let current = self.0.catalog().topic(summary.id).map(|it| (it.first, it.erased.clone()));
        let (first, erased) = current.unwrap_or_else(|| (Offset(u64::MAX), summary.erased.clone()));
        for event in &mut page.events {
            let (offset, is_redacted) = (event.offset(), event.is_redacted());
            if is_redacted && offset < first {
                return None;
            }
            if erased.contains_key(&offset) || is_redacted && !summary.id.is_journal() {
                *event = Event::erased(summary.id, offset, event.time, event.id());
            }
        }
        Some(page)
    }

    /// Returns once the topic has an unexpired event at `from` or later, or has been deleted.
    pub(crate) async fn wait_for_event(&self, topic: TopicId, from: Offset) {
        loop {
            let mut topic_changed = {
                // Hold the lock until subscribed, so that no event can arrive unnoticed after the
                // check.
                let catalog = self.0.catalog();
                if catalog.topic(topic).is_none_or(|it| it.next > from.max(it.first)) {
                    return;
                }
                self.0.topic_waiters.lock().entry(topic).or_default().subscribe()
            };
            let _ = topic_changed.changed().await;
        }
    }

    /// Reads the events that `rows` locate. The first row is that of the offset `from`.
    async fn load_events(
        &self,
        record_file: RecordFile,
        from: Offset,
        mut rows: Vec<Row>,
    ) -> Result<Vec<Event>> {
        // The newest entries must come from the cache, because they may not be on disk yet.
        let cached: Vec<Bytes> = {
            let tail = self.0.tail.lock();
            let record = |row: &Row| {
                Some(
                    tail.cached(row.entry)?
                        .data
                        .slice(row.position_in_entry as usize..)
                        .split_to(row.len as usize),
                )
            };
            rows.iter().rev().map_while(record).collect()
        };
        let cached_rows = rows.split_off(rows.len() - cached.len());
        let mut events = match rows.is_empty() {
            true => Vec::new(),
            false => {
                self.read_chunk(record_file.chunk, move |folder| {
                    read_events(folder, record_file, from, &rows)
                })
                .await?
            }
        };
        for (row, record) in cached_rows.iter().zip(cached.iter().rev()) {
            let event = parse_event(from.plus(events.len() as u64), row, record);
            events.push(
                event.ok_or_else(|| std::io::Error::other("an event has changed in memory"))?,
            );
        }
        Ok(events)
    }
}

/// `None` if the record is invalid, or is not the one that `row` describes. The bytes are copied,
/// so that holding one event does not hold a whole batch in memory.
fn parse_event(offset: Offset, row: &Row, record: &[u8]) -> Option<Event> {
    Event::new(offset, row.time, Bytes::copy_from_slice(record))
        .filter(|it| it.record().checksum == row.checksum || Record::is_redacted(record))
}

fn read_events(
    folder: &Folder,
    record_file: RecordFile,
    from: Offset,
    rows: &[Row],
) -> Result<Vec<Event>> {
    let records = Records::open(folder, record_file.chunk, record_file.is_compacted)?;
    let mut events = Vec::with_capacity(rows.len());
    records.read(rows, |row_index, record| {
        let offset = from.plus(row_index as u64);
        let row = &rows[row_index];
        let problem = || {
            format!(
                "the event at offset {offset}, at byte {}, has a wrong checksum",
                records.header_bytes + row.position
            )
        };
        events.push(
            record
                .and_then(|it| parse_event(offset, row, it))
                .ok_or_else(|| folder.damaged(records.name, problem()))?,
        );
        Result::<()>::Ok(())
    })?;
    Ok(events)
}
