//! A durable topic, a page at a time.

use futures_util::StreamExt;
use futures_util::stream::{BoxStream, unfold};

use super::venue::Done;
use crate::catalog::Need;
use crate::http::api::event_view;
use crate::market::client::{Delivered, frame};
use crate::market::{Outgoing, Reference};
use crate::model::{Caller, Name, Offset, Right, limits};
use crate::storage::Wanted;
use crate::topics::{Consistency, Desk, Rejection};

struct Following {
    desk: Desk,
    topic: Name,
    from: Option<Offset>,
    raw: bool,
    /// Until it has been answered.
    reference: Reference,
    /// The first offset that came after the subscription.
    new_from: Option<Offset>,
}

pub(super) fn follow(
    desk: Desk,
    topic: Name,
    from: Option<Offset>,
    raw: bool,
    reference: Reference,
) -> BoxStream<'static, Done> {
    let step = |mut it: Following| async move {
        let done = match it.advance().await {
            Ok(frames) => Done::Frames(frames),
            Err(why) => Done::Unfollowed(it.topic.clone(), why.into(), it.reference.take()),
        };
        Some((done, it))
    };
    unfold(Following { desk, topic, from, raw, reference, new_from: None }, step).boxed()
}

impl Following {
    async fn judge(&self) -> Result<Desk, Rejection> {
        let (mut desk, name) = (self.desk.clone(), self.topic.as_str());
        if desk.by == Caller::ANONYMOUS {
            return Err(Rejection::Forbidden);
        }
        if !desk.group.is_current() {
            desk.group.catch_up().await?;
        }
        desk.require(if self.raw {
            Need::Credentials(name)
        } else {
            Need::Topic(name, Right::Subscribe)
        })
        .await?;
        Ok(desk)
    }

    /// `ok` first, and then pages.
    async fn advance(&mut self) -> Result<Vec<Outgoing>, Rejection> {
        let (name, Some((from, new_from))) = (self.topic.as_str(), self.from.zip(self.new_from))
        else {
            // From now on it is bound to this topic, whatever takes its name.
            self.desk = self.judge().await?;
            let next =
                self.desk.topic(self.topic.as_str(), Consistency::Strong, |it| Ok(it.next)).await?;
            (self.from, self.new_from) = (self.from.or(Some(next)), Some(next));
            return Ok(Vec::from_iter(Outgoing::answer(self.reference.take(), Ok(()))));
        };
        let wanted = Wanted { from, events: limits::SCAN_EVENTS, bytes: limits::SCAN_BYTES };
        // Any node has the same at an offset, so it need not wait for the tip.
        let page = self
            .desk
            .page(name, Consistency::Local, wanted, tokio::time::sleep(limits::ACCESS_LEASE))
            .await?;
        self.judge().await?;
        self.from = Some(page.next.max(from));
        let message = |event: &crate::Event| {
            let (id, cached, data) =
                (&event.id().to_string(), event.offset() < new_from, event_view(event, self.raw));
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
