//! A desk that acts for a user.

use super::{Desk, Rejection};
use crate::catalog::{Catalog, Need, Refusal};
use crate::model::{Invalid, Principal};

impl Rejection {
    /// `name` is that of what was to be changed or read: the topic, or something of it, or a user.
    pub(super) fn of(refusal: Refusal, topic: &str, name: &str) -> Self {
        match refusal {
            Refusal::Exists => Rejection::Exists(name.into()),
            Refusal::NoTopic => Rejection::NoTopic(topic.into()),
            Refusal::NoSubscription => Rejection::NoSubscription(name.into()),
            Refusal::NoUser => Rejection::NoUser,
            Refusal::NoToken => Rejection::NoToken,
            Refusal::Raced => Rejection::Raced,
            Refusal::Busy => Rejection::Busy,
            Refusal::Unauthorized => Rejection::Unauthorized,
            Refusal::Forbidden => Rejection::Forbidden,
            Refusal::LastAdmin => Rejection::Conflict("that would leave no admin"),
            Refusal::TooManyTokens => {
                Rejection::Conflict("the user has as many tokens as it may; revoke some")
            }
            Refusal::NeedsPlainBody => Invalid::new(
                "encrypt_to",
                "a subscription's order, filter or sign needs the plain body",
            )
            .into(),
            Refusal::StartIsFixed => {
                Invalid::new("start", "cannot change once the subscription is made").into()
            }
            Refusal::StartIsAhead => Invalid::new("start", "is past the end of the topic").into(),
        }
    }
}

impl Desk {
    /// For the holder of `token`. Unless `stale` will do, the node must be sure that it has every revocation.
    pub(crate) async fn acting_for(&self, token: &[u8], stale: bool) -> Result<Desk, Rejection> {
        if !stale && !self.group.is_current() {
            self.group.catch_up().await?;
        }
        let by = self.look(|catalog| catalog.caller(token).ok_or(Rejection::Unauthorized)).await?;
        Ok(Desk { by, ..self.clone() })
    }

    /// Whom it acts for.
    pub(crate) fn who<'a>(&self, catalog: &'a Catalog) -> Result<Principal<'a>, Rejection> {
        catalog.principal(self.by, self.clock.wall().into()).ok_or(Rejection::Unauthorized)
    }

    /// From now on it finds no other topic than the one that was judged, whatever takes its name.
    pub(crate) async fn require(&mut self, need: Need<'_>) -> Result<(), Rejection> {
        let (topic, name) = match need {
            Need::SeeTopic(topic)
            | Need::Credentials(topic)
            | Need::Topic(topic, _)
            | Need::PutTopic(topic) => (topic, topic),
            Need::SeeSubscription(topic, name)
            | Need::OwnSubscription(topic, name)
            | Need::PutSubscription(topic, name) => (topic, name),
            _ => ("", ""),
        };
        let judged = self.look(|catalog| {
            catalog
                .judge(&self.who(catalog)?, need)
                .map_err(|refusal| Rejection::of(refusal, topic, name))?;
            Ok(catalog.topic_named(topic).map(|it| it.id))
        });
        self.bound = judged.await?;
        Ok(())
    }
}
