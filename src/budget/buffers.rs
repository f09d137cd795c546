//! Memory that clients make the node hold: requests that are arriving, and responses that are leaving.
//!
//! Nobody waits for this budget, since slow clients would then hold up fast ones. When it is
//! exceeded, the oldest buffers are evicted. A client that finishes promptly is never the oldest.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

use super::Usage;
use crate::model::limits;

pub(crate) struct BufferBudget {
    name: &'static str,
    limit: usize,
    ledger: Mutex<BufferAccounts>,
}

#[derive(Default)]
struct BufferAccounts {
    used: usize,
    last_ticket: u64,
    /// Oldest first, each with its bytes.
    evictable: BTreeMap<u64, (usize, Arc<Eviction>)>,
}

/// Tells the one task that owns some buffers to free them.
#[derive(Default)]
pub(crate) struct Eviction {
    has_happened: AtomicBool,
    owner: AtomicWaker,
}

/// Stands for memory in the budget, until it is dropped.
pub(crate) struct Buffer {
    budget: Arc<BufferBudget>,
    eviction: Arc<Eviction>,
    counted: Counted,
}

#[derive(Clone, Copy)]
enum Counted {
    No,
    /// Under this ticket, unless it has been evicted.
    Evictable(u64),
    /// So many bytes.
    Pinned(usize),
}

impl Eviction {
    pub(crate) fn has_happened(&self) -> bool {
        self.has_happened.load(SeqCst)
    }

    pub(crate) async fn happened(&self) {
        poll_fn(|cx| {
            self.owner.register(cx.waker());
            if self.has_happened() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

impl BufferBudget {
    pub(crate) fn new(name: &'static str, limit: usize) -> Arc<Self> {
        Arc::new(BufferBudget { name, limit, ledger: Mutex::default() })
    }

    /// An empty one.
    pub(crate) fn buffer(self: &Arc<Self>, eviction: Arc<Eviction>) -> Buffer {
        Buffer { budget: self.clone(), eviction, counted: Counted::No }
    }

    pub(crate) fn usage(&self) -> Usage {
        Usage { name: self.name, used: self.ledger.lock().used, limit: self.limit }
    }
}

impl BufferAccounts {
    fn remove(&mut self, counted: Counted) {
        self.used -= match counted {
            Counted::No => 0,
            Counted::Evictable(ticket) => {
                self.evictable.remove(&ticket).map_or(0, |(bytes, _)| bytes)
            }
            Counted::Pinned(bytes) => bytes,
        };
    }
}

impl Buffer {
    /// It keeps its age.
    pub(crate) fn resize(&mut self, bytes: usize) {
        self.count(bytes, false);
    }

    /// As [`resize`](Self::resize), and it becomes the youngest, since its client has made progress.
    pub(crate) fn renew(&mut self, bytes: usize) {
        self.count(bytes, true);
    }

    fn count(&mut self, bytes: usize, is_renewed: bool) {
        let is_small = bytes <= limits::UNCOUNTED_BYTES;
        if is_small && matches!(self.counted, Counted::No) {
            return;
        }
        let (before, limit) =
            (std::mem::replace(&mut self.counted, Counted::No), self.budget.limit);
        let mut ledger = self.budget.ledger.lock();
        ledger.remove(before);
        if is_small || self.eviction.has_happened() {
            return;
        }
        ledger.last_ticket += 1;
        let ticket = match before {
            Counted::Evictable(ticket) if !is_renewed => ticket,
            _ => ledger.last_ticket,
        };
        // So that even a small budget lets the largest event be read.
        let bytes = bytes.min(limit / 2);
        ledger.used += bytes;
        ledger.evictable.insert(ticket, (bytes, self.eviction.clone()));
        self.counted = Counted::Evictable(ticket);
        while ledger.used > limit
            && let Some((_, (bytes, oldest))) = ledger.evictable.pop_first()
        {
            ledger.used -= bytes;
            oldest.has_happened.store(true, SeqCst);
            oldest.owner.wake();
        }
    }

    /// It now waits for the node and not for its client, so it is not to be evicted. False if it has been.
    pub(crate) fn pin(&mut self) -> bool {
        if let Counted::Evictable(ticket) = self.counted {
            let entry = self.budget.ledger.lock().evictable.remove(&ticket);
            self.counted = entry.map_or(Counted::No, |(bytes, _)| Counted::Pinned(bytes));
        }
        !self.eviction.has_happened()
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.resize(0);
    }
}
