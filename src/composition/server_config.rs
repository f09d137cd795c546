//! The methods of [`Config`] that need the `server` feature.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::Config;

fn texts(all: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    all.into_iter().map(Into::into).collect()
}

impl Config {
    /// How many connections it holds: 16,384 unless set, and fewer if the limit on open files is low.
    /// Beyond that, idle ones give way.
    pub fn max_connections(mut self, connections: usize) -> Self {
        self.server.budgets.connections = connections;
        self
    }

    /// The memory for requests and frames that are still arriving: 256 MiB unless set. Beyond that,
    /// the oldest are refused.
    pub fn request_memory(mut self, bytes: usize) -> Self {
        self.server.budgets.request_memory = bytes;
        self
    }

    /// The memory for responses and frames that clients have yet to read: 512 MiB unless set. Beyond
    /// that, the connections of the oldest are closed.
    pub fn response_memory(mut self, bytes: usize) -> Self {
        self.server.budgets.response_memory = bytes;
        self
    }

    /// The memory for events on their way to subscribers: 256 MiB unless set.
    pub fn delivery_memory(mut self, bytes: usize) -> Self {
        self.server.budgets.delivery_memory = bytes;
        self
    }

    /// How many connections to subscribers it holds: 8,192 unless set, and fewer if the limit on open
    /// files is low.
    pub fn delivery_connections(mut self, connections: usize) -> Self {
        self.server.budgets.delivery_connections = connections;
        self
    }

    /// How long the reader of a backup may leave a piece of it unread: 30 s unless set. A backup holds
    /// retention back.
    pub fn backup_stall(mut self, stall: Duration) -> Self {
        self.server.budgets.backup_stall = stall;
        self
    }

    /// How many deliveries from topic to topic may lead to an event: 16 unless set.
    pub fn max_hops(mut self, hops: u32) -> Self {
        self.topics.max_hops = hops;
        self
    }

    /// Serves `/in/`, the API and the console here: with TLS, unless it is a loopback address.
    /// Port 0 picks a free one.
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.server.http.listen = Some(address);
        self
    }

    /// Serves plain HTTP on any address, since a load balancer ends TLS.
    pub fn plain_http(mut self) -> Self {
        self.server.http.plain_http = true;
        self
    }

    /// Serves TLS with the chain and the key in these PEM files, which are read again when they
    /// change. Without them a certificate comes from the cluster's own authority, in `ca.pem`.
    pub fn certificate(mut self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.server.http.certificate = Some([chain.into(), key.into()]);
        self
    }

    /// Serves TLS with a certificate from the cluster's authority that has these names too.
    pub fn tls_names(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.server.http.tls_names = texts(names);
        self
    }

    /// Believes the `X-Forwarded-*` headers from these addresses, or blocks such as `10.0.0.0/8`.
    pub fn trusted_proxies(mut self, blocks: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.server.http.proxies = texts(blocks);
        self
    }

    /// Lets members' subscriptions reach these addresses or blocks, besides the public internet.
    pub fn member_networks(mut self, blocks: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.topics.member_networks = texts(blocks);
        self
    }

    /// Lets a client of the socket make requests and offers with no credential.
    pub fn allow_anonymous(mut self) -> Self {
        self.server.sockets.anonymous = true;
        self
    }

    /// Takes JWTs on the socket that `issuer` has made for `audience`. `jwks` is the file or the
    /// URL of its keys.
    pub fn jwt(
        mut self,
        jwks: impl Into<String>,
        issuer: impl Into<String>,
        audience: impl Into<String>,
    ) -> Self {
        self.server.sockets.issuer = Some([jwks.into(), issuer.into(), audience.into()]);
        self
    }

    /// How many frames a second one socket may send: any number unless set.
    pub fn socket_rate(mut self, frames: u32) -> Self {
        self.server.sockets.rate = Some(frames);
        self
    }

    /// Makes the open topic `default` and its subscription `default` if they are missing, and
    /// points that subscription at `url`.
    pub fn forward_to(mut self, url: impl Into<String>) -> Self {
        self.topics.forward_to = Some(url.into());
        self
    }

    /// Leaves the delivery subsystem out. Subscriptions keep their place until a start with it.
    pub fn without_delivery(mut self) -> Self {
        self.server.delivery = false;
        self
    }
}
