//! What waits to be written to one socket.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::market::{FrameSink, Outgoing};
use crate::model::limits;

#[derive(Default)]
pub(super) struct SocketOutbox {
    queue: Mutex<FrameQueue>,
    bell: Notify,
}

#[derive(Default)]
struct FrameQueue {
    /// With what each counts against the limit.
    frames: VecDeque<(Outgoing, usize)>,
    bytes: usize,
    /// It takes nothing more but a close.
    overflowed: bool,
}

impl FrameSink for SocketOutbox {
    fn send(&self, frame: Outgoing) {
        let (mut queue, size) = (self.queue.lock(), frame.size());
        // One replay may be larger than the limit, since its records are held anyway.
        if queue.bytes > limits::SOCKET_BACKLOG_BYTES {
            *queue = FrameQueue { overflowed: true, ..FrameQueue::default() };
        }
        if !queue.overflowed || matches!(frame, Outgoing::Close(..)) {
            queue.bytes += size;
            queue.frames.push_back((frame, size));
        }
        drop(queue);
        self.bell.notify_one();
    }
}

impl SocketOutbox {
    /// For what is only made when the reader is ready for it.
    pub(super) fn send_paced(&self, frames: Vec<Outgoing>) {
        self.queue.lock().frames.extend(frames.into_iter().map(|it| (it, 0)));
    }

    /// A replay comes out a record at a time.
    pub(super) fn take(&self) -> Option<Outgoing> {
        let mut queue = self.queue.lock();
        if let (Outgoing::Cached(records), _) = queue.frames.front_mut()?
            && let Some(record) =
                std::iter::from_fn(|| records.pop_front()).find_map(|it| it.upgrade())
        {
            return Some(Outgoing::Record(record, true));
        }
        let (frame, size) = queue.frames.pop_front()?;
        queue.bytes -= size;
        if queue.frames.is_empty() {
            queue.frames.shrink_to(8);
        }
        Some(frame)
    }

    /// Whether the writer has nothing to do.
    pub(super) fn is_empty(&self) -> bool {
        let queue = self.queue.lock();
        queue.frames.is_empty() && !queue.overflowed
    }

    pub(super) async fn filled(&self) {
        while self.is_empty() {
            self.bell.notified().await;
        }
    }

    pub(super) fn has_overflowed(&self) -> bool {
        self.queue.lock().overflowed
    }

    /// Drops all but a close, now and from now on.
    pub(super) fn discard(&self) {
        let mut queue = self.queue.lock();
        queue.frames.retain(|(frame, _)| matches!(frame, Outgoing::Close(..)));
        (queue.bytes, queue.overflowed) = (queue.frames.iter().map(|(_, size)| size).sum(), true);
    }
}
