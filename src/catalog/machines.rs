//! Applies the steps of durable machines, and operators' changes of their instances.
//!
//! Steps travel in their subscription's report of progress, so an input's acknowledgement, the new state, the timers and
//! the published events commit together. Whatever changes an instance also raises the progress's version. So a report that
//! was computed from an outdated instance is refused whole, and `apply` need not read a row.

use std::ops::Range;

use super::command::ChangeResult;
use super::{
    Catalog, CatalogUpdate, ChangeRefusal, Changed, DelayQueue, EventResult, Subscription, Topic,
    WaitingEvent,
};
use crate::model::{
    Accept, Caller, Entry, InstanceChange, Invalid, LogIndex, Name, Offset, Principal, Record,
    Right, SubscriptionId, TopicId, timer_record,
};

impl Topic {
    /// The oldest event that a machine still needs, and that retention must therefore keep.
    pub(crate) fn oldest_machine_input(&self) -> Option<Offset> {
        let machines = self.subscriptions.values().filter(|it| it.spec.is_machine());
        machines.filter_map(|it| it.oldest_pending(self.retained())).min()
    }
}

impl Catalog {
    /// Adds a subscription to the catalog's indexes, if it is a machine.
    pub(super) fn load_machine(&mut self, topic: TopicId, subscription: &Subscription) {
        let Some(summary) = &subscription.machine else { return };
        self.machines.insert(subscription.id, topic);
        let queue = DelayQueue { topic, machine: Some(subscription.id) };
        self.delay_queues.extend(summary.timers.earliest.map(|it| (it.created_at(), queue)));
    }

    /// Drops the machines that no longer exist from the indexes.
    pub(super) fn forget_removed_machines(&mut self) {
        self.machines.retain(|id, topic| {
            self.topics.get(topic).is_some_and(|it| it.subscriptions.with_id(*id).is_some())
        });
        self.delay_queues
            .retain(|(_, queue)| queue.machine.is_none_or(|id| self.machines.contains_key(&id)));
    }

    /// Whether a machine may publish to `topic`, or with `is_reply` have an answer published there.
    pub(crate) fn machine_may_publish(
        &self,
        id: SubscriptionId,
        topic: &Topic,
        is_reply: bool,
    ) -> bool {
        let (machine, spec) =
            (self.machines.get(&id).and_then(|it| self.subscription(*it, id)), &topic.spec);
        let Some((_, machine)) = machine.filter(|(_, it)| {
            !it.restricted && !spec.name.is_built_in() && spec.encrypt_to.is_empty()
        }) else {
            return false;
        };
        let Some(user) = machine.owner.as_ref().and_then(|it| self.users().get(it)) else {
            return !machine.guarded;
        };
        let owner = Principal {
            caller: Caller::of_machine(id),
            user: &user.spec.name,
            role: user.spec.role,
            scope: None,
        };
        if spec.accept.kind.has_secrets() || spec.accept.from.is_some() {
            return !is_reply && owner.is_admin_or_owner(spec);
        }
        owner.may(Right::Publish, spec) || !is_reply && spec.accept.kind == Accept::Open {}
    }

    /// Checks a change against the machine's limits and its owner's quota, before it is proposed.
    pub(crate) fn check_instance_change(
        &self,
        machine: &Subscription,
        change: &InstanceChange,
    ) -> Result<(), Invalid> {
        machine.machine.iter().try_for_each(|it| it.check_label(change))?;
        let [old, new] = change.bytes();
        Invalid::unless(
            new <= old || self.has_bytes_left(machine.owner.as_ref(), new - old),
            "state",
            "the owner's quota of bytes is used up",
        )
    }

    /// Whether the machine may publish every event at `bytes` of the entry's data.
    pub(super) fn may_publish_all(
        &self,
        id: SubscriptionId,
        entry: &Entry,
        bytes: Range<usize>,
    ) -> Result<bool, String> {
        let records = entry
            .data
            .get(bytes)
            .and_then(Record::parse_all)
            .ok_or("a machine's events are malformed")?;
        let is_allowed = |same: &[Record]| {
            self.topic(same[0].topic).is_some_and(|it| self.machine_may_publish(id, it, false))
        };
        Ok(records.chunk_by(|one, next| one.topic == next.topic).all(is_allowed))
    }

    /// Stores what a report's steps have changed and published. The leader has checked the quotas.
    pub(super) fn apply_steps(
        &mut self,
        entry: &Entry,
        (topic, id): (TopicId, SubscriptionId),
        changes: Vec<InstanceChange>,
        published: Range<usize>,
        updates: &mut Vec<CatalogUpdate>,
    ) -> Result<(), String> {
        let at = entry.id.index;
        changes.into_iter().for_each(|it| self.change_instance(at, topic, id, it, updates));
        let stored =
            self.store_each(entry, published, updates, |catalog, record, position, updates| {
                if !record.is_envelope() {
                    catalog.charge_regardless(record.topic, record.bytes.len() as u64);
                    return catalog.append(record, at, position);
                }
                let event = WaitingEvent { id: record.id, size: record.body.len(), name: None };
                catalog.charge_regardless(record.topic, event.size as u64);
                catalog.add_delayed(record.topic.into(), &event, record.body, at, updates);
                EventResult::Done
            });
        stored.map(drop)
    }

    fn change_instance(
        &mut self,
        at: LogIndex,
        topic: TopicId,
        id: SubscriptionId,
        mut change: InstanceChange,
        updates: &mut Vec<CatalogUpdate>,
    ) {
        let Some(machine) =
            self.topics.get_mut(&topic).and_then(|it| it.subscriptions.with_id_mut(id))
        else {
            return;
        };
        machine.machine.iter_mut().for_each(|it| it.count(&change));
        let (spec, owner) = (machine.spec.clone(), machine.owner.clone());
        self.note_resize(owner.as_ref(), change.bytes());
        self.open.has_unlisted_data = true;
        match &mut change.new {
            Some(new) => new.head.version = at,
            None => self.compaction.note_removed_rows(at, self.now),
        }
        self.open.rows.change_instance(id, &change);

        let (queue, none) = (DelayQueue { topic, machine: Some(id) }, Default::default());
        let old = change.old.as_ref().map_or(&none, |it| &it.timers);
        let new = change.new.as_ref().map_or(&none, |it| &it.head.timers);
        for (_, &timer) in old.iter().filter(|(name, timer)| new.get(*name) != Some(timer)) {
            // A timer's event always fits in one row.
            self.remove_delayed(queue, &WaitingEvent { id: timer, size: 1, name: None }, at);
        }
        for (name, &timer) in new.iter().filter(|(name, timer)| old.get(*name) != Some(timer)) {
            let record = timer_record(topic, &spec.name, &change.key, name, timer);
            self.add_delayed(
                queue,
                &WaitingEvent { id: timer, size: record.len(), name: None },
                &record,
                at,
                updates,
            );
        }
    }

    /// Applies an operator's change, if the instance is still as it was when the entry `read_at` had been applied.
    pub(super) fn put_instance(
        &mut self,
        at: LogIndex,
        (topic, name): (&Name, &Name),
        read_at: LogIndex,
        change: InstanceChange,
        updates: &mut Vec<CatalogUpdate>,
    ) -> ChangeResult {
        let topic = self.topic_named(topic.as_str()).ok_or(ChangeRefusal::NoTopic)?;
        let machine =
            topic.subscriptions.get(name).filter(|it| it.spec.is_machine() && it.id.0 <= read_at.0);
        let (topic, id) = (topic.id, machine.ok_or(ChangeRefusal::NoSubscription)?.id);
        let expected = change.old.as_ref().map(|it| it.version);
        if !self.knows_changes_since(read_at)
            || self.open.rows.instance_version(id, &change.key).is_some_and(|it| it != expected)
        {
            return Err(ChangeRefusal::Raced);
        }
        self.change_instance(at, topic, id, change, updates);
        self.topics
            .get_mut(&topic)
            .and_then(|it| it.subscriptions.with_id_mut(id))
            .into_iter()
            .for_each(|it| it.progress.version += 1);
        updates.push(CatalogUpdate::Subscription(topic, id));
        Ok(if expected.is_some() { Changed::Replaced } else { Changed::Created })
    }
}
