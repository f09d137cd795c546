//! Does the I/O of the timers states: reads what is due, and proposes it as one `Release` entry.

use std::collections::BTreeMap;
use std::sync::Arc;

use nightdesk_actors::Scope;
use parking_lot::Mutex;

use super::{ReleaseOutcome, Timers, TimersIo, TimersMessage};
use crate::catalog::{ApplyResult, DelayQueue, DelayedRows, Release, ScheduleRuns, TopicRelease};
use crate::model::{EntryKind, EventId, Timestamp, limits};
use crate::topics::encryption::encrypt;
use crate::topics::ingest_state::IngestState;

pub(super) struct Releaser {
    scope: Scope<Timers>,
    ingest: Arc<IngestState>,
    /// The last queue that was read. Queues take turns, so that one with a million due events holds up no other.
    last_queue: Arc<Mutex<DelayQueue>>,
}

/// The entry that is being built.
#[derive(Default)]
struct Draft {
    release: Release,
    records: Vec<u8>,
    /// Something that is due has been left out.
    is_unfinished: bool,
}

impl Releaser {
    pub(super) fn new(scope: Scope<Timers>, ingest: Arc<IngestState>) -> Self {
        Releaser { scope, ingest, last_queue: Arc::default() }
    }
}

impl TimersIo for Releaser {
    fn next_due(&self) -> Option<Timestamp> {
        self.ingest.reader.catalog().next_due()
    }

    fn release(&self, started: Timestamp, now: Timestamp) {
        let (ingest, last_queue) = (self.ingest.clone(), self.last_queue.clone());
        self.scope.spawn_for("release", async move {
            let mut draft = Draft::default();
            draft.add_delayed_events(&ingest, &last_queue, now).await;
            draft.add_runs(&ingest, started, now).await;
            TimersMessage::Released(draft.commit(&ingest).await)
        });
    }
}

impl Draft {
    async fn add_delayed_events(
        &mut self,
        ingest: &IngestState,
        last_queue: &Mutex<DelayQueue>,
        now: Timestamp,
    ) {
        let (topics, until) = {
            let (catalog, last) = (ingest.reader.catalog(), *last_queue.lock());
            self.release.read_at = catalog.applied_index();
            let due = catalog.due_queues(now).take(limits::TOPICS_PER_RELEASE);
            let summaries =
                due.filter_map(|(_, id)| Some(((id <= last, id), catalog.delayed_summary(id)?)));
            // An entry that follows this read can add an event that is due before `now`. Stopping at the log's
            // time keeps that event in order. On an idle cluster, a first release only advances that time.
            (BTreeMap::from_iter(summaries), now.min(catalog.last_entry_time()))
        };
        for ((_, queue), summary) in topics {
            self.is_unfinished |= self.records.len() >= limits::BATCH_BYTES;
            let Some(from) = summary.earliest.filter(|_| self.records.len() < limits::BATCH_BYTES)
            else {
                continue;
            };
            *last_queue.lock() = queue;
            let end = EventId::first_at(Timestamp(until.0 + 1)).max(from);
            let read = move |rows: &mut DelayedRows| {
                let mut records = Vec::new();
                Ok((rows.read_into(from..end, limits::RELEASED_PER_ENTRY, &mut records)?, records))
            };
            match ingest.tables.read_delayed(queue, read).await {
                Ok(((events, next), records)) => {
                    self.is_unfinished |=
                        next.is_some_and(|it| it < end || events == 0 && it.created_at() <= now);
                    self.release.topics.push(TopicRelease {
                        queue,
                        releases: summary.releases,
                        events,
                        next,
                    });
                    self.records.extend(records);
                }
                // The read has reported the damage, and the topic will raise `events.overdue`.
                Err(error) => tracing::debug!("delayed events cannot be released: {error}"),
            }
        }
    }

    async fn add_runs(&mut self, ingest: &IngestState, started: Timestamp, now: Timestamp) {
        let due = {
            let catalog = ingest.reader.catalog();
            let due = catalog.schedules().due(now).take(limits::RELEASED_PER_ENTRY);
            Vec::from_iter(due.filter_map(|(topic, it)| {
                catalog.topic(topic).map(|own| (topic, own.spec.clone(), own.revision, it.clone()))
            }))
        };
        let end = self.records.len() + limits::BATCH_BYTES;
        self.is_unfinished |= due.len() == limits::RELEASED_PER_ENTRY;
        for (topic, topic_spec, topic_revision, schedule) in due {
            let (spec, Some(due)) = (&schedule.spec, schedule.next_run) else { continue };
            if self.records.len() >= end {
                self.is_unfinished = true;
                break;
            }
            // A release that no longer knows the time zone leaves the schedule due, which raises `events.overdue`.
            let Ok(timing) = spec.timing() else { continue };
            let plan = timing.plan(
                spec.missed,
                due,
                (started, now),
                (end - self.records.len()).div_ceil(spec.bytes()),
            );
            let mut runs = Vec::new();
            for time in plan.runs {
                let mut record = spec.event(topic, schedule.caller, time);
                if topic_spec.encrypt_to.is_empty()
                    || encrypt(&mut record, &topic_spec.encrypt_to).await.is_ok()
                {
                    self.records.extend(record.finish(ingest.ids.next(), None));
                    runs.push(time);
                }
            }
            let expected = (schedule.revision, due);
            self.release.schedules.push(ScheduleRuns {
                topic,
                name: spec.name.clone(),
                expected,
                topic_revision,
                runs,
                next_run: plan.next_run,
            });
        }
    }

    async fn commit(self, ingest: &IngestState) -> ReleaseOutcome {
        if self.release.topics.is_empty() && self.release.schedules.is_empty() {
            return ReleaseOutcome::Failed;
        }
        let (reply, result) = nightdesk_actors::Reply::channel();
        ingest.writer.propose_as_leader(
            EntryKind::Release,
            self.release.encode(&self.records).into(),
            |it| reply.send(it),
        );
        match result.await {
            Some(Ok(ApplyResult::Done)) if self.is_unfinished => ReleaseOutcome::Unfinished,
            Some(Ok(ApplyResult::Done)) => ReleaseOutcome::Finished,
            _ => ReleaseOutcome::Failed,
        }
    }
}
