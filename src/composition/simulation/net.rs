//! Connections whose bytes take ticks to arrive. Host `n` has the port `n + 1`.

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
    /// From one host to another. Connections hang meanwhile.
    pub(super) cut: BTreeSet<(usize, usize)>,
    /// In ticks, for what a host sends.
    pub(super) delays: BTreeMap<usize, u64>,
    /// A host with no power refuses nothing.
    pub(super) dark: BTreeSet<usize>,
    /// Whether the process of each host lives.
    pub(super) lives: BTreeMap<usize, Arc<AtomicBool>>,
    ports: BTreeMap<usize, mpsc::UnboundedSender<(Stream, String)>>,
    pipes: Vec<Arc<Mutex<Pipe>>>,
}

/// One direction.
#[derive(Default)]
struct Pipe {
    ends: (usize, usize),
    /// With when each is due. An empty one is the end.
    under_way: VecDeque<(u64, Vec<u8>)>,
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
    fn passes(&self, (from, to): (usize, usize)) -> bool {
        !self.cut.contains(&(from, to)) && !self.dark.contains(&from) && !self.dark.contains(&to)
    }

    pub(super) fn advance(&mut self) {
        self.tick += 1;
        for pipe in &self.pipes {
            let mut pipe = pipe.lock();
            while !pipe.under_way.is_empty()
                && self.passes(pipe.ends)
                && let Some((_, bytes)) = pipe.under_way.pop_front_if(|it| it.0 <= self.tick)
            {
                pipe.has_ended |= bytes.is_empty();
                pipe.arrived.extend(bytes);
                pipe.wake();
            }
        }
        self.pipes.retain(|it| !it.lock().has_ended);
    }

    /// Ends a host's connections, and loses what was under way.
    pub(super) fn reset(&mut self, host: usize) {
        for mut pipe in self
            .pipes
            .iter()
            .map(|it| it.lock())
            .filter(|it| it.ends.0 == host || it.ends.1 == host)
        {
            pipe.under_way = [(0, Vec::new())].into();
        }
    }
}

/// One process's way to it.
#[derive(Clone)]
pub(super) struct SimulatedTransport {
    pub(super) net: Arc<Mutex<Net>>,
    pub(super) host: usize,
    pub(super) alive: Arc<AtomicBool>,
}

struct PipeEnd {
    plug: SimulatedTransport,
    to: Arc<Mutex<Pipe>>,
    from: Arc<Mutex<Pipe>>,
}

impl Transport for SimulatedTransport {
    fn listen(&self, address: SocketAddr) -> io::Result<(Box<dyn Listener>, SocketAddr)> {
        let (port, incoming) = mpsc::unbounded_channel();
        let old = self.net.lock().ports.insert(self.host, port);
        drop(old);
        Ok((Box::new(incoming), address))
    }

    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Stream>> {
        Box::pin(async move {
            let peer =
                usize::from(address.parse::<SocketAddr>().map_err(io::Error::other)?.port()) - 1;
            let ways = [(self.host, peer), (peer, self.host)];
            while !self.alive.load(Relaxed) || !ways.iter().all(|it| self.net.lock().passes(*it)) {
                tokio::time::sleep(super::TICK * 20).await;
            }
            let port = self
                .net
                .lock()
                .ports
                .get(&peer)
                .filter(|it| !it.is_closed())
                .cloned()
                .ok_or(io::ErrorKind::ConnectionRefused)?;
            let [out, back] =
                ways.map(|ends| Arc::new(Mutex::new(Pipe { ends, ..Pipe::default() })));
            self.net.lock().pipes.extend([out.clone(), back.clone()]);
            let _ = port.send((
                Box::new(PipeEnd { plug: self.clone(), to: back.clone(), from: out.clone() }),
                self.host.to_string(),
            ));
            Ok(Box::new(PipeEnd { plug: self.clone(), to: out, from: back }) as Stream)
        })
    }
}

impl PipeEnd {
    fn send(&self, bytes: &[u8]) {
        let (net, mut pipe) = (self.plug.net.lock(), self.to.lock());
        // What a process says in the rest of the tick in which it died is never heard.
        if !pipe.has_ended && (bytes.is_empty() || net.lives[&pipe.ends.0].load(Relaxed)) {
            let due = net.tick + 1 + net.delays.get(&pipe.ends.0).unwrap_or(&0);
            pipe.under_way.push_back((due, bytes.into()));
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
        let mut pipe = self.from.lock();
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
