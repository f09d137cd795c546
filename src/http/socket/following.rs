//! Streams a topic's stored events to a WebSocket client that has subscribed to `topic/NAME`. It
//! reads one page at a time, and checks the client's permission again for each page.

use futures_util::StreamExt;
use futures_util::stream::{BoxStream, unfold};

use super::job::JobResult;
use crate::catalog::Permission;
use crate::http::event_view::{CredentialMasking, EventView};
use crate::market::protocol::{MessageFrame, format_frame};
use crate::market::{FrameRef, Outgoing};
use crate::model::{Caller, Name, Offset, Right, limits};
use crate::storage::PageRequest;
use crate::topics::{CatalogReader, Consistency, Rejection, TopicHandles};

struct TopicFollower {
    topics: TopicHandles,
    caller: Caller,
    topic: Name,
    /// The next offset to send. `None` stands for the topic's next event, until the first step has
    /// looked that up.
    from: Option<Offset>,
    /// The client has asked for the events' headers without masking.
    raw: bool,
    /// The `ref` of the subscribe frame. It is taken when that frame is answered.
    reference: FrameRef,
    /// The topic's next offset when the client subscribed. Earlier events are marked `cached`.
    /// `None` before the first step.
    first_new: Option<Offset>,
}

/// Returns the job that follows `topic`. It yields the answer to the subscribe frame, and then
/// pages of events. The stream never ends by itself, so drop it after `Unfollowed`.
pub(super) fn follow(
    topics: TopicHandles,
    caller: Caller,
    topic: Name,
    from: Option<Offset>,
    raw: bool,
    reference: FrameRef,
) -> BoxStream<'static, JobResult> {
    let step = |mut follower: TopicFollower| async move {
        let result = match follower.next_frames().await {
            Ok(frames) => JobResult::Frames(frames),
            Err(rejection) => JobResult::FollowFailed(
                follower.topic.clone(),
                rejection.into(),
                follower.reference.take(),
            ),
        };
        Some((result, follower))
    };
    unfold(TopicFollower { topics, caller, topic, from, raw, reference, first_new: None }, step)
        .boxed()
}

impl TopicFollower {
    /// Checks the caller's permission. Returns a reader that finds only the topic that was checked,
    /// and how this caller is shown senders' credentials.
    async fn authorize(&self) -> Result<(CatalogReader, CredentialMasking), Rejection> {
        let name = self.topic.as_str();
        if self.caller == Caller::ANONYMOUS {
            return Err(Rejection::Forbidden);
        }
        let access = self.topics.access();
        access.make_current().await?;
        let permission = if self.raw {
            Permission::RawEvents(name)
        } else {
            Permission::Topic(name, Right::Subscribe)
        };
        let reader = access.require(self.caller, permission).await?;
        let credentials = {
            let catalog = reader.catalog();
            let principal = reader.principal(self.caller, &catalog)?;
            match catalog.topic_named(name).is_some_and(|it| principal.gets_credentials(&it.spec)) {
                _ if !self.raw => CredentialMasking::Masked,
                true => CredentialMasking::Shown,
                false => CredentialMasking::Removed,
            }
        };
        Ok((reader, credentials))
    }

    /// Returns the next frames to send. The first call checks the permission and returns the `ok`,
    /// if the client gave a `ref`. Each later call returns a page, which is empty if no event
    /// arrives within `ACCESS_LEASE`.
    async fn next_frames(&mut self) -> Result<Vec<Outgoing>, Rejection> {
        let (name, Some((from, first_new))) = (self.topic.as_str(), self.from.zip(self.first_new))
        else {
            // Bind the reader to this topic, so that it never reads a later one with the same name.
            (self.topics.reader, _) = self.authorize().await?;
            let next = self
                .topics
                .reader
                .topic(self.topic.as_str(), Consistency::Strong, |it| Ok(it.next))
                .await?;
            (self.from, self.first_new) = (self.from.or(Some(next)), Some(next));
            return Ok(Vec::from_iter(Outgoing::answer(self.reference.take(), Ok(()))));
        };
        let request = PageRequest { from, events: limits::SCAN_EVENTS, bytes: limits::SCAN_BYTES };
        // Every node has the same event at an offset, so there is no need to wait for the fleet
        // tip.
        let page = self
            .topics
            .events()
            .page(name, Consistency::Local, request, tokio::time::sleep(limits::ACCESS_LEASE))
            .await?;
        let (_, credentials) = self.authorize().await?;
        self.from = Some(page.next.max(from));
        let message = |event: &crate::Event| {
            let id = &event.id().to_string();
            let cached = event.offset() < first_new;
            let data = EventView::new(event, credentials);
            Outgoing::Text(format_frame(
                "message",
                MessageFrame {
                    channel: format_args!("topic/{name}"),
                    id,
                    sender: None,
                    expires_at: None,
                    cached,
                    data,
                },
            ))
        };
        Ok(page
            .events
            .iter()
            .filter(|it| !it.is_erased() && !it.is_machine_timer())
            .map(message)
            .collect())
    }
}
