//! The catalog's schedules, and the changes of them. The proposer of a change computes the next run.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::command::ChangeResult;
use super::tracked::Tracked;
use super::{Catalog, ChangeRefusal, Changed, Precondition, ScheduleRuns};
use crate::model::{Caller, LogIndex, Name, ScheduleSpec, Timestamp, TopicId, limits};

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
    bytes: usize,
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

    fn remove(&mut self, topic: TopicId, name: &Name) -> Option<Box<Schedule>> {
        let key = (topic, name.clone());
        let schedule = self.all.remove(&key)?;
        schedule.next_run.inspect(|it| _ = self.by_next_run.remove(&(*it, key)));
        self.bytes -= schedule.spec.bytes();
        Some(schedule)
    }

    fn update(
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

impl Catalog {
    pub(crate) fn schedules(&self) -> &Schedules {
        &self.schedules
    }

    fn id_of(&self, topic: &Name) -> Result<TopicId, ChangeRefusal> {
        self.topic_named(topic.as_str()).map(|it| it.id).ok_or(ChangeRefusal::NoTopic)
    }

    /// A schedule keeps its next run unless its times change.
    pub(super) fn put_schedule(
        &mut self,
        at: LogIndex,
        by: Caller,
        topic: &Name,
        spec: ScheduleSpec,
        first_run: Timestamp,
        expect: Precondition,
    ) -> ChangeResult {
        let topic = self.topic_named(topic.as_str()).ok_or(ChangeRefusal::NoTopic)?;
        let old = self.schedules.get(topic.id, &spec.name);
        expect.check(old.map(|it| it.revision), ChangeRefusal::NoSchedule)?;
        if old.is_some_and(|it| *it.spec == spec) {
            return Ok(Changed::Replaced);
        }
        let owner = topic.spec.owner.as_ref();
        if let Some(quota) = self.quota_of(owner).subscriptions.filter(|_| old.is_none()) {
            let owned = self.topics.values().filter(|it| it.spec.owner.as_ref() == owner);
            if owned.flat_map(|it| self.schedules.of_topic(it.id, "")).count() as u64 >= quota {
                return Err(ChangeRefusal::ScheduleQuota(quota));
            }
        }
        if self.schedules.bytes - old.map_or(0, |it| it.spec.bytes()) + spec.bytes()
            > limits::SCHEDULE_MEMORY
        {
            return Err(ChangeRefusal::TooManySchedules);
        }
        let is_trusted = by == Caller::HOST
            || self.principal(by, self.now).is_some_and(|it| it.is_admin_or_owner(&topic.spec));
        let (topic, is_new) = (topic.id, old.is_none());
        let kept = old.filter(|it| it.is_paused || it.spec.has_same_timing(&spec));
        let new = Schedule {
            revision: at,
            created: old.map_or(self.now, |it| it.created),
            caller: if is_trusted { Caller::HOST } else { Caller::ANONYMOUS },
            is_paused: old.is_some_and(|it| it.is_paused),
            next_run: kept.map_or(Some(first_run), |it| it.next_run),
            last_run: old.and_then(|it| it.last_run),
            was_refused: old.is_some_and(|it| it.was_refused),
            spec: spec.into(),
        };
        let key = (topic, new.spec.name.clone());
        self.schedules.remove(topic, &key.1);
        self.schedules.load(topic, new.into());
        // This marks the row as changed.
        self.schedules.all.get_mut(&key);
        Ok(if is_new { Changed::Created } else { Changed::Replaced })
    }

    pub(super) fn delete_schedule(
        &mut self,
        topic: &Name,
        name: &Name,
        expect: Precondition,
    ) -> ChangeResult {
        let topic = self.id_of(topic)?;
        expect.check(
            self.schedules.get(topic, name).map(|it| it.revision),
            ChangeRefusal::NoSchedule,
        )?;
        self.schedules
            .remove(topic, name)
            .map(|_| Changed::Removed)
            .ok_or(ChangeRefusal::NoSchedule)
    }

    /// Pauses the schedule if `resume_at` is `None`. Resuming one that is not paused changes nothing.
    pub(super) fn control_schedule(
        &mut self,
        topic: &Name,
        name: &Name,
        resume_at: Option<Timestamp>,
        expect: Precondition,
    ) -> ChangeResult {
        let topic = self.id_of(topic)?;
        expect.check(
            self.schedules.get(topic, name).map(|it| it.revision),
            ChangeRefusal::NoSchedule,
        )?;
        let change = |it: &mut Schedule| {
            if it.is_paused || resume_at.is_none() {
                (it.is_paused, it.next_run) = (resume_at.is_none(), resume_at);
            }
        };
        self.schedules
            .update(topic, name, change)
            .map(|()| Changed::Replaced)
            .ok_or(ChangeRefusal::NoSchedule)
    }
}
