//! The second half of ingest, after `ingest.rs` has accepted a request's head. An [`IncomingEvent`]
//! collects the body within a memory budget, verifies the provider's signature if the topic needs
//! one, and submits the event to the topics subsystem to be committed.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nightdesk_actors::Reply;
use tokio::sync::OwnedSemaphorePermit;

use super::ingest_state::{IngestState, reserve_memory};
use super::{Consistency, QueuedEvent, Rejection, TopicsMessage};
use crate::catalog::EventResult;
use crate::model::{
    Ack, Dedupe, DedupeKey, Event, EventId, Offset, Rate, Record, RecordBuilder, RequestedDelay,
    TopicSpec, WAIT_HEADER, digest, limits,
};
use crate::signatures::{self, HandshakeAnswer, SignatureError};

/// The acknowledgement of an event that was accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The event's id.
    pub id: EventId,
    /// The event's position in its topic. `None` if it was acknowledged before it was stored, which
    /// a topic with `ack: received` allows.
    pub offset: Option<Offset>,
    /// The request repeats an earlier one, by its `Idempotency-Key` or its provider's event id.
    /// `id` and `offset` are then those of the earlier event.
    pub duplicate: bool,
    /// When the event joins its topic, if it has asked for a delay. It has no offset until then.
    pub due_at: Option<SystemTime>,
}

/// An event whose head has been accepted, and whose body is arriving. Dropping it stores nothing.
pub(crate) struct IncomingEvent<'a> {
    pub(super) ingest: &'a IngestState,
    pub(crate) spec: Arc<TopicSpec>,
    pub(super) record: RecordBuilder,
    /// Derived from the `Idempotency-Key` header, if there is one.
    pub(super) key: Option<DedupeKey>,
    /// The topic needs a provider's signature, and none has been verified. The event cannot be
    /// submitted while this is set.
    pub(super) needs_signature: bool,
    /// The body's share of the memory budget for large events. `None` while the body is small.
    pub(super) permit: Option<OwnedSemaphorePermit>,
    /// The body's length as the sender declared it, if it did.
    pub(super) declared_len: Option<u64>,
    /// The event is acknowledged only once it is committed, whatever the topic's `ack` says.
    pub(super) needs_commit: bool,
    /// See `EventSource::Remote`.
    pub(super) is_own_host: bool,
    /// The request is a GET, a HEAD or an OPTIONS. It cannot be submitted.
    pub(crate) is_read: bool,
    /// Set if the id was needed before the event was submitted.
    pub(super) id: Option<EventId>,
    pub(crate) delay: Option<RequestedDelay>,
}

impl<'a> IncomingEvent<'a> {
    /// Declares the body's length in advance, so that an oversized body is refused before it
    /// arrives.
    pub(crate) fn declare_body_len(&mut self, len: u64) -> Result<(), Rejection> {
        self.declared_len = Some(self.check_body_len(len)?);
        self.record.reserve_body(limits::SMALL_EVENT_BYTES.min(len as usize));
        Ok(())
    }

    fn check_body_len(&self, len: u64) -> Result<u64, Rejection> {
        if len > self.spec.max_body {
            Err(Rejection::TooLarge(self.spec.max_body))
        } else {
            Ok(len)
        }
    }

    /// Appends a piece of the body.
    ///
    /// Once the body counts as large, this reserves all the memory that it may need at once, so
    /// that two uploads cannot deadlock. A declared length alone reserves nothing, and a small body
    /// is charged only at `submit`, so that a slow sender does not block others.
    pub(crate) async fn append_body(&mut self, piece: &[u8]) -> Result<(), Rejection> {
        let len = self.check_body_len((self.record.body_len() + piece.len()) as u64)?;
        if len > limits::SMALL_EVENT_BYTES as u64 && self.permit.is_none() {
            self.permit = Some(
                reserve_memory(
                    &self.ingest.large_budget,
                    self.declared_len.unwrap_or(self.spec.max_body),
                )
                .await?,
            );
            self.record.reserve_body(
                (self.declared_len.unwrap_or(0) as usize).saturating_sub(self.record.body_len()),
            );
        }
        self.record.body(piece);
        Ok(())
    }

    /// The bytes that the event holds outside the budget for large events.
    pub(crate) fn unbudgeted_bytes(&self) -> usize {
        if self.permit.is_some() { 0 } else { self.record.len() }
    }

    /// Whether the budget for large events is used up, so that other uploads must wait. `None` if
    /// this event holds none of that budget.
    pub(crate) fn is_blocking_others(&self) -> Option<bool> {
        self.permit.as_ref().map(|_| self.ingest.large_budget.available_permits() == 0)
    }

    /// Counts the event against the topic's rate limit, which allows a burst of one second's worth.
    fn charge_rate_limit(&self) -> Result<(), Rejection> {
        let Some(interval) = self.spec.interval() else { return Ok(()) };
        let now = self.ingest.reader.sources.clock.now();
        let mut rates = self.ingest.rates.lock();
        let limiter = rates.entry(self.record.view().topic, now);
        limiter.try_charge(Rate::with_one_second_burst(interval), now).map_err(|wait| {
            Rejection::TooOften("the topic is over its rate; nothing was stored", wait)
        })
    }

    /// Verifies the provider's signature, if the topic needs one. Call it once the body is
    /// complete. If the request is a handshake (the provider's test of the endpoint), this returns
    /// the response to send, and the request is not to be stored.
    pub(crate) async fn verify_signature(&mut self) -> Result<Option<HandshakeAnswer>, Rejection> {
        if !self.needs_signature {
            return Ok(None);
        }
        let record = self.record.view();
        if signatures::is_certificate_check(&self.spec.accept.kind, &record) {
            return Ok(Some(HandshakeAnswer::Text(String::new())));
        }
        let now = self.ingest.reader.now();
        let mount_path =
            if self.is_own_host { String::new() } else { format!("/in/{}", self.spec.name) };
        let verify = |spec: &TopicSpec| {
            let secret = signatures::verify(&spec.accept.kind, &mount_path, &record, now)?;
            Ok(signatures::signed_handshake(&spec.accept.kind, secret, &record))
        };
        let mut result = verify(&self.spec);
        if result == Err(SignatureError::Wrong) {
            // This node may not have the newest secret yet.
            let name = self.spec.name.as_str();
            let newest =
                self.ingest.reader.topic(name, Consistency::Strong, |it| Ok(it.spec.clone()));
            let newest = Box::pin(newest).await?;
            if newest.accept.kind != self.spec.accept.kind {
                result = verify(&newest);
            }
        }
        self.needs_signature = result != Ok(None);
        Ok(result?)
    }

    /// The key by which the catalog detects a repeat, with a fingerprint of the request. A
    /// provider's event id takes precedence over an `Idempotency-Key`.
    pub(super) fn dedupe(&self) -> Option<Dedupe> {
        if self.spec.effective_dedupe_window().is_zero() {
            return None;
        }
        let record = self.record.view();
        if let Some(id) = signatures::event_id(&self.spec.accept.kind, &record) {
            // A provider's repeat need not have the same body, so that is left out. See `Record::former_dedupe_key`.
            let former = digest(&[&record.topic.0.to_le_bytes(), b"provider", id.as_bytes()]);
            let key = digest(&[&former, record.path, record.query.unwrap_or_default()]);
            let has_tables = self.ingest.reader.catalog().has_tables();
            let (key, fingerprint) = if has_tables { (key, former) } else { (former, [0; 16]) };
            return Some(Dedupe { key: DedupeKey(key), fingerprint });
        }
        let mut dedupe = self.record.dedupe_for(self.key?);
        // A delayed event has no offset to give to a repeat that has not asked for a delay.
        dedupe.fingerprint[0] ^= u8::from(self.delay.is_some());
        if !self.spec.encrypt_to.is_empty() {
            // 16 bits are enough to notice a reused key, and too few to confirm a guess at the
            // encrypted body.
            dedupe.fingerprint[2..].fill(0);
        }
        Some(dedupe)
    }

    /// The request as far as it has arrived.
    pub(crate) fn request(&self) -> Record<'_> {
        self.record.view()
    }

    /// Records that the caller waits this long for the answer, and returns the id that the event will have.
    pub(crate) fn expect_answer(&mut self, wait: Duration) -> EventId {
        self.record.header(WAIT_HEADER, wait.as_millis().to_string().as_bytes());
        self.needs_commit = true;
        *self.id.insert(self.ingest.ids.next())
    }

    /// The request of a read, in the form of an event, with the memory permit of a large body.
    pub(crate) fn into_read(self) -> Result<(Event, Option<OwnedSemaphorePermit>), Rejection> {
        let record = self.record.finish(self.ingest.ids.next(), None).into();
        let event = Event::new(Offset(0), self.ingest.reader.now(), record)
            .filter(|_| !self.needs_signature);
        Ok((event.ok_or(SignatureError::Wrong)?, self.permit))
    }

    /// Queues the event for the log, and waits for as much as the topic's `ack` setting demands.
    pub(crate) async fn submit(self) -> Result<Receipt, Rejection> {
        self.charge_rate_limit()?;
        match self.delay.clone() {
            Some(delay) => Box::pin(self.submit_delayed(delay)).await,
            None => self.enqueue().await?.await,
        }
    }

    /// Encrypts and encodes the event, which must have its id. Returns it with its share of the memory budget.
    pub(super) async fn into_record(
        self,
        dedupe: Option<Dedupe>,
    ) -> Result<(Vec<u8>, OwnedSemaphorePermit), Rejection> {
        let IncomingEvent {
            ingest,
            spec,
            mut record,
            permit,
            needs_signature: false,
            is_read: false,
            id: Some(id),
            ..
        } = self
        else {
            return Err(SignatureError::Wrong.into());
        };
        if !spec.encrypt_to.is_empty() {
            Box::pin(super::encryption::encrypt(&mut record, &spec.encrypt_to)).await?;
        }
        let record = record.finish(id, dedupe);
        // A large event releases what it reserved beyond its actual size.
        let permit = match permit {
            Some(mut permit) => permit.split(record.len()).unwrap_or(permit),
            None => reserve_memory(&ingest.small_budget, record.len() as u64).await?,
        };
        Ok((record, permit))
    }

    /// Queues the event, and returns the future of its acknowledgement.
    pub(super) async fn enqueue(
        mut self,
    ) -> Result<impl Future<Output = Result<Receipt, Rejection>> + use<'a>, Rejection> {
        let (ingest, spec, key, needs_commit) =
            (self.ingest, self.spec.clone(), self.dedupe(), self.needs_commit);
        let id = *self.id.get_or_insert_with(|| ingest.ids.next());
        let received_at: Duration = ingest.reader.sources.clock.now();
        let (record, permit) = self.into_record(key).await?;
        // This node may have missed a revocation of the sender's token.
        let may_be_revoked = spec.ack == Ack::Received
            && spec.accept.kind == (crate::model::Accept::Token {})
            && !ingest.reader.sources.barrier.is_current();
        // `ack: received` normally answers before the commit. It still waits if the event may be
        // refused: for a dedupe key that was used before, a revoked token, a quota or a full disk.
        let (reply, answer) = (spec.ack != Ack::Received
            || key.is_some()
            || may_be_revoked
            || needs_commit
            || ingest.writer.refuses_events())
        .then(Reply::channel)
        .unzip();
        if !ingest.address.tell(TopicsMessage::Publish(QueuedEvent {
            record,
            received_at,
            reply,
            permit: Some(permit),
        })) {
            return Err(Rejection::Unavailable);
        }
        Ok(async move {
            let Some(answer) = answer else {
                return Ok(Receipt { id, offset: None, duplicate: false, due_at: None });
            };
            let result = answer.await.ok_or(Rejection::Unknown)??;
            if spec.ack == Ack::Fleet
                && matches!(result, EventResult::Stored(_) | EventResult::Duplicate(..))
            {
                Box::pin(ingest.reader.wait_until_readable(received_at))
                    .await
                    .map_err(Rejection::NotReadable)?;
            }
            match result {
                EventResult::Stored(offset) => {
                    Ok(Receipt { id, offset: Some(offset), duplicate: false, due_at: None })
                }
                EventResult::Duplicate(id, offset) => {
                    Ok(Receipt { id, offset: Some(offset), duplicate: true, due_at: None })
                }
                refusal => Err(Rejection::from_event_result(refusal, &spec)),
            }
        })
    }
}
