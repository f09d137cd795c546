//! Applies a `Release` entry, in which the leader moves delayed events into their topics and makes the runs of
//! schedules. The entry is a line of JSON, followed by the events' records in the order in which it lists them.
//!
//! The leader decides what is due, so applying needs no clock and no time zone.

use serde::{Deserialize, Serialize};

use super::{
    ApplyResult, Catalog, CatalogUpdate, DelayQueue, EventResult, ScheduleRuns, WaitingEvent,
    from_json, to_json,
};
use crate::model::{Entry, EventId, LogIndex, TIMER_HEADER, Timestamp};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Release {
    /// The last entry that was applied before the rows were read.
    pub(crate) read_at: LogIndex,
    pub(crate) topics: Vec<TopicRelease>,
    pub(crate) schedules: Vec<ScheduleRuns>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct TopicRelease {
    pub(crate) queue: DelayQueue,
    /// The queue's count of releases before the read.
    pub(crate) releases: u64,
    /// How many of the records are its events.
    pub(crate) events: usize,
    /// The first event that the read has left.
    pub(crate) next: Option<EventId>,
}

impl Release {
    pub(crate) fn encode(&self, records: &[u8]) -> Vec<u8> {
        [&to_json(self), &b"\n"[..], records].concat()
    }
}

/// What to do with one record.
#[derive(Clone, Copy)]
enum Step<'a> {
    Release(DelayQueue),
    Run(&'a ScheduleRuns, Timestamp),
    Skip,
}

impl Catalog {
    /// The result is `Stale` if a part of the entry was out of date. The rest is applied.
    pub(super) fn apply_release(
        &mut self,
        entry: &Entry,
        updates: &mut Vec<CatalogUpdate>,
    ) -> Result<ApplyResult, String> {
        let end = memchr::memchr(b'\n', &entry.data).ok_or("a release is not terminated")?;
        let (release, at): (Release, _) = (from_json(&entry.data[..end])?, entry.id.index);
        let (mut steps, mut is_current) = (Vec::new(), true);
        for part in &release.topics {
            let holds = self.knows_changes_since(release.read_at)
                && self.delayed_summary(part.queue).is_some_and(|it| it.releases == part.releases);
            steps.extend(std::iter::repeat_n(
                if holds { Step::Release(part.queue) } else { Step::Skip },
                part.events,
            ));
            is_current &= holds;
            if holds {
                self.update_delayed(part.queue, at, |it| {
                    it.earliest = part.next.into_iter().chain(it.earliest_added.take()).min();
                    it.releases += 1;
                });
            }
        }
        for part in &release.schedules {
            let holds = self.topic(part.topic).is_some_and(|it| it.revision == part.topic_revision)
                && self.schedules.advance(part);
            steps.extend(
                part.runs
                    .iter()
                    .map(|time| if holds { Step::Run(part, *time) } else { Step::Skip }),
            );
            is_current &= holds;
        }
        let mut steps = steps.into_iter();
        self.store_each(
            entry,
            end + 1..entry.data.len(),
            updates,
            |catalog, record, position, _| match steps.next() {
                // The event was acknowledged, so neither its token nor the topic's settings are checked again.
                Some(Step::Release(queue)) if !catalog.open.rows.has_removed(queue, record.id) => {
                    if queue.machine.is_some() {
                        catalog.charge_regardless(record.topic, record.bytes.len() as u64);
                    }
                    let name =
                        record.header(TIMER_HEADER).map(|it| String::from_utf8_lossy(it).into());
                    catalog.remove_delayed(
                        queue,
                        &WaitingEvent { id: record.id, size: record.bytes.len(), name },
                        at,
                    );
                    catalog.append(record, at, position)
                }
                Some(Step::Run(part, time)) => {
                    let fits = catalog.charge_quota(record.topic, record.bytes.len() as u64);
                    catalog.schedules.note_run(part, time, fits);
                    if fits { catalog.append(record, at, position) } else { EventResult::OverQuota }
                }
                _ => EventResult::Stale,
            },
        )?;
        Ok(if is_current { ApplyResult::Done } else { ApplyResult::Stale })
    }

    /// No delayed event and no run is due before this time. `None` if there is none.
    pub(crate) fn next_due(&self) -> Option<Timestamp> {
        let end = Timestamp(u64::MAX);
        let of_events = self.due_queues(end).next().map(|it| it.0);
        of_events
            .into_iter()
            .chain(self.schedules.due(end).next().and_then(|(_, it)| it.next_run))
            .min()
    }

    /// The time of the last entry. A later entry has an earlier time only if a clock has gone back.
    pub(crate) fn last_entry_time(&self) -> Timestamp {
        self.now
    }
}
