//! Checks a topic's settings, and makes, replaces or removes the topic.

use super::{CatalogReader, ChangeWriter, Consistency, Rejection};
use crate::catalog::{Change, Changed, Precondition};
use crate::model::{Caller, Name, TopicSpec};

/// Makes, replaces and removes topics.
pub(crate) struct TopicAdmin {
    pub(super) reader: CatalogReader,
    pub(super) changes: ChangeWriter,
}

impl TopicAdmin {
    /// Checks it, and fills in the secrets that are masked.
    pub(super) fn settle_topic(
        &self,
        spec: &mut TopicSpec,
        expect: Precondition,
    ) -> Result<(), Rejection> {
        match self
            .reader
            .catalog()
            .topic_named(spec.name.as_str())
            .filter(|_| expect != Precondition::Nothing)
        {
            Some(old) => spec.accept.unmask(old.spec.accept.clone()),
            None => spec.name.check()?,
        }
        spec.check()?;
        if !spec.encrypt_to.is_empty() {
            super::encryption::check_keys(&spec.encrypt_to)?;
        }
        Ok(crate::signatures::check_secrets(&spec.accept)?)
    }

    pub(crate) async fn put_topic(
        &self,
        by: Caller,
        mut spec: TopicSpec,
        expect: Precondition,
    ) -> Result<Changed, Rejection> {
        if spec.name.is_built_in() || spec.accept.is_provider() {
            self.reader.reach(Consistency::Strong).await?;
        }
        self.settle_topic(&mut spec, expect)?;
        self.changes.change(by, Change::PutTopic { spec, expect }).await
    }

    pub(crate) async fn delete_topic(&self, by: Caller, name: Name) -> Result<(), Rejection> {
        if name.is_built_in() {
            self.reader.topic_id(name.as_str(), Consistency::Strong).await?;
            return Err(Rejection::BuiltIn);
        }
        self.changes.change(by, Change::DeleteTopic { name }).await.map(drop)
    }
}
