//! Finding events. A page looks at a bounded stretch, and says where the next goes on.

use std::ops::Range;
use std::time::Duration;

use memchr::memmem;

use super::{Consistency, EventReader, Rejection};
use crate::catalog::TopicSummary;
use crate::model::{Event, Invalid, LogIndex, Offset, Timestamp, limits};
use crate::signatures;
use crate::storage::PageRequest;

const STRIDE: u64 = 256;

pub(crate) struct Search {
    /// The lowest offset, or the highest if `newest_first`.
    pub(crate) from: Option<Offset>,
    pub(crate) limit: usize,
    /// Both included.
    pub(crate) since: Option<Timestamp>,
    pub(crate) until: Option<Timestamp>,
    pub(crate) contains: Option<String>,
    pub(crate) key: Option<String>,
    pub(crate) newest_first: bool,
}

pub(crate) struct SearchPage {
    pub(crate) events: Vec<Event>,
    pub(crate) first: Offset,
    /// `None` if it has gone back as far as there is.
    pub(crate) next: Option<Offset>,
    /// There are events that it has yet to look at.
    pub(crate) more: bool,
    pub(crate) tip: LogIndex,
}

impl Search {
    fn matches(&self, topic: &TopicSummary, event: &Event) -> bool {
        let record = event.record();
        let contains = |text: &String| {
            // What the API masks cannot be searched for either, or it could be guessed bit by bit.
            let headers = event
                .headers()
                .filter(|(name, _)| !Event::is_credential(name))
                .map(|(_, value)| value);
            let (finder, parts) = (
                memmem::Finder::new(text),
                [record.path, record.query.unwrap_or_default(), record.body],
            );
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
    async fn stretch(
        &self,
        topic: &TopicSummary,
        search: &Search,
    ) -> Result<Range<Offset>, Rejection> {
        let (mut start, mut end) = (topic.first, topic.next);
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

    /// If there is nothing to look at yet, it waits for an event or for `patience` to end.
    pub(crate) async fn search(
        &self,
        name: &str,
        consistency: Consistency,
        search: Search,
        patience: impl Future<Output = ()>,
    ) -> Result<SearchPage, Rejection> {
        let awaited = search.from.filter(|_| !search.newest_first).unwrap_or_default();
        let (tip, topic) = self.summary_reaching(name, consistency, awaited, patience).await?;
        Invalid::unless(
            search.contains.is_none() || topic.spec.encrypt_to.is_empty(),
            "contains",
            "needs the plain body, and the topic is encrypted",
        )?;
        let (mut left, mut events) = (self.stretch(&topic, &search).await?, Vec::<Event>::new());
        let (mut stride, mut looked_at, mut read, mut found) = (STRIDE, 0, 0, 0);
        'page: while !left.is_empty()
            && looked_at < limits::SEARCH_EVENTS
            && read < limits::SEARCH_BYTES
        {
            let count = stride.min(left.end.since(left.start));
            let from = if search.newest_first { Offset(left.end.0 - count) } else { left.start };
            let wanted = PageRequest { from, events: count as usize, bytes: limits::PAGE_BYTES };
            // Retention has taken them. The next page starts from a newer tip.
            let Some(mut page) = self.events.page_at(&topic, tip, wanted).await? else { break };
            if search.newest_first && page.next < left.end {
                stride = count / 2;
                continue;
            } else if search.newest_first {
                page.events.reverse();
            }
            for event in page.events {
                let (offset, size, matches) =
                    (event.offset(), event.size(), search.matches(&topic, &event));
                if events.len() == search.limit
                    || matches && found > 0 && found + size > limits::PAGE_BYTES
                {
                    break 'page;
                }
                (looked_at, read, found) =
                    (looked_at + 1, read + size, found + size * usize::from(matches));
                left =
                    if search.newest_first { left.start..offset } else { offset.plus(1)..left.end };
                events.extend(matches.then_some(event));
            }
        }
        let more = !left.is_empty();
        let next = if search.newest_first {
            more.then(|| Offset(left.end.0 - 1))
        } else {
            Some(left.start)
        };
        Ok(SearchPage { events, first: topic.first, next, more, tip })
    }
}
