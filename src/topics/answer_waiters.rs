//! Wakes the callers that wait at this node for an answer. It observes the catalog, so a caller hears of its answer
//! whichever leader has committed it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::catalog::CatalogUpdate;
use crate::model::{Answer, EventId, Offset, TopicId};
use crate::storage::CatalogObserver;

/// A topic, and the id of an answer.
type WaitKey = (TopicId, EventId);

#[derive(Clone, Default)]
pub(super) struct AnswerWaiters(Arc<Mutex<BTreeMap<WaitKey, watch::Sender<AnswerNews>>>>);

/// What has happened since the wait began.
#[derive(Clone, Copy, Default)]
pub(super) struct AnswerNews {
    /// The journal and the offset of the answer.
    pub(super) stored_at: Option<(TopicId, Offset)>,
    /// The subscription has been down, paused or disabled.
    pub(super) has_stalled: bool,
}

/// Hears of one event's answer until it is dropped.
pub(crate) struct AnswerWaiter {
    waiters: AnswerWaiters,
    key: WaitKey,
    pub(super) news: watch::Receiver<AnswerNews>,
}

impl AnswerWaiters {
    pub(super) fn add(&self, topic: TopicId, event: EventId) -> AnswerWaiter {
        let key = (topic, Answer::id_for(event));
        AnswerWaiter {
            waiters: self.clone(),
            key,
            news: self.0.lock().entry(key).or_default().subscribe(),
        }
    }
}

impl Drop for AnswerWaiter {
    fn drop(&mut self) {
        let mut all = self.waiters.0.lock();
        // Give up the receiver under the lock, so that the last of several waiters sees that it is the last.
        self.news = watch::Sender::default().subscribe();
        if all.get(&self.key).is_some_and(watch::Sender::is_closed) {
            all.remove(&self.key);
        }
    }
}

impl CatalogObserver for AnswerWaiters {
    fn catalog_updated(&self, update: CatalogUpdate) {
        match update {
            CatalogUpdate::Answered { journal, offset, id } => {
                if let Some(waiters) = self.0.lock().get(&(journal.without_journal(), id)) {
                    waiters.send_modify(|news| news.stored_at = Some((journal, offset)));
                }
            }
            CatalogUpdate::ResponderStalled(topic) => {
                for (_, waiters) in
                    self.0.lock().range((topic, EventId([0; 16]))..=(topic, EventId([0xff; 16])))
                {
                    waiters
                        .send_if_modified(|news| !std::mem::replace(&mut news.has_stalled, true));
                }
            }
            _ => {}
        }
    }
}
