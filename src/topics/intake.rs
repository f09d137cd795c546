//! An event from its accepted head to its answer: room for its body, its signature, its place in a batch.

use std::sync::Arc;
use std::time::Duration;

use nightdesk_actors::Reply;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Consistency, Desk, Publication, Rejection, Request};
use crate::catalog::Verdict;
use crate::model::{
    Ack, Dedupe, DedupeKey, EventId, Offset, RecordBuilder, TopicSpec, digest, limits,
};
use crate::signatures::{self, Forgery, Greeting};

/// What a sender is told of an event that was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// Its id.
    pub id: EventId,
    /// Its offset. `None` if the topic acknowledges before it stores.
    pub offset: Option<Offset>,
    /// Its `Idempotency-Key` had been seen, and the id and offset are those of the first time.
    pub duplicate: bool,
}

/// An event whose head has been accepted, and whose body is arriving. Dropping it stores nothing.
pub(crate) struct Intake<'a> {
    pub(super) desk: &'a Desk,
    pub(crate) spec: Arc<TopicSpec>,
    pub(super) record: RecordBuilder,
    pub(super) key: Option<DedupeKey>,
    /// It is still to be seen whether the provider has signed it.
    pub(super) unproven: bool,
    pub(super) room: Option<OwnedSemaphorePermit>,
}

async fn take_room(pool: &Arc<Semaphore>, bytes: u64) -> Result<OwnedSemaphorePermit, Rejection> {
    if let Ok(room) = pool.clone().try_acquire_many_owned(bytes as u32) {
        return Ok(room);
    }
    let room =
        tokio::time::timeout(limits::HOLD, pool.clone().acquire_many_owned(bytes as u32)).await;
    room.ok().and_then(Result::ok).ok_or(Rejection::Overloaded)
}

impl Intake<'_> {
    /// For a body whose length is known before it comes.
    pub(crate) async fn expect(&mut self, len: u64) -> Result<(), Rejection> {
        self.make_room(len, len).await?;
        self.record.expect_body(len as usize);
        Ok(())
    }

    pub(crate) async fn add(&mut self, piece: &[u8]) -> Result<(), Rejection> {
        self.make_room((self.record.body_len() + piece.len()) as u64, self.spec.max_body).await?;
        self.record.body(piece);
        Ok(())
    }

    /// A large body takes all the room that it may need at once, so that two cannot wait for each
    /// other. A small one takes none until it is whole, so that a slow sender holds up nobody.
    async fn make_room(&mut self, len: u64, at_most: u64) -> Result<(), Rejection> {
        if len > self.spec.max_body {
            return Err(Rejection::TooLarge(self.spec.max_body));
        }
        if len > limits::SMALL_EVENT_BYTES as u64 && self.room.is_none() {
            self.room = Some(take_room(&self.desk.door.large, at_most).await?);
        }
        Ok(())
    }

    /// Checks a provider's signature, once the body is whole. It gives the answer if this is a handshake.
    pub(crate) async fn prove(&mut self) -> Result<Option<Greeting>, Rejection> {
        if !self.unproven {
            return Ok(None);
        }
        let (record, now) = (self.record.view(), self.desk.clock.wall().into());
        let judge = |spec: &TopicSpec| {
            let secret = signatures::verify(&spec.accept, spec.name.as_str(), &record, now)?;
            Ok(signatures::signed_handshake(&spec.accept, secret, &record))
        };
        let mut verdict = judge(&self.spec);
        if verdict == Err(Forgery::Wrong) {
            // This node may not have the newest secret yet.
            let newest = self
                .desk
                .topic(self.spec.name.as_str(), Consistency::Strong, |it| Ok(it.spec.clone()))
                .await?;
            if newest.accept != self.spec.accept {
                verdict = judge(&newest);
            }
        }
        self.unproven = verdict != Ok(None);
        Ok(verdict?)
    }

    fn dedupe(&self) -> Option<Dedupe> {
        if self.spec.dedupe_length().is_zero() {
            return None;
        }
        let record = self.record.view();
        // A provider's repeat need not have the same bytes.
        let by_provider = signatures::event_id(&self.spec.accept, &record).map(|id| Dedupe {
            key: DedupeKey(digest(&[&record.topic.0.to_le_bytes(), b"provider", id.as_bytes()])),
            fingerprint: [0; 16],
        });
        by_provider.or_else(|| Some(self.record.bound_to(self.key?)))
    }

    pub(crate) async fn submit(self) -> Result<Receipt, Rejection> {
        let key = self.dedupe();
        let Intake { desk, spec, record, room, unproven: false, .. } = self else {
            return Err(Forgery::Wrong.into());
        };
        let (id, since): (_, Duration) = (desk.new_id(), desk.clock.now());
        let record = record.finish(id, key);
        let room = match room {
            Some(mut room) => room.split(record.len()).unwrap_or(room),
            None => take_room(&desk.door.small, record.len() as u64).await?,
        };
        // Only the log can say whether a key is a repeat, or a reuse that would be dropped.
        let (reply, verdict) =
            (spec.ack != Ack::Received || key.is_some()).then(Reply::channel).unzip();
        if !desk.address.tell(Request::Publish(Publication {
            record,
            since,
            reply,
            room: Some(room),
        })) {
            return Err(Rejection::Unavailable);
        }
        let Some(verdict) = verdict else {
            return Ok(Receipt { id, offset: None, duplicate: false });
        };
        let verdict = verdict.await.ok_or(Rejection::Unknown)??;
        if spec.ack == Ack::Fleet && matches!(verdict, Verdict::Stored(_) | Verdict::Duplicate(..))
        {
            Box::pin(desk.until_readable(since)).await.map_err(Rejection::NotReadable)?;
        }
        match verdict {
            Verdict::Stored(offset) => Ok(Receipt { id, offset: Some(offset), duplicate: false }),
            Verdict::Duplicate(id, offset) => {
                Ok(Receipt { id, offset: Some(offset), duplicate: true })
            }
            Verdict::KeyReused => Err(Rejection::KeyReused),
            Verdict::NoTopic => Err(Rejection::NoTopic(spec.name.to_string())),
            Verdict::Unauthorized => Err(Rejection::Unauthorized),
        }
    }
}
