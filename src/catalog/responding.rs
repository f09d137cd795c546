//! The catalog's rules for topics that stand in for an application: which topic has which host, and who may choose
//! the subscription whose answers go to callers.

use super::{Catalog, Change, ChangeRefusal, Subscription, Topic};
use crate::model::{HostName, Principal, TopicId, TopicSpec};

impl Topic {
    /// The subscription that `respond` names, if it exists and can answer.
    pub(crate) fn responder(&self) -> Option<&Subscription> {
        self.subscriptions
            .get(&self.spec.respond.as_ref()?.subscription)
            .filter(|it| !it.spec.is_pull())
    }

    /// Whether `principal` may create the subscription that `respond` names. Otherwise a member could take the name,
    /// and answer the callers. Or a member could name an admin's subscription in advance, and read through it.
    fn lets_create_responder(&self, principal: &Principal) -> bool {
        principal.has_full_scope(&self.spec)
            && match &self.respond_set_by {
                Some(member) => member == principal.user,
                None => principal.is_admin_or_owner(&self.spec),
            }
    }
}

impl Subscription {
    /// Whether no answer can come soon, so that a caller should not wait for one.
    pub(crate) fn is_stalled(&self) -> bool {
        self.progress.standing.down || self.halt_reason().is_some()
    }
}

impl Catalog {
    /// The topic that has the host in this `Host` header.
    pub(crate) fn topic_at_host(&self, header: &[u8]) -> Option<&Topic> {
        if self.hosts.is_empty() {
            return None;
        }
        self.topic(*self.hosts.get(&HostName::in_header(header)?)?)
    }

    /// Checks that no topic but `id` has any of the hosts in `spec`.
    pub(super) fn check_hosts(
        &self,
        id: Option<TopicId>,
        spec: &TopicSpec,
    ) -> Result<(), ChangeRefusal> {
        let is_taken =
            spec.hosts.iter().any(|host| self.hosts.get(host).is_some_and(|it| Some(*it) != id));
        if is_taken { Err(ChangeRefusal::HostTaken) } else { Ok(()) }
    }

    /// Lists the topic under exactly the hosts that it now has.
    pub(super) fn update_hosts(&mut self, id: TopicId) {
        self.hosts.retain(|_, topic| *topic != id);
        let hosts = self.topics.get(&id).into_iter().flat_map(|it| &it.spec.hosts);
        self.hosts.extend(hosts.map(|host| (host.clone(), id)));
    }

    /// Checks the part of `change` that decides which subscription answers a topic's callers.
    pub(super) fn authorize_responder(
        &self,
        principal: &Principal,
        change: &Change,
    ) -> Result<(), ChangeRefusal> {
        match change {
            Change::PutTopic { spec: TopicSpec { name, respond: Some(respond), .. }, .. } => {
                let topic = self
                    .topic_named(name.as_str())
                    .filter(|it| it.spec.respond.as_ref() != Some(respond));
                let is_someone_elses = topic.is_some_and(|topic| {
                    topic
                        .subscriptions
                        .get(&respond.subscription)
                        .is_some_and(|it| !it.shows_secrets_to(principal, topic))
                });
                if is_someone_elses { Err(ChangeRefusal::Forbidden) } else { Ok(()) }
            }
            Change::PutSubscription { topic, spec, .. } => {
                let is_reserved = self.topic_named(topic.as_str()).is_some_and(|it| {
                    it.spec.responds_with(&spec.name)
                        && it.subscriptions.get(&spec.name).is_none()
                        && !it.lets_create_responder(principal)
                });
                if is_reserved { Err(ChangeRefusal::NamedByRespond) } else { Ok(()) }
            }
            _ => Ok(()),
        }
    }
}
