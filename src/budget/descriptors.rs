//! Divides the process's limit on open files, so that no one kind of connection can use it up.

use crate::model::limits;

/// How many connections of each kind may be open. What is left is for storage and for members.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Descriptors {
    /// To the port for senders and operators.
    pub(crate) clients: usize,
    pub(crate) deliveries: usize,
    /// To the peer port, by callers that have not shown themselves to be members.
    pub(crate) strangers: usize,
}

impl Descriptors {
    /// Each kind gets what is wanted if `limit` allows. If not, deliveries keep a third.
    pub(crate) fn divide(limit: usize, clients: usize, deliveries: usize) -> Self {
        let strangers = limits::STRANGERS.min(limit / 16).max(1);
        let rest = limit.saturating_sub(limits::RESERVED_DESCRIPTORS.min(limit / 2) + strangers);
        let clients = clients.min(rest - deliveries.min(rest / 3)).max(1);
        Descriptors {
            clients,
            deliveries: deliveries.min(rest.saturating_sub(clients)).max(8),
            strangers,
        }
    }
}
