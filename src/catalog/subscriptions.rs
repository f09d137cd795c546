//! Applying changes of subscriptions, and their progress.

use super::changes::ChangeResult;
use super::{
    ApplyResult, Catalog, CatalogUpdate, ChangeRefusal, Changed, Precondition, Progress,
    ProgressReport, SealedKeys, Subscription, SubscriptionAction, Topic, from_json,
};
use crate::model::{
    Entry, LogIndex, Name, Offset, Secret, Sign, Start, SubscriptionId, SubscriptionSpec,
    Timestamp, limits,
};

/// A client that says "now" may be a little ahead.
const CLOCK_SLACK: std::time::Duration = std::time::Duration::from_secs(60);

pub(super) struct SubscriptionPut {
    pub(super) spec: SubscriptionSpec,
    pub(super) start: Option<Offset>,
    pub(super) secret: Secret,
    pub(super) spare: bool,
    pub(super) expect: Precondition,
    /// These two count for a new one only.
    pub(super) owner: Option<Name>,
    pub(super) guarded: bool,
    /// The token that asks for it lacks `manage`.
    pub(super) restricted: bool,
}

impl Topic {
    pub(super) fn put_subscription(
        &mut self,
        at: LogIndex,
        now: Timestamp,
        put: SubscriptionPut,
        notices: &mut Vec<CatalogUpdate>,
    ) -> ChangeResult {
        let SubscriptionPut { spec, start, secret, spare, expect, owner, guarded, restricted } =
            put;
        if !self.spec.encrypt_to.is_empty() && spec.reads_body().is_some() {
            return Err(ChangeRefusal::NeedsPlainBody);
        }
        expect.check(
            self.subscriptions.get(&spec.name).map(|it| it.revision),
            ChangeRefusal::NoSubscription,
        )?;
        let Some(old) = self.subscriptions.get_mut(&spec.name) else {
            let (start, id) = (start_of(self, &spec, start, now)?, SubscriptionId(at.0));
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
                errands: Vec::new(),
            };
            self.subscriptions.insert(new.spec.name.clone(), new);
            notices.push(CatalogUpdate::Subscription(self.id, id));
            return Ok(Changed::Created);
        };
        if old.spec.start != spec.start {
            return Err(ChangeRefusal::StartIsFixed);
        }
        let is_private = |spec: &SubscriptionSpec| spec.sign == Some(Sign::Ed25519 {});
        if !spare && old.secret != secret || is_private(&old.spec) != is_private(&spec) {
            (old.secret, old.retired) = (secret, Vec::new());
        }
        // What the old address has refused, the new one may take.
        if old.spec.url != spec.url {
            old.add_errand(at, SubscriptionAction::RetryNow)?;
        }
        if restricted && !old.spec.has_same_destination(&spec) {
            (old.restricted, old.guarded) = (true, true);
        }
        (old.spec, old.revision) = (spec.into(), at);
        notices.push(CatalogUpdate::Subscription(self.id, old.id));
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
    pub(super) fn add_errand(
        &mut self,
        at: LogIndex,
        errand: SubscriptionAction,
    ) -> Result<(), ChangeRefusal> {
        match errand {
            SubscriptionAction::Pause | SubscriptionAction::Resume => {
                self.errands.retain(|(_, it)| {
                    !matches!(it, SubscriptionAction::Pause | SubscriptionAction::Resume)
                })
            }
            SubscriptionAction::RetryNow => self.errands.retain(|(_, it)| *it != errand),
            _ if self.errands.len() >= limits::ERRANDS
                || self.progress.replay.len() >= limits::REPLAY_RUNS =>
            {
                return Err(ChangeRefusal::Busy);
            }
            _ => {}
        }
        self.errands.push((at, errand));
        Ok(())
    }

    pub(super) fn rotate(
        &mut self,
        at: LogIndex,
        now: Timestamp,
        secret: Secret,
        until: Timestamp,
    ) {
        self.retired.insert(0, (std::mem::replace(&mut self.secret, secret), until));
        // A short overlap means that the old ones have leaked, so it ends the longer ones too.
        self.retired.iter_mut().for_each(|(_, end)| *end = until.min(*end));
        self.retired.retain(|(_, end)| *end > now);
        self.retired.truncate(limits::SECRETS - 1);
        self.revision = at;
    }
}

impl Catalog {
    pub(super) fn report(
        &mut self,
        entry: &Entry,
        notices: &mut Vec<CatalogUpdate>,
    ) -> Result<ApplyResult, String> {
        let end = memchr::memchr(b'\n', &entry.data).ok_or("its report has no end")?;
        let ProgressReport { topic, subscription, advance } = from_json(&entry.data[..end])?;
        let subscriptions = self.topics.get_mut(&topic).map(|topic| &mut topic.subscriptions);
        let Some(found) =
            subscriptions.and_then(|all| all.values_mut().find(|it| it.id == subscription))
        else {
            return Ok(ApplyResult::Stale);
        };
        if !found.progress.advance(advance) {
            return Ok(ApplyResult::Stale);
        }
        found.errands.retain(|(asked, _)| *asked > found.progress.standing.errand);
        self.store(entry, end + 1, &SealedKeys::new(), notices).map(|_| ApplyResult::Done)
    }
}

fn start_of(
    topic: &Topic,
    spec: &SubscriptionSpec,
    at_time: Option<Offset>,
    now: Timestamp,
) -> Result<Offset, ChangeRefusal> {
    let wanted = match spec.start {
        Start::Latest => topic.next,
        Start::Earliest => topic.first,
        Start::Offset(offset) => offset,
        Start::Time(time) if time.since(now) > CLOCK_SLACK => {
            return Err(ChangeRefusal::StartIsAhead);
        }
        Start::Time(_) => at_time.unwrap_or(topic.first),
    };
    if wanted > topic.next { Err(ChangeRefusal::StartIsAhead) } else { Ok(wanted.max(topic.first)) }
}
