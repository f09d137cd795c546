//! Whom to ask for a chunk.

use std::collections::BTreeMap;
use std::time::Duration;

use super::FetchError;
use crate::model::NodeId;

/// A peer below this is asked only if there is no better one.
const TRUSTED: f64 = 0.3;
const RECOVERY_A_SECOND: f64 = 0.02;

#[derive(Debug, Default)]
pub(super) struct SourceSelector {
    peers: BTreeMap<NodeId, SourcePeer>,
    now: Duration,
}

#[derive(Debug)]
struct SourcePeer {
    /// Above 0, and at most 1.
    score: f64,
    rate: f64,
    /// In bytes, for a second at most. A chunk may overdraw it.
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

    pub(super) fn advance(&mut self, now: Duration) {
        let seconds = now.saturating_sub(std::mem::replace(&mut self.now, now)).as_secs_f64();
        for peer in self.peers.values_mut() {
            peer.score = (peer.score + seconds * RECOVERY_A_SECOND).min(1.0);
            peer.allowance = (peer.allowance + seconds * peer.rate).min(peer.rate);
        }
    }

    /// At random, by score and by what is left of the allowance. `None` says to wait. Those that
    /// have `failed` at this chunk are left out.
    pub(super) fn pick(&mut self, bytes: u64, failed: &[NodeId], luck: u64) -> Option<NodeId> {
        let mut able = Vec::from_iter(self.peers.iter_mut().filter(|(id, _)| !failed.contains(id)));
        if able.iter().any(|(_, peer)| peer.score >= TRUSTED) {
            able.retain(|(_, peer)| peer.score >= TRUSTED);
        }
        able.retain(|(_, peer)| peer.allowance > 0.0);
        let weight = |peer: &SourcePeer| peer.score * peer.allowance;
        let mut point = able.iter().map(|(_, peer)| weight(peer)).sum::<f64>()
            * (luck >> 11) as f64
            / (1u64 << 53) as f64;
        let last = able.len().checked_sub(1)?;
        let passes = |(_, peer): &(&NodeId, &mut SourcePeer)| {
            point -= weight(peer);
            point < 0.0
        };
        let at = able.iter().position(passes).unwrap_or(last);
        able[at].1.allowance -= bytes as f64;
        Some(*able[at].0)
    }

    /// `unsent` is what it was asked for and never sent.
    pub(super) fn judge(&mut self, id: NodeId, miss: Option<FetchError>, unsent: u64) {
        let Some(peer) = self.peers.get_mut(&id) else { return };
        peer.allowance = (peer.allowance + unsent as f64).min(peer.rate);
        peer.score = match miss {
            None => peer.score + 0.2,
            Some(FetchError::Absent) => peer.score * 0.9,
            Some(FetchError::Silent) => peer.score * 0.4,
            Some(FetchError::Wrong) => peer.score * 0.1,
        }
        .clamp(0.001, 1.0);
    }
}
