//! Reads subscribers' answers from a topic's journals, for callers who wait for one or follow its link.

use super::answer_waiters::{AnswerWaiter, AnswerWaiters};
use super::{AnswerLink, Consistency, DeliveryHistory, Rejection};
use crate::model::{Answer, Event, EventId, Offset, Record, TopicId};
use crate::storage::PageRequest;

pub(crate) enum AnswerState {
    Pending,
    Stored(Answer),
    /// The event will not be delivered, for this reason.
    GivenUp(&'static str),
    /// The answer has expired, or none was stored because `respond` was changed.
    NotKept,
}

pub(crate) struct AnswerReader {
    pub(super) history: DeliveryHistory,
    pub(super) waiters: AnswerWaiters,
}

impl AnswerReader {
    /// Starts to listen for the answer to an event. Call it before the answer can exist, or before `state`.
    pub(crate) fn listen(&self, topic: TopicId, event: EventId) -> AnswerWaiter {
        self.waiters.add(topic, event)
    }

    /// Waits with no time limit for the answer that `waiter` hears of. With `ends_on_stall`, it returns `None` once
    /// the subscription is down, paused or disabled.
    pub(crate) async fn wait(
        &self,
        mut waiter: AnswerWaiter,
        ends_on_stall: bool,
    ) -> Option<Answer> {
        let news = *waiter
            .news
            .wait_for(|it| it.stored_at.is_some() || ends_on_stall && it.has_stalled)
            .await
            .ok()?;
        let (journal, offset) = news.stored_at?;
        Answer::decode(&self.read(journal, offset).await.ok()??)
    }

    async fn read(&self, topic: TopicId, offset: Offset) -> Result<Option<Event>, Rejection> {
        let page = self.history.events.page(topic, PageRequest::only(offset)).await?;
        Ok(page.and_then(|mut it| it.events.pop()).filter(|it| it.offset() == offset))
    }

    /// The newest answer to the event. A replay adds another.
    async fn find(&self, link: AnswerLink) -> Result<Option<Answer>, Rejection> {
        for journal in link.topic.journals().into_iter().rev() {
            let id = Answer::id_for(link.id);
            let offsets =
                self.history.events.find_in_same_millisecond(journal, id, |it| it == id).await?;
            if let Some(offset) = offsets.last() {
                return Ok(self.read(journal, *offset).await?.as_ref().and_then(Answer::decode));
            }
        }
        Ok(None)
    }

    pub(crate) async fn state(&self, link: AnswerLink) -> Result<AnswerState, Rejection> {
        let reader = &self.history.reader;
        reader.catch_up_for(Consistency::Strong).await?;
        let event = self.read(link.topic, link.offset).await?;
        // The state is read before the answer, so that a delivery that ends meanwhile does not seem to have none.
        let state = match &event {
            Some(event) => self.history.state_at_responder(link.topic, event).await?,
            None => None,
        };
        let answer = self.find(link).await?;
        let catalog = reader.catalog();
        let Some(topic) = catalog.topic(link.topic) else { return Ok(AnswerState::NotKept) };
        if topic.erased.contains_key(&link.offset) {
            return Err(Rejection::Erased(link.offset));
        }
        Ok(match (state, answer) {
            // A dead letter that is being replayed is pending again.
            (
                Some("pending"),
                None
                | Some(Answer { summary: crate::model::AnswerSummary { is_dead: true, .. }, .. }),
            ) => AnswerState::Pending,
            (_, Some(answer)) => AnswerState::Stored(answer),
            (Some("dead"), _) => {
                AnswerState::GivenUp("the request has failed too often, and is a dead letter")
            }
            (Some("cancelled" | "filtered"), _) => {
                AnswerState::GivenUp("the request's delivery was cancelled")
            }
            _ if topic.responder().is_some_and(|it| it.progress.expired.contains(link.offset)) => {
                AnswerState::GivenUp("the request expired before it could be delivered")
            }
            _ => AnswerState::NotKept,
        })
    }

    /// Whether a repeated request has the credentials of the first, which `first` names. `repeat` is from
    /// [`credentials_of`](Self::credentials_of).
    pub(crate) async fn has_same_credentials(
        &self,
        first: AnswerLink,
        repeat: [u8; 32],
    ) -> Result<bool, Rejection> {
        self.history.reader.catch_up_for(Consistency::Strong).await?;
        let first = self.read(first.topic, first.offset).await?.filter(|it| !it.is_erased());
        Ok(first.is_some_and(|it| AnswerReader::credentials_of(&it.record()) == repeat))
    }

    /// A hash of a request's token and of its `Authorization` and `Cookie` headers.
    pub(crate) fn credentials_of(request: &Record) -> [u8; 32] {
        let caller = request.caller.0.to_le_bytes();
        let values = |wanted: &'static [u8]| {
            request
                .headers()
                .filter(move |(name, _)| *name == wanted)
                .flat_map(|(name, value)| [name, value])
        };
        let parts = Vec::from_iter(
            [&caller[..]].into_iter().chain(values(b"authorization")).chain(values(b"cookie")),
        );
        crate::model::digest(&parts)
    }
}
