//! The answers that a machine's mocked I/O still owes it during an exploration.

use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::CancelToken;

/// Lets a mock promise an answer. The [`Explorer`](crate::Explorer) then tries it at every later
/// moment, and never sends an answer that was not asked for. Clones share one list.
pub struct Replies<M>(Arc<Mutex<Vec<PendingReply<M>>>>);

pub(super) struct PendingReply<M> {
    /// Exactly one of these arrives.
    pub(super) choices: Vec<M>,
    pub(super) token: Option<CancelToken>,
}

impl<M> Replies<M> {
    pub(super) fn new() -> Self {
        Replies(Arc::default())
    }

    /// Promises that exactly one of `choices` will arrive. Answers may arrive in any order.
    pub fn one_of(&self, choices: impl IntoIterator<Item = M>) {
        self.promise(choices, None);
    }

    /// As [`one_of`](Self::one_of), but nothing arrives once `cancelled` has been cancelled.
    pub fn one_of_unless(&self, cancelled: CancelToken, choices: impl IntoIterator<Item = M>) {
        self.promise(choices, Some(cancelled));
    }

    /// How many promised answers can still arrive. A mock can use it to check that requests do not overlap.
    pub fn count(&self) -> usize {
        self.pending().len()
    }

    fn promise(&self, choices: impl IntoIterator<Item = M>, token: Option<CancelToken>) {
        let reply = PendingReply { choices: Vec::from_iter(choices), token };
        self.pending().push(reply);
    }

    /// The answers that can still arrive, in the order in which they were promised.
    pub(super) fn pending(&self) -> MutexGuard<'_, Vec<PendingReply<M>>> {
        let mut pending = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        pending.retain(|it| {
            !it.choices.is_empty() && !it.token.as_ref().is_some_and(CancelToken::is_cancelled)
        });
        pending
    }

    /// The same for any order of the same answers.
    pub(super) fn describe(&self) -> String
    where
        M: Debug,
    {
        let mut all = Vec::from_iter(
            self.pending().iter().map(|it| format!("{:?} {:?}", it.choices, it.token)),
        );
        all.sort();
        all.join("\n")
    }
}

impl<M> Clone for Replies<M> {
    fn clone(&self) -> Self {
        Replies(self.0.clone())
    }
}
