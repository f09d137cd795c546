//! Applies `Change` entries to the catalog: checks the caller's rights, makes the change, and
//! stores its audit event. Changes of topics are made here, and the others in `users.rs` and
//! `subscriptions.rs`.
//!
//! Throughout the catalog, `at` is the log index of the entry being applied.

use std::collections::BTreeSet;

use super::command::ChangeResult;
use super::subscriptions::SubscriptionPut;
use super::{
    ApplyResult, Catalog, CatalogUpdate, Change, ChangeRefusal, Changed, FormatRules, Precondition,
    SealedKeys, Topic,
};
use crate::model::{
    Caller, Entry, LogIndex, Name, Principal, Record, Right, TopicId, TopicSpec, UserRole,
};

impl Catalog {
    /// Applies the change in `data` if its caller may make it. If the change succeeds, this also
    /// stores the entry's record in the audit topic.
    pub(super) fn apply_change(
        &mut self,
        entry: &Entry,
        data: &[u8],
        updates: &mut Vec<CatalogUpdate>,
    ) -> Result<ApplyResult, String> {
        let (change, audit_record) = self.read_change(entry, data)?;
        // Format level 1 treats a change that names no caller as made by the node itself.
        let default_caller =
            if self.rules() == FormatRules::Format1 { Caller::HOST } else { Caller::ANONYMOUS };
        let caller = Record::parse(audit_record).map_or(default_caller, |it| it.caller);
        let allowed = self.authorize_change_under(self.rules(), caller, &change, self.now);
        let is_removal = matches!(
            change,
            Change::EraseEvent { .. }
                | Change::DeleteTopic { .. }
                | Change::DeleteSubscription { .. }
                | Change::DeleteUser { .. }
                | Change::DeleteSchedule { .. }
        );
        let outcome =
            allowed.and_then(|()| self.make_change(entry.id.index, caller, change, updates));
        if outcome.is_ok() && is_removal && self.has_tables() {
            self.compaction.removal = entry.id.index;
            self.forget_removed_machines();
        }
        if outcome.is_ok() {
            self.store_events(
                entry,
                entry.data.len() - audit_record.len()..entry.data.len(),
                &SealedKeys::new(),
                updates,
            )?;
        }
        Ok(ApplyResult::Change(outcome))
    }

    /// Makes a change that has already been authorized.
    fn make_change(
        &mut self,
        at: LogIndex,
        caller: Caller,
        change: Change,
        updates: &mut Vec<CatalogUpdate>,
    ) -> ChangeResult {
        let now = self.now;
        // The caller owns what it creates. A member's subscription is guarded, which means that it
        // may reach only public addresses.
        let (owner, guarded) = self
            .principal(caller, now)
            .map_or((None, false), |who| (Some(who.user.clone()), !who.is_admin()));
        match change {
            Change::Found { .. } if self.is_founded() => Err(ChangeRefusal::Exists),
            Change::Found { cluster, token } => {
                self.cluster = Some(cluster);
                self.set_topic(TopicId::ALERTS, TopicSpec::new(Name::new_unchecked("_alerts")), at);
                let mut audit = TopicSpec::new(Name::new_unchecked("_audit"));
                audit.retention = std::time::Duration::from_secs(365 * 86_400).into();
                self.set_topic(TopicId::AUDIT, audit, at);
                self.install_admin_token(at, token).map(|_| Changed::Created)
            }
            Change::Regain { token } => self.install_admin_token(at, token),
            Change::PutUser { spec, password, expect } => {
                self.put_user(at, caller, spec, password, expect, updates)
            }
            Change::DeleteUser { name, expect } => {
                expect
                    .check(self.users().get(&name).map(|it| it.revision), ChangeRefusal::NoUser)?;
                self.delete_user(at, &name, updates)
            }
            Change::MakeToken { hash, token, expect, challenge } => {
                self.create_token(at, hash, token, expect, challenge)
            }
            Change::PutSchedule { topic, spec, first_run, expect } => {
                updates.push(CatalogUpdate::TimerSet);
                self.put_schedule(at, caller, &topic, spec, first_run, expect)
            }
            Change::DeleteSchedule { topic, name, expect } => {
                self.delete_schedule(&topic, &name, expect)
            }
            Change::ControlSchedule { topic, name, resume_at, expect } => {
                updates.push(CatalogUpdate::TimerSet);
                self.control_schedule(&topic, &name, resume_at, expect)
            }
            Change::PutInstance { topic, name, read_at, change } => {
                self.put_instance(at, (&topic, &name), read_at, change, updates)
            }
            Change::RevokeToken { id } => self.revoke_token(id),
            Change::PutTopic { spec, expect, answer_key } => {
                let name = spec.name.clone();
                let changes_respond =
                    self.topic_named(name.as_str()).and_then(|it| it.spec.respond.as_ref())
                        != spec.respond.as_ref();
                let changed = self.put_topic(at, spec, owner.clone(), expect, updates)?;
                if changes_respond {
                    let topic = self.topic_mut(&name)?;
                    topic.respond_set_by = owner.filter(|_| guarded);
                    topic.answer_key = topic.answer_key.take().or(answer_key);
                }
                Ok(changed)
            }
            Change::EraseEvent { topic, id, offset, time, id_time } => {
                let topic = Some(self.topic_mut(&topic)?).filter(|it| it.id == id);
                let tombstone =
                    super::topic::Tombstone { stored_at: time, id_time, erased_at: now };
                topic.ok_or(ChangeRefusal::NoTopic)?.erase(at, offset, tombstone, updates);
                Ok(Changed::Narrowed)
            }
            Change::DeleteTopic { name, expect } => {
                let &mut Topic { id, revision, .. } = self.topic_mut(&name)?;
                expect.check(Some(revision), ChangeRefusal::NoTopic)?;
                self.update_delayed(id.into(), at, |it| it.count = 0);
                self.schedules.remove_topic(id);
                for mut removed in
                    id.journals().into_iter().chain([id]).filter_map(|id| self.topics.remove(&id))
                {
                    self.past.save(at, &removed);
                    self.names.remove(&removed.spec.name);
                    // The marks also cover subscriptions that were removed earlier in this chunk.
                    let mut ids =
                        BTreeSet::from_iter(removed.subscriptions.values().map(|it| it.id));
                    removed.subscriptions.by_id.take_changes(|it, _| _ = ids.insert(*it));
                    self.removed_subscriptions.extend(ids.into_iter().map(|it| (id, it)));
                    updates.extend(
                        removed
                            .subscriptions
                            .values()
                            .map(|it| CatalogUpdate::Subscription(id, it.id)),
                    );
                }
                self.update_hosts(id);
                updates.push(CatalogUpdate::TopicRemoved(id));
                Ok(Changed::Removed)
            }
            Change::PutSubscription { topic, spec, start, secret, spare, expect, owner: named } => {
                let found = self
                    .topic_named(topic.as_str())
                    .and_then(|it| Some((it, it.subscriptions.get(&spec.name)?)));
                let old = found.map(|(_, it)| it);
                let current_owner = old.map_or(owner.as_ref(), |it| it.owner.as_ref());
                let recipient = named.filter(|it| Some(it) != current_owner);
                if old.is_none() {
                    self.check_subscription_quota(owner.as_ref())?;
                }
                if recipient.is_some() {
                    self.check_subscription_quota(recipient.as_ref())?;
                }
                let leaves_outsider = recipient.is_some()
                    && found.is_some_and(|(topic, it)| it.is_held_by_outsider(topic));
                let keeps_url = old.is_some_and(|it| it.spec.url == spec.url);
                // An owner who chooses the filter does so by a grant, and loses the subscription with that grant.
                let owner_sets_filter =
                    old.is_some_and(|it| it.owner == owner && it.spec.filter != spec.filter);
                let recipient = recipient
                    .and_then(|it| Some((self.users().get(&it)?.spec.role == UserRole::Admin, it)));
                let name = spec.name.clone();
                // A machine publishes to any topic with its owner's rights, which a narrower token must not gain.
                let is_machine = spec.is_machine();
                let publishes_anywhere = |who: &Principal| {
                    who.scope.is_none_or(|it| it.topics.is_none())
                        && who.scope_allows(Right::Publish, None)
                };
                let lacks_manage = |(who, topic): (Principal, &Topic)| {
                    !who.has_full_scope(&topic.spec) || is_machine && !publishes_anywhere(&who)
                };
                let restricted = self.rules() != FormatRules::Format1
                    && self
                        .principal(caller, now)
                        .zip(self.topic_named(topic.as_str()))
                        .is_some_and(lacks_manage);
                let has_tables = self.has_tables();
                let topic = self.topic_mut(&topic)?;
                let changed = topic.put_subscription(
                    at,
                    now,
                    SubscriptionPut {
                        spec,
                        start,
                        secret,
                        is_secret_generated: spare && !leaves_outsider,
                        expect,
                        owner,
                        guarded,
                        restricted,
                        has_tables,
                    },
                    updates,
                )?;
                let id = topic.id;
                let was_handed_over = recipient.is_some();
                let subscription = topic.subscription_mut(&name)?;
                subscription.is_handed_over &= !owner_sets_filter;
                // Whoever owns it now, senders' credentials must not go to the outsider's URL.
                subscription.restricted |= leaves_outsider && keeps_url;
                // Nor may a member's handler publish with the rights of whoever the member hands it to.
                subscription.restricted |= is_machine && was_handed_over && guarded;
                let machine = is_machine.then_some(subscription.id);
                if let Some((is_admin, recipient)) = recipient {
                    subscription.hand_over(recipient, is_admin, now);
                }
                self.machines.extend(machine.map(|it| (it, id)));
                self.set_journals(id, at);
                Ok(if was_handed_over && changed == Changed::Replaced {
                    Changed::Narrowed
                } else {
                    changed
                })
            }
            Change::DeleteSubscription { topic, name, expect } => {
                let topic = self.topic_mut(&topic)?;
                expect.check(
                    topic.subscriptions.get(&name).map(|it| it.revision),
                    ChangeRefusal::NoSubscription,
                )?;
                let removed =
                    topic.subscriptions.remove(&name).ok_or(ChangeRefusal::NoSubscription)?;
                updates.push(CatalogUpdate::Subscription(topic.id, removed.id));
                Ok(Changed::Removed)
            }
            Change::ControlSubscription { topic, name, action } => {
                let topic = self.topic_mut(&topic)?;
                let id = topic.id;
                let subscription = topic.subscription_mut(&name)?;
                subscription.queue_action(at, action)?;
                updates.push(CatalogUpdate::ActionQueued(id, subscription.id));
                Ok(Changed::Replaced)
            }
            Change::RotateSecret { topic, name, secret, overlap, expect } => {
                let topic = self.topic_mut(&topic)?;
                let id = topic.id;
                let subscription = topic.subscription_mut(&name)?;
                expect.check(Some(subscription.revision), ChangeRefusal::NoSubscription)?;
                subscription.rotate_secret(at, now, secret, now.plus(overlap.length()));
                updates.push(CatalogUpdate::Subscription(id, subscription.id));
                Ok(Changed::Replaced)
            }
        }
    }

    fn put_topic(
        &mut self,
        at: LogIndex,
        mut spec: TopicSpec,
        creator: Option<Name>,
        expect: Precondition,
        updates: &mut Vec<CatalogUpdate>,
    ) -> ChangeResult {
        let old = self.topic_named(spec.name.as_str());
        expect.check(old.map(|it| it.revision), ChangeRefusal::NoTopic)?;
        self.check_hosts(old.map(|it| it.id), &spec)?;
        let subscriptions = || old.into_iter().flat_map(|it| it.subscriptions.values());
        if !spec.encrypt_to.is_empty()
            && subscriptions().any(|it| it.spec.setting_that_reads_body().is_some())
        {
            return Err(ChangeRefusal::NeedsPlainBody);
        }
        if spec.owner.as_ref().is_some_and(|it| !self.users().contains_key(it)) {
            return Err(ChangeRefusal::NoUser);
        }
        spec.owner = spec.owner.or(old.map_or(creator, |it| it.spec.owner.clone()));
        if old.is_none_or(|it| it.spec.owner != spec.owner) {
            self.check_topic_quota(spec.owner.as_ref())?;
        }
        let (id, changed) = match old {
            // The revision stays, so that a repeated PUT does not make another client's `If-Match` fail.
            Some(old) if self.has_tables() && *old.spec == spec => return Ok(Changed::Replaced),
            Some(old)
                if (&old.spec.owner, &old.spec.grants, old.spec.share_credentials)
                    != (&spec.owner, &spec.grants, spec.share_credentials)
                    || (&old.spec.hosts, &old.spec.respond, &old.spec.accept.from)
                        != (&spec.hosts, &spec.respond, &spec.accept.from)
                    || spec.respond.is_some() && old.spec.accept.kind != spec.accept.kind =>
            {
                (old.id, Changed::Narrowed)
            }
            Some(old) => (old.id, Changed::Replaced),
            None => (TopicId(at.0), Changed::Created),
        };
        self.set_topic(id, spec, at);
        if self.topics.contains_key(&id.journals()[0]) {
            self.set_journals(id, at);
        }
        self.update_hosts(id);
        self.recheck_subscription_owners(at, Some(id), updates);
        Ok(changed)
    }

    /// Creates the topic `id`, or replaces its settings.
    fn set_topic(&mut self, id: TopicId, spec: TopicSpec, at: LogIndex) {
        if let Some(topic) = self.topics.get_mut(&id) {
            self.past.save(at, topic);
            (topic.spec, topic.revision) = (spec.into(), at);
        } else {
            self.names.insert(spec.name.clone(), id);
            self.topics.insert(id, Topic::new(id, spec, at, self.now));
        }
    }

    /// Creates or updates the topic's journals: the two hidden topics that hold its delivery
    /// history. A topic gets them with its first subscription.
    fn set_journals(&mut self, id: TopicId, at: LogIndex) {
        let Some(spec) = self.topic(id).map(|it| it.spec.clone()) else { return };
        for (journal, kind) in id.journals().into_iter().zip(["attempts", "late-attempts"]) {
            let name = Name::new_unchecked(&format!("_{kind}.{}", spec.name));
            let mut journal_spec = TopicSpec::new(name);
            journal_spec.retention = spec.delivery_retention.clone();
            self.set_topic(journal, journal_spec, at);
        }
    }

    fn topic_mut(&mut self, name: &Name) -> Result<&mut Topic, ChangeRefusal> {
        self.names
            .get(name)
            .filter(|id| !id.is_journal())
            .and_then(|id| self.topics.get_mut(id))
            .ok_or(ChangeRefusal::NoTopic)
    }
}
