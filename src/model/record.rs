//! Encodes and parses a record: the bytes of one event. Ingest builds the record once, and the same
//! bytes are used in the log entry, on disk and for delivery.
//!
//! A record has a fixed-size part, then the path, query, headers and body, and then an optional
//! dedupe trailer. docs/storage.md has the exact layout.

use bytes::{Buf, BufMut};

use super::json::json_at;
use super::{Caller, EventId, MACHINE_HEADER, TopicId, digest};

/// The size of the fixed part. Its first 8 bytes are the record's length and the checksum of
/// everything after those 8 bytes.
const FIXED_BYTES: usize = 56;
/// The size of the dedupe trailer: a key and a fingerprint.
const DEDUPE_BYTES: usize = 32;
// Bits of the flags byte.
const HAS_QUERY: u8 = 1;
const HAS_DEDUPE: u8 = 2;
const IS_REDACTED: u8 = 4;
const IS_ENVELOPE: u8 = 8;
const IS_TIMER: u8 = 16;
/// The position of the flags byte.
const FLAGS_AT: usize = 41;

/// The HTTP methods that an event can have. The numbers are stored in records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    Post = 1,
    Put = 2,
    Patch = 3,
    Delete = 4,
}

impl Method {
    const ALL: [Method; 4] = [Method::Post, Method::Put, Method::Patch, Method::Delete];

    pub(crate) fn as_str(self) -> &'static str {
        ["POST", "PUT", "PATCH", "DELETE"][self as usize - 1]
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|method| method.as_str() == name)
    }
}

/// Identifies a request that a sender may repeat. It is a hash of the topic, the caller and the
/// caller's `Idempotency-Key`, or of the topic and a provider's event id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct DedupeKey(pub(crate) [u8; 16]);

/// What the catalog needs to recognize a repeated request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Dedupe {
    pub(crate) key: DedupeKey,
    /// A hash of the method, path, query and body. It distinguishes a repeat of the request from a
    /// different request that reuses the key.
    pub(crate) fingerprint: [u8; 16],
}

/// A parsed record that borrows its bytes.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    /// The whole encoded record.
    pub(crate) bytes: &'a [u8],
    pub(crate) checksum: u32,
    pub(crate) topic: TopicId,
    pub(crate) id: EventId,
    pub(crate) caller: Caller,
    pub(crate) method: Method,
    pub(crate) path: &'a [u8],
    pub(crate) query: Option<&'a [u8]>,
    headers: &'a [u8],
    pub(crate) body: &'a [u8],
    pub(crate) dedupe: Option<Dedupe>,
}

impl<'a> Record<'a> {
    /// Parses the record at the start of `input`. Returns `None` if its lengths or its method are
    /// invalid. The checksum is not verified: call [`is_intact`](Self::is_intact) for that.
    pub(crate) fn parse(input: &'a [u8]) -> Option<Self> {
        let mut fixed = input.get(..FIXED_BYTES)?;
        let bytes = input.get(..fixed.get_u32_le() as usize)?;
        let checksum = fixed.get_u32_le();
        let topic = TopicId(fixed.get_u64_le());
        let id = EventId(fixed.get_u128().to_be_bytes());
        let caller = Caller(fixed.get_u64_le());
        let method = fixed.get_u8();
        let flags = fixed.get_u8();
        let _reserved = fixed.get_u16_le();
        let mut rest = bytes.get(FIXED_BYTES..)?;
        let mut part = || rest.split_off(..fixed.get_u32_le() as usize);
        let path = part()?;
        let query = part()?;
        let headers = part()?;
        let mut dedupe = None;
        if flags & HAS_DEDUPE != 0 {
            let mut trailer = rest.split_off(rest.len().checked_sub(DEDUPE_BYTES)?..)?;
            let key = DedupeKey(trailer.get_u128().to_be_bytes());
            dedupe = Some(Dedupe { key, fingerprint: trailer.get_u128().to_be_bytes() });
        }
        let method = Method::ALL.into_iter().find(|known| *known as u8 == method)?;
        let query = (flags & HAS_QUERY != 0).then_some(query);
        Some(Record {
            bytes,
            checksum,
            topic,
            id,
            caller,
            method,
            path,
            query,
            headers,
            body: rest,
            dedupe,
        })
    }

    /// Parses the records of a batch. Returns `None` unless `input` consists only of whole records.
    pub(crate) fn parse_all(mut input: &'a [u8]) -> Option<Vec<Self>> {
        let mut records = Vec::new();
        while !input.is_empty() {
            let record = Record::parse(input)?;
            input = &input[record.bytes.len()..];
            records.push(record);
        }
        Some(records)
    }

    /// The key that a provider's event has at format level 1, which leaves out the path and the query. At level 2 such
    /// an event carries that key as its fingerprint, so that a repeat of an event from before the upgrade is found.
    pub(crate) fn former_dedupe_key(&self) -> Option<DedupeKey> {
        let fingerprint = self.dedupe?.fingerprint;
        (self.caller == Caller::SIGNED && fingerprint != [0; 16]).then_some(DedupeKey(fingerprint))
    }

    /// Whether the record is no event, but sets or cancels a delayed one. See `catalog/delayed.rs`.
    pub(crate) fn is_envelope(&self) -> bool {
        self.bytes.get(FLAGS_AT).is_some_and(|flags| flags & IS_ENVELOPE != 0)
    }

    /// If the record is the event of an instance's timer, the name of its machine. See `instance.rs`.
    pub(crate) fn timer_of(&self) -> Option<&'a [u8]> {
        self.bytes
            .get(FLAGS_AT)
            .filter(|flags| *flags & IS_TIMER != 0)
            .and_then(|_| self.header(MACHINE_HEADER))
    }

    /// The size, the method and as much of the path as there is in `start`, which is the start of a record.
    pub(crate) fn outline(start: &[u8]) -> Option<(usize, Method, &[u8])> {
        let (fixed, rest) = start.split_at_checked(FIXED_BYTES)?;
        let method = Method::ALL.into_iter().find(|it| *it as u8 == fixed[FLAGS_AT - 1])?;
        let path_len = (&fixed[FLAGS_AT + 3..]).get_u32_le() as usize;
        Some(((&fixed[..4]).get_u32_le() as usize, method, rest.get(..path_len).unwrap_or(rest)))
    }

    /// Whether the checksum is correct.
    pub(crate) fn is_intact(&self) -> bool {
        crc32fast::hash(&self.bytes[8..]) == self.checksum
    }

    /// Whether a compaction has removed data from the record. Its checksum is then no longer the one in its
    /// row. `start` is the record, or at least its fixed part.
    pub(crate) fn is_redacted(start: &[u8]) -> bool {
        start.get(FLAGS_AT).is_some_and(|flags| flags & IS_REDACTED != 0)
    }

    /// Overwrites everything in a valid `record` but its length, topic, id and method with zeros.
    pub(crate) fn erase(record: &mut [u8]) {
        let method = record[FLAGS_AT - 1];
        record[FLAGS_AT - 9..].fill(0);
        record[FLAGS_AT - 1] = method;
        Record::mark_redacted(record);
    }

    /// Lets `redact` change the body of a valid `record`. It must return whether it did, and so does this.
    pub(crate) fn redact_body(record: &mut [u8], redact: impl FnOnce(&mut [u8]) -> bool) -> bool {
        let Some(parsed) = Record::parse(record) else { return false };
        let start = FIXED_BYTES
            + parsed.path.len()
            + parsed.query.map_or(0, <[u8]>::len)
            + parsed.headers.len();
        let body = start..start + parsed.body.len();
        redact(&mut record[body]).then(|| Record::mark_redacted(record)).is_some()
    }

    fn mark_redacted(record: &mut [u8]) {
        record[FLAGS_AT] |= IS_REDACTED;
        let checksum = crc32fast::hash(&record[8..]);
        record[4..8].copy_from_slice(&checksum.to_le_bytes());
    }

    /// The value of the first header with this name, ignoring case.
    pub(crate) fn header(self, name: &str) -> Option<&'a [u8]> {
        self.headers()
            .find(|(it, _)| it.eq_ignore_ascii_case(name.as_bytes()))
            .map(|(_, value)| value)
    }

    /// Whether the `Content-Type` is that of an HTML form.
    pub(crate) fn is_form(self) -> bool {
        const FORM: &[u8] = b"application/x-www-form-urlencoded";
        let start = self.header("content-type").and_then(|it| it.get(..FORM.len()));
        start.is_some_and(|it| it.eq_ignore_ascii_case(FORM))
    }

    /// The value of a form's first field with this name. JSON that is labelled as a form, as curl does by default,
    /// has no fields.
    pub(crate) fn form_field(self, name: &str) -> Option<std::borrow::Cow<'a, str>> {
        let is_json = matches!(self.body.trim_ascii_start().first(), Some(b'{' | b'['));
        let mut fields = (!is_json && self.is_form()).then(|| form_urlencoded::parse(self.body))?;
        fields.find(|(it, _)| it == name).map(|(_, value)| value)
    }

    /// The value at `pointer` in a JSON body, or in the form field `payload`, where GitHub and Slack put JSON.
    pub(crate) fn json_at(self, pointer: &str) -> Option<serde_json::Value> {
        json_at(self.form_field("payload").as_deref().map_or(self.body, str::as_bytes), pointer)
    }

    pub(crate) fn headers(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let mut rest = self.headers;
        std::iter::from_fn(move || {
            let name_len = rest.try_get_u16_le().ok()?;
            let value_len = rest.try_get_u16_le().ok()?;
            Some((rest.split_off(..name_len.into())?, rest.split_off(..value_len.into())?))
        })
    }
}

/// Writes a record as its parts arrive: headers first, then the body.
pub(crate) struct RecordBuilder {
    bytes: Vec<u8>,
    topic: TopicId,
    caller: Caller,
    method: Method,
    path_len: usize,
    query_len: Option<usize>,
    body_start: usize,
    has_oversized_header: bool,
}

impl RecordBuilder {
    pub(crate) fn new(
        topic: TopicId,
        caller: Caller,
        method: Method,
        path: &str,
        query: Option<&str>,
    ) -> Self {
        let mut bytes = Vec::with_capacity(512);
        bytes.put_bytes(0, FIXED_BYTES);
        bytes.put_slice(path.as_bytes());
        bytes.put_slice(query.unwrap_or_default().as_bytes());
        let path_len = path.len();
        let query_len = query.map(str::len);
        let body_start = bytes.len();
        RecordBuilder {
            bytes,
            topic,
            caller,
            method,
            path_len,
            query_len,
            body_start,
            has_oversized_header: false,
        }
    }

    /// Appends a header. A name or value of 64 KiB or more is left out: see
    /// [`has_oversized_header`](Self::has_oversized_header).
    pub(crate) fn header(&mut self, name: &str, value: &[u8]) {
        let (Ok(name_len), Ok(value_len)) = (name.len().try_into(), value.len().try_into()) else {
            self.has_oversized_header = true;
            return;
        };
        let end = self.bytes.len();
        self.bytes.put_u16_le(name_len);
        self.bytes.put_u16_le(value_len);
        self.bytes.put_slice(name.as_bytes());
        self.bytes.put_slice(value);
        let added = self.bytes.len() - end;
        // Move the header in front of the body, if there already is one.
        self.bytes[self.body_start..].rotate_right(added);
        self.body_start += added;
    }

    /// Whether a header was too large to encode. If so, the record must not be stored.
    pub(crate) fn has_oversized_header(&self) -> bool {
        self.has_oversized_header
    }

    /// The number of bytes written so far.
    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Reserves memory for a body of `len` bytes, so that the buffer is not reallocated as it
    /// grows.
    pub(crate) fn reserve_body(&mut self, len: usize) {
        self.bytes.reserve_exact(len + DEDUPE_BYTES);
    }

    /// Appends `piece` to the body.
    pub(crate) fn body(&mut self, piece: &[u8]) {
        self.bytes.put_slice(piece);
    }

    pub(crate) fn body_len(&self) -> usize {
        self.bytes.len() - self.body_start
    }

    /// A view of the parts written so far. Its `bytes`, `checksum`, `id` and `dedupe` are not set.
    pub(crate) fn view(&self) -> Record<'_> {
        let (head, body) = self.bytes[FIXED_BYTES..].split_at(self.body_start - FIXED_BYTES);
        let (path, rest) = head.split_at(self.path_len);
        let (query, headers) = rest.split_at(self.query_len.unwrap_or(0));
        let &RecordBuilder { topic, caller, method, .. } = self;
        Record {
            bytes: &[],
            checksum: 0,
            topic,
            id: EventId([0; 16]),
            caller,
            method,
            path,
            query: self.query_len.map(|_| query),
            headers,
            body,
            dedupe: None,
        }
    }

    /// Removes the body and returns it.
    pub(crate) fn take_body(&mut self) -> Vec<u8> {
        self.bytes.split_off(self.body_start)
    }

    /// Pairs `key` with this request's fingerprint, so that only an identical request may use the
    /// key again.
    pub(crate) fn dedupe_for(&self, key: DedupeKey) -> Dedupe {
        let Record { method, path, query, body, .. } = self.view();
        Dedupe {
            key,
            fingerprint: digest(&[
                &[method as u8, query.is_some().into()],
                path,
                query.unwrap_or_default(),
                body,
            ]),
        }
    }

    /// Adds the dedupe trailer, fills in the fixed part, and returns the encoded record.
    pub(crate) fn finish(self, id: EventId, dedupe: Option<Dedupe>) -> Vec<u8> {
        self.finish_with(id, dedupe, 0)
    }

    /// See [`Record::is_envelope`].
    pub(crate) fn finish_envelope(self, id: EventId, dedupe: Option<Dedupe>) -> Vec<u8> {
        self.finish_with(id, dedupe, IS_ENVELOPE)
    }

    /// See [`Record::timer_of`].
    pub(crate) fn finish_timer(self, id: EventId) -> Vec<u8> {
        self.finish_with(id, None, IS_TIMER)
    }

    fn finish_with(mut self, id: EventId, dedupe: Option<Dedupe>, mut flags: u8) -> Vec<u8> {
        let query_len = self.query_len.unwrap_or(0);
        let headers_start = FIXED_BYTES + self.path_len + query_len;
        flags |= if self.query_len.is_some() { HAS_QUERY } else { 0 };
        if let Some(Dedupe { key, fingerprint }) = dedupe {
            self.bytes.put_slice(&key.0);
            self.bytes.put_slice(&fingerprint);
            flags |= HAS_DEDUPE;
        }
        let len = self.bytes.len();
        let mut fixed = &mut self.bytes[8..FIXED_BYTES];
        fixed.put_u64_le(self.topic.0);
        fixed.put_slice(&id.0);
        fixed.put_u64_le(self.caller.0);
        fixed.put_slice(&[self.method as u8, flags, 0, 0]);
        for part_len in [self.path_len, query_len, self.body_start - headers_start] {
            fixed.put_u32_le(part_len as u32);
        }
        let checksum = crc32fast::hash(&self.bytes[8..]);
        let mut front = &mut self.bytes[..8];
        front.put_u32_le(len as u32);
        front.put_u32_le(checksum);
        self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Vec<u8> {
        let mut builder = RecordBuilder::new(TopicId(3), Caller::HOST, Method::Put, "/a", Some(""));
        builder.header("x", b"\xe9");
        builder.header("x", b"");
        builder.body(b"\0bo");
        builder.body(b"dy");
        let dedupe = builder.dedupe_for(DedupeKey([7; 16]));
        builder.finish(EventId::new(5, 6), Some(dedupe))
    }

    #[test]
    fn every_field_survives_a_round_trip() {
        let bytes = sample();
        let it = Record::parse(&bytes).unwrap();
        assert_eq!((it.topic, it.id, it.caller), (TopicId(3), EventId::new(5, 6), Caller::HOST));
        assert_eq!((it.method, it.path, it.query), (Method::Put, &b"/a"[..], Some(&b""[..])));
        assert_eq!(Vec::from_iter(it.headers()), [(&b"x"[..], &b"\xe9"[..]), (b"x", b"")]);
        assert_eq!((it.body, it.dedupe.unwrap().key), (&b"\0body"[..], DedupeKey([7; 16])));
        assert!(it.is_intact());
    }

    #[test]
    fn truncation_and_bit_flips_are_detected() {
        let bytes = sample();
        assert!((0..bytes.len()).all(|len| Record::parse(&bytes[..len]).is_none()));
        for bit in 0..bytes.len() * 8 {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(!Record::parse(&flipped).is_some_and(|it| it.is_intact()), "bit {bit}");
        }
    }
}
