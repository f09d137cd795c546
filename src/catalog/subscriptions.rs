//! Applies entries about subscriptions to the catalog: new settings, operators' actions, secret
//! rotations and reports of delivery progress.
//!
//! In this file, `at` is the log index of the entry being applied.

use super::command::ChangeResult;
use super::{
    ApplyResult, Catalog, CatalogUpdate, ChangeRefusal, Changed, Precondition, Progress,
    ProgressReport, SealedKeys, Subscription, SubscriptionAction, Topic, from_json,
};
use crate::model::{
    Entry, LogIndex, Name, Offset, Secret, Sign, Start, SubscriptionId, SubscriptionSpec,
    Timestamp, limits,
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
            let new = Subscription {
                id,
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
            };
            self.subscriptions.insert(new.spec.name.clone(), new);
            updates.push(CatalogUpdate::Subscription(self.id, id));
            return Ok(Changed::Created);
        };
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
        (old.spec, old.revision) = (spec.into(), at);
        updates.push(CatalogUpdate::Subscription(self.id, old.id));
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
    /// pending action of its kind, so only a replay can find the queue full.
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
                || self.progress.replay.len() >= limits::REPLAY_RUNS =>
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

impl Catalog {
    /// Applies a `Progress` entry: updates the progress, drops the actions that have been
    /// processed, and stores the entry's attempts and alerts. The result is `Stale` if the
    /// subscription is gone, or the report is not based on its current progress.
    pub(super) fn apply_progress_report(
        &mut self,
        entry: &Entry,
        updates: &mut Vec<CatalogUpdate>,
    ) -> Result<ApplyResult, String> {
        let end = memchr::memchr(b'\n', &entry.data)
            .ok_or("the entry's progress report is not terminated")?;
        let ProgressReport { topic, subscription, advance } = from_json(&entry.data[..end])?;
        let subscriptions = self.topics.get_mut(&topic).map(|topic| &mut topic.subscriptions);
        let Some(found) =
            subscriptions.and_then(|all| all.values_mut().find(|it| it.id == subscription))
        else {
            return Ok(ApplyResult::Stale);
        };
        if !found.progress.apply_delta(advance) {
            return Ok(ApplyResult::Stale);
        }
        found
            .actions
            .retain(|(requested_at, _)| *requested_at > found.progress.standing.last_action);
        self.store_events(entry, end + 1, &SealedKeys::new(), updates).map(|_| ApplyResult::Done)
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
