//! What is done to the folder of a node that is stopped.

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;

use nightdesk_actors::System;

use super::{Config, Node};
use crate::error::{Error, ErrorKind};
use crate::model::{Authority, ClusterId, Member, NodeIdentity};
use crate::storage::{Damage, StorageConfig, StorageError};
use crate::{consensus, storage};

async fn blocking<T: Send + 'static>(
    job: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(job).await.map_err(|error| Error::new(ErrorKind::Failed, error))?
}

impl Node {
    /// Reads every byte of a stopped node's folder, and changes none. `progress` is told how many
    /// bytes have been read, and of how many.
    pub async fn check(
        config: Config,
        progress: impl FnMut(u64, u64) + Send + 'static,
    ) -> Result<Vec<Damage>, Error> {
        blocking(move || Ok(storage::check_folder(config.storage.disk, progress)?)).await
    }

    /// Makes the empty folder of `config` the only member of a new cluster, which has what the
    /// backup has. One that is cut or altered is refused before anything is written.
    pub async fn restore(
        config: Config,
        backup: impl Into<PathBuf>,
        mut progress: impl FnMut(u64, u64) + Send + 'static,
    ) -> Result<(), Error> {
        let (path, StorageConfig { disk, entropy, .. }) = (backup.into(), config.storage.clone());
        if storage::exists(&*disk) {
            return Err(Error::new(
                ErrorKind::Conflict,
                format!(
                    "{} is a node's folder already; restore into an empty one",
                    disk.describe("")
                ),
            ));
        }
        blocking(move || {
            let unusable =
                |error| Error::new(ErrorKind::Invalid, format!("{}: {error}", path.display()));
            let open = || File::open(&path).map(BufReader::new).map_err(unusable);
            let (total, mut done) = (2 * std::fs::metadata(&path).map_err(unusable)?.len(), 0);
            let mut count = |bytes| {
                done += bytes;
                progress(done, total);
            };
            storage::verify_backup(open()?, &mut count).map_err(unusable)?;
            Ok(storage::restore(disk, entropy, open()?, count)?)
        })
        .await?;
        let authority = config
            .nodes
            .secret
            .as_deref()
            .map_or_else(|| Authority::random(&config.storage.entropy), Authority::from_secret);
        secede(&config, Some(NodeIdentity::new(authority, ClusterId(0), String::new()))).await?;
        blocking(move || Ok(storage::finish_restore(config.storage.disk)?)).await
    }

    /// Makes the stopped node of `config` the only member of a new cluster, which has its data.
    ///
    /// Whatever the old cluster acknowledged and this node had not received is lost, and so is what
    /// follows damage in the end of its log. Other nodes set their logs aside when they next start,
    /// and join it.
    pub async fn recover_alone(config: Config) -> Result<(), Error> {
        if storage::exists(&*config.storage.disk) {
            secede(&config, None).await
        } else {
            Err(nothing_in(&config))
        }
    }
}

fn nothing_in(config: &Config) -> Error {
    Error::new(
        ErrorKind::Storage,
        format!("{} holds no cluster's data", config.storage.disk.describe("")),
    )
}

async fn secede(config: &Config, fresh: Option<NodeIdentity>) -> Result<(), Error> {
    let system = System::new();
    let seceded = async {
        let store = storage::open(
            &system,
            config.storage.disk.clone(),
            config.storage.sync,
            config.storage.entropy.clone(),
            true,
        )
        .await?;
        let old = store.metadata.identity();
        // One with no voters yet is of a recovery that was run before, and perhaps cut short.
        let succeeds = old
            .as_ref()
            .map(|it| it.succeeds.filter(|_| it.voters.is_empty()).unwrap_or(it.cluster));
        let Some(NodeIdentity { authority, address, .. }) =
            old.or(fresh).filter(|_| store.log.bounds().1.is_some())
        else {
            return Ok(false);
        };
        let member = Member {
            address: address.clone(),
            name: config.nodes.name_or_id(&store.metadata),
            learner: false,
        };
        // First, so that no old member is ever spoken to again: two histories must not meet.
        store
            .metadata
            .save_identity(NodeIdentity {
                succeeds,
                ..NodeIdentity::new(authority, ClusterId((config.storage.entropy)()), address)
            })
            .await?;
        consensus::secede(&store, member).await?;
        store.metadata.stop_abstaining().await.map(|()| true)
    };
    let seceded: Result<bool, StorageError> = seceded.await;
    system.stop().await?;
    seceded?.then_some(()).ok_or_else(|| nothing_in(config))
}
