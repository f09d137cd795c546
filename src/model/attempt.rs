//! Encodes the delivery history: the attempts to deliver each event, with their results.
//!
//! The history is stored as the events of two hidden topics, called journals, that accompany each
//! topic. It is therefore replicated, repaired, backed up and expired like any other events.
//!
//! One journal record holds a subscription's attempts for events that were stored at the same time.
//! The record's id contains that time, so a chunk's index can find it. Late attempts go to the
//! second journal, because they would otherwise widen every search of the first by days.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Caller, EventId, Method, Offset, RecordBuilder, SubscriptionId, Timestamp, TopicId, limits,
};

/// One attempt to deliver one event. It is stored as JSON with one-letter keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct AttemptRecord {
    /// When the event was stored. It is saved in the journal record's id, and not in the JSON.
    #[serde(skip)]
    pub(crate) event_time: Timestamp,
    #[serde(rename = "o")]
    pub(crate) offset: Offset,
    /// When the attempt was made.
    #[serde(rename = "t")]
    pub(crate) at: Timestamp,
    #[serde(rename = "d")]
    pub(crate) duration_ms: u64,
    /// The response's HTTP status. `None` if there was no response.
    #[serde(rename = "s", skip_serializing_if = "Option::is_none")]
    pub(crate) status: Option<u16>,
    /// Why the attempt failed. `None` if it succeeded.
    #[serde(rename = "e", skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<String>,
    /// The start of the response's body.
    #[serde(rename = "r", skip_serializing_if = "String::is_empty")]
    pub(crate) response: String,
    /// The status was in `retry.reject_on`.
    #[serde(rename = "j", skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_rejection: bool,
}

impl AttemptRecord {
    /// Encodes `attempts` as records for the journals of `topic`, and appends them to `out`.
    pub(crate) fn write_all(
        attempts: &[AttemptRecord],
        topic: TopicId,
        subscription: SubscriptionId,
        out: &mut Vec<u8>,
    ) {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for attempt in attempts {
            let is_late = attempt.at.since(attempt.event_time) > limits::LATE_ATTEMPT_AFTER;
            groups.entry((is_late, attempt.event_time)).or_default().push(attempt);
        }
        for ((is_late, time), group) in groups {
            let mut record = RecordBuilder::new(
                topic.journals()[usize::from(is_late)],
                Caller::HOST,
                Method::Post,
                "",
                None,
            );
            record.body(&serde_json::to_vec(&group).unwrap_or_default());
            out.extend(record.finish(EventId::new(time.0 * 1000, subscription.0), None));
        }
    }

    /// Removes the responses to erased events from the body of a journal record, and keeps its length.
    /// Returns whether there were any.
    pub(crate) fn erase_responses(body: &mut [u8], is_erased: impl Fn(Offset) -> bool) -> bool {
        let mut attempts: Vec<AttemptRecord> = serde_json::from_slice(body).unwrap_or_default();
        let erased =
            attempts.iter_mut().filter(|it| !it.response.is_empty() && is_erased(it.offset));
        let has_changed = erased.map(|it| it.response.clear()).count() > 0;
        if has_changed {
            let mut shorter = serde_json::to_vec(&attempts).unwrap_or_default();
            shorter.resize(body.len(), b' ');
            body.copy_from_slice(&shorter);
        }
        has_changed
    }

    /// The subscription whose attempts are in the journal record with this id.
    pub(crate) fn subscription_of(id: EventId) -> SubscriptionId {
        SubscriptionId(u128::from_be_bytes(id.0) as u64)
    }
}
