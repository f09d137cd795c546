//! The simulated network, which carries the nodes' connections to each other and to the subscriber.
//! Bytes take at least one tick (a step of the simulation) to arrive, and faults can delay or block
//! them. Host `n` listens on port `n + 1`.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;

use crate::network::{Listener, Stream, Transport};

#[derive(Default)]
pub(super) struct Net {
    pub(super) tick: u64,
    /// The `(from, to)` pairs of hosts between which no bytes pass. Their connections hang until
    /// the pair is removed.
    pub(super) blocked_links: BTreeSet<(usize, usize)>,
    /// The extra delay of everything that a host sends, in ticks.
    pub(super) delays: BTreeMap<usize, u64>,
    /// The hosts that have no power. An attempt to connect to one hangs instead of being refused.
    pub(super) powered_off: BTreeSet<usize>,
    /// Whether each host's current process is alive.
    pub(super) process_is_alive: BTreeMap<usize, Arc<AtomicBool>>,
    /// For each listening host, the channel that passes it new connections.
    listeners: BTreeMap<usize, mpsc::UnboundedSender<(Stream, String)>>,
    pipes: Vec<Arc<Mutex<Pipe>>>,
}

/// One direction of a connection.
#[derive(Default)]
struct Pipe {
    /// The sending host and the receiving host.
    hosts: (usize, usize),
    /// The writes that have not arrived, each with the tick at which it is due. An empty write
    /// closes the pipe.
    in_flight: VecDeque<(u64, Vec<u8>)>,
    arrived: VecDeque<u8>,
    has_ended: bool,
    reader: Option<Waker>,
}

impl Pipe {
    fn wake(&mut self) {
        self.reader.take().into_iter().for_each(Waker::wake);
    }
}

impl Net {
    fn can_pass(&self, (from, to): (usize, usize)) -> bool {
        !self.blocked_links.contains(&(from, to))
            && !self.powered_off.contains(&from)
            && !self.powered_off.contains(&to)
    }

    /// Moves to the next tick, and delivers the writes that are due.
    pub(super) fn advance(&mut self) {
        self.tick += 1;
        for pipe in &self.pipes {
            let mut pipe = pipe.lock();
            while !pipe.in_flight.is_empty()
                && self.can_pass(pipe.hosts)
                && let Some((_, bytes)) = pipe.in_flight.pop_front_if(|it| it.0 <= self.tick)
            {
                pipe.has_ended |= bytes.is_empty();
                pipe.arrived.extend(bytes);
                pipe.wake();
            }
        }
        self.pipes.retain(|it| !it.lock().has_ended);
    }

    /// Closes all of a host's connections, and discards the bytes that were in flight.
    pub(super) fn reset(&mut self, host: usize) {
        for mut pipe in self
            .pipes
            .iter()
            .map(|it| it.lock())
            .filter(|it| it.hosts.0 == host || it.hosts.1 == host)
        {
            pipe.in_flight = [(0, Vec::new())].into();
        }
    }
}

/// One process's access to the network.
#[derive(Clone)]
pub(super) struct SimulatedTransport {
    pub(super) net: Arc<Mutex<Net>>,
    pub(super) host: usize,
    pub(super) alive: Arc<AtomicBool>,
}

/// One end of a connection.
struct PipeEnd {
    transport: SimulatedTransport,
    outgoing: Arc<Mutex<Pipe>>,
    incoming: Arc<Mutex<Pipe>>,
}

impl Transport for SimulatedTransport {
    fn listen(&self, address: SocketAddr) -> io::Result<(Box<dyn Listener>, SocketAddr)> {
        let (port, incoming) = mpsc::unbounded_channel();
        let old = self.net.lock().listeners.insert(self.host, port);
        drop(old);
        Ok((Box::new(incoming), address))
    }

    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Stream>> {
        Box::pin(async move {
            let peer =
                usize::from(address.parse::<SocketAddr>().map_err(io::Error::other)?.port()) - 1;
            let directions = [(self.host, peer), (peer, self.host)];
            while !self.alive.load(Relaxed)
                || !directions.iter().all(|it| self.net.lock().can_pass(*it))
            {
                tokio::time::sleep(super::TICK * 20).await;
            }
            let port = self
                .net
                .lock()
                .listeners
                .get(&peer)
                .filter(|it| !it.is_closed())
                .cloned()
                .ok_or(io::ErrorKind::ConnectionRefused)?;
            let [out, back] =
                directions.map(|hosts| Arc::new(Mutex::new(Pipe { hosts, ..Pipe::default() })));
            self.net.lock().pipes.extend([out.clone(), back.clone()]);
            let _ = port.send((
                Box::new(PipeEnd {
                    transport: self.clone(),
                    outgoing: back.clone(),
                    incoming: out.clone(),
                }),
                self.host.to_string(),
            ));
            Ok(Box::new(PipeEnd { transport: self.clone(), outgoing: out, incoming: back })
                as Stream)
        })
    }
}

impl PipeEnd {
    fn send(&self, bytes: &[u8]) {
        let net = self.transport.net.lock();
        let mut pipe = self.outgoing.lock();
        // A process that dies still runs to the end of the tick. Discard what it writes in that
        // time, but let it close the pipe.
        if !pipe.has_ended
            && (bytes.is_empty() || net.process_is_alive[&pipe.hosts.0].load(Relaxed))
        {
            let due = net.tick + 1 + net.delays.get(&pipe.hosts.0).unwrap_or(&0);
            pipe.in_flight.push_back((due, bytes.into()));
        }
    }
}

impl Drop for PipeEnd {
    fn drop(&mut self) {
        self.send(&[]);
    }
}

impl AsyncRead for PipeEnd {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut pipe = self.incoming.lock();
        if pipe.arrived.is_empty() && !pipe.has_ended {
            pipe.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let len = pipe.arrived.len().min(out.remaining());
        out.put_slice(&pipe.arrived.make_contiguous()[..len]);
        pipe.arrived.drain(..len);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for PipeEnd {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if !bytes.is_empty() {
            self.send(bytes);
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.send(&[]);
        Poll::Ready(Ok(()))
    }
}
