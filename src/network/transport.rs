//! The byte streams between nodes, below TLS. A real node uses TCP. The [`Transport`] trait lets
//! tests use an in-memory network instead, which can delay and cut connections.

#[cfg(test)]
pub(super) mod memory;

use std::io;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub(crate) type Stream = Box<dyn Duplex>;

/// Opens ports and connections.
pub(crate) trait Transport: Send + Sync {
    /// Opens a port. Also returns the bound address, which differs from `address` for port 0.
    fn listen(
        &self,
        address: std::net::SocketAddr,
    ) -> io::Result<(Box<dyn Listener>, std::net::SocketAddr)>;
    /// Connects to a host and port. The error's kind is `ConnectionRefused` only if nothing listens
    /// there, so the caller may conclude that the peer's process has ended.
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Stream>>;
}

pub(crate) trait Listener: Send {
    /// Waits for a connection. Also returns the caller's IP address, for log messages.
    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Stream, String)>>;
}

pub(crate) struct Tcp;

/// Turns off Nagle's algorithm, so that small calls are sent at once.
fn without_nagle(stream: TcpStream) -> io::Result<Stream> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

impl Transport for Tcp {
    fn listen(
        &self,
        address: std::net::SocketAddr,
    ) -> io::Result<(Box<dyn Listener>, std::net::SocketAddr)> {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let bound = listener.local_addr()?;
        Ok((Box::new(TcpListener::from_std(listener)?), bound))
    }

    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Stream>> {
        Box::pin(async move { without_nagle(TcpStream::connect(address).await?) })
    }
}

impl Listener for TcpListener {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Stream, String)>> {
        Box::pin(async {
            let (stream, from) = TcpListener::accept(self).await?;
            Ok((without_nagle(stream)?, from.ip().to_string()))
        })
    }
}
