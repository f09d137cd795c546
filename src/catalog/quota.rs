//! Users' quotas: how many topics and subscriptions they own, and how many bytes their topics retain.
//! Lowering a quota removes nothing. It only refuses what would add to the use.

use std::collections::BTreeMap;

use super::{Catalog, ChangeRefusal};
use crate::model::{Name, Quota};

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

    /// Fills in `bytes_left`, unless it is current.
    pub(super) fn compute_bytes_left(&mut self) {
        if self.bytes_left.is_some() {
            return;
        }
        let quotas = self
            .users()
            .iter()
            .filter_map(|(name, it)| Some((name.clone(), it.spec.quota?.bytes?)));
        let mut left = BTreeMap::from_iter(quotas);
        if !left.is_empty() {
            for topic in self.topics.values().filter(|it| !it.spec.name.is_built_in()) {
                if let Some(left) = topic.spec.owner.as_ref().and_then(|it| left.get_mut(it)) {
                    *left = left.saturating_sub(topic.bytes_ever - topic.bytes_trimmed);
                }
            }
        }
        self.bytes_left = Some(left);
    }
}
