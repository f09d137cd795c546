//! Operations on the data folder of a stopped node: checking it for damage, restoring a backup into
//! it, and recovering it after its cluster has lost its quorum for good.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::PathBuf;

use futures_util::future::BoxFuture;
use nightdesk_actors::System;

use super::{Config, Node};
use crate::catalog::ClusterCommand;
use crate::error::{Error, ErrorKind};
use crate::model::{Authority, ClusterId, Member, NodeIdentity};
use crate::storage::{Damage, StorageConfig, StorageError};
use crate::{consensus, storage};

async fn run_blocking<T: Send + 'static>(
    job: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(job).await.map_err(|error| Error::new(ErrorKind::Failed, error))?
}

impl Node {
    /// Reads every byte of a stopped node's data folder, and returns the damage that it finds.
    /// Nothing is changed. `progress` is called with the number of bytes read so far, and the
    /// total.
    pub async fn check(
        config: Config,
        progress: impl FnMut(u64, u64) + Send + 'static,
    ) -> Result<Vec<Damage>, Error> {
        let keyring = config.storage.keyring()?;
        run_blocking(move || Ok(storage::check_folder(config.storage.disk, keyring, progress)?))
            .await
    }

    /// Restores `backup` into the empty data folder of `config`, as the only member of a new
    /// cluster. A truncated or altered backup is refused before anything is written. `progress` is
    /// called with the number of bytes read so far, and the total.
    pub async fn restore(
        config: Config,
        backup: impl Into<PathBuf>,
        progress: impl FnMut(u64, u64) + Send + 'static,
    ) -> Result<(), Error> {
        Node::restore_with(config, backup, Ok, progress).await
    }

    /// Like [`restore`](Self::restore), for a backup that is encrypted or compressed. `decode` turns the opened file into
    /// the backup's bytes. It is called twice.
    pub async fn restore_with<R: Read>(
        config: Config,
        backup: impl Into<PathBuf>,
        decode: impl Fn(File) -> std::io::Result<R> + Send + 'static,
        mut progress: impl FnMut(u64, u64) + Send + 'static,
    ) -> Result<(), Error> {
        let (path, keyring) = (backup.into(), config.storage.keyring()?);
        let StorageConfig { disk, entropy, .. } = config.storage.clone();
        if storage::exists(&*disk) {
            return Err(Error::new(
                ErrorKind::Conflict,
                format!(
                    "{} already holds a node's data; restore into an empty folder",
                    disk.describe("")
                ),
            ));
        }
        run_blocking(move || {
            let invalid_backup =
                |error| Error::new(ErrorKind::Invalid, format!("{}: {error}", path.display()));
            let open =
                || File::open(&path).and_then(&decode).map(BufReader::new).map_err(invalid_backup);
            // The backup is read twice: once to verify it, and once to restore it.
            let total = 2 * std::fs::metadata(&path).map_err(invalid_backup)?.len();
            let mut done = 0;
            let mut report_progress = |bytes| {
                done += bytes;
                progress(done, total);
            };
            storage::verify_backup(open()?, &keyring, &mut report_progress)
                .map_err(invalid_backup)?;
            Ok(storage::restore(disk, entropy, open()?, report_progress)?)
        })
        .await?;
        let authority = config
            .nodes
            .secret
            .as_deref()
            .map_or_else(|| Authority::random(&config.storage.entropy), Authority::from_secret);
        become_new_cluster(
            &config,
            Some(NodeIdentity::new(authority, ClusterId(0), String::new())),
        )
        .await?;
        run_blocking(move || Ok(storage::finish_restore(config.storage.disk)?)).await
    }

    /// Makes the stopped node of `config` the only member of a new cluster, which starts with that
    /// node's data.
    ///
    /// Anything that the old cluster acknowledged but this node had not received is lost. If the
    /// end of this node's log is damaged, the entries after the damage are lost too. When the other
    /// nodes next start, they set their logs aside and join the new cluster.
    pub async fn recover_alone(config: Config) -> Result<(), Error> {
        if storage::exists(&*config.storage.disk) {
            become_new_cluster(&config, None).await
        } else {
            Err(no_data_error(&config))
        }
    }
}

fn no_data_error(config: &Config) -> Error {
    Error::new(
        ErrorKind::Storage,
        format!("{} holds no cluster's data", config.storage.disk.describe("")),
    )
}

/// Gives the data folder a new cluster id, and makes its node the only member. `fallback_identity`
/// is used if the folder has no identity, as after a restore. Fails if the log is empty.
#[inline(never)]
fn become_new_cluster(
    config: &Config,
    fallback_identity: Option<NodeIdentity>,
) -> BoxFuture<'_, Result<(), Error>> {
    // Boxed for the same reason as `Node::assemble_boxed`.
    Box::pin(async move {
        let pauses = config.pauses_delivery && fallback_identity.is_some();
        let keyring = config.storage.keyring()?;
        let system = System::new();
        let had_data = async {
            let store = storage::open(
                &system,
                config.storage.disk.clone(),
                keyring,
                config.storage.sync,
                config.storage.entropy.clone(),
                true,
            )
            .await?;
            let old_identity = store.metadata.identity();
            // Record which cluster the new one replaces. An identity that has no voters yet was written
            // by an earlier, perhaps interrupted, recovery, which has already recorded that.
            let succeeds = old_identity
                .as_ref()
                .map(|it| it.succeeds.filter(|_| it.voters.is_empty()).unwrap_or(it.cluster));
            let Some(NodeIdentity { authority, also_trusted, address, .. }) =
                old_identity.or(fallback_identity).filter(|_| store.log.bounds().1.is_some())
            else {
                return Ok(false);
            };
            let member = Member {
                address: address.clone(),
                name: config.nodes.name_or_id(&store.metadata),
                learner: false,
            };
            // Change the cluster id before the log, so that this node can never again talk to the old
            // cluster, whose log is about to diverge from this one.
            store
                .metadata
                .save_identity(NodeIdentity {
                    succeeds,
                    also_trusted,
                    ..NodeIdentity::new(authority, ClusterId((config.storage.entropy)()), address)
                })
                .await?;
            // The release of format 1 cannot apply `PauseAll`, so the level rises first.
            let pause =
                [ClusterCommand::Level(crate::model::FORMAT_LEVEL), ClusterCommand::PauseAll];
            consensus::become_only_member(&store, member, if pauses { &pause } else { &[] })
                .await?;
            store.metadata.stop_abstaining().await.map(|()| true)
        };
        let had_data: Result<bool, StorageError> = had_data.await;
        system.stop().await?;
        had_data?.then_some(()).ok_or_else(|| no_data_error(config))
    })
}
