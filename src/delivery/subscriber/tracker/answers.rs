//! The part of `DeliveryTracker` that collects answers for callers, which the next save commits with their events'
//! outcomes. It also decides whether a rejection needs an alert.

use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;

use super::DeliveryTracker;
use crate::model::{
    Answer, AnswerSummary, Event, EventId, Offset, ReplyGrant, SubscriptionAlert, Timestamp,
    TopicId, WAIT_HEADER, limits,
};

#[derive(Debug)]
pub(crate) struct PendingAnswer {
    event: EventId,
    answer: Answer,
    /// From when to when the event's caller meant to wait.
    wait: (Timestamp, Timestamp),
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

impl DeliveryTracker {
    pub(in super::super) fn record_answer(&mut self, mut answer: PendingAnswer, is_dead: bool) {
        answer.answer.summary.is_dead = is_dead;
        self.unsaved.records.answers.push(answer);
        (self.unsaved.has_changes, self.unsaved.urgent) = (true, true);
    }

    /// Raises an alert for a rejected event, unless its caller still waits and so will see the rejection.
    /// Events that are rejected in a row share one alert.
    pub(in super::super) fn note_rejection(
        &mut self,
        offset: Offset,
        answer: Option<&PendingAnswer>,
    ) {
        let committed_by = self.progress.standing.clock.plus(limits::ANSWER_COMMIT_MARGIN);
        // A caller stops waiting when the subscription stalls.
        let is_waiting = |&PendingAnswer { wait: (from, until), .. }: &PendingAnswer| {
            !self.is_down()
                && self.halt_reason().is_none()
                && self.last_stalled < from
                && committed_by < until
        };
        if answer.is_some_and(is_waiting) {
            return;
        }
        match self.unsaved.records.alerts.last_mut() {
            Some(SubscriptionAlert::Rejected(offsets)) => offsets.push(offset),
            _ => self.raise_alert(SubscriptionAlert::Rejected(vec![offset])),
        }
    }
}
