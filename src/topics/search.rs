//! Searches a topic's events by time, text or key, for the HTTP API. There is no search index, so
//! one call scans a bounded number of events, and returns the offset at which the next call should
//! continue.

use std::ops::Range;
use std::time::Duration;

use memchr::memmem;

use super::{Consistency, EventReader, Rejection};
use crate::catalog::TopicSummary;
use crate::model::{Event, Invalid, LogIndex, Offset, Timestamp, limits};
use crate::signatures;
use crate::storage::PageRequest;

/// How many events are read from storage at a time.
const READ_EVENTS: u64 = 256;

/// A query. An event must meet all of the conditions that are given.
pub(crate) struct Search {
    /// Where the scan starts: the lowest offset, or the highest if `newest_first`.
    pub(crate) from: Option<Offset>,
    /// The most events to return.
    pub(crate) limit: usize,
    /// The earliest event time, inclusive.
    pub(crate) since: Option<Timestamp>,
    /// The latest event time, inclusive.
    pub(crate) until: Option<Timestamp>,
    /// Text that must occur in the path, the query, the body or a header's value.
    pub(crate) contains: Option<String>,
    /// Must equal the event's path, its `Idempotency-Key` or its provider's event id.
    pub(crate) key: Option<String>,
    pub(crate) newest_first: bool,
}

pub(crate) struct SearchPage {
    pub(crate) events: Vec<Event>,
    /// The oldest offset that the topic retains.
    pub(crate) first: Offset,
    /// The `from` for the next call. `None` if a newest-first search has nothing left to scan.
    pub(crate) next: Option<Offset>,
    /// Some events in the range have not been scanned yet.
    pub(crate) more: bool,
    /// The log position that was read.
    pub(crate) read_at: LogIndex,
}

impl Search {
    fn matches(&self, topic: &TopicSummary, event: &Event) -> bool {
        let record = event.record();
        let contains = |text: &String| {
            // Skip the headers that the API masks, or repeated searches could reveal them.
            let headers = event
                .headers()
                .filter(|(name, _)| !Event::is_credential(name))
                .map(|(_, value)| value);
            let finder = memmem::Finder::new(text);
            let parts = [record.path, record.query.unwrap_or_default(), record.body];
            headers.chain(parts).any(|part| finder.find(part).is_some())
        };
        let has_key = |key: &String| {
            [Some(record.path), record.header("idempotency-key")].contains(&Some(key.as_bytes()))
                || signatures::event_id(&topic.spec.accept, &record).as_ref() == Some(key)
        };
        self.contains.iter().all(contains) && self.key.iter().all(has_key)
    }
}

impl EventReader {
    /// The offsets that the search's `from`, `since` and `until` allow.
    async fn offset_range(
        &self,
        topic: &TopicSummary,
        search: &Search,
    ) -> Result<Range<Offset>, Rejection> {
        let mut start = topic.first;
        let mut end = topic.next;
        if let Some(since) = search.since {
            start =
                start.max(self.events.offset_at(topic.id, since).await?.unwrap_or(end)).min(end);
        }
        if let Some(until) = search.until {
            end = end.min(
                self.events
                    .offset_at(topic.id, until.plus(Duration::from_millis(1)))
                    .await?
                    .unwrap_or(end),
            );
        }
        Ok(match search.from {
            Some(from) if search.newest_first => start..end.min(Offset(from.0.saturating_add(1))),
            from => start.max(from.unwrap_or(start))..end,
        })
    }

    /// Returns one page of matches. If the topic has no event to scan yet, waits for one until
    /// `stop_waiting` completes.
    pub(crate) async fn search(
        &self,
        name: &str,
        consistency: Consistency,
        search: Search,
        stop_waiting: impl Future<Output = ()>,
    ) -> Result<SearchPage, Rejection> {
        let awaited_offset = search.from.filter(|_| !search.newest_first).unwrap_or_default();
        let (tip, topic) =
            self.wait_for_event(name, consistency, awaited_offset, stop_waiting).await?;
        Invalid::unless(
            search.contains.is_none() || topic.spec.encrypt_to.is_empty(),
            "contains",
            "needs the plain body, and the topic is encrypted",
        )?;
        let mut remaining = self.offset_range(&topic, &search).await?;
        let mut events = Vec::<Event>::new();
        let mut read_events = READ_EVENTS;
        let mut scanned_events = 0;
        let mut scanned_bytes = 0;
        let mut matched_bytes = 0;
        'page: while !remaining.is_empty()
            && scanned_events < limits::SEARCH_EVENTS
            && scanned_bytes < limits::SEARCH_BYTES
        {
            let count = read_events.min(remaining.end.since(remaining.start));
            let from =
                if search.newest_first { Offset(remaining.end.0 - count) } else { remaining.start };
            let request = PageRequest { from, events: count as usize, bytes: limits::PAGE_BYTES };
            // `None` means that these events have just expired. The next call reads at a newer
            // position.
            let Some(mut page) = self.events.page_at(&topic, tip, request).await? else { break };
            if search.newest_first && page.next < remaining.end {
                // The size limit cut off the newest events, which are needed first. Read fewer.
                read_events = count / 2;
                continue;
            } else if search.newest_first {
                page.events.reverse();
            }
            for event in page.events {
                let offset = event.offset();
                let size = event.size();
                let matches = search.matches(&topic, &event);
                if events.len() == search.limit
                    || matches && matched_bytes > 0 && matched_bytes + size > limits::PAGE_BYTES
                {
                    break 'page;
                }
                (scanned_events, scanned_bytes, matched_bytes) = (
                    scanned_events + 1,
                    scanned_bytes + size,
                    matched_bytes + size * usize::from(matches),
                );
                remaining = if search.newest_first {
                    remaining.start..offset
                } else {
                    offset.plus(1)..remaining.end
                };
                events.extend(matches.then_some(event));
            }
        }
        let more = !remaining.is_empty();
        let next = if search.newest_first {
            more.then(|| Offset(remaining.end.0 - 1))
        } else {
            Some(remaining.start)
        };
        Ok(SearchPage { events, first: topic.first, next, more, read_at: tip })
    }
}
