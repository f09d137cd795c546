//! The token that ties background work to a state, so that the work ends when the state does.

use std::collections::BTreeMap;
use std::fmt;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

/// Says whether the result of some work is still wanted. Clones share one flag.
///
/// [`Context::cancel_token`](crate::Context::cancel_token) gives a token that is cancelled when its
/// state is exited. A message that is [sent with a token](crate::Machine::dispatch_unless) is never
/// seen once the token has been cancelled.
#[derive(Clone, Default)]
pub struct CancelToken(Arc<Shared>);

#[derive(Default)]
struct Shared {
    is_cancelled: AtomicBool,
    waiters: Mutex<Waiters>,
}

#[derive(Default)]
struct Waiters {
    next_key: u64,
    wakers: BTreeMap<u64, Waker>,
}

impl CancelToken {
    /// A token that belongs to no state. Only [`cancel`](Self::cancel) cancels it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Cancels the token, and wakes everything that waits for that.
    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, Release);
        let wakers = std::mem::take(&mut self.waiters().wakers);
        wakers.into_values().for_each(Waker::wake);
    }

    /// Whether the token has been cancelled.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_cancelled.load(Acquire)
    }

    /// Waits until the token is cancelled. It works on any runtime.
    pub fn cancelled(&self) -> impl Future<Output = ()> + Send + Unpin + use<> {
        Cancelled { token: self.clone(), key: None }
    }

    #[cfg(feature = "serde")]
    pub(crate) fn is_same(&self, other: &CancelToken) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    fn waiters(&self) -> MutexGuard<'_, Waiters> {
        self.0.waiters.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for CancelToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_cancelled() { "cancelled" } else { "live" })
    }
}

/// Cancels its token when it is dropped.
#[derive(Default)]
pub(crate) struct CancelOnDrop(pub(crate) CancelToken);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

struct Cancelled {
    token: CancelToken,
    /// Where this future's waker is stored, once it has been polled.
    key: Option<u64>,
}

impl Future for Cancelled {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Cancelled { token, key } = &mut *self;
        // Check under the lock, so that `cancel` cannot come between the check and the insert.
        let mut waiters = token.waiters();
        if token.is_cancelled() {
            return Poll::Ready(());
        }
        waiters.next_key += 1;
        let key = *key.get_or_insert(waiters.next_key);
        waiters.wakers.insert(key, cx.waker().clone());
        Poll::Pending
    }
}

impl Drop for Cancelled {
    // A state that lives long may start any number of tasks, so each removes its own waker.
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.token.waiters().wakers.remove(&key);
        }
    }
}
