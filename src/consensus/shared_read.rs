//! Lets concurrent callers share one expensive read, such as a call to the leader, without getting
//! a stale result. The read barrier and the fleet tip's readers use it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::Mutex;

/// Runs one read at a time. Callers that arrive during a read all get the result of the next one.
pub(crate) struct SharedRead<T> {
    /// How many reads have started. Reads are numbered from 1.
    reads_started: AtomicU64,
    /// The number and the result of the last completed read. The lock is held during a read.
    last: Mutex<Option<(u64, T)>>,
}

impl<T> Default for SharedRead<T> {
    fn default() -> Self {
        SharedRead { reads_started: 0.into(), last: Mutex::new(None) }
    }
}

impl<T: Clone> SharedRead<T> {
    /// Returns the result of a read that began after this call. It runs `read` only if no other
    /// caller has completed such a read first.
    pub(crate) async fn share(&self, read: impl Future<Output = T>) -> T {
        let started_before_call = self.reads_started.load(SeqCst);
        let mut last = self.last.lock().await;
        if let Some((_, result)) = last.as_ref().filter(|(number, _)| *number > started_before_call)
        {
            return result.clone();
        }
        let number = self.reads_started.fetch_add(1, SeqCst) + 1;
        last.insert((number, read.await)).1.clone()
    }
}
