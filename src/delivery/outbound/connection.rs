//! One HTTP/1.1 connection to a subscriber. It has no task of its own: the task that uses it also reads and writes it,
//! which saves two wake-ups for each request.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::Full;
use hyper::client::conn::http1::{Builder, Connection, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;

use super::tap::{Tap, TappedStream};
use crate::model::limits;
use crate::network::Stream;

/// Dropping this closes the socket at once, so the rest of a request that has timed out cannot arrive after the next event.
pub(super) struct PooledConnection {
    pub(super) sender: SendRequest<Full<Bytes>>,
    pub(super) driver: Driver,
    pub(super) tap: Arc<Mutex<Tap>>,
}

/// The part of a connection that reads and writes. It is `None` once the connection has ended.
pub(super) struct Driver(Option<Box<Connection<TokioIo<TappedStream>, Full<Bytes>>>>);

impl Driver {
    pub(super) async fn run_until<F: Future>(&mut self, work: F) -> F::Output {
        let mut work = pin!(work);
        poll_fn(|cx| {
            // The result can be ignored, because hyper reports its errors to the request.
            self.0.take_if(|it| it.poll_unpin(cx).is_ready());
            work.as_mut().poll(cx)
        })
        .await
    }
}

impl PooledConnection {
    pub(super) async fn new(stream: Stream) -> hyper::Result<Self> {
        let tap = Arc::<Mutex<Tap>>::default();
        let stream = TappedStream::new(stream, tap.clone());
        let (sender, driver) = Builder::new()
            .title_case_headers(true)
            .max_buf_size(2 * limits::READ_BUFFER_BYTES)
            // Otherwise hyper may copy the body, which many deliveries share.
            .writev(true)
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .handshake(TokioIo::new(stream))
            .await?;
        Ok(PooledConnection { sender, driver: Driver(Some(driver.into())), tap })
    }

    /// Writes what is left of the last request. Returns whether the connection can take another.
    pub(super) async fn finish_request(&mut self) -> bool {
        let PooledConnection { sender, driver, tap } = self;
        // The driver has registered the waker for as long as its flush is pending.
        let finished = poll_fn(|cx| match sender.poll_ready(cx) {
            Poll::Ready(Ok(())) if tap.lock().is_unflushed => Poll::Pending,
            other => other.map(|it| it.is_ok()),
        });
        driver.run_until(finished).await
    }
}

#[cfg(test)]
#[tokio::test]
async fn a_request_that_is_answered_early_is_flushed_to_its_end() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter};

    let (client, mut server) = tokio::io::duplex(100);
    // Like TLS, this takes more bytes than the socket has space for.
    let mut connection = PooledConnection::new(Box::new(BufWriter::new(client))).await.unwrap();
    let response = connection
        .sender
        .send_request(http::Request::post("/").body(vec![b'~'; 2000].into()).unwrap());
    let answer_early = async {
        server.read_u8().await.unwrap();
        server.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").await.unwrap();
    };
    assert_eq!(
        tokio::join!(connection.driver.run_until(response), answer_early).0.unwrap().status(),
        200
    );
    let mut received = Vec::new();
    let finish = async move { assert!(connection.finish_request().await) };
    tokio::join!(finish, server.read_to_end(&mut received)).1.unwrap();
    assert!(received.ends_with(&[b'~'; 2000]));
}
