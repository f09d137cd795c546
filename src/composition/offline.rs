//! What is done to the folder of a node that is stopped.

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;

use nightdesk_actors::System;

use super::{Config, Error, ErrorKind, Node};
use crate::model::{Authority, ClusterId, Member, NodeIdentity};
use crate::storage::{Damage, StorageError};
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
        blocking(move || Ok(storage::audit(config.disk, progress)?)).await
    }

    /// Makes the empty folder of `config` the only member of a new cluster, which has what the
    /// backup has. One that is cut or altered is refused before anything is written.
    pub async fn restore(
        config: Config,
        backup: impl Into<PathBuf>,
        mut progress: impl FnMut(u64, u64) + Send + 'static,
    ) -> Result<(), Error> {
        let (path, Config { disk, entropy, .. }) = (backup.into(), config.clone());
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
            .peering
            .secret
            .as_deref()
            .map_or_else(|| Authority::random(&config.entropy), Authority::from_secret);
        secede(&config, Some(NodeIdentity::new(authority, ClusterId(0), String::new()))).await?;
        blocking(move || Ok(storage::restored(config.disk)?)).await
    }

    /// Makes the stopped node of `config` the only member of a new cluster, which has its data.
    ///
    /// Whatever the old cluster acknowledged and this node had not received is lost, and so is what
    /// follows damage in the end of its log. Other nodes set their logs aside when they next start,
    /// and join it.
    pub async fn recover_alone(config: Config) -> Result<(), Error> {
        if storage::exists(&*config.disk) {
            secede(&config, None).await
        } else {
            Err(nothing_in(&config))
        }
    }
}

fn nothing_in(config: &Config) -> Error {
    Error::new(ErrorKind::Storage, format!("{} holds no cluster's data", config.disk.describe("")))
}

async fn secede(config: &Config, fresh: Option<NodeIdentity>) -> Result<(), Error> {
    let system = System::new();
    let seceded = async {
        let store =
            storage::start(&system, config.disk.clone(), config.sync, config.entropy.clone(), true)
                .await?;
        let old = store.identity();
        // One with no voters yet is of a recovery that was run before, and perhaps cut short.
        let succeeds = old
            .as_ref()
            .map(|it| it.succeeds.filter(|_| it.voters.is_empty()).unwrap_or(it.cluster));
        let Some(NodeIdentity { authority, address, .. }) =
            old.or(fresh).filter(|_| store.bounds().1.is_some())
        else {
            return Ok(false);
        };
        let member =
            Member { address: address.clone(), name: config.peering.name(&store), learner: false };
        // First, so that no old member is ever spoken to again: two histories must not meet.
        store
            .save_identity(NodeIdentity {
                succeeds,
                ..NodeIdentity::new(authority, ClusterId((config.entropy)()), address)
            })
            .await?;
        consensus::secede(&store, member).await?;
        store.stop_abstaining().await.map(|()| true)
    };
    let seceded: Result<bool, StorageError> = seceded.await;
    system.stop().await?;
    seceded?.then_some(()).ok_or_else(|| nothing_in(config))
}
