//! Validates and commits changes of schedules, and runs one when an operator asks.

use super::{CatalogReader, ChangeWriter, Consistency, Publisher, Rejection};
use crate::catalog::{Change, Changed, EventResult, Precondition, Schedule, Topic};
use crate::model::{Caller, EventId, Name, Offset, ScheduleSpec, Timestamp, TopicSpec};

pub(crate) struct ScheduleAdmin {
    pub(super) reader: CatalogReader,
    pub(super) changes: ChangeWriter,
    pub(super) publisher: Publisher,
}

impl ScheduleAdmin {
    /// Finds a schedule, and returns what `view` computes from it.
    pub(crate) async fn find<T>(
        &self,
        topic: &str,
        name: &str,
        view: impl Fn(&Topic, &Schedule) -> T,
    ) -> Result<T, Rejection> {
        self.reader.catch_up_for(Consistency::Strong).await?;
        let catalog = self.reader.catalog();
        let topic = self.reader.find_topic(&catalog, topic)?;
        let schedule = catalog.schedules().get(topic.id, &Name::new_unchecked(name));
        Ok(view(topic, schedule.ok_or_else(|| Rejection::NoSchedule(name.into()))?))
    }

    /// Validates `spec`, and returns the change that stores it.
    pub(super) fn prepare(
        &self,
        topic: &TopicSpec,
        spec: ScheduleSpec,
        expect: Precondition,
    ) -> Result<Change, Rejection> {
        if topic.name.is_built_in() {
            return Err(Rejection::BuiltIn);
        }
        Ok(Change::PutSchedule {
            topic: topic.name.clone(),
            first_run: spec.check(topic, self.reader.now())?,
            spec,
            expect,
        })
    }

    pub(crate) async fn put(
        &self,
        by: Caller,
        topic: &str,
        spec: ScheduleSpec,
        expect: Precondition,
    ) -> Result<Changed, Rejection> {
        let topic = self.reader.topic(topic, Consistency::Strong, |it| Ok(it.spec.clone())).await?;
        self.changes.commit(by, self.prepare(&topic, spec, expect)?).await
    }

    pub(crate) async fn delete(
        &self,
        by: Caller,
        topic: &str,
        name: &str,
        expect: Precondition,
    ) -> Result<(), Rejection> {
        let change = |topic: &Topic, it: &Schedule| Change::DeleteSchedule {
            topic: topic.spec.name.clone(),
            name: it.spec.name.clone(),
            expect,
        };
        self.changes.commit(by, self.find(topic, name, change).await?).await.map(drop)
    }

    /// The runs that fall in a pause are never made.
    pub(crate) async fn set_paused(
        &self,
        by: Caller,
        topic: &str,
        name: &str,
        is_paused: bool,
    ) -> Result<(), Rejection> {
        let (topic, schedule) =
            self.find(topic, name, |topic, it| (topic.spec.name.clone(), it.clone())).await?;
        let now = self.reader.now();
        let resume_at =
            if is_paused { None } else { schedule.spec.timing()?.first_runs(now, now, 1)?.pop() };
        let expect = if is_paused {
            Precondition::Anything
        } else {
            Precondition::Revision(schedule.revision)
        };
        self.changes
            .commit(
                by,
                Change::ControlSchedule {
                    topic,
                    name: schedule.spec.name.clone(),
                    resume_at,
                    expect,
                },
            )
            .await
            .map(drop)
    }

    /// Stores the schedule's event once more, even if it is paused. Its regular runs stay as they are.
    pub(crate) async fn run_now(
        &self,
        by: Caller,
        topic: &str,
        name: &str,
    ) -> Result<(EventId, Offset), Rejection> {
        let (topic, spec, schedule) =
            self.find(topic, name, |topic, it| (topic.id, topic.spec.clone(), it.clone())).await?;
        let (ingest, now): (_, Timestamp) = (&self.publisher.0, self.reader.now());
        let caller = if schedule.caller == Caller::HOST { Caller::HOST } else { by };
        let (id, mut record) = (ingest.ids.next(), schedule.spec.event(topic, caller, now));
        if !spec.encrypt_to.is_empty() {
            super::encryption::encrypt(&mut record, &spec.encrypt_to).await?;
        }
        match ingest.commit(record.finish(id, None), None, &spec).await? {
            EventResult::Stored(offset) => Ok((id, offset)),
            EventResult::Unauthorized => Err(Rejection::Forbidden),
            refusal => Err(Rejection::from_event_result(refusal, &spec)),
        }
    }
}
