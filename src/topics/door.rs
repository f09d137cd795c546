//! One event's way in, the same from HTTP and from a host program: checks, room, an id, an answer.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, UNIX_EPOCH};

use http::HeaderMap;
use http::header::{AUTHORIZATION, HOST};
use http::request::Parts;
use nightdesk_actors::Reply;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Desk, Publication, Rejection, Request, headers};
use crate::catalog::{Catalog, Token, Verdict};
use crate::model::{
    Accept, Ack, Caller, DedupeKey, EventId, Method, Offset, RecordBuilder, TokenHash, TopicId,
    TopicSpec, digest, limits,
};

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

/// Where a request comes from.
#[derive(Clone, Copy)]
pub(crate) enum Peer<'a> {
    /// The program that the node runs in. It needs no token.
    Host,
    Remote {
        address: &'a str,
    },
}

pub(super) struct Door {
    small: Arc<Semaphore>,
    large: Arc<Semaphore>,
    last_micros: AtomicU64,
}

impl Default for Door {
    fn default() -> Self {
        let room = |bytes| Arc::new(Semaphore::new(bytes));
        Door {
            small: room(limits::SMALL_IN_FLIGHT_BYTES),
            large: room(limits::LARGE_IN_FLIGHT_BYTES),
            last_micros: 0.into(),
        }
    }
}

/// An event whose head has been accepted, and whose body is arriving. Dropping it stores nothing.
pub(crate) struct Intake<'a> {
    desk: &'a Desk,
    pub(crate) spec: Arc<TopicSpec>,
    record: RecordBuilder,
    key: Option<DedupeKey>,
    room: Option<OwnedSemaphorePermit>,
}

impl Desk {
    /// `rest` is what follows the topic's name in the path.
    pub(crate) async fn admit(
        &self,
        topic: &str,
        rest: &str,
        head: &Parts,
        peer: Peer<'_>,
    ) -> Result<Intake<'_>, Rejection> {
        let (id, intake) =
            self.look(|catalog| self.check(catalog, topic, rest, head, peer)).await?;
        for named in head.headers.get_all("nightdesk-id") {
            if let Some(named) = named.to_str().ok().and_then(|text| text.parse().ok())
                && self.store.offset_of(id, named).await?.is_some()
            {
                return Err(Rejection::Loop(named));
            }
        }
        Ok(intake)
    }

    fn check(
        &self,
        catalog: &Catalog,
        topic: &str,
        rest: &str,
        head: &Parts,
        peer: Peer,
    ) -> Result<(TopicId, Intake<'_>), Rejection> {
        let (headers, query) = (&head.headers, head.uri.query());
        let method = Method::named(head.method.as_str()).ok_or(Rejection::Method)?;
        let sizes =
            headers.iter().map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len());
        if rest.len() + query.map_or(0, str::len) + sizes.sum::<usize>() >= limits::HEAD_BYTES
            || headers.len() > limits::HEADERS
        {
            return Err(Rejection::HeadTooLarge);
        }
        if headers::has_dot_segment(rest) {
            return Err(Rejection::Malformed("the path has a `.` or `..` segment"));
        }
        let topic = catalog.topic_named(topic).ok_or_else(|| Rejection::NoTopic(topic.into()))?;
        let known = |token: &[u8]| catalog.token(&TokenHash::of(token));
        let token = match headers.get("nightdesk-token") {
            Some(token) => known(token.as_bytes()),
            None => headers.get(AUTHORIZATION).and_then(headers::bearer).and_then(known),
        };
        let caller = match (token, peer, &topic.spec.accept) {
            (Some(token), ..) => token.caller,
            (None, Peer::Host, _) => Caller::HOST,
            (None, _, Accept::Open {}) => Caller::ANONYMOUS,
            (None, _, Accept::Token {}) => return Err(Rejection::Unauthorized),
        };

        let mut record = RecordBuilder::new(topic.id, caller, method, rest, query);
        for (name, value) in headers::relayed(headers) {
            // One of our tokens was meant for us, whether or not this topic asks for one.
            if name != AUTHORIZATION
                || value.as_bytes().rsplit(|byte| *byte == b' ').next().and_then(known).is_none()
            {
                record.header(name.as_str(), value.as_bytes());
            }
        }
        if let Peer::Remote { address } = peer {
            record.header("x-forwarded-for", address.as_bytes());
            if let Some(host) = headers.get(HOST) {
                record.header("x-forwarded-host", host.as_bytes());
            }
            record.header("x-forwarded-proto", b"http");
        }
        let key =
            dedupe_key(topic.id, headers, token).filter(|_| !topic.spec.dedupe_length().is_zero());
        Ok((topic.id, Intake { desk: self, spec: topic.spec.clone(), record, key, room: None }))
    }

    /// Ids from one node never go back, even if its clock does.
    fn new_id(&self) -> EventId {
        let now =
            self.clock.wall().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        let after = |last: u64| now.max(last + 1);
        EventId::new(after(self.door.last_micros.update(Relaxed, Relaxed, after)), (self.entropy)())
    }
}

fn dedupe_key(topic: TopicId, headers: &HeaderMap, token: Option<&Token>) -> Option<DedupeKey> {
    let key = headers.get("idempotency-key").filter(|key| !key.is_empty())?;
    let (kind, caller): (&[u8], &[u8]) = match token {
        Some(token) => (b"user", token.user.as_str().as_bytes()),
        None => (b"other", headers.get(AUTHORIZATION).map_or(&[], |value| value.as_bytes())),
    };
    Some(DedupeKey(digest(&[&topic.0.to_le_bytes(), kind, caller, key.as_bytes()])))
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

    pub(crate) async fn submit(self) -> Result<Receipt, Rejection> {
        let Intake { desk, spec, record, key, room } = self;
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
