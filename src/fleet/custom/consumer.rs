//! The trait that a host's store implements, so that the fleet tip can report for it and to it.

use crate::fleet::Views;

/// One node's copy of the host's store. `V` is a set of the store's positions.
///
/// Its methods are called from the subsystem's actor, one at a time, and must not block.
#[cfg_attr(any(test, feature = "mocks"), mockall::automock)]
#[expect(unused_variables, reason = "these methods do nothing by default")]
pub trait FleetConsumer<V: Views + Send + 'static>: Send + 'static {
    /// The positions to report. The store must be able to answer from each of them until a call to
    /// [`retain`](Self::retain) releases it. `None` says that the node is unhealthy: it then gives
    /// up its lease, and holds nobody back.
    fn views(&self) -> Option<V>;

    /// Whether the store can answer from `position`, even if that is not among its views.
    fn holds(&self, position: &V::Position) -> bool;

    /// Says that this node has seen a new tip.
    fn tip_changed(&self, tip: &V::Position) {}

    /// Says that the register has accepted `report`, and had `tip` afterwards. Of the positions that
    /// it reported before, the store needs only those for which [`keep`](crate::fleet::keep) is true.
    fn retain(&self, report: &V, tip: &Option<V::Position>) {}
}
