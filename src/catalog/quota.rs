//! Users' quotas: how many topics and subscriptions they own, and how many bytes their topics and their machines hold.
//! Lowering a quota removes nothing. It only refuses what would add to the use.

use std::collections::BTreeMap;

use super::{Catalog, ChangeRefusal};
use crate::model::{Name, Quota, TopicId};

impl Catalog {
    pub(crate) fn quota_of(&self, user: Option<&Name>) -> Quota {
        user.and_then(|it| self.users().get(it)?.spec.quota).unwrap_or_default()
    }

    /// Checks that `user` may own one more topic.
    pub(super) fn check_topic_quota(&self, user: Option<&Name>) -> Result<(), ChangeRefusal> {
        let owned = || self.topics.values().filter(|it| it.spec.owner.as_ref() == user).count();
        match self.quota_of(user).topics {
            Some(quota) if owned() as u64 >= quota => Err(ChangeRefusal::TopicQuota(quota)),
            _ => Ok(()),
        }
    }

    /// Checks that `user` may own one more subscription. Those that were handed over also count for their topic's
    /// owner, who could otherwise create any number of them.
    pub(super) fn check_subscription_quota(
        &self,
        user: Option<&Name>,
    ) -> Result<(), ChangeRefusal> {
        let counted = self.topics.values().flat_map(|topic| {
            topic.subscriptions.values().filter(move |it| {
                it.owner.as_ref() == user || it.is_handed_over && topic.spec.owner.as_ref() == user
            })
        });
        match self.quota_of(user).subscriptions {
            Some(quota) if counted.count() as u64 >= quota => {
                Err(ChangeRefusal::SubscriptionQuota(quota))
            }
            _ => Ok(()),
        }
    }

    /// The user against whose quota the topic's bytes count. Journals count only if they may hold answers, which can
    /// be far larger than their events.
    fn payer(&self, id: TopicId) -> Option<&Name> {
        let topic =
            self.topics.get(&id.without_journal()).filter(|it| !it.spec.name.is_built_in())?;
        topic.spec.owner.as_ref().filter(|_| !id.is_journal() || topic.answer_key.is_some())
    }

    /// Counts `bytes` more in a topic, and returns false if its owner's quota forbids that. A journal is never refused.
    pub(super) fn charge_quota(&mut self, topic: TopicId, bytes: u64) -> bool {
        self.compute_bytes_left();
        let has_quotas = self.bytes_left.as_ref().is_some_and(|it| !it.is_empty());
        let payer = has_quotas.then(|| self.payer(topic).cloned()).flatten();
        let Some(left) = payer.and_then(|it| self.bytes_left.as_mut()?.get_mut(&it)) else {
            return true;
        };
        let is_allowed = bytes <= *left || topic.is_journal();
        *left = left.saturating_sub(if is_allowed { bytes } else { 0 });
        is_allowed
    }

    pub(super) fn refund_quota(&mut self, topic: TopicId, bytes: u64) {
        let has_quota = self.quota_of(self.payer(topic)).bytes.is_some();
        // An owner who was over the quota has nothing left, so the refund cannot just be added.
        self.bytes_left.take_if(|_| has_quota && bytes > 0);
    }

    /// Counts `bytes` more in a topic, even beyond its owner's quota.
    pub(super) fn charge_regardless(&mut self, topic: TopicId, bytes: u64) {
        let payer = self.payer(topic).filter(|it| self.quota_of(Some(it)).bytes.is_some()).cloned();
        self.note_resize(payer.as_ref(), [0, bytes]);
    }

    /// Notes that something of `user`'s has gone from one size to another.
    pub(super) fn note_resize(&mut self, user: Option<&Name>, [old, new]: [u64; 2]) {
        match user.and_then(|it| self.bytes_left.as_mut()?.get_mut(it)) {
            // A user who has nothing left may be over the quota by any amount.
            Some(0) if new < old => self.bytes_left = None,
            Some(left) => *left = left.saturating_add(old).saturating_sub(new),
            None => {}
        }
    }

    pub(super) fn has_bytes_left(&self, user: Option<&Name>, bytes: u64) -> bool {
        let Some(user) = user.filter(|_| self.quota_of(user).bytes.is_some()) else { return true };
        let fits = |left: &BTreeMap<Name, u64>| left.get(user).is_none_or(|it| bytes <= *it);
        self.bytes_left.as_ref().map_or_else(|| fits(&self.count_bytes_left()), fits)
    }

    /// Whether the quota of the topic's owner allows `bytes` more.
    pub(crate) fn topic_has_room(&self, topic: TopicId, bytes: u64) -> bool {
        self.has_bytes_left(self.payer(topic), bytes)
    }

    /// Fills in `bytes_left`, unless it is current.
    pub(super) fn compute_bytes_left(&mut self) {
        if self.bytes_left.is_none() {
            self.bytes_left = Some(self.count_bytes_left());
        }
    }

    fn count_bytes_left(&self) -> BTreeMap<Name, u64> {
        let quotas = self
            .users()
            .iter()
            .filter_map(|(name, it)| Some((name.clone(), it.spec.quota?.bytes?)));
        let mut left = BTreeMap::from_iter(quotas);
        if !left.is_empty() {
            for topic in self.topics.values() {
                if let Some(left) = self.payer(topic.id).and_then(|it| left.get_mut(it)) {
                    *left = left.saturating_sub(
                        topic.bytes_ever - topic.bytes_trimmed + topic.delayed.bytes,
                    );
                }
            }
            for (_, machine) in
                self.machines.iter().filter_map(|(id, topic)| self.subscription(*topic, *id))
            {
                if let Some((left, summary)) = machine
                    .owner
                    .as_ref()
                    .and_then(|it| left.get_mut(it))
                    .zip(machine.machine.as_ref())
                {
                    *left = left.saturating_sub(summary.bytes);
                }
            }
        }
        left
    }
}
