//! Lets commands find the node whose data folder `NIGHTDESK_DATA` names, as it does inside the image.

use std::path::PathBuf;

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
            url: read("url")?.trim().into(),
            admin_token: read("admin.token")
                .or_else(|| std::env::var("NIGHTDESK_ADMIN_TOKEN").ok()),
            ca: Some(folder.join("ca.pem")).filter(|it| it.exists()),
        })
    }
}
