//! The record of deliveries. It is stored as the events of two hidden topics beside each topic, so
//! it is replicated, mended, backed up and expired as events are.
//!
//! Each holds the attempts at events of one moment, and has that moment in its id, by which an
//! index can find it. Late attempts are kept apart, or they would widen every search by days.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Caller, EventId, Method, Offset, RecordBuilder, SubscriptionId, Timestamp, TopicId, limits,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct AttemptRecord {
    #[serde(skip)]
    pub(crate) event_time: Timestamp,
    #[serde(rename = "o")]
    pub(crate) offset: Offset,
    #[serde(rename = "t")]
    pub(crate) at: Timestamp,
    #[serde(rename = "d")]
    pub(crate) duration_ms: u64,
    #[serde(rename = "s", skip_serializing_if = "Option::is_none")]
    pub(crate) status: Option<u16>,
    /// `None` if it was a success.
    #[serde(rename = "e", skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<String>,
    #[serde(rename = "r", skip_serializing_if = "String::is_empty")]
    pub(crate) response: String,
}

impl AttemptRecord {
    /// Appends them as records.
    pub(crate) fn write_all(
        attempts: &[AttemptRecord],
        topic: TopicId,
        subscription: SubscriptionId,
        out: &mut Vec<u8>,
    ) {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for attempt in attempts {
            let is_late = attempt.at.since(attempt.event_time) > limits::PROMPT_ATTEMPT;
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

    /// Whose attempts the record of this id holds.
    pub(crate) fn subscription_of(id: EventId) -> SubscriptionId {
        SubscriptionId(u128::from_be_bytes(id.0) as u64)
    }
}
