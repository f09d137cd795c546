//! A wrapper round a connection to a subscriber, through which the status of any response is heard. hyper gives up
//! on a response whose head is malformed, and on a connection that is closed while it still writes the request.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::model::limits;
use crate::network::Stream;

/// What has passed through a `TappedStream`.
#[derive(Default)]
pub(super) struct Tap {
    /// The first bytes that have been read since it was last cleared.
    pub(super) response_start: Vec<u8>,
    /// Written bytes may still be in a buffer, such as that of TLS.
    pub(super) is_unflushed: bool,
}

pub(super) struct TappedStream {
    stream: Stream,
    tap: Arc<Mutex<Tap>>,
    /// A write has failed. Further writes are discarded, so that hyper goes on to read what the server has sent.
    is_write_broken: bool,
}

/// The status of the first response in `bytes` that is not interim (1xx).
pub(super) fn status_in(bytes: &[u8]) -> Option<u16> {
    let mut lines = bytes.split_inclusive(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    loop {
        let mut words = lines
            .find(|it| !it.is_empty())?
            .split(u8::is_ascii_whitespace)
            .filter(|it| !it.is_empty());
        words.next()?.get(..5).filter(|it| it.eq_ignore_ascii_case(b"HTTP/"))?;
        let digits = words.next()?;
        let is_three_digits = digits.iter().take_while(|it| it.is_ascii_digit()).count() == 3;
        match str::from_utf8(digits.get(..3).filter(|_| is_three_digits)?).ok()?.parse().ok()? {
            ..200 => _ = lines.find(|it| it.is_empty())?,
            status => return Some(status),
        }
    }
}

impl TappedStream {
    pub(super) fn new(stream: Stream, tap: Arc<Mutex<Tap>>) -> Self {
        TappedStream { stream, tap, is_write_broken: false }
    }

    /// Runs `write`, and returns `if_broken` in place of its error or of any later write.
    fn write_or<T>(
        &mut self,
        if_broken: T,
        write: impl FnOnce(Pin<&mut Stream>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let written = if self.is_write_broken {
            None
        } else {
            ready!(write(Pin::new(&mut self.stream))).ok()
        };
        self.is_write_broken = written.is_none();
        Poll::Ready(Ok(written.unwrap_or(if_broken)))
    }
}

impl AsyncRead for TappedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        let (start, read) = (&mut self.tap.lock().response_start, &buffer.filled()[before..]);
        let room = limits::STATUS_LINE_BYTES - start.len();
        start.extend_from_slice(&read[..read.len().min(room)]);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for TappedStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.tap.lock().is_unflushed = true;
        self.write_or(bytes.len(), |stream| stream.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.tap.lock().is_unflushed = true;
        self.write_or(slices.iter().map(|it| it.len()).sum(), |stream| {
            stream.poll_write_vectored(cx, slices)
        })
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = ready!(self.write_or((), |stream| stream.poll_flush(cx)));
        self.tap.lock().is_unflushed = false;
        Poll::Ready(flushed)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write_or((), |stream| stream.poll_shutdown(cx))
    }
}

#[cfg(test)]
#[test]
fn a_status_is_found_after_interim_responses_and_nowhere_else() {
    let cases = [
        ("HTTP/1.1 200 OK\r\nContent-Length: x\r\n", Some(200)),
        ("\r\nhttp/2  404\n", Some(404)),
        ("HTTP/1.1 100 Continue\r\nA: b\r\n\r\nHTTP/1.1 201", Some(201)),
        ("HTTP/1.1 100 Continue\r\n\r\n", None),
        ("HTTP/1.1 20", None),
        ("HTTP/1.1 2000 OK\r\n", None),
        ("220 mail\r\nHTTP/1.1 200 OK\r\n", None),
    ];
    for (text, status) in cases {
        assert_eq!(status_in(text.as_bytes()), status, "{text:?}");
    }
}
