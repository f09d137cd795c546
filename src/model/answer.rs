//! A subscriber's answer to one event, as it is stored for the event's caller.
//!
//! An answer is a record in the topic's journals, beside the attempts (see `attempt.rs`), and is committed with the
//! delivery's outcome. Its id is the event's id with one bit set, so a chunk's index can find it.

use bytes::Bytes;
use http::HeaderMap;
use serde::{Deserialize, Serialize};

use super::{
    Caller, Event, EventId, Method, Offset, Record, RecordBuilder, Timestamp, TopicId, limits,
};

/// The record's header that holds an [`AnswerSummary`] as JSON. Its other headers are the subscriber's.
const SUMMARY_HEADER: &str = "nightdesk-answer";
/// The byte and the bit that mark an answer's id. An attempt's id has a subscription's id there, which is too
/// small to set that bit.
const MARK: (usize, u8) = (8, 0x80);

#[derive(Clone, Debug, Default)]
pub(crate) struct Answer {
    pub(crate) summary: AnswerSummary,
    /// The subscriber's end-to-end headers.
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct AnswerSummary {
    /// The offset of the event.
    pub(crate) offset: Offset,
    /// `None` if the last attempt got no response.
    pub(crate) status: Option<u16>,
    /// The event has become a dead letter.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_dead: bool,
    /// Why the headers and the body were not kept, if they were not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) problem: Option<String>,
}

impl Answer {
    /// The id under which the answer to this event is stored.
    pub(crate) fn id_for(mut event: EventId) -> EventId {
        event.0[MARK.0] |= MARK.1;
        event
    }

    /// Whether the journal record with this id is an answer, and not a list of attempts.
    pub(crate) fn has_id(id: EventId) -> bool {
        id.0[MARK.0] & MARK.1 != 0
    }

    pub(crate) fn encode(&self, topic: TopicId, event: EventId, now: Timestamp) -> Vec<u8> {
        let is_late = now.since(event.created_at()) > limits::LATE_ATTEMPT_AFTER;
        let journal = topic.journals()[usize::from(is_late)];
        let mut record = RecordBuilder::new(journal, Caller::HOST, Method::Post, "", None);
        record.header(SUMMARY_HEADER, &serde_json::to_vec(&self.summary).unwrap_or_default());
        self.headers
            .iter()
            .for_each(|(name, value)| record.header(name.as_str(), value.as_bytes()));
        record.body(&self.body);
        record.finish(Answer::id_for(event), None)
    }

    /// `None` if `record` is no answer, or has been erased.
    pub(crate) fn summary_in(record: &Record) -> Option<AnswerSummary> {
        serde_json::from_slice(record.header(SUMMARY_HEADER)?).ok()
    }

    pub(crate) fn decode(stored: &Event) -> Option<Self> {
        let headers = stored.headers().filter(|(name, _)| *name != SUMMARY_HEADER);
        let parse =
            |(name, value): (&str, &[u8])| Some((name.parse().ok()?, value.try_into().ok()?));
        Some(Answer {
            summary: Answer::summary_in(&stored.record())?,
            headers: headers.filter_map(parse).collect(),
            body: stored.body(),
        })
    }
}
