use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::Mutex;

/// Readers who come while a read is under way share the next.
pub(crate) struct SharedRead<T> {
    begun: AtomicU64,
    /// With its number.
    last: Mutex<Option<(u64, T)>>,
}

impl<T> Default for SharedRead<T> {
    fn default() -> Self {
        SharedRead { begun: 0.into(), last: Mutex::new(None) }
    }
}

impl<T: Clone> SharedRead<T> {
    /// The result of a read that began after this call.
    pub(crate) async fn share(&self, read: impl Future<Output = T>) -> T {
        let asked = self.begun.load(SeqCst);
        let mut last = self.last.lock().await;
        if let Some((_, result)) = last.as_ref().filter(|(number, _)| *number > asked) {
            return result.clone();
        }
        let number = self.begun.fetch_add(1, SeqCst) + 1;
        last.insert((number, read.await)).1.clone()
    }
}
