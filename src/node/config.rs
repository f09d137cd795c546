use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Error, ErrorKind};
use crate::model::{Entropy, SubscriberUrl, limits};
use crate::storage::{Disk, MemoryDisk, RealDisk, SyncPolicy};

/// What a [`Node`](crate::Node) is to be. Unless told otherwise it has no port, delivers, and syncs
/// before it acknowledges.
#[derive(Clone)]
#[must_use]
pub struct Config {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) entropy: Entropy,
    pub(super) chunk_bytes: u64,
    pub(super) sync: SyncPolicy,
    pub(super) listen: Option<SocketAddr>,
    pub(super) delivery: bool,
    pub(super) admin_token: Option<String>,
    plain_http: bool,
    forward_to: Option<String>,
}

impl Config {
    /// Keeps its data in `folder`, which is made if need be.
    pub fn on_disk(folder: impl Into<PathBuf>) -> Self {
        Config::on(RealDisk(folder.into()))
    }

    /// Keeps its data in memory, which clones of this value share.
    pub fn in_memory() -> Self {
        Config::on(MemoryDisk::default())
    }

    pub(super) fn on(disk: impl Disk) -> Self {
        Config {
            disk: Arc::new(disk),
            entropy: Arc::new(rand::random),
            chunk_bytes: limits::CHUNK_BYTES,
            sync: SyncPolicy::Always,
            listen: None,
            delivery: true,
            admin_token: None,
            plain_http: false,
            forward_to: None,
        }
    }

    /// Serves `/in/` and the API here. Port 0 picks a free one.
    pub fn listen(self, address: SocketAddr) -> Self {
        Config { listen: Some(address), ..self }
    }

    /// Allows plain HTTP on an address that is not loopback, since a load balancer ends TLS.
    pub fn plain_http(self) -> Self {
        Config { plain_http: true, ..self }
    }

    /// When what has been written is made durable.
    pub fn sync(self, sync: SyncPolicy) -> Self {
        Config { sync, ..self }
    }

    /// The token of the user `admin`, if this is the first start. Without it a random one is
    /// written to `admin.token` in the data folder.
    pub fn admin_token(self, token: impl Into<String>) -> Self {
        Config { admin_token: Some(token.into()), ..self }
    }

    /// Makes the open topic `default` and its subscription `default` if they are missing, and
    /// points that subscription at `url`.
    pub fn forward_to(self, url: impl Into<String>) -> Self {
        Config { forward_to: Some(url.into()), ..self }
    }

    /// Leaves the delivery subsystem out. Subscriptions keep their place until a start with it.
    pub fn without_delivery(self) -> Self {
        Config { delivery: false, ..self }
    }

    /// Gives the URL to forward to.
    pub(super) fn check(&self) -> Result<Option<SubscriberUrl>, Error> {
        let wrong = |problem: String| Error::new(ErrorKind::Invalid, problem);
        if let Some(address) = self.listen.filter(|it| !it.ip().is_loopback() && !self.plain_http) {
            return Err(wrong(format!(
                "listen: {address} is not a loopback address, and tokens would cross the network in the clear; \
                 put a load balancer that ends TLS in front, and say so with --plain-http"
            )));
        }
        if self
            .admin_token
            .as_ref()
            .is_some_and(|it| it.is_empty() || !it.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            return Err(wrong(
                "admin_token: must be printable ASCII with no spaces, and not empty".into(),
            ));
        }
        self.forward_to
            .as_deref()
            .map(str::parse)
            .transpose()
            .map_err(|problem| wrong(format!("forward_to: {problem}")))
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Config");
        fields
            .field("data", &self.disk.describe(""))
            .field("listen", &self.listen)
            .field("sync", &self.sync)
            .finish_non_exhaustive()
    }
}
