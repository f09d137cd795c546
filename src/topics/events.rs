//! Reads a topic's events, a page or one at a time, and waits for new ones.

use std::pin::pin;

use super::{CatalogReader, Consistency, Rejection};
use crate::catalog::TopicSummary;
use crate::model::{Event, LogIndex, Offset, Page, limits};
use crate::storage::{EventStore, PageRequest};

/// Reads events by the name of their topic. `search.rs` adds searching.
#[derive(Clone)]
pub(crate) struct EventReader {
    pub(super) reader: CatalogReader,
    pub(super) events: EventStore,
}

impl EventReader {
    /// Once it has an event at `from` or later, or `patience` has ended.
    pub(super) async fn summary_reaching(
        &self,
        name: &str,
        consistency: Consistency,
        from: Offset,
        patience: impl Future<Output = ()>,
    ) -> Result<(LogIndex, TopicSummary), Rejection> {
        let (mut patience, mut asked) = (pin!(patience), consistency);
        loop {
            let (tip, topic) = self.reader.summary(name, asked).await?;
            if topic.next > from.max(topic.first) {
                return Ok((tip, topic));
            }
            let grown = async {
                self.events.reaches(topic.id, from).await;
                if consistency == Consistency::Fleet {
                    self.reader.sources.tip.covers_own().await.map(drop)
                } else {
                    Ok(())
                }
            };
            tokio::select! {
                biased;
                () = &mut patience => return Ok((tip, topic)),
                grown = grown => grown?,
            }
            // This node has not gone back since it was as new as `Strong` asks.
            asked =
                if consistency == Consistency::Fleet { consistency } else { Consistency::Local };
        }
    }

    /// If the page would be empty, it waits for an event or for `patience` to end.
    pub(crate) async fn page(
        &self,
        name: &str,
        consistency: Consistency,
        wanted: PageRequest,
        patience: impl Future<Output = ()>,
    ) -> Result<Page, Rejection> {
        let (mut tip, mut topic) =
            self.summary_reaching(name, consistency, wanted.from, patience).await?;
        loop {
            if let Some(page) = self.events.page_at(&topic, tip, wanted).await? {
                return Ok(page);
            }
            // Retention has gone on, since the tip has.
            tokio::time::sleep(limits::REPORT_INTERVAL).await;
            (tip, topic) = self.reader.summary(name, consistency).await?;
        }
    }

    /// `which` is an offset or an id.
    pub(crate) async fn event(&self, name: &str, which: &str) -> Result<Event, Rejection> {
        let topic = self.reader.topic_id(name, Consistency::Strong).await?;
        let offset = match which.parse() {
            Ok(id) => self.events.offset_of(topic, id).await?,
            Err(_) => which.parse().ok().map(Offset),
        };
        let missing = || Rejection::NoEvent(which.into());
        let page = self.events.page(topic, PageRequest::only(offset.ok_or_else(missing)?)).await?;
        page.and_then(|mut page| page.events.pop())
            .filter(|event| Some(event.offset()) == offset)
            .ok_or_else(missing)
    }
}
