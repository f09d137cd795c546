//! Reads a topic's stored events, singly or in pages, and waits for new ones. It serves the HTTP
//! API, the WebSocket and the public `Topics` handle.

use std::pin::pin;

use super::{CatalogReader, Consistency, Rejection};
use crate::catalog::TopicSummary;
use crate::model::{Event, LogIndex, Offset, Page, Timestamp, TopicId, limits};
use crate::storage::{EventStore, PageRequest};

/// Reads events by the name of their topic. `search.rs` adds searching.
#[derive(Clone)]
pub(crate) struct EventReader {
    pub(super) reader: CatalogReader,
    pub(super) events: EventStore,
}

impl EventReader {
    /// When an event was stored. `None` if it is gone, or cannot be read.
    pub(crate) async fn time_of(&self, topic: TopicId, offset: Offset) -> Option<Timestamp> {
        self.events.time_of(topic, offset).await
    }

    /// Waits until the topic has an event at `from` or later, or `stop_waiting` completes. Returns
    /// the log position that was read, and the topic's summary at that position.
    pub(super) async fn wait_for_event(
        &self,
        name: &str,
        consistency: Consistency,
        from: Offset,
        stop_waiting: impl Future<Output = ()>,
    ) -> Result<(LogIndex, TopicSummary), Rejection> {
        let mut stop_waiting = pin!(stop_waiting);
        let mut round_consistency = consistency;
        loop {
            let (position, topic) = self.reader.summary(name, round_consistency).await?;
            if topic.next > from.max(topic.first) {
                return Ok((position, topic));
            }
            let grown = async {
                self.events.wait_for_event(topic.id, from).await;
                if consistency == Consistency::Fleet {
                    self.reader.sources.tip.wait_for_applied().await.map(drop)
                } else {
                    Ok(())
                }
            };
            tokio::select! {
                biased;
                () = &mut stop_waiting => return Ok((position, topic)),
                grown = grown => grown?,
            }
            // A `Strong` read has caught up in the first round, so `Local` is enough from now on.
            round_consistency =
                if consistency == Consistency::Fleet { consistency } else { Consistency::Local };
        }
    }

    /// Reads a page. If it would be empty, waits for an event until `stop_waiting` completes.
    pub(crate) async fn page(
        &self,
        name: &str,
        consistency: Consistency,
        request: PageRequest,
        stop_waiting: impl Future<Output = ()>,
    ) -> Result<Page, Rejection> {
        let (mut position, mut topic) =
            self.wait_for_event(name, consistency, request.from, stop_waiting).await?;
        loop {
            if let Some(page) = self.events.page_at(&topic, position, request).await? {
                return Ok(page);
            }
            // Some of the page's events have expired since that position, so read at a newer one.
            tokio::time::sleep(limits::REPORT_INTERVAL).await;
            (position, topic) = self.reader.summary(name, consistency).await?;
        }
    }

    /// Reads one event, given its offset or its id as text.
    pub(crate) async fn event(&self, name: &str, offset_or_id: &str) -> Result<Event, Rejection> {
        let topic = self.reader.topic_id(name, Consistency::Strong).await?;
        let offset = match offset_or_id.parse() {
            Ok(id) => self.events.offset_of(topic, id).await?,
            Err(_) => offset_or_id.parse().ok().map(Offset),
        };
        let missing = || Rejection::NoEvent(offset_or_id.into());
        let page = self.events.page(topic, PageRequest::only(offset.ok_or_else(missing)?)).await?;
        page.and_then(|mut page| page.events.pop())
            .filter(|event| Some(event.offset()) == offset)
            .ok_or_else(missing)
    }
}
