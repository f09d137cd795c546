//! Limits the memory that HTTP clients make the node hold, in requests that are arriving and
//! responses that are leaving. The budget only counts bytes: each connection owns the real memory.
//!
//! Nothing waits for this budget, because slow clients would then delay fast ones. When the budget
//! is exceeded, the oldest buffers are evicted, which tells their owners to free them. A client
//! that finishes promptly is never the oldest.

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
    /// The budget's name in the metrics.
    name: &'static str,
    /// In bytes.
    limit: usize,
    accounts: Mutex<BufferAccounts>,
}

#[derive(Default)]
struct BufferAccounts {
    /// The bytes of evictable and pinned buffers.
    used: usize,
    last_sequence: u64,
    /// The size and eviction signal of each evictable buffer, by sequence number, so oldest first.
    evictable: BTreeMap<u64, (usize, Arc<Eviction>)>,
}

/// A signal that tells one task to free the buffers that it owns. It is never reset.
#[derive(Default)]
pub(crate) struct Eviction {
    has_happened: AtomicBool,
    owner: AtomicWaker,
}

/// Accounts for one buffer's memory in the budget, until it is dropped.
pub(crate) struct Buffer {
    budget: Arc<BufferBudget>,
    eviction: Arc<Eviction>,
    counted: Counted,
}

/// How a buffer counts against the budget.
#[derive(Clone, Copy)]
enum Counted {
    /// The buffer is too small to count, or has been evicted.
    No,
    /// The buffer is in `evictable` under this sequence number, unless it has been evicted since.
    Evictable(u64),
    /// The buffer counts this many bytes, and cannot be evicted.
    Pinned(usize),
}

impl Eviction {
    pub(crate) fn has_happened(&self) -> bool {
        self.has_happened.load(SeqCst)
    }

    /// Waits for the eviction. Only one task may wait at a time.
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
        Arc::new(BufferBudget { name, limit, accounts: Mutex::default() })
    }

    /// Creates an empty buffer, whose owner is signalled through `eviction`.
    pub(crate) fn buffer(self: &Arc<Self>, eviction: Arc<Eviction>) -> Buffer {
        Buffer { budget: self.clone(), eviction, counted: Counted::No }
    }

    pub(crate) fn usage(&self) -> Usage {
        Usage { name: self.name, used: self.accounts.lock().used, limit: self.limit }
    }
}

impl BufferAccounts {
    fn remove(&mut self, counted: Counted) {
        self.used -= match counted {
            Counted::No => 0,
            Counted::Evictable(sequence) => {
                self.evictable.remove(&sequence).map_or(0, |(bytes, _)| bytes)
            }
            Counted::Pinned(bytes) => bytes,
        };
    }
}

impl Buffer {
    /// Sets the buffer's size, without changing its place in the eviction order. This may evict the
    /// oldest buffers, including this one.
    pub(crate) fn resize(&mut self, bytes: usize) {
        self.set_size(bytes, false);
    }

    /// Like [`resize`](Self::resize), but makes this buffer the last to be evicted. Call it when
    /// the client has made progress.
    pub(crate) fn renew(&mut self, bytes: usize) {
        self.set_size(bytes, true);
    }

    fn set_size(&mut self, bytes: usize, is_renewed: bool) {
        let is_small = bytes <= limits::UNCOUNTED_BYTES;
        if is_small && matches!(self.counted, Counted::No) {
            return;
        }
        let before = std::mem::replace(&mut self.counted, Counted::No);
        let limit = self.budget.limit;
        let mut accounts = self.budget.accounts.lock();
        accounts.remove(before);
        if is_small || self.eviction.has_happened() {
            return;
        }
        accounts.last_sequence += 1;
        let sequence = match before {
            Counted::Evictable(sequence) if !is_renewed => sequence,
            _ => accounts.last_sequence,
        };
        // Count at most half of the budget, so that the largest event can be read under any budget.
        let bytes = bytes.min(limit / 2);
        accounts.used += bytes;
        accounts.evictable.insert(sequence, (bytes, self.eviction.clone()));
        self.counted = Counted::Evictable(sequence);
        while accounts.used > limit
            && let Some((_, (bytes, oldest))) = accounts.evictable.pop_first()
        {
            accounts.used -= bytes;
            oldest.has_happened.store(true, SeqCst);
            oldest.owner.wake();
        }
    }

    /// Protects the buffer from eviction until it is next resized. Call it when the buffer waits
    /// for the node, and no longer for its client. Returns false if it has already been evicted.
    pub(crate) fn pin(&mut self) -> bool {
        if let Counted::Evictable(sequence) = self.counted {
            let entry = self.budget.accounts.lock().evictable.remove(&sequence);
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
