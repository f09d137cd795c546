//! A durable topic, a page at a time.

use futures_util::StreamExt;
use futures_util::stream::{BoxStream, unfold};

use super::job::JobResult;
use crate::catalog::Permission;
use crate::http::event_view::{CredentialMasking, EventView};
use crate::market::protocol::{Delivered, frame};
use crate::market::{FrameRef, Outgoing};
use crate::model::{Caller, Name, Offset, Right, limits};
use crate::storage::PageRequest;
use crate::topics::{CatalogReader, Consistency, Rejection, TopicHandles};

struct TopicFollower {
    topics: TopicHandles,
    by: Caller,
    topic: Name,
    from: Option<Offset>,
    raw: bool,
    /// Until it has been answered.
    reference: FrameRef,
    /// The first offset that came after the subscription.
    new_from: Option<Offset>,
}

pub(super) fn follow(
    topics: TopicHandles,
    by: Caller,
    topic: Name,
    from: Option<Offset>,
    raw: bool,
    reference: FrameRef,
) -> BoxStream<'static, JobResult> {
    let step = |mut it: TopicFollower| async move {
        let done = match it.advance().await {
            Ok(frames) => JobResult::Frames(frames),
            Err(why) => JobResult::Unfollowed(it.topic.clone(), why.into(), it.reference.take()),
        };
        Some((done, it))
    };
    unfold(TopicFollower { topics, by, topic, from, raw, reference, new_from: None }, step).boxed()
}

impl TopicFollower {
    /// Checks the caller's permission. It returns a reader that finds only the topic that was checked.
    async fn judge(&self) -> Result<(CatalogReader, CredentialMasking), Rejection> {
        let name = self.topic.as_str();
        if self.by == Caller::ANONYMOUS {
            return Err(Rejection::Forbidden);
        }
        let access = self.topics.access();
        access.make_current().await?;
        let need = if self.raw {
            Permission::RawEvents(name)
        } else {
            Permission::Topic(name, Right::Subscribe)
        };
        let reader = access.require(self.by, need).await?;
        let credentials = {
            let catalog = reader.catalog();
            let who = reader.who(self.by, &catalog)?;
            match catalog.topic_named(name).is_some_and(|it| who.gets_credentials(&it.spec)) {
                _ if !self.raw => CredentialMasking::Masked,
                true => CredentialMasking::Shown,
                false => CredentialMasking::Removed,
            }
        };
        Ok((reader, credentials))
    }

    /// `ok` first, and then pages.
    async fn advance(&mut self) -> Result<Vec<Outgoing>, Rejection> {
        let (name, Some((from, new_from))) = (self.topic.as_str(), self.from.zip(self.new_from))
        else {
            // From now on it is bound to this topic, whatever takes its name.
            (self.topics.reader, _) = self.judge().await?;
            let next = self
                .topics
                .reader
                .topic(self.topic.as_str(), Consistency::Strong, |it| Ok(it.next))
                .await?;
            (self.from, self.new_from) = (self.from.or(Some(next)), Some(next));
            return Ok(Vec::from_iter(Outgoing::answer(self.reference.take(), Ok(()))));
        };
        let wanted = PageRequest { from, events: limits::SCAN_EVENTS, bytes: limits::SCAN_BYTES };
        // Any node has the same at an offset, so it need not wait for the tip.
        let page = self
            .topics
            .events()
            .page(name, Consistency::Local, wanted, tokio::time::sleep(limits::ACCESS_LEASE))
            .await?;
        let (_, credentials) = self.judge().await?;
        self.from = Some(page.next.max(from));
        let message = |event: &crate::Event| {
            let (id, cached, data) = (
                &event.id().to_string(),
                event.offset() < new_from,
                EventView::new(event, credentials),
            );
            Outgoing::Text(frame(
                "message",
                Delivered {
                    channel: format_args!("topic/{name}"),
                    id,
                    sender: None,
                    expires_at: None,
                    cached,
                    data,
                },
            ))
        };
        Ok(page.events.iter().map(message).collect())
    }
}
