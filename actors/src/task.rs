//! The future that wraps each task of an actor.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use nightdesk_states::{CancelToken, Panic};

use crate::resources::Owner;

pin_project_lite::pin_project! {
    /// Runs `work` as its actor's code, reports its panic, and drops it when its token is cancelled.
    /// An async block could do the same, but would store `work` twice and double a task's size.
    pub(crate) struct Task<F> {
        name: &'static str,
        #[pin]
        work: Option<F>,
        owner: Owner,
        token: Option<CancelToken>,
        cancelled: Option<BoxFuture<'static, ()>>,
    }

    impl<F> PinnedDrop for Task<F> {
        // What the destructors in an aborted task send is the actor's own result too.
        fn drop(task: Pin<&mut Self>) {
            let mut task = task.project();
            let _origin = task.owner.resources.cell.origin.enter();
            task.work.set(None);
        }
    }
}

impl<F> Task<F> {
    pub(crate) fn new(
        name: &'static str,
        work: F,
        owner: Owner,
        token: Option<CancelToken>,
    ) -> Self {
        let cancelled = token.as_ref().map(|token| token.cancelled().boxed());
        Task { name, work: Some(work), owner, token, cancelled }
    }
}

impl<F: Future<Output = ()>> Future for Task<F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let task = self.project();
        if task.cancelled.as_mut().is_some_and(|it| it.poll_unpin(cx).is_ready()) {
            return Poll::Ready(());
        }
        let _origin = task.owner.resources.cell.origin.enter();
        let Some(work) = task.work.as_pin_mut() else { return Poll::Ready(()) };
        catch_unwind(AssertUnwindSafe(|| work.poll(cx))).unwrap_or_else(|payload| {
            task.owner.fail(task.name, Panic::cause_of(payload), task.token.take());
            Poll::Ready(())
        })
    }
}
