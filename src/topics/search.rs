//! Searches a topic's events by time, text or key, for the HTTP API. There is no search index, so
//! one call scans a bounded number of events, and returns the offset at which the next call should
//! continue.

use std::ops::Range;
use std::time::Duration;

use memchr::memmem;

use super::{Consistency, EventPredicate, EventReader, Rejection};
use crate::catalog::TopicSummary;
use crate::model::{Event, EventId, Invalid, LogIndex, Offset, Timestamp, limits};
use crate::signatures;
use crate::storage::PageRequest;

/// How many events are read from storage at a time.
const READ_EVENTS: u64 = 256;

/// How much text an excerpt has on each side of the match.
const CONTEXT_BYTES: usize = 40;

/// A query. An event must meet all of the conditions that are given.
#[derive(Default)]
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
    pub(crate) ignores_case: bool,
    /// Must equal the event's id, its path, its `Idempotency-Key` or its provider's event id.
    pub(crate) key: Option<String>,
    pub(crate) newest_first: bool,
    /// Return at most this many bytes of each body.
    pub(crate) body_bytes: Option<usize>,
    /// Other events are skipped, because the caller may not see them.
    pub(crate) visible: Option<EventPredicate>,
}

pub(crate) struct FoundEvent {
    /// Its body may be shortened.
    pub(crate) event: Event,
    /// The length of the whole body.
    pub(crate) body_bytes: usize,
    /// Where `contains` was found.
    pub(crate) excerpt: Option<Excerpt>,
}

impl FoundEvent {
    pub(crate) fn new(event: Event, at_most: Option<usize>) -> Self {
        let body_bytes = event.record().body.len();
        let shortened = at_most.filter(|it| *it < body_bytes).map(|it| event.shortened(it));
        FoundEvent { event: shortened.unwrap_or(event), body_bytes, excerpt: None }
    }
}

/// The first match of a search, with the text around it.
#[derive(Clone, serde::Serialize, schemars::JsonSchema)]
pub(crate) struct Excerpt {
    /// `path`, `query`, `body`, or the name of a header.
    part: String,
    before: String,
    text: String,
    after: String,
}

/// Converts to lower case each character for which that keeps its length, so that positions stay the same.
fn fold_case(bytes: &[u8]) -> Vec<u8> {
    if bytes.is_ascii() {
        return bytes.to_ascii_lowercase();
    }
    let mut folded = Vec::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for it in chunk.valid().chars() {
            let lower = it.to_lowercase().next().filter(|lower| lower.len_utf8() == it.len_utf8());
            folded.extend(lower.unwrap_or(it).encode_utf8(&mut [0; 4]).bytes());
        }
        folded.extend(chunk.invalid());
    }
    folded
}

pub(crate) struct SearchPage {
    pub(crate) events: Vec<FoundEvent>,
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
    fn find_text(&self, text: &str, event: &Event) -> Option<Excerpt> {
        let record = event.record();
        let parts = [
            ("path", record.path),
            ("query", record.query.unwrap_or_default()),
            ("body", record.body),
        ];
        // Skip the headers that the API masks, or repeated searches could reveal them.
        let headers = event.headers().filter(|(name, _)| !Event::is_credential(name));
        parts.into_iter().chain(headers).find_map(|(part, bytes)| {
            let start = match self.ignores_case {
                true => memmem::find(&fold_case(bytes), &fold_case(text.as_bytes())),
                false => memmem::find(bytes, text.as_bytes()),
            }?;
            let end = start + text.len();
            let [before, text, after] = [
                start.saturating_sub(CONTEXT_BYTES)..start,
                start..end,
                end..bytes.len().min(end + CONTEXT_BYTES),
            ]
            .map(|it| {
                String::from_utf8_lossy(&bytes[it]).trim_matches(char::REPLACEMENT_CHARACTER).into()
            });
            Some(Excerpt { part: part.into(), before, text, after })
        })
    }

    /// `None` unless the event meets every condition.
    fn examine(&self, topic: &TopicSummary, event: Event) -> Option<FoundEvent> {
        let record = event.record();
        let has_key = |key: &String| {
            [Some(record.path), record.header("idempotency-key")].contains(&Some(key.as_bytes()))
                || key.parse().is_ok_and(|id: EventId| id == record.id)
                || signatures::event_id(&topic.spec.accept.kind, &record).as_ref() == Some(key)
        };
        (self.visible.iter().all(|is_visible| is_visible(&event)) && self.key.iter().all(has_key))
            .then_some(())?;
        let excerpt = match &self.contains {
            Some(text) => Some(self.find_text(text, &event)?),
            None => None,
        };
        Some(FoundEvent { excerpt, ..FoundEvent::new(event, self.body_bytes) })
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
        // An id needs no scan. One that no event has may still be another sender's key.
        if let Some(id) = search.key.as_ref().and_then(|it| it.parse().ok())
            && let Some(offset) = self.events.offset_of(topic.id, id).await?
        {
            (start, end) = (start.max(offset), end.min(offset.plus(1)));
        }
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
        let mut events = Vec::new();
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
                let found = search.examine(&topic, event);
                let found_size = found.as_ref().map_or(0, |it| it.event.size());
                if events.len() == search.limit
                    || found.is_some()
                        && matched_bytes > 0
                        && matched_bytes + found_size > limits::PAGE_BYTES
                {
                    break 'page;
                }
                (scanned_events, scanned_bytes, matched_bytes) =
                    (scanned_events + 1, scanned_bytes + size, matched_bytes + found_size);
                remaining = if search.newest_first {
                    remaining.start..offset
                } else {
                    offset.plus(1)..remaining.end
                };
                events.extend(found);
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
