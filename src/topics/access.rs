//! Who a caller is, and whether it may do what it asks.

use super::{Desk, Rejection};
use crate::catalog::{Catalog, Change, ChangeRefusal, Permission};
use crate::model::{Caller, Invalid, Principal, limits};

impl Rejection {
    /// `name` is that of what was to be changed or read: the topic, or something of it, or a user.
    pub(super) fn of(refusal: ChangeRefusal, topic: &str, name: &str) -> Self {
        match refusal {
            ChangeRefusal::Exists => Rejection::Exists(name.into()),
            ChangeRefusal::NoTopic => Rejection::NoTopic(topic.into()),
            ChangeRefusal::NoSubscription => Rejection::NoSubscription(name.into()),
            ChangeRefusal::NoUser => Rejection::NoUser,
            ChangeRefusal::NoToken => Rejection::NoToken,
            ChangeRefusal::Raced => Rejection::Raced,
            ChangeRefusal::Busy => Rejection::Busy,
            ChangeRefusal::Unauthorized => Rejection::Unauthorized,
            ChangeRefusal::Forbidden => Rejection::Forbidden,
            ChangeRefusal::LastAdmin => Rejection::Conflict(
                "that would leave no admin who can log in; first give one a password, a key or another token that does not expire",
            ),
            ChangeRefusal::NameTaken => Rejection::Conflict(
                "a subscription of that name belongs to another user or to a token without `manage`, which could read the new url, headers, filter or secret; remove it first, or change it by PATCH",
            ),
            ChangeRefusal::TooManyTokens => {
                Rejection::Conflict("the user has as many tokens as it may; revoke some")
            }
            ChangeRefusal::NeedsPlainBody => Invalid::new(
                "encrypt_to",
                "a subscription's order, filter or sign needs the plain body",
            )
            .into(),
            ChangeRefusal::StartIsFixed => {
                Invalid::new("start", "cannot change once the subscription is made").into()
            }
            ChangeRefusal::StartIsAhead => {
                Invalid::new("start", "is past the end of the topic").into()
            }
        }
    }
}

impl Desk {
    /// Whose `token` is. Unless `stale` will do, the node must be sure that it has every revocation.
    pub(crate) async fn authenticate(
        &self,
        token: &[u8],
        stale: bool,
    ) -> Result<Caller, Rejection> {
        if !stale && !self.group.is_current() {
            self.group.catch_up().await?;
        }
        self.look(|catalog| catalog.caller(token).ok_or(Rejection::Unauthorized)).await
    }

    /// The user and the scope of a token that is still good.
    pub(crate) fn who<'a>(
        &self,
        by: Caller,
        catalog: &'a Catalog,
    ) -> Result<Principal<'a>, Rejection> {
        catalog.principal(by, self.clock.wall().into()).ok_or(Rejection::Unauthorized)
    }

    /// Judges a change before it is proposed. `apply` has the last word.
    pub(super) fn may(
        &self,
        by: Caller,
        catalog: &Catalog,
        change: &Change,
    ) -> Result<(), Rejection> {
        catalog.judge_change(by, change, self.clock.wall().into()).map_err(|refusal| {
            let (topic, name) = change.names();
            Rejection::of(refusal, &topic, &name)
        })
    }

    /// While a member runs the older release, `apply` follows that release's rules. So the proposer
    /// enforces the newer ones, and refuses what only the newer format can do.
    pub(super) async fn check_at_old_level(
        &self,
        by: Caller,
        change: &Change,
    ) -> Result<(), Rejection> {
        self.group.catch_up().await?;
        let needed = {
            let catalog = self.store.catalog();
            self.may(by, &catalog, change)?;
            catalog.needs_format_2(by, change, self.clock.wall().into())
        };
        match needed {
            Some(feature) => self.require_current_level(feature).await,
            None => Ok(()),
        }
    }

    pub(crate) async fn require_current_level(
        &self,
        feature: &'static str,
    ) -> Result<(), Rejection> {
        let mut tip = self.store.tip();
        let raised = async {
            while !self.store.catalog().is_at_current_level() {
                tip.changed().await.ok()?;
            }
            Some(())
        };
        let raised = tokio::time::timeout(limits::LEVEL_WAIT, raised).await;
        raised.ok().flatten().ok_or(Rejection::OldFormat(feature))
    }

    /// From now on it finds no other topic than the one that was judged, whatever takes its name.
    pub(crate) async fn require(
        &mut self,
        by: Caller,
        need: Permission<'_>,
    ) -> Result<(), Rejection> {
        let (topic, name) = match need {
            Permission::SeeTopic(topic)
            | Permission::RawEvents(topic)
            | Permission::Topic(topic, _)
            | Permission::PutTopic(topic) => (topic, topic),
            Permission::SeeSubscription(topic, name)
            | Permission::RemoveSubscription(topic, name)
            | Permission::OwnSubscription(topic, name)
            | Permission::PutSubscription(topic, name) => (topic, name),
            _ => ("", ""),
        };
        let judged = self.look(|catalog| {
            catalog
                .judge(&self.who(by, catalog)?, need)
                .map_err(|refusal| Rejection::of(refusal, topic, name))?;
            Ok(catalog.topic_named(topic).map(|it| it.id))
        });
        self.bound = judged.await?;
        Ok(())
    }
}
