//! `Event`, a stored HTTP request, and `Page`, the result of reading a topic. Both are part of the
//! library's public API. An event wraps its encoded record (see `record.rs`), and decodes fields on
//! demand.

use std::fmt;
use std::time::SystemTime;

use bytes::Bytes;

use super::{Caller, EventId, LogIndex, Method, Offset, Record, RecordBuilder, Timestamp, TopicId};

/// An HTTP request that is stored in a topic. It is cheap to clone.
#[derive(Clone, PartialEq, Eq)]
pub struct Event {
    offset: Offset,
    /// The log's time when the event was stored.
    pub(crate) time: Timestamp,
    /// Exactly one record, which `new` has validated.
    bytes: Bytes,
    is_erased: bool,
}

impl Event {
    /// Returns `None` unless `bytes` are exactly one record with a correct checksum.
    pub(crate) fn new(offset: Offset, time: Timestamp, bytes: Bytes) -> Option<Self> {
        let record = Record::parse(&bytes)?;
        (record.bytes.len() == bytes.len() && record.is_intact()).then(|| Event {
            offset,
            time,
            bytes: bytes.clone(),
            is_erased: false,
        })
    }

    /// What is left of an erased event.
    pub(crate) fn erased(topic: TopicId, offset: Offset, time: Timestamp, id: EventId) -> Self {
        let empty = RecordBuilder::new(topic, Caller::ANONYMOUS, Method::Post, "", None);
        Event { offset, time, bytes: empty.finish(id, None).into(), is_erased: true }
    }

    pub(crate) fn record(&self) -> Record<'_> {
        Record::parse(&self.bytes).expect("it was parsed when the event was made")
    }

    /// See [`Record::is_redacted`].
    pub(crate) fn is_redacted(&self) -> bool {
        Record::is_redacted(&self.bytes)
    }

    /// Whether this header holds a sender's credential, which the API masks.
    pub(crate) fn is_credential(header: &str) -> bool {
        matches!(header, "authorization" | "cookie")
    }

    /// Returns a copy without the headers that hold the sender's credentials.
    pub(crate) fn without_credentials(&self) -> Event {
        self.copy(|name| !Event::is_credential(name), usize::MAX)
    }

    /// Returns a copy with at most `body_bytes` of the body.
    pub(crate) fn shortened(&self, body_bytes: usize) -> Event {
        self.copy(|_| true, body_bytes)
    }

    fn copy(&self, keeps_header: impl Fn(&str) -> bool, body_bytes: usize) -> Event {
        let old = self.record();
        let mut new =
            RecordBuilder::new(old.topic, old.caller, old.method, self.path(), self.query());
        for (name, value) in self.headers().filter(|(name, _)| keeps_header(name)) {
            new.header(name, value);
        }
        new.body(&old.body[..body_bytes.min(old.body.len())]);
        let bytes = if old.timer_of().is_some() {
            new.finish_timer(old.id)
        } else {
            new.finish(old.id, old.dedupe)
        };
        Event { bytes: bytes.into(), ..*self }
    }

    /// How many deliveries in a row have led to this event. It is 0 for an ordinary request.
    pub(crate) fn hops(&self) -> u32 {
        let stored = self.record().header(super::HOPS_HEADER);
        stored.and_then(|it| text(it).parse().ok()).unwrap_or(0)
    }

    /// The size of the event's record, in bytes.
    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Whether an operator has erased the event. Only its id, offset and time are then left, and it reads as
    /// an empty POST.
    pub fn is_erased(&self) -> bool {
        self.is_erased
    }

    /// Whether this is a timer of a durable machine's instance, and no request. Only that machine gets it as an input, but
    /// a read of the topic shows it.
    pub fn is_machine_timer(&self) -> bool {
        self.record().timer_of().is_some()
    }

    /// The event's unique id.
    pub fn id(&self) -> EventId {
        self.record().id
    }

    /// The event's position in its topic.
    pub fn offset(&self) -> Offset {
        self.offset
    }

    /// When the event was added to the log. Within a topic this never decreases, unless an operator
    /// resets the log's clock.
    pub fn received_at(&self) -> SystemTime {
        self.time.into()
    }

    /// `POST`, `PUT`, `PATCH` or `DELETE`.
    pub fn method(&self) -> &str {
        self.record().method.as_str()
    }

    /// The part of the request's path after the topic's name, not percent-decoded. It may be empty.
    pub fn path(&self) -> &str {
        text(self.record().path)
    }

    /// The query string after the `?`, not percent-decoded. `None` if there was no `?`.
    pub fn query(&self) -> Option<&str> {
        self.record().query.map(text)
    }

    /// The request's headers, with names in lower case.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.record().headers().map(|(name, value)| (text(name), value))
    }

    /// The request's body.
    pub fn body(&self) -> Bytes {
        self.bytes.slice_ref(self.record().body)
    }
}

/// Converts a part of a record that was written from a `str`. The record's checksum has been
/// verified, so the part is still valid UTF-8.
fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap_or_default()
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.offset, self.method(), self.path())
    }
}

/// Consecutive events of one topic.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page {
    /// The events, in order.
    pub events: Vec<Event>,
    /// The oldest offset that the topic still retains.
    pub first: Offset,
    /// The offset at which the next page starts.
    pub next: Offset,
    /// The log position at which the page was read.
    pub(crate) read_at: LogIndex,
}
