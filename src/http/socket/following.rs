//! A durable topic, a page at a time.

use futures_util::StreamExt;
use futures_util::stream::{BoxStream, unfold};

use super::services::JobResult;
use crate::catalog::Permission;
use crate::http::api::{CredentialMasking, event_view};
use crate::market::protocol::{Delivered, frame};
use crate::market::{FrameRef, Outgoing};
use crate::model::{Caller, Name, Offset, Right, limits};
use crate::storage::PageRequest;
use crate::topics::{Consistency, Desk, Rejection};

struct TopicFollower {
    desk: Desk,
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
    desk: Desk,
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
    unfold(TopicFollower { desk, by, topic, from, raw, reference, new_from: None }, step).boxed()
}

impl TopicFollower {
    async fn judge(&self) -> Result<(Desk, CredentialMasking), Rejection> {
        let (mut desk, name) = (self.desk.clone(), self.topic.as_str());
        if self.by == Caller::ANONYMOUS {
            return Err(Rejection::Forbidden);
        }
        if !desk.group.is_current() {
            desk.group.catch_up().await?;
        }
        let need = if self.raw {
            Permission::RawEvents(name)
        } else {
            Permission::Topic(name, Right::Subscribe)
        };
        desk.require(self.by, need).await?;
        let credentials = {
            let catalog = desk.store.catalog();
            let who = desk.who(self.by, &catalog)?;
            match catalog.topic_named(name).is_some_and(|it| who.gets_credentials(&it.spec)) {
                _ if !self.raw => CredentialMasking::Masked,
                true => CredentialMasking::Shown,
                false => CredentialMasking::Removed,
            }
        };
        Ok((desk, credentials))
    }

    /// `ok` first, and then pages.
    async fn advance(&mut self) -> Result<Vec<Outgoing>, Rejection> {
        let (name, Some((from, new_from))) = (self.topic.as_str(), self.from.zip(self.new_from))
        else {
            // From now on it is bound to this topic, whatever takes its name.
            (self.desk, _) = self.judge().await?;
            let next =
                self.desk.topic(self.topic.as_str(), Consistency::Strong, |it| Ok(it.next)).await?;
            (self.from, self.new_from) = (self.from.or(Some(next)), Some(next));
            return Ok(Vec::from_iter(Outgoing::answer(self.reference.take(), Ok(()))));
        };
        let wanted = PageRequest { from, events: limits::SCAN_EVENTS, bytes: limits::SCAN_BYTES };
        // Any node has the same at an offset, so it need not wait for the tip.
        let page = self
            .desk
            .page(name, Consistency::Local, wanted, tokio::time::sleep(limits::ACCESS_LEASE))
            .await?;
        let (_, credentials) = self.judge().await?;
        self.from = Some(page.next.max(from));
        let message = |event: &crate::Event| {
            let (id, cached, data) = (
                &event.id().to_string(),
                event.offset() < new_from,
                event_view(event, credentials),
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
