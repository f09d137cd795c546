//! The state of one client connection that its task, its requests and its stream all share. It says
//! who the client is, whether the connection is idle, and when the connection must close to free
//! memory (eviction).

use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use http::HeaderMap;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::Instant;

use crate::budget::Eviction;
use crate::model::{AllowedNetworks, limits};
use crate::topics::EventSource;

/// A client's connection, with or without TLS.
pub(super) trait ClientStream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> ClientStream for T {}

pub(super) struct ConnectionInfo {
    /// The TCP peer, which may be a proxy.
    ip: IpAddr,
    /// `ip` as text, formatted once for all of the connection's events.
    address: String,
    is_tls: bool,
    /// Whether `ip` is a trusted proxy.
    is_proxy: bool,
    /// When a request or a WebSocket frame last arrived, or a pending response was finished.
    last_active: Mutex<Instant>,
    /// How many requests have arrived in full, and now wait for the node's response.
    pending_responses: AtomicUsize,
    /// The last response had a status of 300 or more, so part of its request may be unread.
    pub(super) last_response_failed: AtomicBool,
    /// Set by a successful WebSocket handshake. The connection switches protocol once the
    /// handshake's response has been sent.
    pub(super) pending_upgrade: Mutex<Option<Box<super::socket_shared::PendingUpgrade>>>,
    /// A counter that changes whenever a request or a frame has been parsed. `metered.rs` uses it
    /// to tell where one message ends.
    messages: AtomicUsize,
    pub(super) hang_up: OnceLock<HangUp>,
    /// Whether the connection has become a WebSocket.
    is_socket: AtomicBool,
    /// Signalled when the node needs the memory of this connection's read buffer.
    pub(super) read_eviction: Arc<Eviction>,
    /// Signalled when the node needs the memory of responses that this client has not yet read.
    pub(super) write_eviction: Arc<Eviction>,
}

/// The client that made a request, which may be behind trusted proxies.
#[derive(Clone, Copy)]
pub(super) struct RequestOrigin {
    pub(super) ip: IpAddr,
    pub(super) is_tls: bool,
}

/// Tells a handler that its HTTP/1 client has gone. hyper does not, because senders may half-close their connections.
#[derive(Clone, Default)]
pub(super) struct HangUp(pub(super) Weak<Mutex<tokio::net::TcpStream>>);

impl HangUp {
    /// Waits until the client closes its side or sends anything more, such as TLS's notice of closing. Call it only once
    /// the request has been read.
    pub(super) async fn happened(&self) {
        std::future::poll_fn(|cx| match self.0.upgrade() {
            Some(stream) => {
                stream.lock().poll_peek(cx, &mut tokio::io::ReadBuf::new(&mut [0])).map(drop)
            }
            None => std::task::Poll::Pending,
        })
        .await;
    }
}

/// A guard that marks its connection as busy while the node prepares a response.
pub(super) struct PendingResponse<'a>(&'a ConnectionInfo);

impl ConnectionInfo {
    pub(super) fn new(ip: IpAddr, is_tls: bool, proxies: &AllowedNetworks) -> Self {
        ConnectionInfo {
            ip,
            address: ip.to_string(),
            is_tls,
            is_proxy: proxies.contains(ip),
            last_active: Instant::now().into(),
            pending_responses: Default::default(),
            last_response_failed: Default::default(),
            pending_upgrade: Default::default(),
            messages: Default::default(),
            is_socket: Default::default(),
            hang_up: OnceLock::new(),
            read_eviction: Default::default(),
            write_eviction: Default::default(),
        }
    }

    /// Describes a request's sender for ingest.
    pub(super) fn event_source(
        &self,
        headers: &HeaderMap,
        proxies: &AllowedNetworks,
        is_own_host: bool,
    ) -> EventSource<'_> {
        let client = if self.is_proxy { self.request_origin(headers, proxies).ip } else { self.ip };
        EventSource::Remote {
            address: &self.address,
            is_tls: self.is_tls,
            is_proxy: self.is_proxy,
            client,
            is_own_host,
        }
    }

    /// Finds a request's client. Starting at the TCP peer, it follows `X-Forwarded-For` backwards
    /// for as long as each address is a trusted proxy.
    pub(super) fn request_origin(
        &self,
        headers: &HeaderMap,
        proxies: &AllowedNetworks,
    ) -> RequestOrigin {
        let lists =
            headers.get_all("x-forwarded-for").iter().rev().filter_map(|it| it.to_str().ok());
        let mut hops = lists
            .flat_map(|list| list.rsplit(','))
            .map_while(|it| it.trim().parse::<IpAddr>().ok());
        let mut ip = self.ip;
        while let Some(previous_hop) = hops.next().filter(|_| proxies.contains(ip)) {
            ip = previous_hop.to_canonical();
        }
        // `X-Forwarded-Proto` is accepted from anyone, because it only adds `Secure` to a cookie.
        RequestOrigin {
            ip,
            is_tls: self.is_tls || headers.get("x-forwarded-proto").is_some_and(|it| it == "https"),
        }
    }

    /// Records activity: restarts the idle time, and marks the end of a message.
    pub(super) fn touch(&self) {
        *self.last_active.lock() = Instant::now();
        self.messages.fetch_add(1, Relaxed);
    }

    pub(super) fn messages(&self) -> usize {
        self.messages.load(Relaxed)
    }

    pub(super) fn become_socket(&self) {
        self.is_socket.store(true, Relaxed);
    }

    /// The most bytes that the connection's present protocol lets its read buffer grow to.
    pub(super) fn largest_buffer(&self) -> usize {
        if self.is_socket.load(Relaxed) {
            limits::SOCKET_FRAME_READ_BYTES
        } else {
            limits::HEAD_BYTES
        }
    }

    /// Waits until the connection must close to free memory. After an eviction of the read buffer,
    /// pending responses get time to finish.
    pub(super) async fn evicted(&self) {
        let read_evicted = async {
            self.read_eviction.happened().await;
            let deadline = Instant::now() + limits::RESPONSE_DEADLINE + limits::ANSWER_WAIT;
            let mut was_pending = false;
            // Wait one more interval after the last response is ready, so that it can be written.
            while (std::mem::replace(&mut was_pending, self.pending_responses.load(Relaxed) > 0)
                || was_pending)
                && Instant::now() < deadline
            {
                tokio::time::sleep(limits::EVICTION_POLL_INTERVAL).await;
            }
        };
        tokio::select! {
            biased;
            () = self.write_eviction.happened() => {}
            () = read_evicted => {}
        }
    }

    /// Marks a response as pending. The connection is not idle until the guard is dropped.
    pub(super) fn begin_response(&self) -> PendingResponse<'_> {
        self.pending_responses.fetch_add(1, Relaxed);
        PendingResponse(self)
    }

    /// The time since the last activity, or zero while a response is pending.
    pub(super) fn idle_for(&self) -> Duration {
        if self.pending_responses.load(Relaxed) > 0 {
            Duration::ZERO
        } else {
            self.last_active.lock().elapsed()
        }
    }
}

impl Drop for PendingResponse<'_> {
    fn drop(&mut self) {
        self.0.touch();
        self.0.pending_responses.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
#[test]
fn the_client_is_the_last_hop_that_is_not_a_trusted_proxy() {
    let proxies = AllowedNetworks::parse("", ["10.0.0.0/8"]).unwrap();
    for (peer, forwarded_for, client) in [
        ("10.0.0.1", "6.6.6.6, 1.2.3.4, 10.0.0.2", "1.2.3.4"),
        ("1.2.3.4", "6.6.6.6", "1.2.3.4"),
        ("10.0.0.1", "6.6.6.6, what", "10.0.0.1"),
    ] {
        let headers = HeaderMap::from_iter([(
            "x-forwarded-for".parse().unwrap(),
            forwarded_for.parse().unwrap(),
        )]);
        assert_eq!(
            ConnectionInfo::new(peer.parse().unwrap(), false, &proxies)
                .request_origin(&headers, &proxies)
                .ip
                .to_string(),
            client
        );
    }
}
