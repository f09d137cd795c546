//! The future that wraps each task of an actor.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use nightdesk_states::{CancelToken, Panic};

use crate::resources::Owner;

/// Runs `work` as its actor's code, reports its panic, and drops it when its token is cancelled. The work is boxed, so
/// that tokio's code for a task is compiled once.
pub(crate) struct Task {
    name: &'static str,
    work: Option<BoxFuture<'static, ()>>,
    owner: Owner,
    token: Option<CancelToken>,
    cancelled: Option<BoxFuture<'static, ()>>,
}

impl Drop for Task {
    // What the destructors in an aborted task send is the actor's own result too.
    fn drop(&mut self) {
        let _origin = self.owner.resources.cell.origin.enter();
        self.work = None;
    }
}

impl Task {
    pub(crate) fn new(
        name: &'static str,
        work: BoxFuture<'static, ()>,
        owner: Owner,
        token: Option<CancelToken>,
    ) -> Self {
        let cancelled = token.as_ref().map(|token| token.cancelled().boxed());
        Task { name, work: Some(work), owner, token, cancelled }
    }
}

impl Future for Task {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let task = self.get_mut();
        if task.cancelled.as_mut().is_some_and(|it| it.poll_unpin(cx).is_ready()) {
            return Poll::Ready(());
        }
        let _origin = task.owner.resources.cell.origin.enter();
        let Some(work) = &mut task.work else { return Poll::Ready(()) };
        catch_unwind(AssertUnwindSafe(|| work.poll_unpin(cx))).unwrap_or_else(|payload| {
            task.owner.fail(task.name, Panic::cause_of(payload), task.token.take());
            Poll::Ready(())
        })
    }
}
