//! A subscriber's answer to one event, until a save commits it with the event's outcome.

use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;

use crate::model::{
    Answer, AnswerSummary, Event, EventId, ReplyGrant, Timestamp, TopicId, WAIT_HEADER,
};

#[derive(Debug)]
pub(crate) struct PendingAnswer {
    event: EventId,
    pub(super) answer: Answer,
    /// From when to when the event's caller meant to wait.
    pub(super) wait: (Timestamp, Timestamp),
    reply: Option<ReplyGrant>,
}

impl PendingAnswer {
    /// `whole` is the response's headers and body, or why they were not kept.
    pub(crate) fn new(
        event: &Event,
        status: Option<u16>,
        whole: Option<Result<(HeaderMap, Bytes), String>>,
    ) -> Self {
        let (problem, (headers, body)) = match whole.transpose() {
            Ok(kept) => (None, kept.unwrap_or_default()),
            Err(problem) => (Some(problem), Default::default()),
        };
        let wait_ms =
            event.record().header(WAIT_HEADER).and_then(|it| str::from_utf8(it).ok()?.parse().ok());
        PendingAnswer {
            event: event.id(),
            answer: Answer {
                summary: AnswerSummary { offset: event.offset(), status, is_dead: false, problem },
                headers,
                body,
            },
            wait: (event.time, event.time.plus(Duration::from_millis(wait_ms.unwrap_or(0)))),
            reply: ReplyGrant::of(event),
        }
    }

    /// Drops what the subscriber has said, because the event has been erased.
    pub(crate) fn erase(&mut self) {
        self.answer = Answer { summary: self.answer.summary.clone(), ..Answer::default() };
        self.reply = None;
    }

    /// Appends the answer's record to `out`, and that of the reply if the sender has asked for one.
    pub(crate) fn write(&self, topic: TopicId, now: Timestamp, random: u64, out: &mut Vec<u8>) {
        out.extend(self.answer.encode(topic, self.event, now));
        if let Some(grant) = &self.reply {
            out.extend(grant.reply(self.event, &self.answer, EventId::new(now.0 * 1000, random)));
        }
    }
}
