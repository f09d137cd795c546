//! The states' partner: their calls, made on consensus and the store.

use bytes::Bytes;
use nightdesk_actors::Scope;

use super::{Age, Log, Request, Ticket, Topics};
use crate::catalog::to_json;
use crate::consensus::Group;
use crate::model::{Kind, Timestamp};
use crate::storage::{Fill, Store};

pub(super) struct Proposer {
    pub(super) scope: Scope<Topics>,
    pub(super) store: Store,
    pub(super) group: Group,
}

impl Log for Proposer {
    fn propose(&self, ticket: Ticket, kind: Kind, data: Bytes) {
        let address = self.scope.address().clone();
        self.group
            .propose(kind, data, move |result| _ = address.tell(Request::Answered(ticket, result)));
    }

    fn seal(&self) {
        let address = self.scope.address().clone();
        self.group.propose(Kind::Seal, Bytes::new(), move |_| _ = address.tell(Request::Sealed));
    }

    fn trim(&self, topics: Vec<Age>, now: Timestamp) {
        let (address, store, group) =
            (self.scope.address().clone(), self.store.clone(), self.group.clone());
        self.scope.spawn("trim", async move {
            let mut trims = Vec::new();
            for Age { topic, revision, retention, .. } in topics {
                match store.trim_to(topic, revision, now.minus(retention)).await {
                    Ok(trim) => trims.extend(trim),
                    Err(error) => tracing::error!("expired events cannot be given up: {error}"),
                }
            }
            if trims.is_empty() {
                address.tell(Request::Trimmed);
            } else {
                group.propose(Kind::Trim, to_json(&trims), move |_| {
                    _ = address.tell(Request::Trimmed)
                });
            }
        });
    }

    fn fill(&self) -> Fill {
        self.store.fill()
    }

    fn ages(&self) -> Vec<Age> {
        let catalog = self.store.catalog();
        let age = |it: &crate::catalog::Topic| Age {
            topic: it.id,
            revision: it.revision,
            oldest: it.oldest,
            retention: it.spec.retention.length(),
        };
        catalog.topics("").filter(|topic| topic.first < topic.next).map(age).collect()
    }
}
