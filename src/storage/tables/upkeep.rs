//! Verifies whole table files, restores them from their second copies, and removes those that nothing
//! refers to.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use super::manifest::Manifest;
use crate::model::Digest;
use crate::storage::error::Result;
use crate::storage::folder::{FileName, Folder};
use crate::storage::format::table::TableFile;

/// Reads a whole file. It is `Damaged` unless it has this digest.
pub(in crate::storage) fn read_intact(
    folder: &Folder,
    name: FileName,
    digest: Digest,
) -> Result<Vec<u8>> {
    let bytes = folder.read(name)?.ok_or_else(|| folder.damaged(name, "it is missing"))?;
    if Digest::of(&bytes) == digest {
        Ok(bytes)
    } else {
        Err(folder.damaged(name, "its checksum is wrong"))
    }
}

/// Checks every byte of a file of `manifest`. If it has two copies and one is intact, the other is
/// rewritten.
pub(in crate::storage) fn verify_and_heal(
    folder: &Folder,
    manifest: &Manifest,
    file: &TableFile,
) -> Result<()> {
    let names = [FileName::Table(file.number()), FileName::TableCopy(file.number())];
    let first = read_intact(folder, names[0], file.digest);
    if !manifest.has_second_copy(file) {
        return first.map(drop);
    }
    match (first, read_intact(folder, names[1], file.digest)) {
        (Ok(_), Ok(_)) => Ok(()),
        (Ok(bytes), Err(_)) => Ok(folder.replace(names[1], &bytes)?),
        (Err(damage), Ok(bytes)) => {
            tracing::warn!("{damage}; it is restored from its second copy");
            Ok(folder.replace(names[0], &bytes)?)
        }
        (Err(damage), Err(_)) => Err(damage),
    }
}

/// Makes the second copies that do not exist, as after an install. A failure is left to the scrub.
pub(in crate::storage) fn copy_missing(folder: &Folder, manifest: &Manifest) {
    for file in manifest.catalog.files() {
        if [FileName::Table, FileName::TableCopy]
            .iter()
            .any(|name| folder.open(name(file.number())).is_err())
        {
            _ = verify_and_heal(folder, manifest, file);
        }
    }
}

/// The manifests that may still be read. A checkpoint, a read, a backup or a snapshot on its way to a peer
/// keeps a manifest's files on disk by holding its `Arc`.
#[derive(Default)]
pub(in crate::storage) struct FilesInUse(Vec<Weak<Manifest>>);

impl FilesInUse {
    pub(in crate::storage) fn add(&mut self, manifest: &Arc<Manifest>) {
        self.0.push(Arc::downgrade(manifest));
    }

    pub(in crate::storage) fn remove_other_files(&mut self, folder: &Folder) -> Result<()> {
        self.0.retain(|it| it.strong_count() > 0);
        let mut in_use = BTreeSet::new();
        self.0
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|it| in_use.extend(it.files().into_keys()));
        for &unused in folder.list()?.tables.difference(&in_use) {
            folder.remove(FileName::Table(unused))?;
            folder.remove(FileName::TableCopy(unused))?;
        }
        Ok(())
    }
}
