//! The states' partner: their calls, made on consensus and the store.

use bytes::Bytes;
use nightdesk_actors::{Address, Scope};

use super::{ProposalId, TopicAge, TopicsIo, TopicsMessage, TopicsSubsystem};
use crate::catalog::to_json;
use crate::clock::ClusterClock;
use crate::consensus::{ClusterStatus, LogWriter, Role};
use crate::model::{EntryKind, Timestamp, limits};
use crate::storage::{CatalogView, EventStore, LogFill};

pub(super) struct Proposer {
    pub(super) scope: Scope<TopicsSubsystem>,
    pub(super) catalog: CatalogView,
    pub(super) events: EventStore,
    pub(super) cluster: ClusterStatus,
    pub(super) writer: LogWriter,
    pub(super) clocks: ClusterClock,
}

/// The log grows by forwarded batches too, which this subsystem never sees.
pub(super) async fn report_growth(catalog: CatalogView, address: Address<TopicsSubsystem>) {
    let mut tip = catalog.tip();
    while tip.changed().await.is_ok() && address.tell(TopicsMessage::Grown) {
        tokio::time::sleep(limits::LOG_GROWTH_REPORT_INTERVAL).await;
    }
}

impl TopicsIo for Proposer {
    fn propose(&self, ticket: ProposalId, kind: EntryKind, data: Bytes) {
        if let Role::Following { .. } = self.cluster.role() {
            let answer = self.writer.submit(kind, data);
            self.scope.spawn_for("forwarding", async move {
                TopicsMessage::Answered(ticket, answer.await)
            });
        } else {
            let address = self.scope.address().clone();
            self.writer.propose_here(kind, data, move |result| {
                _ = address.tell(TopicsMessage::Answered(ticket, result))
            });
        }
    }

    fn seal(&self) {
        let address = self.scope.address().clone();
        self.writer.propose_here(EntryKind::Seal, Bytes::new(), move |_| {
            _ = address.tell(TopicsMessage::Sealed)
        });
    }

    fn trim(&self, topics: Vec<TopicAge>, now: Timestamp) {
        // While the two differ either may be the wrong one, and the earlier loses no event.
        let now = now.min(self.clocks.machine_time());
        let address = self.scope.address().clone();
        let events = self.events.clone();
        let writer = self.writer.clone();
        self.scope.spawn("trim", async move {
            let mut trims = Vec::new();
            for TopicAge { topic, revision, retention, .. } in topics {
                match events.trim_to(topic, revision, now.minus(retention)).await {
                    Ok(trim) => trims.extend(trim),
                    Err(error) => tracing::error!("expired events cannot be given up: {error}"),
                }
            }
            if trims.is_empty() {
                address.tell(TopicsMessage::Trimmed);
            } else {
                writer.propose_here(EntryKind::Trim, to_json(&trims), move |_| {
                    _ = address.tell(TopicsMessage::Trimmed)
                });
            }
        });
    }

    fn fill(&self) -> LogFill {
        self.catalog.fill()
    }

    fn ages(&self) -> Vec<TopicAge> {
        let catalog = self.catalog.read();
        let age = |it: &crate::catalog::Topic| TopicAge {
            topic: it.id,
            revision: it.revision,
            oldest: it.oldest,
            retention: it.spec.retention.length(),
        };
        catalog.topics("").filter(|topic| topic.first < topic.next).map(age).collect()
    }
}
