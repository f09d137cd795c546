//! Restores a backup into a data folder, for `nightdesk restore`. The caller runs [`verify_backup`]
//! and [`restore`], makes the node the only member of a new cluster, and then runs [`restored`].
//! Until that last step, a `restoring` marker file prevents a normal start.

use std::io::Read;
use std::sync::Arc;

use super::error::Result;
use super::folder::{FileName, Folder};
use super::format::backup;
use super::history::{self, ChunkFile, InstallPlan};
use super::recovery::Recovery;
use super::{Checkpoint, Disk, inspection, tables};
use crate::model::{Entropy, Keyring, LogIndex};

/// Reads a whole backup, and checks its hash and that `keyring` has its key. `progress` is called with each piece's
/// size in bytes.
pub(crate) fn verify_backup(
    source: impl Read,
    keyring: &Keyring,
    mut progress: impl FnMut(u64),
) -> std::io::Result<()> {
    let mut checkpoint = Vec::new();
    backup::read(source, |name, piece| {
        if let FileName::Checkpoint(_) = name {
            checkpoint.extend_from_slice(piece);
        }
        progress(piece.len() as u64);
        std::io::Result::Ok(())
    })?;
    keyring.require(Checkpoint::key_needed_by(&checkpoint)).map_err(std::io::Error::other)
}

/// Unpacks a backup into the staging folder, verifies its chunks, and records an install, which the
/// next recovery completes. The backup should already have passed [`verify_backup`]. This node is
/// not yet a member of the cluster that the restored log describes.
pub(crate) fn restore(
    disk: Arc<dyn Disk>,
    entropy: Entropy,
    source: impl Read,
    mut progress: impl FnMut(u64),
) -> Result<()> {
    let folder = Folder::claim(disk)?;
    folder.replace(FileName::Restoring, b"")?;
    // Recovery creates the vote files and an empty log, for the install to replace.
    drop(Recovery { folder: folder.clone(), entropy, keys: None, forced: true }.run()?);
    let staging = folder.staging();
    let mut current = None;
    let mut names = Vec::new();
    backup::read(source, |name, piece| {
        if names.last() != Some(&name) {
            names.push(name);
            current = Some((staging.create(name)?, 0));
        }
        if let Some((file, position)) = &mut current {
            file.write(*position, piece)?;
            *position += piece.len() as u64;
        }
        progress(piece.len() as u64);
        Result::<()>::Ok(())
    })?;
    let mut checkpoint = None;
    let mut parts = Vec::new();
    for name in names {
        match name {
            FileName::Checkpoint(seal) => checkpoint = Checkpoint::read(&staging, seal).ok(),
            FileName::Index(first) => {
                parts.extend(ChunkFile::all_of(&inspection::verify(&staging, first)?))
            }
            _ => {}
        }
        staging.open(name)?.sync()?;
    }
    let checkpoint = checkpoint.ok_or_else(|| {
        std::io::Error::other("the backup has no checkpoint that this release can read")
    })?;
    for (number, file) in checkpoint.tables.files() {
        tables::read_intact(&staging, FileName::Table(number), file.digest)?;
        parts.push(ChunkFile::Table(number));
    }
    folder.raise_format(checkpoint.level)?;
    history::begin_install(
        &folder,
        &InstallPlan { seal: checkpoint.seal.index, from: LogIndex(0), parts },
        &checkpoint.file,
    )
}

/// Removes the `restoring` marker, so that a node can start from the folder.
pub(crate) fn finish_restore(disk: Arc<dyn Disk>) -> Result<()> {
    let folder = Folder::claim(disk)?;
    folder.remove(FileName::Restoring)?;
    Ok(folder.sync_root()?)
}
