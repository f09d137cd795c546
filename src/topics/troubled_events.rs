//! Lists a subscription's dead letters, and its pending events that have failed or are leased, a page at a time.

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

/// Which of a subscription's pending events to list.
#[derive(Clone, Copy)]
pub(crate) enum Pending {
    Failed,
    Leased,
}

impl Pending {
    fn includes(self, event: &UnfinishedEvent) -> bool {
        match self {
            Pending::Failed => event.attempts > 0,
            Pending::Leased => event.lease.is_some(),
        }
    }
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

    /// Up to `limit` pending events of one kind, starting at `from`. It examines a bounded number of rows,
    /// so a page may be short.
    pub(crate) async fn pending(
        &self,
        kind: Pending,
        by: Caller,
        topic: &str,
        name: &str,
        from: Offset,
        limit: usize,
    ) -> Result<TroubledPage, Rejection> {
        let visible = self.reader.visible_events(by, topic)?;
        let listed = self.reader.subscription(topic, name, Consistency::Strong, |topic, it| {
            let from = from.max(topic.first);
            let found = it.progress.unfinished.range(from..).filter(|(_, it)| kind.includes(it));
            let found =
                BTreeMap::from_iter(found.take(limit + 1).map(|(offset, it)| (*offset, Some(*it))));
            (topic.id, it.id, from, found, it.progress.parked.clone())
        });
        let (topic, id, from, mut found, summary) = listed.await?;
        let read = self
            .tables
            .read(id, move |rows| rows.by_offset(from..Offset(u64::MAX), limits::SEARCH_ROWS + 1));
        let parked = match kind {
            Pending::Failed => summary.retrying,
            Pending::Leased => summary.leased,
        };
        let rows = if parked > 0 { read.await? } else { Vec::new() };
        let unexamined = rows.get(limits::SEARCH_ROWS).map(|it| it.offset);
        for row in rows.iter().filter(|it| kind.includes(&it.event)).take(limit + 1) {
            found.insert(
                row.offset,
                Some(UnfinishedEvent {
                    due: row.event.due.map(|it| summary.wall_time(it)),
                    ..row.event
                }),
            );
        }
        found.retain(|offset, _| unexamined.is_none_or(|it| *offset < it));
        let (events, next) = self.describe(visible, topic, id, found, limit).await?;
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
