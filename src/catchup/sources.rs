//! Chooses the peer from which `FetchQueue` downloads each chunk during a catch-up. Each peer has a
//! score, which falls when a download from it fails, and a token bucket, which enforces the
//! download rate that the peer allows. It does no I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use super::FetchError;
use crate::model::NodeId;

/// A peer with a lower score is asked only if every eligible peer has a lower score too.
const MIN_TRUSTED_SCORE: f64 = 0.3;
/// How much every score rises each second, so that a peer that has failed is tried again.
const SCORE_RECOVERY_PER_SECOND: f64 = 0.02;

#[derive(Debug, Default)]
pub(super) struct SourceSelector {
    peers: BTreeMap<NodeId, SourcePeer>,
    now: Duration,
}

#[derive(Debug)]
struct SourcePeer {
    /// Above 0, and at most 1.
    score: f64,
    /// The bytes a second that the peer allows.
    rate: f64,
    /// The token bucket, in bytes. It holds at most one second of `rate`. A chunk can make it
    /// negative, and the peer is not asked again until it is positive.
    allowance: f64,
}

impl SourceSelector {
    pub(super) fn new(rates: BTreeMap<NodeId, u64>, now: Duration) -> Self {
        let peer = |rate: u64| SourcePeer {
            score: 1.0,
            rate: rate.max(1) as f64,
            allowance: rate.max(1) as f64,
        };
        SourceSelector {
            peers: rates.into_iter().map(|(id, rate)| (id, peer(rate))).collect(),
            now,
        }
    }

    pub(super) fn peers(&self) -> usize {
        self.peers.len()
    }

    /// Raises the scores and refills the allowances for the time since the last call.
    pub(super) fn advance(&mut self, now: Duration) {
        let seconds = now.saturating_sub(std::mem::replace(&mut self.now, now)).as_secs_f64();
        for peer in self.peers.values_mut() {
            peer.score = (peer.score + seconds * SCORE_RECOVERY_PER_SECOND).min(1.0);
            peer.allowance = (peer.allowance + seconds * peer.rate).min(peer.rate);
        }
    }

    /// Chooses a peer for a chunk of `bytes`, and subtracts them from its allowance. The choice is
    /// random, weighted by score and allowance, and excludes the peers in `failed`. `None` means
    /// that the caller must wait.
    pub(super) fn pick(&mut self, bytes: u64, failed: &[NodeId], random: u64) -> Option<NodeId> {
        let mut eligible =
            Vec::from_iter(self.peers.iter_mut().filter(|(id, _)| !failed.contains(id)));
        if eligible.iter().any(|(_, peer)| peer.score >= MIN_TRUSTED_SCORE) {
            eligible.retain(|(_, peer)| peer.score >= MIN_TRUSTED_SCORE);
        }
        eligible.retain(|(_, peer)| peer.allowance > 0.0);
        let weight = |peer: &SourcePeer| peer.score * peer.allowance;
        // The top 53 bits of `random` give a uniform fraction from 0 to 1.
        let mut point = eligible.iter().map(|(_, peer)| weight(peer)).sum::<f64>()
            * (random >> 11) as f64
            / (1u64 << 53) as f64;
        let last = eligible.len().checked_sub(1)?;
        let contains_point = |(_, peer): &(&NodeId, &mut SourcePeer)| {
            point -= weight(peer);
            point < 0.0
        };
        let at = eligible.iter().position(contains_point).unwrap_or(last);
        eligible[at].1.allowance -= bytes as f64;
        Some(*eligible[at].0)
    }

    /// Updates a peer's score after a download, which succeeded if `error` is `None`. The
    /// `unsent_bytes` that the peer was asked for and never sent go back to its allowance.
    pub(super) fn record_result(
        &mut self,
        id: NodeId,
        error: Option<FetchError>,
        unsent_bytes: u64,
    ) {
        let Some(peer) = self.peers.get_mut(&id) else { return };
        peer.allowance = (peer.allowance + unsent_bytes as f64).min(peer.rate);
        peer.score = match error {
            None => peer.score + 0.2,
            Some(FetchError::Absent) => peer.score * 0.9,
            Some(FetchError::Unresponsive) => peer.score * 0.4,
            Some(FetchError::Corrupt) => peer.score * 0.1,
        }
        .clamp(0.001, 1.0);
    }
}
