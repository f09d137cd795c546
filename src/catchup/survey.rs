//! Finding out which chunks are needed, and who can give them.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::handle::ChunkOffer;
use super::{ChunkServer, Comparison};
use crate::catalog::to_json;
use crate::consensus::OfferedSnapshot;
use crate::model::{LogIndex, NodeId, limits};
use crate::network::{CallKind, Channel};
use crate::storage::{ChunkRequirement, ChunkSummary};

impl ChunkServer {
    async fn offer(&self, peer: NodeId, seal: Option<LogIndex>) -> Option<(NodeId, ChunkOffer)> {
        let patience = if seal.is_some() { limits::PIECE_TIMEOUT } else { self.cluster.lease() };
        for pause in limits::CHUNK_OFFER_DELAYS {
            sleep(pause).await;
            if let Ok(answer) = timeout(
                patience,
                self.network.call(peer, Channel::Bulk, CallKind::Offer, vec![to_json(&seal)]),
            )
            .await
            .ok()?
            {
                return Some((peer, serde_json::from_slice(&answer).ok()?));
            }
        }
        None
    }

    async fn offers(
        &self,
        also: Option<NodeId>,
        seal: Option<LogIndex>,
    ) -> BTreeMap<NodeId, ChunkOffer> {
        let known = self.metadata.identity().into_iter().flat_map(|it| it.contacts.into_keys());
        let peers = std::collections::BTreeSet::from_iter(
            known.chain(also).filter(|it| *it != self.metadata.node()),
        );
        join_all(peers.into_iter().map(|peer| self.offer(peer, seal)))
            .await
            .into_iter()
            .flatten()
            .collect()
    }

    fn needs_for(
        &self,
        snapshot: &OfferedSnapshot,
        chunks: &[ChunkSummary],
    ) -> Vec<ChunkRequirement> {
        let unsealed = self.chunks.unsealed();
        let missing = chunks
            .iter()
            .filter(|it| it.first >= unsealed)
            .map(|it| it.requirement(snapshot.checkpoint.time));
        missing.filter(|need| !need.is_empty()).collect()
    }

    pub(super) async fn compare_with(
        &self,
        snapshot: &OfferedSnapshot,
    ) -> Result<Comparison, String> {
        if !self.snapshots.lacks(snapshot) {
            return Ok(Comparison::default());
        }
        let rates = self
            .offers(Some(snapshot.vote.leader), None)
            .await
            .into_iter()
            .map(|(id, it)| (id, it.bytes_a_second))
            .collect();
        let aside = self.chunks.set_aside().await.map_err(|error| error.to_string())?;
        Ok(Comparison { needs: self.needs_for(snapshot, &snapshot.chunks), rates, aside })
    }

    /// Only the leader's word counts for what has expired, and the log will bear it out.
    pub(super) async fn relist_with(
        &self,
        snapshot: &OfferedSnapshot,
    ) -> Result<Vec<ChunkRequirement>, String> {
        let offer = self.offer(snapshot.vote.leader, Some(snapshot.checkpoint.seal.index)).await;
        let (_, offer) = offer.filter(|(_, it)| it.whole).ok_or("the leader has no whole list")?;
        let needs = self.needs_for(snapshot, &offer.chunks);
        let keyed = |needs: &[ChunkRequirement]| needs.iter().filter(|need| need.keys).count();
        if keyed(&needs) < keyed(&self.needs_for(snapshot, &snapshot.chunks)) {
            return Err("keys that this snapshot needs have expired".into());
        }
        Ok(needs)
    }

    /// Looks at each suspect again: a read may only have met a chunk as it was being thinned.
    pub(super) async fn confirm_damage(&self) {
        let suspects = self.damage.suspects().borrow().clone();
        for (chunk, suspect) in suspects {
            let mut problem = self.damage.gap().filter(|_| chunk.is_none());
            if let Some(first) = chunk {
                if first >= self.chunks.unsealed() {
                    // Only a sealed chunk can be had from a peer.
                    let _ = self.seal().await;
                }
                problem = self.chunks.inspect(first).await.err().map(|error| error.to_string());
                let is_known =
                    self.chunks.sealed_from(first).is_some_and(|(known, _)| known == first);
                problem = problem.filter(|_| {
                    is_known || first >= self.chunks.unsealed() || self.damage.gap().is_some()
                });
            }
            match problem {
                None => self.damage.acquit(chunk),
                Some(problem) if !suspect.stubborn => tracing::warn!("{problem}"),
                Some(_) => {}
            }
        }
    }

    /// The damaged chunks by this node's own digests, and those that it lacks by its peers'.
    pub(super) async fn compare_for_mending(&self) -> Result<Comparison, String> {
        let (suspects, unsealed) =
            (self.damage.suspects().borrow().clone(), self.chunks.unsealed());
        let Some(seal) = unsealed.0.checked_sub(1).map(LogIndex).filter(|_| !suspects.is_empty())
        else {
            return Ok(Comparison::default());
        };
        let offers = self.offers(None, Some(seal)).await;
        let mut wanted = BTreeMap::from_iter(
            offers.values().flat_map(|it| &it.chunks).map(|it| (it.first, self.chunks.need_of(it))),
        );
        wanted.retain(|first, need| {
            !need.topics.is_empty() || need.keys || suspects.contains_key(&Some(*first))
        });
        for own in self.chunks.listing(seal) {
            wanted.remove(&own.first);
            wanted.extend(
                suspects
                    .contains_key(&Some(own.first))
                    .then(|| (own.first, self.chunks.need_of(&own))),
            );
        }
        let rates = offers.into_iter().map(|(id, it)| (id, it.bytes_a_second)).collect();
        Ok(Comparison { needs: wanted.into_values().collect(), rates, aside: Vec::new() })
    }
}
