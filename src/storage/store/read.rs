//! Reading a topic's events. Each is checked against its checksum.

use bytes::Bytes;

use super::rows::{EventStore, RecordFile};
use crate::catalog::{Row, TopicSummary};
use crate::model::{Event, LogIndex, Offset, Page, TopicId};
use crate::storage::error::Result;
use crate::storage::folder::Folder;
use crate::storage::records::Records;

/// A page that ends at `events` or at `bytes`. It has at least one event if there is one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PageRequest {
    pub(crate) from: Offset,
    pub(crate) events: usize,
    pub(crate) bytes: usize,
}

impl PageRequest {
    pub(crate) fn only(offset: Offset) -> Self {
        PageRequest { from: offset, events: 1, bytes: 0 }
    }
}

impl EventStore {
    /// `None` if there is no such topic.
    pub(crate) async fn page(&self, topic: TopicId, wanted: PageRequest) -> Result<Option<Page>> {
        loop {
            let (summary, tip) = {
                let catalog = self.0.catalog();
                let Some(found) = catalog.topic(topic) else { return Ok(None) };
                (TopicSummary::from(found), catalog.applied_index())
            };
            if let Some(page) = self.page_at(&summary, tip, wanted).await? {
                return Ok(Some(page));
            }
        }
    }

    /// Of a topic as it was at `tip`. `None` if retention has taken some of that page since.
    pub(crate) async fn page_at(
        &self,
        topic: &TopicSummary,
        tip: LogIndex,
        wanted: PageRequest,
    ) -> Result<Option<Page>> {
        self.patiently(|| self.try_page(topic, tip, wanted)).await
    }

    async fn try_page(
        &self,
        summary: &TopicSummary,
        tip: LogIndex,
        wanted: PageRequest,
    ) -> Result<Option<Page>> {
        let &TopicSummary { id: topic, first, next: end, .. } = summary;
        let (mut page, mut bytes) =
            (Page { events: Vec::new(), first, next: wanted.from.max(first), read_at: tip }, 0);
        while page.next < end && page.events.len() < wanted.events {
            let count = (wanted.events - page.events.len()).min(end.since(page.next) as usize);
            let (home, mut rows) = self.rows(topic, page.next, count).await?;
            let found = rows.len();
            rows.retain(|row| {
                let is_first = bytes == 0;
                bytes += row.len as usize;
                is_first || bytes <= wanted.bytes
            });
            let fitting = rows.len();
            let events = self.events(home, page.next, rows).await;
            let events = self.unless_dropped(topic, page.next, events)?;
            if found == 0 || events.len() < fitting {
                return Ok(None);
            }
            page.next = page.next.plus(fitting as u64);
            page.events.extend(events);
            if fitting < found {
                break;
            }
        }
        Ok(Some(page))
    }

    /// Returns when the topic keeps an event at `from` or later, or is gone.
    pub(crate) async fn reaches(&self, topic: TopicId, from: Offset) {
        loop {
            let mut growth = {
                // Held, so that no change can come between the look and the subscription.
                let catalog = self.0.catalog();
                if catalog.topic(topic).is_none_or(|it| it.next > from.max(it.first)) {
                    return;
                }
                self.0.growth.lock().entry(topic).or_default().subscribe()
            };
            let _ = growth.changed().await;
        }
    }

    async fn events(
        &self,
        home: RecordFile,
        from: Offset,
        mut rows: Vec<Row>,
    ) -> Result<Vec<Event>> {
        // The newest entries come from memory: they may not be on disk yet.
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
        let recent = rows.split_off(rows.len() - cached.len());
        let mut events = match rows.is_empty() {
            true => Vec::new(),
            false => {
                self.in_chunk(home.chunk, move |folder| read_events(folder, home, from, &rows))
                    .await?
            }
        };
        for (row, record) in recent.iter().zip(cached.iter().rev()) {
            let event = event(from.plus(events.len() as u64), row, record);
            events.push(
                event.ok_or_else(|| std::io::Error::other("an event has changed in memory"))?,
            );
        }
        Ok(events)
    }
}

/// The bytes are copied, so that an event which is kept does not keep its neighbours in memory.
fn event(offset: Offset, row: &Row, record: &[u8]) -> Option<Event> {
    Event::new(offset, row.time, Bytes::copy_from_slice(record))
        .filter(|it| it.record().checksum == row.checksum)
}

fn read_events(
    folder: &Folder,
    home: RecordFile,
    from: Offset,
    rows: &[Row],
) -> Result<Vec<Event>> {
    let (records, mut events) =
        (Records::open(folder, home.chunk, home.thin)?, Vec::with_capacity(rows.len()));
    records.read(rows, |at, record| {
        let (offset, row) = (from.plus(at as u64), &rows[at]);
        let problem = || {
            format!(
                "the event at offset {offset}, at byte {}, has a wrong checksum",
                records.header_bytes + row.position
            )
        };
        events.push(
            record
                .and_then(|it| event(offset, row, it))
                .ok_or_else(|| folder.damaged(records.name, problem()))?,
        );
        Result::<()>::Ok(())
    })?;
    Ok(events)
}
