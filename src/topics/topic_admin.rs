//! Validates a topic's settings, and commits the changes that create, replace or delete a topic.
//! The HTTP API, `nightdesk apply` and the public `Topics` handle use it.

use serde::Serialize;

use super::difference::{FieldChange, between_topics};
use super::{CatalogReader, ChangeWriter, Consistency, EventReader, Rejection};
use crate::catalog::{Change, Changed, Precondition};
use crate::model::{Caller, Name, Sign, TopicSpec};
use crate::storage::EventStore;

/// What new settings would do to an existing topic.
#[derive(Default, Serialize)]
pub(crate) struct TopicPreview {
    pub(super) fields: Vec<FieldChange>,
    /// How many stored events a shorter retention would remove at once.
    pub(super) expiring: u64,
    pub(crate) warnings: Vec<String>,
}

/// Creates, replaces and deletes topics.
pub(crate) struct TopicAdmin {
    pub(super) reader: CatalogReader,
    pub(super) events: EventStore,
    pub(super) changes: ChangeWriter,
}

impl TopicAdmin {
    /// Validates `spec`, and replaces its masked secrets with those of the existing topic. That
    /// lets a client write back settings that it has read.
    ///
    /// Returns the precondition to commit with. Unmasked secrets may be stored only while they are
    /// still the topic's, or else the catalog could not tell that the caller does not know them.
    pub(super) fn prepare_topic(
        &self,
        spec: &mut TopicSpec,
        mut expect: Precondition,
    ) -> Result<Precondition, Rejection> {
        match self
            .reader
            .catalog()
            .topic_named(spec.name.as_str())
            .filter(|_| expect != Precondition::Nothing)
        {
            Some(old) => {
                let as_given = spec.accept.kind.clone();
                spec.accept.kind.unmask(old.spec.accept.kind.clone());
                if spec.accept.kind != as_given && expect == Precondition::Anything {
                    expect = Precondition::Revision(old.revision);
                }
            }
            None => spec.name.check()?,
        }
        if !self.reader.catalog().has_tables() {
            // A client may write back the default that it has read, which format level 1 cannot store.
            let default = TopicSpec { max_delay: None, ..spec.clone() }.effective_max_delay();
            spec.max_delay.take_if(|it| *it == default);
        }
        spec.check()?;
        if !spec.encrypt_to.is_empty() {
            super::encryption::check_keys(&spec.encrypt_to)?;
        }
        crate::signatures::check_secrets(&spec.accept.kind)?;
        Ok(expect)
    }

    pub(crate) async fn put_topic(
        &self,
        by: Caller,
        mut spec: TopicSpec,
        expect: Precondition,
    ) -> Result<Changed, Rejection> {
        // In these cases validation depends on the existing topic, so catch up with the leader.
        if spec.name.is_built_in() || spec.accept.kind.has_secrets() {
            self.reader.catch_up_for(Consistency::Strong).await?;
            // Unmasking may change the precondition, so check the call as it was made too.
            self.changes.authorize(
                by,
                &self.reader.catalog(),
                &Change::put_topic(spec.clone(), expect),
            )?;
        }
        let expect = self.prepare_topic(&mut spec, expect)?;
        self.changes.commit(by, Change::put_topic(spec, expect)).await
    }

    /// Checks `spec` as `put_topic` does, and says what storing it would do.
    pub(crate) async fn dry_run(
        &self,
        by: Caller,
        mut spec: TopicSpec,
        expect: Precondition,
    ) -> Result<TopicPreview, Rejection> {
        self.reader.catch_up_for(Consistency::Strong).await?;
        self.changes.authorize(
            by,
            &self.reader.catalog(),
            &Change::put_topic(spec.clone(), expect),
        )?;
        self.prepare_topic(&mut spec, expect)?;
        self.preview(&spec).await
    }

    /// `spec` must have been through `prepare_topic`.
    pub(super) async fn preview(&self, spec: &TopicSpec) -> Result<TopicPreview, Rejection> {
        let old = self
            .reader
            .catalog()
            .topic_named(spec.name.as_str())
            .map(|it| (it.id, it.first, it.spec.clone()));
        let Some((id, first, old)) = old else { return Ok(TopicPreview::default()) };
        let mut expiring = 0;
        if spec.retention.length() < old.retention.length() {
            let cutoff = self.reader.now().minus(spec.retention.length());
            expiring = self.events.offset_at(id, cutoff).await?.map_or(0, |it| it.since(first));
        }
        Ok(TopicPreview {
            fields: between_topics(&old, spec),
            expiring,
            warnings: self.warnings(spec),
        })
    }

    /// Names the subscriptions whose chosen `sign` cannot follow the topic to the `accept` of `new`.
    pub(crate) fn warnings(&self, new: &TopicSpec) -> Vec<String> {
        const LISTED: usize = 10;
        let catalog = self.reader.catalog();
        let old = catalog
            .topic_named(new.name.as_str())
            .filter(|it| it.spec.accept.kind.is_provider() != new.accept.kind.is_provider());
        let warn = |spec: &crate::model::SubscriptionSpec| match spec.sign {
            _ if spec.lacks_provider(new) => Some(format!(
                "the subscription {} signs as the provider, so its deliveries become unsigned; change its `sign`",
                spec.name
            )),
            Some(Sign::StandardWebhooks {} | Sign::None {}) if new.accept.kind.is_provider() => {
                Some(format!(
                    "the subscription {} keeps its `sign`, so it passes on the provider's signature, which may be stale by then",
                    spec.name
                ))
            }
            _ => None,
        };
        let mut all = old
            .into_iter()
            .flat_map(|it| it.subscriptions.by_name(""))
            .filter_map(|it| warn(&it.spec));
        let mut warnings = Vec::from_iter(all.by_ref().take(LISTED));
        warnings.extend(
            Some(all.count())
                .filter(|it| *it > 0)
                .map(|it| format!("the same holds for {it} more subscriptions")),
        );
        warnings
    }

    /// Erases one event, given its offset or its id. Erasing it again changes nothing.
    pub(crate) async fn erase_event(
        &self,
        by: Caller,
        topic: Name,
        offset_or_id: &str,
    ) -> Result<(), Rejection> {
        let events = EventReader { reader: self.reader.clone(), events: self.events.clone() };
        let event = events.event(topic.as_str(), offset_or_id).await?;
        if topic.is_built_in() {
            return Err(Rejection::BuiltIn);
        }
        if !event.is_erased() {
            let change = Change::EraseEvent {
                topic,
                id: event.record().topic,
                offset: event.offset(),
                time: event.time,
                id_time: event.id().created_at(),
            };
            self.changes.commit(by, change).await?;
        }
        Ok(())
    }

    pub(crate) async fn delete_topic(
        &self,
        by: Caller,
        name: Name,
        expect: Precondition,
    ) -> Result<(), Rejection> {
        if name.is_built_in() {
            // A reserved name that no topic has gets `NoTopic` instead.
            self.reader.topic_id(name.as_str(), Consistency::Strong).await?;
            return Err(Rejection::BuiltIn);
        }
        self.changes.commit(by, Change::DeleteTopic { name, expect }).await.map(drop)
    }
}
