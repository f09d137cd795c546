//! Lets commands find the node whose data folder `NIGHTDESK_DATA` names, as it does inside the image.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

/// The file in the data folder that has the URL at which this machine reaches the node.
const URL_FILE: &str = "url";

pub(super) struct LocalNode {
    pub(super) url: String,
    pub(super) admin_token: Option<String>,
    /// The cluster's own authority, if the node has saved it.
    pub(super) ca: Option<PathBuf>,
}

impl LocalNode {
    pub(super) fn find() -> Option<Self> {
        let folder = PathBuf::from(std::env::var_os("NIGHTDESK_DATA")?);
        let read = |name| std::fs::read_to_string(folder.join(name)).ok();
        Some(LocalNode {
            url: read(URL_FILE)?.trim().into(),
            admin_token: read("admin.token")
                .or_else(|| std::env::var("NIGHTDESK_ADMIN_TOKEN").ok()),
            ca: Some(folder.join("ca.pem")).filter(|it| it.exists()),
        })
    }

    pub(super) fn save_url(
        folder: &Path,
        url: &str,
        mut address: SocketAddr,
    ) -> std::io::Result<()> {
        match address {
            _ if !address.ip().is_unspecified() => {}
            SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        }
        let scheme = url.split(':').next().unwrap_or_default();
        std::fs::write(folder.join(URL_FILE), format!("{scheme}://{address}\n"))
    }
}
