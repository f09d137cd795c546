//! Finds out which chunks this node must download, and which peers can serve them. `ChunkFetcher`
//! calls it at the start of a catch-up or a repair, and again if a peer turns out to lack a chunk.
//!
//! A chunk is a run of log entries, and a seal is the entry that closes it. A peer's offer is its
//! list of sealed chunks, with the download rate that it allows.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::handle::ChunkOffer;
use super::{ChunkServer, Comparison};
use crate::catalog::to_json;
use crate::consensus::OfferedSnapshot;
use crate::model::{LogIndex, NodeId, limits};
use crate::network::{CallKind, Channel};
use crate::storage::{ChunkRequirement, ChunkSummary, FIRST_TABLE_FILE};

impl ChunkServer {
    /// Asks `peer` for its offer, which lists chunks only if `seal` is given. A failed call is
    /// retried. `None` if the peer times out, or gives no valid answer.
    async fn request_offer(
        &self,
        peer: NodeId,
        seal: Option<LogIndex>,
    ) -> Option<(NodeId, ChunkOffer)> {
        let call_timeout =
            if seal.is_some() { limits::PIECE_TIMEOUT } else { self.cluster.lease() };
        for pause in limits::CHUNK_OFFER_DELAYS {
            sleep(pause).await;
            if let Ok(answer) = timeout(
                call_timeout,
                self.network.call(peer, Channel::Bulk, CallKind::ListChunks, vec![to_json(&seal)]),
            )
            .await
            .ok()?
            {
                return Some((peer, serde_json::from_slice(&answer).ok()?));
            }
        }
        None
    }

    /// The offers of all last known members, and of `extra_peer`. Peers that do not answer are left
    /// out.
    async fn request_offers(
        &self,
        extra_peer: Option<NodeId>,
        seal: Option<LogIndex>,
    ) -> BTreeMap<NodeId, ChunkOffer> {
        let known = self.metadata.identity().into_iter().flat_map(|it| it.contacts.into_keys());
        let peers = std::collections::BTreeSet::from_iter(
            known.chain(extra_peer).filter(|it| *it != self.metadata.node()),
        );
        join_all(peers.into_iter().map(|peer| self.request_offer(peer, seal)))
            .await
            .into_iter()
            .flatten()
            .collect()
    }

    /// What this node requires of `chunks`, and of the tables, in order to install `snapshot`. It leaves out the chunks
    /// that the node has sealed itself, and those in which everything has expired.
    fn requirements_for(
        &self,
        snapshot: &OfferedSnapshot,
        chunks: &[ChunkSummary],
    ) -> Vec<ChunkRequirement> {
        let unsealed = self.chunks.first_unsealed();
        let missing = chunks
            .iter()
            .filter(|it| it.first >= unsealed)
            .map(|it| it.requirement(snapshot.checkpoint.time));
        missing
            .filter(|need| !need.is_empty())
            .chain(ChunkRequirement::for_tables(&snapshot.checkpoint.tables))
            .collect()
    }

    /// Plans the downloads for `snapshot`. There are none if the node already has its last entry.
    pub(super) async fn compare_for_snapshot(
        &self,
        snapshot: &OfferedSnapshot,
    ) -> Result<Comparison, String> {
        if !self.snapshots.needs(snapshot) {
            return Ok(Comparison::default());
        }
        let rates = self
            .request_offers(Some(snapshot.vote.leader), None)
            .await
            .into_iter()
            .map(|(id, it)| (id, it.bytes_a_second))
            .collect();
        let aside = self.chunks.list_set_aside().await.map_err(|error| error.to_string())?;
        Ok(Comparison {
            requirements: self.requirements_for(snapshot, &snapshot.chunks),
            rates,
            set_aside: aside,
        })
    }

    /// Asks the leader which of the snapshot's chunks are still needed. Only the leader is trusted
    /// to say that events have expired, because the log that it sends next has the entries that
    /// expire them.
    pub(super) async fn relist_for_snapshot(
        &self,
        snapshot: &OfferedSnapshot,
    ) -> Result<Vec<ChunkRequirement>, String> {
        let offer =
            self.request_offer(snapshot.vote.leader, Some(snapshot.checkpoint.seal.index)).await;
        let (_, offer) =
            offer.filter(|(_, it)| it.whole).ok_or("the leader has no complete list of chunks")?;
        let needs = self.requirements_for(snapshot, &offer.chunks);
        let count_with_keys =
            |needs: &[ChunkRequirement]| needs.iter().filter(|need| need.keys).count();
        if count_with_keys(&needs)
            < count_with_keys(&self.requirements_for(snapshot, &snapshot.chunks))
        {
            return Err("dedupe keys that this snapshot needs have expired".into());
        }
        Ok(needs)
    }

    /// Compares this node's tables at its newest seal with those of each peer that has a checkpoint there.
    /// Every file is verified, so a difference means that the nodes have applied the log differently.
    pub(super) async fn compare_tables(&self) {
        let Some(seal) = self.chunks.first_unsealed().0.checked_sub(1).map(LogIndex) else {
            return;
        };
        let Some(ours) = self.chunks.tables_digest(seal) else { return };
        for (peer, offer) in self.request_offers(None, Some(seal)).await {
            if offer.tables.is_some_and(|theirs| theirs != ours) {
                tracing::error!(%peer, %seal, "this node's tables differ from a peer's; replace the node that differs from the others");
            }
        }
    }

    /// Checks each suspect chunk again, and clears those that are intact or no longer needed. A
    /// read may have failed only because the chunk was being compacted.
    pub(super) async fn confirm_damage(&self) {
        let suspects = self.damage.watch_suspects().borrow().clone();
        for (chunk, suspect) in suspects {
            let mut problem = self.damage.describe_missing_data().filter(|_| chunk.is_none());
            if let Some(first) = chunk {
                let is_unsealed =
                    || (self.chunks.first_unsealed()..FIRST_TABLE_FILE).contains(&first);
                if is_unsealed() {
                    // Peers serve only sealed chunks, so seal this one.
                    let _ = self.seal(b"").await;
                }
                problem =
                    self.chunks.verify_sealed(first).await.err().map(|error| error.to_string());
                let is_known =
                    self.chunks.next_sealed_chunk(first).is_some_and(|(known, _)| known == first);
                problem = problem.filter(|_| {
                    is_known || is_unsealed() || self.damage.describe_missing_data().is_some()
                });
            }
            match problem {
                None => self.damage.clear(chunk),
                Some(problem) if !suspect.repair_failed => tracing::warn!("{problem}"),
                Some(_) => {}
            }
        }
    }

    /// Plans the downloads for a repair. A damaged chunk must match this node's own digest of it. A
    /// chunk that this node lacks entirely must match the digest in a peer's offer.
    pub(super) async fn compare_for_repair(&self) -> Result<Comparison, String> {
        let suspects = self.damage.watch_suspects().borrow().clone();
        let unsealed = self.chunks.first_unsealed();
        let Some(seal) = unsealed.0.checked_sub(1).map(LogIndex).filter(|_| !suspects.is_empty())
        else {
            return Ok(Comparison::default());
        };
        let offers = self.request_offers(None, Some(seal)).await;
        let mut required = BTreeMap::from_iter(
            offers
                .values()
                .flat_map(|it| &it.chunks)
                .map(|it| (it.first, self.chunks.repair_requirement(it))),
        );
        required.retain(|first, need| {
            !need.topics.is_empty() || need.keys || suspects.contains_key(&Some(*first))
        });
        for own in self.chunks.summaries(seal) {
            required.remove(&own.first);
            required.extend(
                suspects
                    .contains_key(&Some(own.first))
                    .then(|| (own.first, self.chunks.repair_requirement(&own))),
            );
        }
        let table_files = self.chunks.table_requirements().into_iter().map(|it| (it.first, it));
        required.extend(table_files.filter(|(number, _)| suspects.contains_key(&Some(*number))));
        let rates = offers.into_iter().map(|(id, it)| (id, it.bytes_a_second)).collect();
        Ok(Comparison {
            requirements: required.into_values().collect(),
            rates,
            set_aside: Vec::new(),
        })
    }
}
