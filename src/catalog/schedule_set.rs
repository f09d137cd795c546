//! The catalog's schedules, by name and by their next run.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::tracked::Tracked;
use crate::model::{Caller, LogIndex, Name, ScheduleSpec, Timestamp, TopicId};

pub(super) type ScheduleKey = (TopicId, Name);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Schedule {
    pub(crate) spec: Arc<ScheduleSpec>,
    /// The index of the entry that last changed `spec`.
    pub(crate) revision: LogIndex,
    pub(crate) created: Timestamp,
    /// The sender of its events. It is `HOST` only if an admin or the topic's owner has chosen them, because such an
    /// event may be signed as the topic's provider.
    pub(crate) caller: Caller,
    pub(crate) is_paused: bool,
    /// The first run that has not been made. `None` if it is paused, or never runs again.
    pub(crate) next_run: Option<Timestamp>,
    pub(crate) last_run: Option<Timestamp>,
    /// The last run has made no event, because the quota of the topic's owner was used up.
    pub(crate) was_refused: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Schedules {
    pub(super) all: Tracked<ScheduleKey, Box<Schedule>>,
    by_next_run: BTreeSet<(Timestamp, ScheduleKey)>,
    pub(super) bytes: usize,
}

/// The part of a `Release` entry that moves one schedule on.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ScheduleRuns {
    pub(crate) topic: TopicId,
    pub(crate) name: Name,
    /// The runs are made only if the schedule still has this revision and this next run. So none is made twice.
    pub(crate) expected: (LogIndex, Timestamp),
    /// The revision of the topic's settings by which the records were encrypted. It must be current too.
    pub(crate) topic_revision: LogIndex,
    /// The time of each run, for which there is one record.
    pub(crate) runs: Vec<Timestamp>,
    pub(crate) next_run: Option<Timestamp>,
}

impl Schedules {
    pub(crate) fn get(&self, topic: TopicId, name: &Name) -> Option<&Schedule> {
        self.all.get(&(topic, name.clone())).map(|it| &**it)
    }

    /// A topic's schedules in order of name, starting at `from`.
    pub(crate) fn of_topic(
        &self,
        topic: TopicId,
        from: &str,
    ) -> impl Iterator<Item = &Schedule> + use<'_> {
        let onward = self.all.range((topic, Name::new_unchecked(from))..);
        onward.take_while(move |((it, _), _)| *it == topic).map(|(_, it)| &**it)
    }

    /// The schedules whose next run is at or before `time`, earliest first.
    pub(crate) fn due(&self, time: Timestamp) -> impl Iterator<Item = (TopicId, &Schedule)> {
        let due = self.by_next_run.iter().take_while(move |(next_run, _)| *next_run <= time);
        due.filter_map(|(_, key)| Some((key.0, &**self.all.get(key)?)))
    }

    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    /// Adds a schedule that is already stored.
    pub(super) fn load(&mut self, topic: TopicId, schedule: Box<Schedule>) {
        let key = (topic, schedule.spec.name.clone());
        self.by_next_run.extend(schedule.next_run.map(|it| (it, key.clone())));
        self.bytes += schedule.spec.bytes();
        self.all.load(key, schedule);
    }

    pub(super) fn remove(&mut self, topic: TopicId, name: &Name) -> Option<Box<Schedule>> {
        let key = (topic, name.clone());
        let schedule = self.all.remove(&key)?;
        schedule.next_run.inspect(|it| _ = self.by_next_run.remove(&(*it, key)));
        self.bytes -= schedule.spec.bytes();
        Some(schedule)
    }

    pub(super) fn update(
        &mut self,
        topic: TopicId,
        name: &Name,
        change: impl FnOnce(&mut Schedule),
    ) -> Option<()> {
        // The removal marks the row as changed.
        let mut schedule = self.remove(topic, name)?;
        change(&mut schedule);
        self.load(topic, schedule);
        Some(())
    }

    pub(super) fn remove_topic(&mut self, topic: TopicId) {
        for name in Vec::from_iter(self.of_topic(topic, "").map(|it| it.spec.name.clone())) {
            self.remove(topic, &name);
        }
    }

    /// Moves the schedule past `runs`. Returns false, and changes nothing, if they are out of date.
    pub(super) fn advance(&mut self, runs: &ScheduleRuns) -> bool {
        let ScheduleRuns { topic, name, expected: (revision, due), next_run, .. } = runs;
        self.get(*topic, name)
            .is_some_and(|it| (it.revision, it.next_run) == (*revision, Some(*due)))
            && self.update(*topic, name, |it| it.next_run = *next_run).is_some()
    }

    pub(super) fn note_run(&mut self, runs: &ScheduleRuns, time: Timestamp, was_stored: bool) {
        if let Some(schedule) = self.all.get_mut(&(runs.topic, runs.name.clone())) {
            (schedule.last_run, schedule.was_refused) = (Some(time), !was_stored);
        }
    }
}
