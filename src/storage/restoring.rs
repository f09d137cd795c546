//! From a backup to a folder.

use std::io::Read;
use std::sync::Arc;

use super::error::Result;
use super::folder::{FileName, Folder};
use super::format::backup;
use super::history::{self, ChunkFile, InstallPlan};
use super::recovery::{Recovery, read_checkpoint};
use super::{Disk, inspection};
use crate::model::{Entropy, LogIndex};

/// `progress` is told of each piece's size.
pub(crate) fn verify_backup(from: impl Read, mut progress: impl FnMut(u64)) -> std::io::Result<()> {
    backup::read(from, |_, piece| {
        progress(piece.len() as u64);
        Ok(())
    })
}

/// The backup should have been verified. The log that it leaves has no member here yet.
pub(crate) fn restore(
    disk: Arc<dyn Disk>,
    entropy: Entropy,
    from: impl Read,
    mut progress: impl FnMut(u64),
) -> Result<()> {
    let folder = Folder::claim(disk)?;
    folder.replace(FileName::Restoring, b"")?;
    drop(Recovery { folder: folder.clone(), entropy, keys: None, forced: true }.run()?);
    let (staging, mut current, mut names) = (folder.staging(), None, Vec::new());
    backup::read(from, |name, piece| {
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
    let (mut checkpoint, mut parts) = (None, Vec::new());
    for name in names {
        match name {
            FileName::Checkpoint(seal) => checkpoint = read_checkpoint(&staging, seal)?,
            FileName::Index(first) => {
                parts.extend(ChunkFile::all_of(&inspection::verify(&staging, first)?))
            }
            _ => {}
        }
        staging.open(name)?.sync()?;
    }
    let (checkpoint, _) = checkpoint.ok_or_else(|| {
        std::io::Error::other("the backup has no checkpoint that this release can read")
    })?;
    folder.raise_format(checkpoint.level)?;
    history::begin(
        &folder,
        &InstallPlan { seal: checkpoint.seal.index, from: LogIndex(0), parts },
        &checkpoint.file,
    )
}

/// The folder may be started from now.
pub(crate) fn restored(disk: Arc<dyn Disk>) -> Result<()> {
    let folder = Folder::claim(disk)?;
    folder.remove(FileName::Restoring)?;
    Ok(folder.sync_root()?)
}
