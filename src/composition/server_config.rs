//! The methods of [`Config`] that need the `server` feature: resource budgets, the HTTP port and
//! its TLS, the WebSocket, and delivery. The values are validated when the node starts.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::Config;

fn into_strings(items: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    items.into_iter().map(Into::into).collect()
}

impl Config {
    /// Limits the number of client connections. The default is 16,384. A low limit on open files
    /// reduces it. At the limit, idle connections are closed to admit new ones.
    pub fn max_connections(mut self, connections: usize) -> Self {
        self.server.budgets.connections = connections;
        self
    }

    /// Limits the memory for requests and WebSocket frames that are still arriving. The default is
    /// 256 MiB. At the limit, the oldest of them are refused.
    pub fn request_memory(mut self, bytes: usize) -> Self {
        self.server.budgets.request_memory = bytes;
        self
    }

    /// Limits the memory for responses and WebSocket frames that clients have not read yet. The
    /// default is 512 MiB. At the limit, the connections with the oldest unread data are closed.
    pub fn response_memory(mut self, bytes: usize) -> Self {
        self.server.budgets.response_memory = bytes;
        self
    }

    /// Limits the memory for events that are being delivered to subscribers. The default is 256
    /// MiB.
    pub fn delivery_memory(mut self, bytes: usize) -> Self {
        self.server.budgets.delivery_memory = bytes;
        self
    }

    /// Limits the number of connections to subscribers. The default is 8,192. A low limit on open
    /// files reduces it.
    pub fn delivery_connections(mut self, connections: usize) -> Self {
        self.server.budgets.delivery_connections = connections;
        self
    }

    /// Sets how long a client that downloads a backup may leave one piece of it unread before the
    /// download fails. The default is 30 s. The limit exists because a running backup delays the
    /// removal of expired events.
    pub fn backup_stall(mut self, stall: Duration) -> Self {
        self.server.budgets.backup_stall = stall;
        self
    }

    /// Limits the length of the chain of topic-to-topic deliveries that may lead to an event, which
    /// ends a delivery loop. The default is 16.
    pub fn max_hops(mut self, hops: u32) -> Self {
        self.topics.max_hops = hops;
        self
    }

    /// Limits the subscriptions that have their own series in `/metrics`. If there are more, only those in
    /// trouble do. The default is 1,000.
    pub fn metrics_subscriptions(mut self, count: usize) -> Self {
        self.server.budgets.metrics_subscriptions = count;
        self
    }

    /// Serves `/in/`, the API and the console at `address`. The port uses TLS by default, unless
    /// the address is a loopback address. Port 0 picks a free port.
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.server.http.listen = Some(address);
        self
    }

    /// When the node stops, fails `/readyz` but goes on serving for this long, so that a load balancer has time to stop
    /// sending. The default is 0.
    pub fn stop_delay(mut self, delay: Duration) -> Self {
        self.server.http.stop_delay = delay;
        self
    }

    /// Serves plain HTTP even on an address that is not loopback. Use this behind a load balancer
    /// that terminates TLS.
    pub fn plain_http(mut self) -> Self {
        self.server.http.plain_http = true;
        self
    }

    /// Serves TLS with the certificate chain and the key in these PEM files, which are reloaded
    /// when they change. Without them, the cluster's own certificate authority issues a
    /// certificate, and clients must trust `ca.pem` in the data folder.
    pub fn certificate(mut self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.server.http.certificate = Some([chain.into(), key.into()]);
        self
    }

    /// Serves TLS with a certificate from the cluster's own authority, which is valid for these
    /// names as well as the node's own.
    pub fn tls_names(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.server.http.tls_names = into_strings(names);
        self
    }

    /// Trusts the `X-Forwarded-*` headers of requests from these addresses, or from blocks such as
    /// `10.0.0.0/8`.
    pub fn trusted_proxies(mut self, blocks: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.server.http.trusted_proxies = into_strings(blocks);
        self
    }

    /// Lets the subscriptions of users who are not admins deliver to these addresses or blocks. By
    /// default they can reach only the public internet.
    pub fn member_networks(mut self, blocks: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.topics.member_networks = into_strings(blocks);
        self
    }

    /// Lets WebSocket clients publish market requests and offers without a credential.
    pub fn allow_anonymous(mut self) -> Self {
        self.server.sockets.allows_anonymous = true;
        self
    }

    /// Lets WebSocket clients authenticate with a JWT that `issuer` has issued for `audience`.
    /// `jwks` is the path or URL of the issuer's key set.
    pub fn jwt(
        mut self,
        jwks: impl Into<String>,
        issuer: impl Into<String>,
        audience: impl Into<String>,
    ) -> Self {
        self.server.sockets.jwt = Some([jwks.into(), issuer.into(), audience.into()]);
        self
    }

    /// Limits the frames per second that one WebSocket client may send. By default there is no
    /// limit.
    pub fn socket_rate(mut self, frames: u32) -> Self {
        self.server.sockets.frames_per_second = Some(frames);
        self
    }

    /// Creates the topic `default`, which is open to any sender, and its subscription `default`, if
    /// they are missing. Points that subscription at `url`.
    pub fn forward_to(mut self, url: impl Into<String>) -> Self {
        self.topics.forward_to = Some(url.into());
        self
    }

    /// With [`forward_to`](Self::forward_to), gives the callers of the topic `default` the service's own answers, and
    /// passes their GET, HEAD and OPTIONS requests on too.
    pub fn respond(mut self) -> Self {
        self.topics.responds = true;
        self
    }

    /// Calls subscribers through the HTTP proxy at `url`, such as `http://USER:PASSWORD@proxy:3128`.
    pub fn delivery_proxy(mut self, url: impl Into<String>) -> Self {
        self.server.delivery_proxy = Some(url.into());
        self
    }

    /// Calls these hosts, the names below them, and addresses in these blocks without the
    /// [`delivery_proxy`](Self::delivery_proxy).
    pub fn delivery_no_proxy(mut self, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.server.delivery_no_proxy = into_strings(hosts);
        self
    }

    /// Starts the node without the delivery and alerts subsystems. Subscriptions retain their
    /// progress, and continue after a start that includes delivery.
    pub fn without_delivery(mut self) -> Self {
        self.server.runs_delivery = false;
        self
    }
}
