//! The Rust machines that the host program has registered on this node.

use std::collections::BTreeMap;
use std::sync::Arc;

use nightdesk_states::Subsystem;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::durable::{DurableMachine, Handler};
use super::{Step, StepFailure, StepResult};
use crate::error::{Error, ErrorKind};
use crate::model::{Invalid, Name, limits};
use crate::topics::{CatalogReader, Consistency};

/// The names of a topic and of its subscription.
type HandlerKey = (Name, Name);

#[derive(Clone, Default)]
pub(crate) struct Handlers(watch::Sender<BTreeMap<HandlerKey, Arc<dyn Handler>>>);

impl Handlers {
    pub(crate) async fn register<S: Subsystem<Message: Serialize + DeserializeOwned>>(
        &self,
        reader: &CatalogReader,
        (topic, name): (&str, &str),
        machine: DurableMachine<S>,
    ) -> Result<(), Error> {
        let parse = |field, text: &str| {
            text.parse::<Name>().map_err(|problem| Invalid::new(field, problem))
        };
        let key = (parse("topic", topic)?, parse("subscription", name)?);
        // Without a leader, what this node knows must do. A step in a state that is missing then fails, and loses nothing.
        _ = reader.catch_up_for(Consistency::Strong).await;
        let refusal = reader.catalog().topic_named(topic).and_then(|it| it.subscriptions.get(name)).and_then(|it| {
            let Some(summary) = it.machine.as_ref().filter(|_| it.spec.url.is_absent()) else {
                return Some("is not a machine, or has a url".into());
            };
            let missing = machine.missing_states(&summary.labels).join(", ");
            (!missing.is_empty()).then(|| format!("has instances in states that the registry lacks: {missing}; add each, or a migration for it"))
        });
        if let Some(refusal) = refusal {
            return Err(Error::new(
                ErrorKind::Conflict,
                format!("the subscription {topic}/{name} {refusal}"),
            ));
        }
        self.0.send_modify(|all| _ = all.insert(key, Arc::new(machine)));
        Ok(())
    }

    pub(in crate::delivery) async fn step(
        &self,
        key: &HandlerKey,
        step: &Step,
    ) -> Result<StepResult, StepFailure> {
        let find = || self.0.borrow().get(key).cloned();
        let registered =
            async { drop(self.0.subscribe().wait_for(|all| all.contains_key(key)).await) };
        if find().is_none() {
            _ = tokio::time::timeout(limits::HANDLER_WAIT, registered).await;
        }
        find().ok_or(StepFailure::NoHandler)?.step(step)
    }
}
