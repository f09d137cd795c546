//! Who asks for an event to be stored, and whether they may have its answer published to another topic.

use super::Rejection;
use crate::catalog::{Catalog, Topic};
use crate::model::{Caller, Invalid, Principal, RecordBuilder, ReplyTo, Right};

#[derive(Clone, Copy)]
pub(crate) enum Sender<'a> {
    /// The program that the node runs in.
    Host,
    User(Principal<'a>),
    /// A sender with no token.
    Anonymous,
}

impl Sender<'_> {
    /// The caller as whom this sender may publish to `topic` with no further credential, if it may.
    pub(crate) fn publisher_to(self, topic: &Topic) -> Option<Caller> {
        let spec = &topic.spec;
        match self {
            _ if spec.name.is_built_in() => None,
            Sender::Host => Some(Caller::HOST),
            Sender::User(user)
                if user.may(Right::Publish, spec) && !spec.accept.kind.has_secrets() =>
            {
                Some(user.caller)
            }
            _ => None,
        }
    }

    /// Checks that this sender may have an answer published to `target`, and stores that in the event's `record`.
    pub(crate) fn grant_reply(
        self,
        catalog: &Catalog,
        field: &str,
        target: &ReplyTo,
        record: &mut RecordBuilder,
    ) -> Result<(), Rejection> {
        // A missing topic gets the same error, so that the error reveals no topic's name.
        let allowed = catalog
            .topic_named(target.topic.as_str())
            .and_then(|it| Some((it, self.publisher_to(it)?)));
        let (topic, caller) =
            allowed.ok_or_else(|| Rejection::ReplyForbidden(target.topic.to_string()))?;
        Invalid::unless(
            topic.spec.encrypt_to.is_empty(),
            field,
            "an encrypted topic cannot take replies",
        )?;
        // Otherwise a token could publish from an address that the topic excludes.
        let is_reachable = topic.spec.accept.from.is_none() || caller == Caller::HOST;
        Invalid::unless(is_reachable, field, "a topic with accept.from cannot take replies")?;
        target.write(topic.id, caller, record);
        Ok(())
    }
}
