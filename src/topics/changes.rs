//! Commits changes of topics, subscriptions, users and tokens to the Raft log, each with its record
//! for the audit topic. The handles that administer those things all write through it.

use std::sync::Arc;

use nightdesk_actors::{Address, Reply};

use super::audit::audit_record;
use super::event_ids::EventIds;
use super::{CatalogReader, EncodedChange, Rejection, TopicsMessage, TopicsSubsystem};
use crate::catalog::{Catalog, Change, Changed};
use crate::model::{Caller, Entropy, Secret, TokenHash, TopicSpec, limits};

/// The one path by which a [`Change`] reaches the log.
#[derive(Clone)]
pub(crate) struct ChangeWriter {
    pub(super) address: Address<TopicsSubsystem>,
    pub(super) reader: CatalogReader,
    pub(super) ids: Arc<EventIds>,
    pub(super) entropy: Entropy,
}

impl ChangeWriter {
    /// Commits `change`, and then waits until reads on every node show it. `by` is the caller's
    /// token, or `Caller::HOST` for the program that embeds the node.
    pub(crate) async fn commit(
        &self,
        by: Caller,
        mut change: Change,
    ) -> Result<Changed, Rejection> {
        if let Change::PutTopic { spec: TopicSpec { respond: Some(_), .. }, answer_key, .. } =
            &mut change
        {
            *answer_key = Some(Secret(TokenHash::generate("key", &self.entropy).0));
        }
        if !self.reader.catalog().is_at_current_level() {
            Box::pin(self.check_at_old_level(by, &change)).await?;
        }
        if change.has_secrets() {
            // If another member lacks the key, the change is stored unencrypted until that member has it.
            let awaits_key =
                |it: &Catalog| it.secrets_key().is_none() && it.keyring().ids().next().is_some();
            Box::pin(self.reader.wait_for_catalog(limits::SECRETS_KEY_WAIT, |it| !awaits_key(it)))
                .await;
        }
        let (topic, name) = change.names();
        let audit = audit_record(&self.reader, self.ids.next(), by, &change);
        // An entry that the catalog cannot decode would stop every node, at every start.
        if !Change::decode(&change.encode(&audit)).is_ok_and(|(decoded, _)| decoded == change) {
            return Err(Rejection::Malformed("these settings cannot be stored as they are"));
        }
        let encoded = EncodedChange(self.reader.catalog().encode_change(&change, &audit));
        let (reply, answer) = Reply::channel();
        self.address
            .send(TopicsMessage::Change(encoded, reply))
            .await
            .map_err(|_| Rejection::Unavailable)?;
        let changed = answer
            .await
            .ok_or(Rejection::Unknown)??
            .map_err(|refusal| Rejection::from_refusal(refusal, &topic, &name))?;
        // If the change may have taken a right away, wait until no node can still honour that
        // right.
        let revocation_wait = async {
            if changed == Changed::Narrowed {
                self.reader.sources.barrier.wait_for_all_members().await
            }
        };
        // The change is committed, so it counts as a success even if the wait for readers fails.
        let _ = Box::pin(futures_util::future::join(
            self.reader.wait_until_readable(self.reader.sources.clock.now()),
            revocation_wait,
        ))
        .await;
        Ok(changed)
    }

    /// Checks that `by` may make `change`, without proposing it. The catalog checks again when it
    /// applies the change, and that check is the one that counts.
    pub(super) fn authorize(
        &self,
        by: Caller,
        catalog: &Catalog,
        change: &Change,
    ) -> Result<(), Rejection> {
        catalog.authorize_change(by, change, self.reader.now()).map_err(|refusal| {
            let (topic, name) = change.names();
            Rejection::from_refusal(refusal, &topic, &name)
        })
    }

    /// The extra checks while the cluster is at an older format level, because a member runs the
    /// older release. The catalog then applies changes by that release's rules. So the proposer
    /// enforces the newer rules, and refuses what only the newer format can express.
    async fn check_at_old_level(&self, by: Caller, change: &Change) -> Result<(), Rejection> {
        self.reader.sources.barrier.wait_until_current().await?;
        let needed = {
            let catalog = self.reader.catalog();
            self.authorize(by, &catalog, change)?;
            catalog.needs_format_2(by, change, self.reader.now())
        };
        match needed {
            Some(feature) => self.reader.require_current_level(feature).await,
            None => Ok(()),
        }
    }
}
