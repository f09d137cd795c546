//! Writes and removes the files that seals produce: chunks' indexes, table files, checkpoints and the table
//! of dedupe keys. Apart from recovery, this work runs on the archiver thread, so that it does not delay
//! writes to the log.

use std::fmt;
use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;

use super::checkpoint::{Checkpoint, Checkpoints};
use super::error::Result;
use super::folder::{FileName, Folder};
use super::format::index::{self, IndexContents};
use super::format::table::TableFile;
use super::history::ChunkFile;
use super::keys::KeyTable;

use super::tables::{BlockListCache, FilesInUse, Manifest, Sizes, TableReader, TableWriter};
use crate::catalog::{Chunk, FirstUse, SealedCatalog, owner_of_row};
use crate::model::{DedupeKey, LogIndex, Timestamp};

pub(super) struct Archive {
    pub(super) keys: Arc<dyn KeyTable>,
    pub(super) checkpoints: Checkpoints,
    pub(super) folder: Folder,
    pub(super) table_files: FilesInUse,
    /// Sealed chunks that are waiting to be indexed, oldest first. They stay here while the disk is
    /// full, or a table file that they need is being repaired.
    pub(super) pending: std::collections::VecDeque<SealedChunk>,
}

impl Archive {
    /// Writes a sealed chunk's index, rows, checkpoint and dedupe keys, and removes outdated files. The
    /// chunk's segment must already be durable. After a crash at any step, the next start redoes what is
    /// missing, and after an error this may be called again.
    ///
    /// A damaged table file is an error, unless `skips_damage` is set. Then it is only left unmerged.
    pub(super) fn add(
        &mut self,
        sealed: &SealedChunk,
        skips_damage: bool,
    ) -> Result<IndexContents> {
        let SealedChunk { chunk, checkpoint, catalog, .. } = sealed;
        if self.checkpoints.newer.as_ref().is_none_or(|it| it.seal != checkpoint.seal) {
            self.folder.raise_format(checkpoint.level)?;
            self.folder.replace(FileName::Index(chunk.first), &index::encode(chunk))?;
            let tables = Arc::new(self.write_tables(chunk, catalog, skips_damage)?);
            self.table_files.add(&tables);
            let checkpoint = checkpoint.clone().with_contents(&catalog.document, tables)?;
            self.folder.replace(FileName::Checkpoint(checkpoint.seal.index), &checkpoint.file)?;
            self.checkpoints.older = self.checkpoints.newer.replace(checkpoint);
        }
        self.remove_outdated_checkpoints()?;
        self.merge_keys(
            chunk.keys.iter().map(|(key, first_use)| (*key, *first_use)).collect(),
            chunk.last(),
        )?;
        read_contents(&self.folder, chunk.first)
    }

    pub(super) fn remove_outdated_checkpoints(&self) -> Result<()> {
        if let Some(older) = &self.checkpoints.older {
            for &outdated in self.folder.list()?.checkpoints.range(..older.seal.index) {
                self.folder.remove(FileName::Checkpoint(outdated))?;
            }
        }
        Ok(())
    }

    fn write_tables(
        &self,
        chunk: &Chunk,
        catalog: &SealedCatalog,
        skips_damage: bool,
    ) -> Result<Manifest> {
        let old = self.checkpoints.tables();
        let cache = BlockListCache::default();
        let mut writer = TableWriter {
            folder: &self.folder,
            reader: TableReader::new(&self.folder, &cache),
            sizes: Sizes::default(),
            keeps_second_copies: true,
            is_needed: &|_, _| true,
            skips_damage,
        };
        let mut catalog_table = writer.write(&old.catalog, catalog.encoded_rows())?;
        if catalog.rewrites_table {
            catalog_table = writer.merge_all(catalog_table)?;
        }
        let has_owner = |first: &[u8], last: &[u8]| {
            catalog.row_owners.range(owner_of_row(first)..=owner_of_row(last)).next().is_some()
        };
        let mut writer =
            TableWriter { keeps_second_copies: false, is_needed: &has_owner, ..writer };
        let delivery = writer.write(&old.delivery, chunk.rows.starting_at(&[]))?;
        // A file that has one owner's rows is removed with that owner.
        let has_several_owners =
            |it: &TableFile| owner_of_row(&it.first_key) != owner_of_row(&it.last_key);
        Ok(Manifest {
            catalog: catalog_table,
            delivery: writer.purge(delivery, catalog.rewrites_table, has_several_owners)?,
        })
    }

    /// Copies the dedupe keys from a chunk's index into the key table. A key is skipped if the
    /// table already has the same or a later use of it.
    pub(super) fn load_keys(&self, contents: &IndexContents) -> Result<()> {
        let (name, Some(section)) = (FileName::Index(contents.first), contents.keys) else {
            return Ok(());
        };
        let bytes = self.folder.open(name)?.read_vec(section.at, section.len as usize)?;
        let keys: Option<Vec<_>> = bytes.chunks(index::KEY_BYTES).map(index::parse_key).collect();
        let mut keys =
            keys.ok_or_else(|| self.folder.damaged(name, "a key's checksum is wrong"))?;
        let known = self.keys.find(&Vec::from_iter(keys.iter().map(|(key, _)| *key)))?;
        keys.retain(|(key, first_use)| {
            known
                .get(key)
                .is_none_or(|known| (known.offset, known.time) < (first_use.offset, first_use.time))
        });
        self.merge_keys(keys, contents.last)
    }

    /// Adds the keys of the chunk that ends at `last` to the key table. Call this even if there are
    /// no keys: the table records `last`, which tells the next start which indexes it can skip.
    pub(super) fn merge_keys(
        &self,
        keys: Vec<(DedupeKey, FirstUse)>,
        last: LogIndex,
    ) -> Result<()> {
        self.keys.merge(
            keys,
            last,
            self.checkpoints.newer.as_ref().map_or(Timestamp(0), |it| it.time),
        )
    }

    /// Removes both files of the chunk that starts at `first`.
    pub(super) fn discard(&self, first: LogIndex) -> Result<()> {
        self.folder.remove(FileName::Segment(first))?;
        // The segment's removal must be durable first, because a segment without an index counts as
        // damage.
        self.folder.sync()?;
        Ok(self.folder.remove(FileName::Index(first))?)
    }

    /// Replaces a chunk's index by the compacted one that `build` makes. The caller can then remove the segment.
    pub(super) fn compact(
        &self,
        first: LogIndex,
        build: impl FnOnce(&IndexContents) -> Result<Vec<u8>>,
    ) -> Result<IndexContents> {
        self.folder
            .replace(FileName::Index(first), &build(&read_contents(&self.folder, first)?)?)?;
        read_contents(&self.folder, first)
    }

    /// Replaces a damaged chunk by the verified copy in the staging folder. A crash between moving
    /// its two files leaves the chunk damaged, which is no worse than before.
    pub(super) fn repair(&self, first: LogIndex, files: &[ChunkFile]) -> Result<IndexContents> {
        files
            .iter()
            .rev()
            .try_for_each(|file| self.folder.move_from(&self.folder.staging(), file.name()))?;
        self.folder.sync()?;
        let contents = read_contents(&self.folder, first)?;
        self.load_keys(&contents)?;
        Ok(contents)
    }
}

/// Reads the table of contents of a chunk's index, and checks the file's size against it. A missing
/// or invalid index is a `Damaged` error.
pub(super) fn read_contents(folder: &Folder, first: LogIndex) -> Result<IndexContents> {
    let name = FileName::Index(first);
    let file = match folder.open(name) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            return Err(folder.damaged(name, "it is missing"));
        }
        file => file?,
    };
    let len = file.len()?;
    let read_prefix = |prefix_len: usize| file.read_vec(0, prefix_len.min(len as usize));
    let prefix_len = index::contents_len(&read_prefix(index::HEADER_BYTES)?).unwrap_or(0);
    let contents = index::parse_contents(&read_prefix(prefix_len)?)
        .filter(|it| it.first == first && it.file_len == len);
    contents.ok_or_else(|| folder.damaged(name, "its table of contents, or its size, is wrong"))
}

pub(super) struct SealedChunk {
    pub(super) chunk: Arc<Chunk>,
    /// It has no file yet.
    pub(super) checkpoint: Checkpoint,
    pub(super) catalog: SealedCatalog,
    pub(super) _permit: Option<OwnedSemaphorePermit>,
}

impl fmt::Debug for SealedChunk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "chunk {}", self.chunk.first)
    }
}
