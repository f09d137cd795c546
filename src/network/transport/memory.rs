//! An in-memory network for tests of clusters. It can delay all traffic, and cut hosts off.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::{Listener, Stream, Transport};

/// Passes a new connection, with the name of the calling host, to a listener.
type MemoryPort = mpsc::UnboundedSender<(Stream, String)>;
type IncomingStream = mpsc::UnboundedReceiver<(Stream, String)>;

/// One host's view of the network. A host is identified by its port number.
#[derive(Clone, Default)]
pub(crate) struct MemoryNet {
    ports: Arc<Mutex<BTreeMap<u16, MemoryPort>>>,
    cut_off_hosts: watch::Sender<BTreeSet<u16>>,
    one_way_delay: Duration,
    /// The host that connections come from.
    host: u16,
}

impl MemoryNet {
    pub(crate) fn with_round_trip(round_trip: Duration) -> Self {
        MemoryNet { one_way_delay: round_trip / 2, ..MemoryNet::default() }
    }

    /// The same network, for connections that come from `host`.
    pub(crate) fn for_host(&self, host: u16) -> Self {
        MemoryNet { host, ..self.clone() }
    }

    /// Blocks all traffic to and from `hosts`, and restores it for all other hosts. Blocked
    /// connections hang, and do not close.
    pub(crate) fn cut_off(&self, hosts: impl IntoIterator<Item = u16>) {
        self.cut_off_hosts.send_replace(hosts.into_iter().collect());
    }

    async fn wait_until_reachable(&self, to: u16) {
        let _ = self
            .cut_off_hosts
            .subscribe()
            .wait_for(|cut| !cut.contains(&self.host) && !cut.contains(&to))
            .await;
    }

    /// Copies one direction of a connection to the host `port`, with the network's delay.
    async fn forward(
        self,
        port: u16,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) {
        let (wire, mut arrivals) = mpsc::channel::<(Instant, Vec<u8>)>(1024);
        let one_way_delay = self.one_way_delay;
        let send = async move {
            let mut piece = Vec::with_capacity(1 << 14);
            while from.read_buf(&mut piece).await.is_ok_and(|len| len > 0) {
                if wire.send((Instant::now() + one_way_delay, piece.split_off(0))).await.is_err() {
                    break;
                }
            }
        };
        let receive = async move {
            while let Some((due, piece)) = arrivals.recv().await {
                tokio::time::sleep_until(due).await;
                self.wait_until_reachable(port).await;
                to.write_all(&piece).await?;
            }
            self.wait_until_reachable(port).await;
            to.shutdown().await
        };
        let _ = tokio::join!(send, receive);
    }
}

impl Transport for MemoryNet {
    fn listen(&self, address: SocketAddr) -> io::Result<(Box<dyn Listener>, SocketAddr)> {
        let (port, incoming) = mpsc::unbounded_channel();
        self.ports.lock().insert(address.port(), port);
        Ok((Box::new(incoming), address))
    }

    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Stream>> {
        Box::pin(async move {
            let port = address.parse::<SocketAddr>().map_err(io::Error::other)?.port();
            self.wait_until_reachable(port).await;
            let (ours, near) = tokio::io::duplex(1 << 16);
            let (theirs, far) = tokio::io::duplex(1 << 16);
            let listener = self.ports.lock().get(&port).cloned();
            listener
                .and_then(|it| it.send((Box::new(theirs), self.host.to_string())).ok())
                .ok_or(io::ErrorKind::ConnectionRefused)?;
            let (from_us, to_us) = tokio::io::split(near);
            let (from_them, to_them) = tokio::io::split(far);
            tokio::spawn(self.clone().forward(port, from_us, to_them));
            tokio::spawn(self.clone().forward(port, from_them, to_us));
            Ok(Box::new(ours) as Stream)
        })
    }
}

impl Listener for IncomingStream {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Stream, String)>> {
        Box::pin(async { self.recv().await.ok_or(io::ErrorKind::NotConnected.into()) })
    }
}
