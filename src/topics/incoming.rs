//! An event from its accepted head to its answer: room for its body, its signature, its place in a batch.

use std::sync::Arc;
use std::time::Duration;

use nightdesk_actors::Reply;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::ingest_state::IngestState;
use super::{Consistency, QueuedEvent, Rejection, TopicsMessage};
use crate::catalog::EventResult;
use crate::model::{
    Ack, Dedupe, DedupeKey, EventId, Offset, Rate, RecordBuilder, TopicSpec, digest, limits,
};
use crate::signatures::{self, HandshakeAnswer, SignatureError};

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
pub(crate) struct IncomingEvent<'a> {
    pub(super) ingest: &'a IngestState,
    pub(crate) spec: Arc<TopicSpec>,
    pub(super) record: RecordBuilder,
    pub(super) key: Option<DedupeKey>,
    /// It is still to be seen whether the provider has signed it.
    pub(super) unproven: bool,
    pub(super) room: Option<OwnedSemaphorePermit>,
    /// The length that the body is said to have.
    pub(super) expected: Option<u64>,
}

async fn take_room(pool: &Arc<Semaphore>, bytes: u64) -> Result<OwnedSemaphorePermit, Rejection> {
    if let Ok(room) = pool.clone().try_acquire_many_owned(bytes as u32) {
        return Ok(room);
    }
    let room = tokio::time::timeout(
        limits::AVAILABILITY_TIMEOUT,
        pool.clone().acquire_many_owned(bytes as u32),
    )
    .await;
    room.ok().and_then(Result::ok).ok_or(Rejection::Overloaded)
}

impl IncomingEvent<'_> {
    /// For a body whose length is known before it comes.
    pub(crate) fn expect(&mut self, len: u64) -> Result<(), Rejection> {
        self.expected = Some(self.allowed(len)?);
        self.record.reserve_body(limits::SMALL_EVENT_BYTES.min(len as usize));
        Ok(())
    }

    fn allowed(&self, len: u64) -> Result<u64, Rejection> {
        if len > self.spec.max_body {
            Err(Rejection::TooLarge(self.spec.max_body))
        } else {
            Ok(len)
        }
    }

    /// A large body takes all the room that it may need at once, so that two cannot wait for each
    /// other. It takes none for a mere promise, nor a small one until it is whole, so that a slow
    /// sender holds up nobody.
    pub(crate) async fn add(&mut self, piece: &[u8]) -> Result<(), Rejection> {
        let len = self.allowed((self.record.body_len() + piece.len()) as u64)?;
        if len > limits::SMALL_EVENT_BYTES as u64 && self.room.is_none() {
            self.room = Some(
                take_room(&self.ingest.large, self.expected.unwrap_or(self.spec.max_body)).await?,
            );
            self.record.reserve_body(
                (self.expected.unwrap_or(0) as usize).saturating_sub(self.record.body_len()),
            );
        }
        self.record.body(piece);
        Ok(())
    }

    /// The memory that it holds and that the budget for large events does not cover.
    pub(crate) fn unbudgeted_bytes(&self) -> usize {
        if self.room.is_some() { 0 } else { self.record.len() }
    }

    /// `None` if it holds no room. Else, whether others are waiting for some.
    pub(crate) fn is_in_the_way(&self) -> Option<bool> {
        self.room.as_ref().map(|_| self.ingest.large.available_permits() == 0)
    }

    /// A topic may use up a second's worth of its rate at once.
    fn keep_to_rate(&self, now: Duration) -> Result<(), Rejection> {
        let Some(interval) = self.spec.interval() else { return Ok(()) };
        let mut rates = self.ingest.rates.lock();
        let limiter = rates.entry(self.record.view().topic, now);
        limiter.try_charge(Rate::with_one_second_burst(interval), now).map_err(|wait| {
            Rejection::TooOften("the topic is over its rate; nothing was stored", wait)
        })
    }

    /// Checks a provider's signature, once the body is whole. It gives the answer if this is a handshake.
    pub(crate) async fn prove(&mut self) -> Result<Option<HandshakeAnswer>, Rejection> {
        if !self.unproven {
            return Ok(None);
        }
        let (record, now) = (self.record.view(), self.ingest.reader.now());
        let judge = |spec: &TopicSpec| {
            let secret = signatures::verify(&spec.accept, spec.name.as_str(), &record, now)?;
            Ok(signatures::signed_handshake(&spec.accept, secret, &record))
        };
        let mut verdict = judge(&self.spec);
        if verdict == Err(SignatureError::Wrong) {
            // This node may not have the newest secret yet.
            let newest = self
                .ingest
                .reader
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
        if self.spec.effective_dedupe_window().is_zero() {
            return None;
        }
        let record = self.record.view();
        // A provider's repeat need not have the same bytes.
        let by_provider = signatures::event_id(&self.spec.accept, &record).map(|id| Dedupe {
            key: DedupeKey(digest(&[&record.topic.0.to_le_bytes(), b"provider", id.as_bytes()])),
            fingerprint: [0; 16],
        });
        let mut dedupe = by_provider.or_else(|| Some(self.record.dedupe_for(self.key?)))?;
        if !self.spec.encrypt_to.is_empty() {
            // Enough to notice a key that is used again, and too little to confirm a guess at the body.
            dedupe.fingerprint[2..].fill(0);
        }
        Some(dedupe)
    }

    pub(crate) async fn submit(self) -> Result<Receipt, Rejection> {
        self.keep_to_rate(self.ingest.reader.sources.clock.now())?;
        let key = self.dedupe();
        let IncomingEvent { ingest, spec, mut record, room, unproven: false, .. } = self else {
            return Err(SignatureError::Wrong.into());
        };
        let (id, since): (_, Duration) = (ingest.ids.next(), ingest.reader.sources.clock.now());
        if !spec.encrypt_to.is_empty() {
            Box::pin(super::encryption::encrypt(&mut record, &spec.encrypt_to)).await?;
        }
        // Its token may have been revoked.
        let doubtful = spec.ack == Ack::Received
            && spec.accept == (crate::model::Accept::Token {})
            && !ingest.reader.sources.barrier.is_current();
        let record = record.finish(id, key);
        let room = match room {
            Some(mut room) => room.split(record.len()).unwrap_or(room),
            None => take_room(&ingest.small, record.len() as u64).await?,
        };
        // Only the log can say whether a key is a repeat, or a reuse that would be dropped.
        let (reply, verdict) = (spec.ack != Ack::Received
            || key.is_some()
            || doubtful
            || ingest.writer.refuses_events())
        .then(Reply::channel)
        .unzip();
        if !ingest.address.tell(TopicsMessage::Publish(QueuedEvent {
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
        if spec.ack == Ack::Fleet
            && matches!(verdict, EventResult::Stored(_) | EventResult::Duplicate(..))
        {
            Box::pin(ingest.reader.until_readable(since)).await.map_err(Rejection::NotReadable)?;
        }
        match verdict {
            EventResult::Stored(offset) => {
                Ok(Receipt { id, offset: Some(offset), duplicate: false })
            }
            EventResult::Duplicate(id, offset) => {
                Ok(Receipt { id, offset: Some(offset), duplicate: true })
            }
            EventResult::Unsealed => Err(Rejection::Unavailable),
            EventResult::KeyReused => Err(Rejection::KeyReused),
            EventResult::NoTopic => Err(Rejection::NoTopic(spec.name.to_string())),
            EventResult::Unauthorized => Err(Rejection::Unauthorized),
        }
    }
}
