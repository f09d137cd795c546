//! Lists a subscription's dead letters, and its pending events that have failed, a page at a time.

use std::collections::BTreeMap;

use super::visibility::EventPredicate;
use super::{Consistency, DeliveryHistory, Rejection};
use crate::catalog::UnfinishedEvent;
use crate::model::{AttemptRecord, Caller, Event, Offset, SubscriptionId, TopicId, limits};
use crate::storage::PageRequest;

pub(crate) struct TroubledEvent {
    /// It has no body.
    pub(crate) event: Event,
    pub(crate) attempts: Vec<AttemptRecord>,
    /// `None` for a dead letter. Its `due` is on the wall clock.
    pub(crate) pending: Option<UnfinishedEvent>,
}

/// Some events, and the offset at which the next page starts, if there is one.
type TroubledPage = (Vec<TroubledEvent>, Option<Offset>);

impl DeliveryHistory {
    /// Up to `limit` dead letters, starting at `from`.
    pub(crate) async fn dead_letters(
        &self,
        by: Caller,
        topic: &str,
        name: &str,
        from: Offset,
        limit: usize,
    ) -> Result<TroubledPage, Rejection> {
        let visible = self.reader.visible_events(by, topic)?;
        let listed = self.reader.subscription(topic, name, Consistency::Strong, |topic, it| {
            let from = from.max(topic.first);
            (
                topic.id,
                it.id,
                from,
                Vec::from_iter(it.progress.dead.starting_at(from).take(limit + 1)),
            )
        });
        // Dead letters move from memory to the tables, so this order of reading misses none.
        let (topic, id, from, in_memory) = listed.await?;
        let rows = self
            .tables
            .read(id, move |rows| rows.dead_letters(from..Offset(u64::MAX), limit + 1))
            .await?;
        self.describe(
            visible,
            topic,
            id,
            in_memory.into_iter().chain(rows).map(|it| (it, None)).collect(),
            limit,
        )
        .await
    }

    /// Up to `limit` pending events that have failed, starting at `from`. It examines a bounded number of rows,
    /// so a page may be short.
    pub(crate) async fn retries(
        &self,
        by: Caller,
        topic: &str,
        name: &str,
        from: Offset,
        limit: usize,
    ) -> Result<TroubledPage, Rejection> {
        let visible = self.reader.visible_events(by, topic)?;
        let listed = self.reader.subscription(topic, name, Consistency::Strong, |topic, it| {
            let from = from.max(topic.first);
            let failed = it.progress.unfinished.range(from..).filter(|(_, it)| it.attempts > 0);
            let failed = BTreeMap::from_iter(
                failed.take(limit + 1).map(|(offset, it)| (*offset, Some(*it))),
            );
            (topic.id, it.id, from, failed, it.progress.parked.clone())
        });
        let (topic, id, from, mut failed, summary) = listed.await?;
        let read = self
            .tables
            .read(id, move |rows| rows.by_offset(from..Offset(u64::MAX), limits::SEARCH_ROWS + 1));
        let rows = if summary.retrying > 0 { read.await? } else { Vec::new() };
        let unexamined = rows.get(limits::SEARCH_ROWS).map(|it| it.offset);
        for row in rows.iter().filter(|it| it.event.attempts > 0).take(limit + 1) {
            failed.insert(
                row.offset,
                Some(UnfinishedEvent {
                    due: row.event.due.map(|it| summary.wall_time(it)),
                    ..row.event
                }),
            );
        }
        failed.retain(|offset, _| unexamined.is_none_or(|it| *offset < it));
        let (events, next) = self.describe(visible, topic, id, failed, limit).await?;
        Ok((events, next.or(unexamined)))
    }

    async fn describe(
        &self,
        visible: Option<EventPredicate>,
        topic: TopicId,
        id: SubscriptionId,
        offsets: BTreeMap<Offset, Option<UnfinishedEvent>>,
        limit: usize,
    ) -> Result<TroubledPage, Rejection> {
        let mut described = Vec::new();
        for (offset, pending) in offsets.iter().take(limit) {
            let page = self.events.page(topic, PageRequest::only(*offset)).await?;
            for event in page.iter().flat_map(|it| &it.events).filter(|it| {
                it.offset() == *offset
                    && !it.is_erased()
                    && visible.as_ref().is_none_or(|sees| sees(it))
            }) {
                let attempts =
                    self.attempts(topic, event, Some(id)).await?.remove(&id).unwrap_or_default();
                described.push(TroubledEvent {
                    event: event.shortened(0),
                    attempts,
                    pending: *pending,
                });
            }
        }
        Ok((described, offsets.into_keys().nth(limit)))
    }
}
