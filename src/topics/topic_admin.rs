//! Validates a topic's settings, and commits the changes that create, replace or delete a topic.
//! The HTTP API, `nightdesk apply` and the public `Topics` handle use it.

use super::{CatalogReader, ChangeWriter, Consistency, Rejection};
use crate::catalog::{Change, Changed, Precondition};
use crate::model::{Caller, Name, TopicSpec};

/// Creates, replaces and deletes topics.
pub(crate) struct TopicAdmin {
    pub(super) reader: CatalogReader,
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
                let as_given = spec.accept.clone();
                spec.accept.unmask(old.spec.accept.clone());
                if spec.accept != as_given && expect == Precondition::Anything {
                    expect = Precondition::Revision(old.revision);
                }
            }
            None => spec.name.check()?,
        }
        spec.check()?;
        if !spec.encrypt_to.is_empty() {
            super::encryption::check_keys(&spec.encrypt_to)?;
        }
        crate::signatures::check_secrets(&spec.accept)?;
        Ok(expect)
    }

    pub(crate) async fn put_topic(
        &self,
        by: Caller,
        mut spec: TopicSpec,
        expect: Precondition,
    ) -> Result<Changed, Rejection> {
        // In these cases validation depends on the existing topic, so catch up with the leader.
        if spec.name.is_built_in() || spec.accept.is_provider() {
            self.reader.catch_up_for(Consistency::Strong).await?;
            // Unmasking may change the precondition, so check the call as it was made too.
            self.changes.authorize(
                by,
                &self.reader.catalog(),
                &Change::PutTopic { spec: spec.clone(), expect },
            )?;
        }
        let expect = self.prepare_topic(&mut spec, expect)?;
        self.changes.commit(by, Change::PutTopic { spec, expect }).await
    }

    pub(crate) async fn delete_topic(&self, by: Caller, name: Name) -> Result<(), Rejection> {
        if name.is_built_in() {
            // A reserved name that no topic has gets `NoTopic` instead.
            self.reader.topic_id(name.as_str(), Consistency::Strong).await?;
            return Err(Rejection::BuiltIn);
        }
        self.changes.commit(by, Change::DeleteTopic { name }).await.map(drop)
    }
}
