//! Applies changes of subscriptions to the catalog: new settings, operators' actions and secret
//! rotations.
//!
//! In this file, `at` is the log index of the entry being applied.

use super::command::ChangeResult;
use super::{
    CatalogUpdate, ChangeRefusal, Changed, Precondition, Progress, Subscription,
    SubscriptionAction, Topic,
};
use crate::model::{
    LogIndex, Name, Offset, Secret, Sign, Start, SubscriptionId, SubscriptionSpec, Timestamp,
    limits,
};

/// The fields of a `Change::PutSubscription`, and what is known about its caller.
pub(super) struct SubscriptionPut {
    pub(super) spec: SubscriptionSpec,
    /// If `spec.start` is a time, the offset for that time.
    pub(super) start: Option<Offset>,
    pub(super) secret: Secret,
    /// The node generated `secret`. An existing secret then stays, if it suits the signing scheme.
    pub(super) is_secret_generated: bool,
    pub(super) expect: Precondition,
    /// The caller's user. It is used only for a new subscription.
    pub(super) owner: Option<Name>,
    /// The caller is not an admin, so the subscription may reach only public addresses. It is used
    /// only for a new subscription.
    pub(super) guarded: bool,
    /// The caller's token lacks `manage`.
    pub(super) restricted: bool,
    pub(super) has_tables: bool,
}

impl Topic {
    /// Creates a subscription, or replaces its settings and retains its progress.
    pub(super) fn put_subscription(
        &mut self,
        at: LogIndex,
        now: Timestamp,
        put: SubscriptionPut,
        updates: &mut Vec<CatalogUpdate>,
    ) -> ChangeResult {
        let SubscriptionPut {
            spec,
            start,
            secret,
            is_secret_generated: spare,
            expect,
            owner,
            guarded,
            restricted,
            has_tables,
        } = put;
        if !self.spec.encrypt_to.is_empty() && spec.setting_that_reads_body().is_some() {
            return Err(ChangeRefusal::NeedsPlainBody);
        }
        expect.check(
            self.subscriptions.get(&spec.name).map(|it| it.revision),
            ChangeRefusal::NoSubscription,
        )?;
        let Some(old) = self.subscriptions.get_mut(&spec.name) else {
            let start = start_offset(self, &spec, start, now)?;
            let id = SubscriptionId(at.0);
            let progress =
                Progress { cursor: start, orders: vec![spec.order.clone()], ..Progress::default() };
            let mut new = Subscription {
                id,
                machine: spec.is_machine().then(Box::default),
                spec: spec.into(),
                revision: at,
                created: now,
                start,
                progress,
                secret,
                owner,
                guarded: guarded || restricted,
                restricted,
                retired: Vec::new(),
                actions: Vec::new(),
                candidates: None,
                former_filters: Default::default(),
                is_handed_over: false,
                handed_over_at: Timestamp::default(),
                stays_guarded: false,
                state_since: None,
            };
            if has_tables {
                new.start_candidates(start..self.next);
            }
            self.subscriptions.insert(new.into());
            updates.push(CatalogUpdate::Subscription(self.id, id));
            return Ok(Changed::Created);
        };
        if old.spec.kind != spec.kind {
            return Err(ChangeRefusal::KindIsFixed);
        }
        if spec.is_machine() && old.spec.order != spec.order {
            return Err(ChangeRefusal::OrderIsFixed);
        }
        if old.spec.start != spec.start {
            return Err(ChangeRefusal::StartIsFixed);
        }
        let needs_private_key = |spec: &SubscriptionSpec| spec.sign == Some(Sign::Ed25519 {});
        if !spare && old.secret != secret
            || needs_private_key(&old.spec) != needs_private_key(&spec)
        {
            (old.secret, old.retired) = (secret, Vec::new());
        }
        // Retry at once, because the new URL may accept events that the old one refused.
        if old.spec.url != spec.url {
            old.queue_action(at, SubscriptionAction::RetryNow)?;
        }
        if restricted && !old.spec.has_same_destination(&spec) {
            (old.restricted, old.guarded) = (true, true);
        }
        updates.push(CatalogUpdate::Subscription(self.id, old.id));
        let mut old = self.subscriptions.remove(&spec.name).ok_or(ChangeRefusal::NoSubscription)?;
        let former = std::mem::replace(&mut old.spec, spec.into());
        old.revision = at;
        if has_tables && former.filter != old.spec.filter {
            let judged_until = old.first_unread(self.next).unwrap_or(self.next);
            old.former_filters.push(former.filter.clone(), judged_until, at, self.first);
            old.start_candidates(judged_until..self.next);
        }
        self.subscriptions.insert(old);
        Ok(Changed::Replaced)
    }

    pub(super) fn subscription_mut(
        &mut self,
        name: &Name,
    ) -> Result<&mut Subscription, ChangeRefusal> {
        self.subscriptions.get_mut(name).ok_or(ChangeRefusal::NoSubscription)
    }
}

impl Subscription {
    /// Queues an action for the subscription's actor. A pause, a resume or a retry replaces a
    /// pending action of its kind, so only a replay or a cancellation can find the queue full.
    pub(super) fn queue_action(
        &mut self,
        at: LogIndex,
        action: SubscriptionAction,
    ) -> Result<(), ChangeRefusal> {
        match action {
            SubscriptionAction::Pause | SubscriptionAction::Resume => {
                self.actions.retain(|(_, it)| {
                    !matches!(it, SubscriptionAction::Pause | SubscriptionAction::Resume)
                })
            }
            SubscriptionAction::RetryNow => self.actions.retain(|(_, it)| *it != action),
            _ if self.actions.len() >= limits::PENDING_ACTIONS
                || match action {
                    SubscriptionAction::Cancel(_) => {
                        self.progress.cancelled.runs().len() >= limits::CANCELLED_RUNS
                    }
                    SubscriptionAction::CancelDead => false,
                    _ => self.progress.replay.len() >= limits::REPLAY_RUNS,
                } =>
            {
                return Err(ChangeRefusal::Busy);
            }
            _ => {}
        }
        self.actions.push((at, action));
        Ok(())
    }

    /// Makes `secret` the current secret. Earlier secrets also sign deliveries, at most until
    /// `until`.
    pub(super) fn rotate_secret(
        &mut self,
        at: LogIndex,
        now: Timestamp,
        secret: Secret,
        until: Timestamp,
    ) {
        self.retired.insert(0, (std::mem::replace(&mut self.secret, secret), until));
        // A short overlap suggests that the old secrets have leaked, so it also shortens the
        // overlaps of earlier rotations.
        self.retired.iter_mut().for_each(|(_, end)| *end = until.min(*end));
        self.retired.retain(|(_, end)| *end > now);
        self.retired.truncate(limits::MAX_SECRETS - 1);
        self.revision = at;
    }
}

/// The offset at which a new subscription starts. A start before the oldest retained event moves up
/// to that event.
fn start_offset(
    topic: &Topic,
    spec: &SubscriptionSpec,
    offset_at_time: Option<Offset>,
    now: Timestamp,
) -> Result<Offset, ChangeRefusal> {
    let wanted = match spec.start {
        Start::Latest => topic.next,
        Start::Earliest => topic.first,
        Start::Offset(offset) => offset,
        Start::Time(time) if time.since(now) > limits::SUBSCRIPTION_CLOCK_SLACK => {
            return Err(ChangeRefusal::StartIsAhead);
        }
        Start::Time(_) => offset_at_time.unwrap_or(topic.first),
    };
    if wanted > topic.next { Err(ChangeRefusal::StartIsAhead) } else { Ok(wanted.max(topic.first)) }
}
