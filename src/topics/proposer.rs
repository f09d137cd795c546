//! Does the I/O of the topics states: proposes batches, changes, seals and trims to the Raft log,
//! and reports each result as a message. A *seal* closes the log's open chunk, and a *trim* drops a
//! topic's expired events.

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

/// Tells the subsystem, at a limited rate, that entries have been applied. The leader needs this to
/// seal in time, because batches that followers forward do not pass through its topics subsystem.
pub(super) async fn report_growth(catalog: CatalogView, address: Address<TopicsSubsystem>) {
    let mut applied = catalog.watch_applied_index();
    while applied.changed().await.is_ok() && address.tell(TopicsMessage::LogGrew) {
        tokio::time::sleep(limits::LOG_GROWTH_REPORT_INTERVAL).await;
    }
}

impl TopicsIo for Proposer {
    fn propose(&self, id: ProposalId, kind: EntryKind, data: Bytes) {
        if let Role::Following { .. } = self.cluster.role() {
            let answer = self.writer.submit(kind, data);
            self.scope
                .spawn_for("forwarding", async move { TopicsMessage::Answered(id, answer.await) });
        } else {
            let address = self.scope.address().clone();
            self.writer.propose_as_leader(kind, data, move |result| {
                _ = address.tell(TopicsMessage::Answered(id, result))
            });
        }
    }

    fn seal(&self) {
        let address = self.scope.address().clone();
        self.writer.propose_as_leader(EntryKind::Seal, Bytes::new(), move |_| {
            _ = address.tell(TopicsMessage::SealFinished)
        });
    }

    fn trim(&self, topics: Vec<TopicAge>, now: Timestamp) {
        // After a clock jump, the node's time and the machine's differ, and either may be wrong.
        // Using the earlier one expires no event too soon.
        let now = now.min(self.clocks.machine_time());
        let address = self.scope.address().clone();
        let events = self.events.clone();
        let writer = self.writer.clone();
        self.scope.spawn("trim", async move {
            let mut trims = Vec::new();
            for TopicAge { topic, revision, retention, .. } in topics {
                match events.trim_to(topic, revision, now.minus(retention)).await {
                    Ok(trim) => trims.extend(trim),
                    Err(error) => tracing::error!("expired events cannot be dropped: {error}"),
                }
            }
            if trims.is_empty() {
                address.tell(TopicsMessage::TrimFinished);
            } else {
                writer.propose_as_leader(EntryKind::Trim, to_json(&trims), move |_| {
                    _ = address.tell(TopicsMessage::TrimFinished)
                });
            }
        });
    }

    fn fill(&self) -> LogFill {
        self.catalog.open_chunk_fill()
    }

    fn topic_ages(&self) -> Vec<TopicAge> {
        let catalog = self.catalog.read();
        let age = |it: &crate::catalog::Topic| TopicAge {
            topic: it.id,
            revision: it.revision,
            oldest: it.oldest,
            retention: it.spec.retention.length(),
        };
        catalog.all_topics().filter(|topic| topic.first < topic.next).map(age).collect()
    }
}
