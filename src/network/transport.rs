//! Streams between nodes, behind a trait, so that tests can cut and slow them.

#[cfg(test)]
pub(super) mod memory;

use std::io;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub(crate) type Stream = Box<dyn Duplex>;

pub(crate) trait Transport: Send + Sync {
    /// With the address that it really has.
    fn listen(
        &self,
        address: std::net::SocketAddr,
    ) -> io::Result<(Box<dyn Listener>, std::net::SocketAddr)>;
    /// The error's kind is `ConnectionRefused` only if nothing listens there.
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Stream>>;
}

pub(crate) trait Listener: Send {
    /// With where it comes from, for the log.
    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Stream, String)>>;
}

pub(crate) struct Tcp;

fn prompt(stream: TcpStream) -> io::Result<Stream> {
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
        Box::pin(async move { prompt(TcpStream::connect(address).await?) })
    }
}

impl Listener for TcpListener {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Stream, String)>> {
        Box::pin(async {
            let (stream, from) = TcpListener::accept(self).await?;
            Ok((prompt(stream)?, from.ip().to_string()))
        })
    }
}
