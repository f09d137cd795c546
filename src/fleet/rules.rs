//! The rules by which nodes agree on a *tip*: one position in a store's history that all of them
//! answer reads from. Each node reports the positions that it has, and a report is valid for a
//! limited time, its *lease*. A *register* is the shared place that stores the tip and the reports.
//! This file is pure logic, with no store, clock or network.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A set of positions that a node can answer from. Positions are compared only for equality, so a
/// history that forks, such as a blockchain's, needs no special rule.
pub trait Views: Clone {
    /// Identifies one state of the store.
    type Position: Clone + PartialEq;

    /// Whether the set contains `position`.
    fn has(&self, position: &Self::Position) -> bool;
    /// The positions that are in both sets.
    fn shared_with(&self, other: &Self) -> Self;
    /// The newest position, or `None` if the set is empty.
    fn newest(&self) -> Option<Self::Position>;
}

/// A list of positions, oldest first.
impl<P: Clone + PartialEq> Views for Vec<P> {
    type Position = P;

    fn has(&self, position: &P) -> bool {
        self.contains(position)
    }

    fn shared_with(&self, other: &Self) -> Self {
        self.iter().filter(|it| other.contains(it)).cloned().collect()
    }

    fn newest(&self) -> Option<P> {
        self.last().cloned()
    }
}

/// For a log that never branches.
impl<P: Clone + Ord> Views for RangeInclusive<P> {
    type Position = P;

    fn has(&self, position: &P) -> bool {
        self.contains(position)
    }

    fn shared_with(&self, other: &Self) -> Self {
        self.start().max(other.start()).clone()..=self.end().min(other.end()).clone()
    }

    fn newest(&self) -> Option<P> {
        (!self.is_empty()).then(|| self.end().clone())
    }
}

/// What a register holds: the tip, and each node's report. `N` identifies a node. Every call that
/// changes the board must be atomic at the register, and `now` must come from the register's clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound(
    serialize = "N: Serialize, V: Serialize, V::Position: Serialize",
    deserialize = "N: Ord + Deserialize<'de>, V: Deserialize<'de>, V::Position: Deserialize<'de>"
))]
pub struct Board<N, V: Views> {
    pub(super) tip: Option<V::Position>,
    /// Each node's positions, and the time at which its lease ends.
    pub(super) reports: BTreeMap<N, (V, Duration)>,
}

/// The result of [`Board::move_tip`], which is a compare-and-set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    /// The tip has moved to the new position.
    Moved,
    /// The tip was at the new position already.
    Stays,
    /// The tip or the reports have changed since they were read. Read them again.
    Raced,
}

/// Which position a node must answer a request from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer<P> {
    /// Answer from this position, which is the tip.
    At(P),
    /// There is no tip, so answer from the node's own position.
    Alone,
    /// Do not answer, because the node does not have the tip.
    Behind,
}

impl<N, V: Views> Default for Board<N, V> {
    fn default() -> Self {
        Board { tip: None, reports: BTreeMap::new() }
    }
}

impl<N: Ord, V: Views> Board<N, V> {
    /// The position that every node answers from.
    pub fn tip(&self) -> Option<&V::Position> {
        self.tip.as_ref()
    }

    /// The nodes whose leases have not run out, with their reports and what is left of each lease.
    pub fn live(&self, now: Duration) -> impl Iterator<Item = (&N, &V, Duration)> {
        let live = self.reports.iter().filter(move |(_, (_, until))| *until > now);
        live.map(move |(node, (views, until))| (node, views, *until - now))
    }

    /// Whether `node` may report. It may if it has the tip (which `holds` tells), if there is no
    /// tip, or if no other node is live.
    pub fn may_report(
        &self,
        node: &N,
        holds: impl FnOnce(&V::Position) -> bool,
        now: Duration,
    ) -> bool {
        self.tip().is_none_or(holds) || self.live(now).all(|(other, ..)| other == node)
    }

    /// Stores a node's report for the length of `lease`, if the node [may](Self::may_report)
    /// report. Returns whether the report was stored.
    pub fn report(
        &mut self,
        node: N,
        views: V,
        holds: impl FnOnce(&V::Position) -> bool,
        now: Duration,
        lease: Duration,
    ) -> bool {
        self.reports.retain(|_, (_, until)| *until > now);
        let is_allowed = self.may_report(&node, holds, now);
        if is_allowed {
            self.reports.insert(node, (views, now.saturating_add(lease)));
        }
        is_allowed
    }

    /// Ends a node's lease now.
    pub fn withdraw(&mut self, node: &N) {
        self.reports.remove(node);
    }

    /// The newest position that every live node has reported.
    pub fn agreed(&self, now: Duration) -> Option<V::Position> {
        let mut reports = self.live(now).map(|(_, views, _)| views);
        let first = reports.next()?.clone();
        reports.fold(first, |shared, views| shared.shared_with(views)).newest()
    }

    /// Moves the tip, if it is still `from` and every live node still reports `to`.
    pub fn move_tip(&mut self, from: Option<&V::Position>, to: V::Position, now: Duration) -> Move {
        if self.tip() == Some(&to) {
            Move::Stays
        } else if self.tip() == from && self.live(now).all(|(_, views, _)| views.has(&to)) {
            self.tip = Some(to);
            Move::Moved
        } else {
            Move::Raced
        }
    }
}

/// Whether a node must remain able to answer from `position`. `report` is its last accepted report,
/// and `tip` is the tip that it read after making that report.
pub fn keep<V: Views>(position: &V::Position, report: &V, tip: Option<&V::Position>) -> bool {
    report.has(position) || tip == Some(position)
}

/// Decides where a node answers from, given the tip that it has read for this request. `holds`
/// tells whether the node has a position.
pub fn answer<P>(tip: Option<P>, holds: impl FnOnce(&P) -> bool) -> Answer<P> {
    match tip {
        None => Answer::Alone,
        Some(tip) if holds(&tip) => Answer::At(tip),
        Some(_) => Answer::Behind,
    }
}
