//! Counts a connection's read buffer against the node's budget for requests.
//!
//! hyper and tungstenite grow their buffers to the most that has come at once, and keep them at that
//! size. So the estimate is the most that has been read for one request or frame.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::connection_info::ConnectionInfo;
use crate::budget::{Buffer, BufferBudget};
use crate::model::limits;

pub(super) struct Metered {
    stream: TcpStream,
    line: Arc<ConnectionInfo>,
    buffer: Buffer,
    /// The line's count of messages at the last read, and the bytes that have come since it changed.
    messages: usize,
    unparsed: usize,
    largest: usize,
}

impl Metered {
    pub(super) fn new(
        stream: TcpStream,
        line: Arc<ConnectionInfo>,
        budget: &Arc<BufferBudget>,
    ) -> Self {
        let buffer = budget.buffer(line.read_eviction.clone());
        Metered { stream, line, buffer, messages: 0, unparsed: 0, largest: 0 }
    }

    fn count(&mut self, bytes: usize) {
        let is_new = std::mem::replace(&mut self.messages, self.line.messages()) != self.messages;
        let before = if is_new { 0 } else { self.unparsed };
        self.unparsed = before + bytes;
        self.largest = self.largest.max(self.unparsed.min(self.line.largest_buffer()));
        // A byte now and then is no progress, and a long upload at a good pace is.
        if is_new || before / limits::HEAD_BYTES != self.unparsed / limits::HEAD_BYTES {
            self.buffer.renew(self.largest);
        } else {
            self.buffer.resize(self.largest);
        }
    }
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = into.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, into))?;
        self.count(into.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
