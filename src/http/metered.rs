//! Wraps a client's TCP stream, to count the connection's read buffer against the node's
//! `request_memory` budget.
//!
//! hyper and tungstenite own the buffers. They grow them to fit the most data that has arrived at
//! once, and never shrink them. So the size is estimated as the most bytes that have been read for
//! one message (an HTTP request or a WebSocket frame).

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::connection_info::{ConnectionInfo, HangUp};
use crate::budget::{Buffer, BufferBudget};
use crate::model::limits;

pub(super) struct MeteredStream {
    /// It is shared only with a `HangUp`.
    stream: Arc<Mutex<TcpStream>>,
    info: Arc<ConnectionInfo>,
    buffer: Buffer,
    /// The connection's message counter, as it was at the last read.
    messages: usize,
    /// The bytes that have been read since that counter last changed.
    message_bytes: usize,
    /// The estimate of the read buffer's size, in bytes.
    estimated_bytes: usize,
}

impl MeteredStream {
    pub(super) fn new(
        stream: TcpStream,
        info: Arc<ConnectionInfo>,
        budget: &Arc<BufferBudget>,
    ) -> Self {
        let stream = Arc::new(Mutex::new(stream));
        info.hang_up.get_or_init(|| HangUp(Arc::downgrade(&stream)));
        let buffer = budget.buffer(info.read_eviction.clone());
        MeteredStream { stream, info, buffer, messages: 0, message_bytes: 0, estimated_bytes: 0 }
    }

    /// Updates the estimate after a read of `bytes`.
    fn count(&mut self, bytes: usize) {
        let is_new_message =
            std::mem::replace(&mut self.messages, self.info.messages()) != self.messages;
        let before = if is_new_message { 0 } else { self.message_bytes };
        self.message_bytes = before + bytes;
        self.estimated_bytes =
            self.estimated_bytes.max(self.message_bytes.min(self.info.largest_buffer()));
        // The buffer moves to the end of the eviction order only on real progress: a new message,
        // or a further `HEAD_BYTES` of a long one. A trickle of bytes does not protect it.
        if is_new_message || before / limits::HEAD_BYTES != self.message_bytes / limits::HEAD_BYTES
        {
            self.buffer.renew(self.estimated_bytes);
        } else {
            self.buffer.resize(self.estimated_bytes);
        }
    }
}

impl AsyncRead for MeteredStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = into.filled().len();
        ready!(Pin::new(&mut *self.stream.lock()).poll_read(cx, into))?;
        self.count(into.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for MeteredStream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.stream.lock()).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.stream.lock()).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.lock().is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream.lock()).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream.lock()).poll_shutdown(cx)
    }
}
