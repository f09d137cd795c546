//! Decides which events a caller sees who may not read a whole topic: a customer, or a member who reads alerts.

use super::{CatalogReader, EventReader, Rejection};
use crate::model::{Caller, Event, Right, TopicId};

/// Says whether the caller may see an event.
pub(crate) type EventPredicate = Box<dyn Fn(&Event) -> bool + Send + Sync>;

impl CatalogReader {
    /// A predicate for the events of `topic` that the subscriptions handed to `by` take. `None` if `by` may read
    /// them all.
    pub(crate) fn visible_events(
        &self,
        by: Caller,
        topic: &str,
    ) -> Result<Option<EventPredicate>, Rejection> {
        if by == Caller::HOST {
            return Ok(None);
        }
        let catalog = self.catalog();
        let (principal, topic) = (self.principal(by, &catalog)?, self.find_topic(&catalog, topic)?);
        if principal.may(Right::Subscribe, &topic.spec) {
            return Ok(None);
        }
        let (reader, topic_id) = (self.clone(), topic.id);
        let own = Vec::from_iter(topic.handed_to(&principal).map(|it| it.id));
        Ok(Some(Box::new(move |event| {
            let catalog = reader.catalog();
            let mut own = own.iter().filter_map(|id| catalog.subscription(topic_id, *id));
            let Ok(principal) = reader.principal(by, &catalog) else { return false };
            !event.is_erased()
                && own.any(|(topic, it)| {
                    // A long poll may outlast a change of owner.
                    if !it.is_handed_to(&principal, topic)
                        || it.is_withheld_from_owner(topic, event)
                    {
                        return false;
                    }
                    let judged = it.spec.as_seen(event, it.gets_credentials(topic));
                    event.offset() >= it.start && it.filter_passes(&judged) == Some(true)
                })
        })))
    }

    /// A predicate for the alerts about subscriptions that `by` owned at the time. `None` if `by` may read all.
    pub(crate) fn visible_alerts(&self, by: Caller) -> Result<Option<EventPredicate>, Rejection> {
        let catalog = self.catalog();
        let principal = self.principal(by, &catalog)?;
        if catalog
            .topic(TopicId::ALERTS)
            .is_some_and(|it| principal.may(Right::Subscribe, &it.spec))
        {
            return Ok(None);
        }
        let user = principal.user.clone();
        // An earlier user of the same name was someone else.
        let since = catalog.users().get(&user).ok_or(Rejection::NoUser)?.created;
        let reader = self.clone();
        Ok(Some(Box::new(move |event| {
            let alert: serde_json::Value =
                serde_json::from_slice(&event.body()).unwrap_or_default();
            let catalog = reader.catalog();
            let is_in_scope = |topic| {
                reader
                    .principal(by, &catalog)
                    .is_ok_and(|it| it.scope_allows(Right::Subscribe, Some(topic)))
            };
            event.time >= since
                && alert["data"]["owner"] == user.as_str()
                && alert["data"]["topic"].as_str().is_some_and(is_in_scope)
        })))
    }
}

impl EventReader {
    /// Like [`event`](Self::event), except that an event which `by` may not see does not exist.
    pub(crate) async fn event_seen_by(
        &self,
        by: Caller,
        topic: &str,
        offset_or_id: &str,
    ) -> Result<Event, Rejection> {
        let event = self.event(topic, offset_or_id).await?;
        let is_visible = self.reader.visible_events(by, topic)?.is_none_or(|it| it(&event));
        is_visible.then_some(event).ok_or_else(|| Rejection::NoEvent(offset_or_id.into()))
    }
}
