//! Starts the storage subsystem, which locks a data folder and recovers the log in it. `start` is
//! the public entry point, and `open` is the part that offline commands and tests also use.

use std::sync::Arc;
use std::time::Duration;

use nightdesk_actors::{Policy, Reply, System};

use super::files::Files;
use super::{
    Disk, Storage, StorageConfig, StorageError, StorageSubsystem, Store, SyncPolicy, folder,
};
use crate::error::{Error, ErrorKind};
use crate::model::{Entropy, Keyring};
use crate::steady_clock::SteadyClock;

/// Opens or creates the data folder, and recovers its log. The folder stays locked until `system`
/// has stopped. After an error, stop `system`.
pub async fn start(system: &System, config: StorageConfig) -> Result<Storage, Error> {
    let keyring = config.keyring()?;
    let StorageConfig { disk, entropy, sync, .. } = config;
    let clock = Arc::new(SteadyClock::new(system.clock()));
    let store =
        open(&system.with_clock(clock.clone()), disk, keyring, sync, entropy.clone(), false)
            .await?;
    Ok(Storage { store, clock, entropy })
}

/// Opens the log on `disk`, and locks it until `system` stops. If `forced` is true, a damaged log
/// is truncated at the damage, even if no peer can supply the lost entries again.
pub(crate) async fn open(
    system: &System,
    disk: Arc<dyn Disk>,
    keyring: Keyring,
    policy: SyncPolicy,
    entropy: Entropy,
    forced: bool,
) -> Result<Store, StorageError> {
    let (reply, opened) = Reply::channel();
    let mut reply = Some(reply);
    // There is no deadline, because rebuilding the table of dedupe keys can take arbitrarily long.
    let actor = system.actor().policy(Policy::Stop).start_deadline(Duration::MAX);
    let started = actor.stop_deadline(Duration::from_secs(30)).start(move |scope| {
        let log =
            Files::new(scope, disk.clone(), keyring.clone(), entropy.clone(), forced, reply.take());
        StorageSubsystem { log: Box::new(log), policy }
    });
    // Ignore a failed start: `opened` carries a more specific error.
    let _ = started.await;
    opened.await.unwrap_or(Err(StorageError::Stopped))
}

/// Whether a node has ever been started on `disk`.
pub(crate) fn exists(disk: &dyn Disk) -> bool {
    folder::is_claimed(disk)
}

impl From<StorageError> for Error {
    fn from(error: StorageError) -> Self {
        let advice = ". Nothing has been removed, and `nightdesk check` lists the affected events. \
                      If other members of the cluster are running, move this folder away, and \
                      have the node join again. If not, restore a backup, or continue without \
                      those events by running `nightdesk cluster recover`";
        let advice = if matches!(error, StorageError::Damaged { .. }) { advice } else { "" };
        let kind = if matches!(error, StorageError::MissingKey(_)) {
            ErrorKind::Invalid
        } else {
            ErrorKind::Storage
        };
        Error::new(kind, format!("{error}{advice}"))
    }
}
