use std::fmt;
use std::time::SystemTime;

use bytes::Bytes;

use super::{EventId, LogIndex, Offset, Record, Timestamp};

/// A request that a topic has stored. It is cheap to clone.
#[derive(Clone, PartialEq, Eq)]
pub struct Event {
    offset: Offset,
    pub(crate) time: Timestamp,
    /// One whole record, checked when the event was made.
    bytes: Bytes,
}

impl Event {
    /// `None` unless `bytes` are exactly one intact record.
    pub(crate) fn new(offset: Offset, time: Timestamp, bytes: Bytes) -> Option<Self> {
        let record = Record::parse(&bytes)?;
        (record.bytes.len() == bytes.len() && record.is_intact()).then(|| Event {
            offset,
            time,
            bytes: bytes.clone(),
        })
    }

    pub(crate) fn record(&self) -> Record<'_> {
        Record::parse(&self.bytes).expect("it was parsed when the event was made")
    }

    /// Whether this header holds a sender's credential, which the API masks.
    pub(crate) fn is_credential(header: &str) -> bool {
        matches!(header, "authorization" | "cookie")
    }

    /// A copy that lacks the sender's credentials.
    pub(crate) fn without_credentials(&self) -> Event {
        let old = self.record();
        let mut new =
            super::RecordBuilder::new(old.topic, old.caller, old.method, self.path(), self.query());
        for (name, value) in self.headers().filter(|(name, _)| !Event::is_credential(name)) {
            new.header(name, value);
        }
        new.body(old.body);
        Event { bytes: new.finish(old.id, old.dedupe).into(), ..*self }
    }

    /// How many deliveries have led to it.
    pub(crate) fn hops(&self) -> u32 {
        let stored = self.record().header(super::HOPS);
        stored.and_then(|it| text(it).parse().ok()).unwrap_or(0)
    }

    /// The size of its record.
    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Its id.
    pub fn id(&self) -> EventId {
        self.record().id
    }

    /// Its place in its topic.
    pub fn offset(&self) -> Offset {
        self.offset
    }

    /// When the log took it. Within a topic this never decreases.
    pub fn received_at(&self) -> SystemTime {
        self.time.into()
    }

    /// `POST`, `PUT`, `PATCH` or `DELETE`.
    pub fn method(&self) -> &str {
        self.record().method.as_str()
    }

    /// What followed the topic's name in the path, not decoded. It may be empty.
    pub fn path(&self) -> &str {
        text(self.record().path)
    }

    /// What followed the `?`, not decoded.
    pub fn query(&self) -> Option<&str> {
        self.record().query.map(text)
    }

    /// Its headers, with names in lower case.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.record().headers().map(|(name, value)| (text(name), value))
    }

    /// Its body.
    pub fn body(&self) -> Bytes {
        self.bytes.slice_ref(self.record().body)
    }
}

/// These parts were written from text, and the checksum says that they are as written.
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
    /// The oldest offset that the topic still keeps.
    pub first: Offset,
    /// Where the next page starts.
    pub next: Offset,
    /// The position of the log that was read.
    pub(crate) tip: LogIndex,
}
