//! What is known of one connection.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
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
    ip: IpAddr,
    address: String,
    is_tls: bool,
    is_proxy: bool,
    active: Mutex<Instant>,
    /// Requests that wait for us, and not for their senders.
    owed: AtomicUsize,
    /// The last answer was not a success, so its request may be unread.
    pub(super) refused: AtomicBool,
    /// It becomes a socket once its last answer has left.
    pub(super) ticket: Mutex<Option<Box<super::socket_shared::PendingUpgrade>>>,
    /// It changes whenever a request or a frame has been parsed.
    messages: AtomicUsize,
    is_socket: AtomicBool,
    /// The node needs the memory of its read buffer.
    pub(super) read_eviction: Arc<Eviction>,
    /// The node needs the memory of what it has not read.
    pub(super) write_eviction: Arc<Eviction>,
}

/// Who has made a request, seen through the proxies that are trusted.
#[derive(Clone, Copy)]
pub(super) struct RequestOrigin {
    pub(super) ip: IpAddr,
    pub(super) is_tls: bool,
}

pub(super) struct PendingResponse<'a>(&'a ConnectionInfo);

impl ConnectionInfo {
    pub(super) fn new(ip: IpAddr, is_tls: bool, proxies: &AllowedNetworks) -> Self {
        let (owed, refused, ticket, messages, is_socket, read_eviction, write_eviction) =
            Default::default();
        ConnectionInfo {
            ip,
            address: ip.to_string(),
            is_tls,
            is_proxy: proxies.contains(ip),
            active: Instant::now().into(),
            owed,
            refused,
            ticket,
            messages,
            is_socket,
            read_eviction,
            write_eviction,
        }
    }

    pub(super) fn peer(&self) -> EventSource<'_> {
        EventSource::Remote { address: &self.address, is_tls: self.is_tls, is_proxy: self.is_proxy }
    }

    pub(super) fn client(&self, headers: &HeaderMap, proxies: &AllowedNetworks) -> RequestOrigin {
        let lists =
            headers.get_all("x-forwarded-for").iter().rev().filter_map(|it| it.to_str().ok());
        let mut hops = lists
            .flat_map(|list| list.rsplit(','))
            .map_while(|it| it.trim().parse::<IpAddr>().ok());
        let mut ip = self.ip;
        while let Some(before) = hops.next().filter(|_| proxies.contains(ip)) {
            ip = before.to_canonical();
        }
        // It only makes a cookie stricter, so it needs no trust.
        RequestOrigin {
            ip,
            is_tls: self.is_tls || headers.get("x-forwarded-proto").is_some_and(|it| it == "https"),
        }
    }

    pub(super) fn touch(&self) {
        *self.active.lock() = Instant::now();
        self.messages.fetch_add(1, Relaxed);
    }

    pub(super) fn messages(&self) -> usize {
        self.messages.load(Relaxed)
    }

    pub(super) fn become_socket(&self) {
        self.is_socket.store(true, Relaxed);
    }

    /// The size that its protocol lets the read buffer grow to.
    pub(super) fn largest_buffer(&self) -> usize {
        if self.is_socket.load(Relaxed) {
            limits::SOCKET_FRAME_READ_BYTES
        } else {
            limits::HEAD_BYTES
        }
    }

    /// Returns when the connection must close to free memory. An answer that is owed gets its time first.
    pub(super) async fn evicted(&self) {
        let for_reading = async {
            self.read_eviction.happened().await;
            let deadline = Instant::now() + limits::RESPONSE_DEADLINE;
            let mut was_owed = false;
            // One pause more than it is owed, for the answer to be written.
            while (std::mem::replace(&mut was_owed, self.owed.load(Relaxed) > 0) || was_owed)
                && Instant::now() < deadline
            {
                tokio::time::sleep(limits::EVICTION_POLL_INTERVAL).await;
            }
        };
        tokio::select! {
            biased;
            () = self.write_eviction.happened() => {}
            () = for_reading => {}
        }
    }

    /// Until the result is dropped, the connection does not count as idle.
    pub(super) fn owe(&self) -> PendingResponse<'_> {
        self.owed.fetch_add(1, Relaxed);
        PendingResponse(self)
    }

    /// Since a request last began or was answered.
    pub(super) fn idle_for(&self) -> Duration {
        if self.owed.load(Relaxed) > 0 { Duration::ZERO } else { self.active.lock().elapsed() }
    }
}

impl Drop for PendingResponse<'_> {
    fn drop(&mut self) {
        self.0.touch();
        self.0.owed.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
#[test]
fn the_client_is_the_last_hop_that_is_not_a_trusted_proxy() {
    let proxies = AllowedNetworks::parse("", ["10.0.0.0/8"]).unwrap();
    for (peer, said, client) in [
        ("10.0.0.1", "6.6.6.6, 1.2.3.4, 10.0.0.2", "1.2.3.4"),
        ("1.2.3.4", "6.6.6.6", "1.2.3.4"),
        ("10.0.0.1", "6.6.6.6, what", "10.0.0.1"),
    ] {
        let headers =
            HeaderMap::from_iter([("x-forwarded-for".parse().unwrap(), said.parse().unwrap())]);
        assert_eq!(
            ConnectionInfo::new(peer.parse().unwrap(), false, &proxies)
                .client(&headers, &proxies)
                .ip
                .to_string(),
            client
        );
    }
}
