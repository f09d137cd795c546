//! The queue of frames that wait to be written to one WebSocket. The market and the protocol's
//! states add frames, and the connection's task takes them.
//!
//! Adding never waits. If a client falls more than `SOCKET_BACKLOG_BYTES` behind, the queue
//! overflows: its frames are dropped, and the connection's task then closes the socket.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::market::{FrameSink, Outgoing};
use crate::model::limits;

#[derive(Default)]
pub(super) struct SocketOutbox {
    queue: Mutex<FrameQueue>,
    /// Wakes the connection's task when a frame is sent.
    frame_added: Notify,
}

#[derive(Default)]
struct FrameQueue {
    /// Each frame, with the bytes that it counts against the limit.
    frames: VecDeque<(Outgoing, usize)>,
    /// The sum of those bytes.
    bytes: usize,
    /// The queue has overflowed or been discarded, and now accepts only close frames.
    overflowed: bool,
}

impl FrameSink for SocketOutbox {
    fn send(&self, frame: Outgoing) {
        let mut queue = self.queue.lock();
        let size = frame.size();
        // Check before adding the frame, so that one replay of market records may exceed the limit.
        // The market holds those records in memory anyway.
        if queue.bytes > limits::SOCKET_BACKLOG_BYTES {
            *queue = FrameQueue { overflowed: true, ..FrameQueue::default() };
        }
        if !queue.overflowed || matches!(frame, Outgoing::Close(..)) {
            queue.bytes += size;
            queue.frames.push_back((frame, size));
        }
        drop(queue);
        self.frame_added.notify_one();
    }
}

impl SocketOutbox {
    /// Queues frames that do not count against the limit. This is for a topic's pages, which are
    /// read only when the queue is empty. The connection's own task calls it, so it wakes nobody.
    pub(super) fn send_paced(&self, frames: Vec<Outgoing>) {
        self.queue.lock().frames.extend(frames.into_iter().map(|it| (it, 0)));
    }

    /// Takes the next frame. A `Cached` replay is returned as one `Record` at a time, skipping
    /// records that no longer exist, and finally as an empty `Cached`.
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

    /// Whether the connection's task has nothing to do: no frame to write, and no overflow to
    /// handle.
    pub(super) fn is_empty(&self) -> bool {
        let queue = self.queue.lock();
        queue.frames.is_empty() && !queue.overflowed
    }

    /// Waits until [`is_empty`](Self::is_empty) is false.
    pub(super) async fn until_not_empty(&self) {
        while self.is_empty() {
            self.frame_added.notified().await;
        }
    }

    pub(super) fn has_overflowed(&self) -> bool {
        self.queue.lock().overflowed
    }

    /// Drops every queued frame except close frames, and accepts only close frames from now on.
    pub(super) fn discard(&self) {
        let mut queue = self.queue.lock();
        queue.frames.retain(|(frame, _)| matches!(frame, Outgoing::Close(..)));
        (queue.bytes, queue.overflowed) = (queue.frames.iter().map(|(_, size)| size).sum(), true);
    }
}
