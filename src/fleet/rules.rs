//! The rules, free of any store, clock or network.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The positions that a node can answer from. A position is an identity and not a height, so a
/// change of branch needs no rule of its own.
pub trait Views: Clone {
    /// Names one state of the store.
    type Position: Clone + PartialEq;

    /// Whether `position` is among them.
    fn has(&self, position: &Self::Position) -> bool;
    /// Those that `other` has too.
    fn shared_with(&self, other: &Self) -> Self;
    /// `None` if there are none.
    fn newest(&self) -> Option<Self::Position>;
}

/// Oldest first.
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

/// What a register holds: the tip, and each node's report. Every call that changes it must be one
/// step at the register, and `now` must be the register's clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(bound(
    serialize = "N: Serialize, V: Serialize, V::Position: Serialize",
    deserialize = "N: Ord + Deserialize<'de>, V: Deserialize<'de>, V::Position: Deserialize<'de>"
))]
pub struct Board<N, V: Views> {
    pub(super) tip: Option<V::Position>,
    /// Each with the end of its lease.
    pub(super) reports: BTreeMap<N, (V, Duration)>,
}

/// What came of a compare-and-set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    /// The tip is the new one.
    Moved,
    /// It was that already.
    Stays,
    /// The tip or the reports have changed since they were read. Read them again.
    Raced,
}

/// Where a request is answered from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer<P> {
    /// The tip.
    At(P),
    /// There is no tip, so the node's own position.
    Alone,
    /// Nowhere: the node lacks the tip.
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

    /// A node may report if it `holds` the tip, or there is none, or no other node is live.
    pub fn may_report(
        &self,
        node: &N,
        holds: impl FnOnce(&V::Position) -> bool,
        now: Duration,
    ) -> bool {
        self.tip().is_none_or(holds) || self.live(now).all(|(other, ..)| other == node)
    }

    /// Takes a report under a lease, and says whether the node [may](Self::may_report) make it.
    pub fn report(
        &mut self,
        node: N,
        views: V,
        holds: impl FnOnce(&V::Position) -> bool,
        now: Duration,
        lease: Duration,
    ) -> bool {
        self.reports.retain(|_, (_, until)| *until > now);
        let may = self.may_report(&node, holds, now);
        if may {
            self.reports.insert(node, (views, now.saturating_add(lease)));
        }
        may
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

/// Whether a node must go on being able to answer from `position`, given its last report that was
/// taken, and the tip that it read after making that.
pub fn keep<V: Views>(position: &V::Position, report: &V, tip: Option<&V::Position>) -> bool {
    report.has(position) || tip == Some(position)
}

/// Where a node answers from, given the tip that it has read for this request.
pub fn answer<P>(tip: Option<P>, holds: impl FnOnce(&P) -> bool) -> Answer<P> {
    match tip {
        None => Answer::Alone,
        Some(tip) if holds(&tip) => Answer::At(tip),
        Some(_) => Answer::Behind,
    }
}
