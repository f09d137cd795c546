//! The settings of the storage subsystem.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Disk, MemoryDisk, RealDisk, SyncPolicy};
use crate::model::{Entropy, Invalid, Keyring, Secret};

/// The settings for [`start`](super::start).
#[derive(Clone)]
#[must_use]
pub struct StorageConfig {
    pub(crate) disk: Arc<dyn Disk>,
    /// The node's source of randomness. A simulation replaces it, so that it can repeat a run.
    pub(crate) entropy: Entropy,
    pub(crate) sync: SyncPolicy,
    secrets_key: Option<Secret>,
}

impl StorageConfig {
    /// Stores the data in `folder`, which is made if it does not exist.
    pub fn on_disk(folder: impl Into<PathBuf>) -> Self {
        StorageConfig::on(RealDisk(folder.into()))
    }

    /// Stores the data in memory. Clones of this value share that memory, so a test can stop a
    /// node and start it again on the same data.
    pub fn in_memory() -> Self {
        StorageConfig::on(MemoryDisk::default())
    }

    pub(crate) fn on(disk: impl Disk) -> Self {
        StorageConfig {
            disk: Arc::new(disk),
            entropy: Arc::new(rand::random),
            sync: SyncPolicy::Always,
            secrets_key: None,
        }
    }

    /// Encrypts the secrets of topics and subscriptions with this key, once every member of the cluster has it. A key
    /// is 32 or more random ASCII characters. To rotate it, give `NEW,OLD`.
    pub fn secrets_key(self, keys: impl Into<String>) -> Self {
        StorageConfig { secrets_key: Some(Secret(keys.into())), ..self }
    }

    pub(crate) fn keyring(&self) -> Result<Keyring, Invalid> {
        self.secrets_key.as_ref().map_or(Ok(Keyring::default()), |it| Keyring::parse(&it.0))
    }

    /// Sets when writes are synced to disk. The default is before each acknowledgement.
    pub fn sync(self, sync: SyncPolicy) -> Self {
        StorageConfig { sync, ..self }
    }
}

impl fmt::Debug for StorageConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StorageConfig")
            .field("data", &self.disk.describe(""))
            .field("sync", &self.sync)
            .finish()
    }
}
