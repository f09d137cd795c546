//! Applies the changes of schedules. The proposer of a change computes the next run.

use super::command::ChangeResult;
use super::schedule_set::{Schedule, Schedules};
use super::{Catalog, ChangeRefusal, Changed, Precondition};
use crate::model::{Caller, LogIndex, Name, ScheduleSpec, Timestamp, TopicId, limits};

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
