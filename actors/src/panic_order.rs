//! Orders panics by when they began, so that a System names the cause of its stop and not a consequence.
//!
//! A panic can be reported only after it has unwound. Unwinding drops the replies that the failed code
//! held, so an actor that waited for one can fail, and report that, before the first panic is reported.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

/// A panic's position among the panics of this process. The earlier panic has the lower value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PanicOrder(u64);

thread_local! {
    /// The position of the panic that this thread is unwinding, or has last caught.
    static NOTED: Cell<Option<PanicOrder>> = const { Cell::new(None) };
}

impl PanicOrder {
    /// The position of the panic that this thread is reporting.
    pub(crate) fn current() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        NOTED.get().unwrap_or_else(|| PanicOrder(NEXT.fetch_add(1, SeqCst)))
    }

    /// Forgets a noted panic that has been caught, so that a later one does not get its position. Each step of an
    /// actor's code begins with this.
    #[inline]
    pub(crate) fn forget_caught() {
        if NOTED.get().is_some() && !thread::panicking() {
            NOTED.set(None);
        }
    }
}

/// If this thread is unwinding a panic, makes that panic count as earlier than any that begins from now on.
///
/// Call it in a destructor, before the destructor tells another actor that work was abandoned. If that actor
/// panics in turn, the System's [`Failure`](crate::Failure) still has the panic that was the cause. A dropped
/// [`Reply`](crate::Reply) calls it by itself.
#[inline]
pub fn note_unwinding() {
    if thread::panicking() {
        NOTED.set(Some(PanicOrder::current()));
    }
}

/// Calls [`note_unwinding`] when it is dropped.
pub(crate) struct UnwindingGuard;

impl Drop for UnwindingGuard {
    #[inline]
    fn drop(&mut self) {
        note_unwinding();
    }
}
