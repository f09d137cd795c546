//! Checkpoints, which hold the replicated state as it was at a seal. In format 1, the checkpoint's file has
//! the whole catalog. In format 2, it has the catalog's small parts and lists the files of the tables.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::error::{Result, StorageError};
use super::folder::{FileName, Folder};
use super::format::document;
use super::tables::{BlockListCache, Manifest, MergedRows, TableReader};
use crate::catalog::Catalog;
use crate::model::{FORMAT_LEVEL, KeyId, LogId, LogIndex, Members, Timestamp};

/// A checkpoint's file, with the few fields of its catalog that are needed without parsing it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Checkpoint {
    /// The seal at which the checkpoint was taken.
    pub(crate) seal: LogId,
    /// The cluster's members at the seal, and the entry that set them.
    pub(crate) members: Option<(LogId, Members)>,
    /// The log time at the seal.
    pub(crate) time: Timestamp,
    /// The cluster's format level at the seal.
    pub(crate) level: u32,
    /// Empty in format 1.
    pub(crate) tables: Arc<Manifest>,
    /// The contents of the checkpoint file.
    pub(crate) file: Bytes,
}

/// The newest two checkpoints, which are the ones retained on disk.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Checkpoints {
    pub(crate) newer: Option<Checkpoint>,
    pub(crate) older: Option<Checkpoint>,
}

impl Checkpoints {
    /// The tables at the newer checkpoint.
    pub(crate) fn tables(&self) -> Arc<Manifest> {
        self.newer.as_ref().map(|it| it.tables.clone()).unwrap_or_default()
    }
}

/// The JSON of a checkpoint in format 2.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct WithTables<C> {
    catalog: C,
    tables: Arc<Manifest>,
}

fn decode(file: &[u8]) -> Option<WithTables<Catalog>> {
    document::decode(file)
        .or_else(|| Some(WithTables { catalog: document::decode(file)?, tables: Arc::default() }))
}

impl Checkpoint {
    /// A checkpoint of `catalog` that has no file yet. `None` if the catalog has applied no entry.
    pub(crate) fn of(catalog: &Catalog) -> Option<Self> {
        Some(Checkpoint {
            seal: catalog.applied()?,
            members: catalog.members().cloned(),
            time: catalog.time(),
            level: catalog.format_level(),
            tables: Arc::default(),
            file: Bytes::new(),
        })
    }

    /// Adds the file. `catalog` is the JSON of what is not in `tables`.
    pub(super) fn with_contents(self, catalog: &[u8], tables: Arc<Manifest>) -> Result<Self> {
        let catalog: &RawValue = serde_json::from_slice(catalog).map_err(std::io::Error::other)?;
        let file = match self.level {
            ..2 => document::encode(&catalog),
            _ => document::encode(&WithTables { catalog, tables: tables.clone() }),
        };
        Ok(Checkpoint { tables, file: file.into(), ..self })
    }

    /// `None` if `file` is damaged, or has a newer format than this release supports.
    pub(crate) fn parse(file: Bytes) -> Option<Self> {
        let WithTables { catalog, tables } = decode(&file)?;
        Some(Checkpoint { tables, file, ..Checkpoint::of(&catalog)? })
            .filter(|it| it.level <= FORMAT_LEVEL)
    }

    /// The key without which the checkpoint in `file` cannot be loaded.
    pub(super) fn key_needed_by(file: &[u8]) -> Option<KeyId> {
        decode(file)?.catalog.secrets_key()
    }

    /// Reads the checkpoint that was taken at `seal`, but none of its tables.
    pub(super) fn read(folder: &Folder, seal: LogIndex) -> Result<Self> {
        let name = FileName::Checkpoint(seal);
        let parsed = Checkpoint::parse(folder.read(name)?.unwrap_or_default().into());
        parsed
            .filter(|it| it.seal.index == seal)
            .ok_or_else(|| folder.damaged(name, "its checksum is wrong"))
    }

    /// Builds the whole catalog. It is `Damaged` if any row of the catalog table cannot be read.
    pub(super) fn load_catalog(&self, folder: &Folder) -> Result<Catalog> {
        let damaged =
            |problem: String| folder.damaged(FileName::Checkpoint(self.seal.index), problem);
        let mut catalog = decode(&self.file)
            .ok_or_else(|| damaged("its checksum is wrong".into()))?
            .catalog
            .with_keyring(folder.keyring.clone())?;
        if !catalog.has_tables() {
            return Ok(catalog);
        }
        let cache = BlockListCache::default();
        let mut reader = TableReader::new(folder, &cache);
        let mut rows = MergedRows::all_of(&self.tables.catalog);
        match catalog.load_rows(|| rows.next_row(&mut reader)) {
            Err(StorageError::Unreadable { problem, .. }) => {
                Err(damaged(format!("it needs a file that cannot be read ({problem})")))
            }
            loaded => loaded.map(|()| catalog),
        }
    }
}
