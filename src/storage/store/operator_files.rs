//! Writes the files in the data folder that are for the operator to read.

use std::sync::Arc;

use super::shared::StoreShared;
use crate::storage::error::Result;
use crate::storage::folder::FileName;

/// Writes `admin.token` and `ca.pem`.
#[derive(Clone)]
pub(crate) struct OperatorFiles(pub(super) Arc<StoreShared>);

impl OperatorFiles {
    /// Writes the admin's token, and returns the file's path for display.
    pub(crate) async fn save_admin_token(&self, token: String) -> Result<String> {
        self.0
            .run_on_reader(move |folder| {
                folder.replace(FileName::AdminToken, format!("{token}\n").as_bytes())?;
                Ok(folder.describe(FileName::AdminToken))
            })
            .await
    }

    /// Writes the certificate of the authority that clients must trust, and returns the file's path
    /// for display.
    pub(crate) async fn save_authority(&self, pem: String) -> Result<String> {
        self.0
            .run_on_reader(move |folder| {
                folder.replace(FileName::Authority, pem.as_bytes())?;
                Ok(folder.describe(FileName::Authority))
            })
            .await
    }
}
