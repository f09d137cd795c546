//! Writes the files in the data folder that are for the operator to read.

use std::sync::Arc;

use super::shared::StoreShared;
use crate::storage::error::Result;
use crate::storage::folder::FileName;

/// Writes `admin.token`, `ca.pem` and `url`. Each method returns the file's path for display.
#[derive(Clone)]
pub(crate) struct OperatorFiles(pub(super) Arc<StoreShared>);

impl OperatorFiles {
    pub(crate) async fn save_admin_token(&self, token: String) -> Result<String> {
        self.save(FileName::AdminToken, token + "\n").await
    }

    /// Writes the certificate of the authority that clients must trust.
    pub(crate) async fn save_authority(&self, pem: String) -> Result<String> {
        self.save(FileName::Authority, pem).await
    }

    pub(crate) async fn save_url(&self, url: String) -> Result<String> {
        self.save(FileName::Url, url + "\n").await
    }

    async fn save(&self, name: FileName, text: String) -> Result<String> {
        self.0
            .run_on_reader(move |folder| {
                folder.replace(name, text.as_bytes())?;
                Ok(folder.describe(name))
            })
            .await
    }
}
