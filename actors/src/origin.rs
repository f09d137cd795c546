//! Records which actor's code the current thread is running. A mailbox uses this to tell the results
//! of its own actor's work from other messages, so that a restart can drop those results. An address
//! cannot carry that mark, because a task may pass its address on to anyone.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::panic_order::PanicOrder;

/// Identifies one mailbox in this process.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct MailboxId(u64);

impl MailboxId {
    const NONE: MailboxId = MailboxId(0);

    pub(crate) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        MailboxId(NEXT.fetch_add(1, Relaxed))
    }

    /// Whether the running code belongs to this mailbox's actor, or to a child of it.
    #[inline]
    pub(crate) fn owns_running_code(self) -> bool {
        let Origin { actor, parent } = CURRENT.get();
        self == actor || self == parent
    }
}

/// An actor, and its parent if it is a child.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) actor: MailboxId,
    parent: MailboxId,
}

thread_local! {
    static CURRENT: Cell<Origin> = const { Cell::new(Origin { actor: MailboxId::NONE, parent: MailboxId::NONE }) };
}

impl Origin {
    pub(crate) fn new(actor: MailboxId, parent: Option<Origin>) -> Self {
        Origin { actor, parent: parent.map_or(MailboxId::NONE, |it| it.actor) }
    }

    /// Makes this the thread's origin until the guard is dropped. Do not hold it across an `await`.
    #[inline]
    pub(crate) fn enter(self) -> OriginGuard {
        PanicOrder::forget_caught();
        OriginGuard(CURRENT.replace(self))
    }
}

/// Restores the thread's earlier origin.
pub(crate) struct OriginGuard(Origin);

impl Drop for OriginGuard {
    #[inline]
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}
