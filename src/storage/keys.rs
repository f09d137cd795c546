//! The table of the dedupe keys of sealed chunks, stored in the redb database `keys.redb`. Applying
//! an entry looks its keys up here to detect repeated requests. The table is only a cache: recovery
//! can rebuild it from the chunks' index files.

use std::ops::Bound;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fmt, io};

use redb::{
    BackendError, Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition,
};

use super::disk::{Disk, File, MemoryDisk};
use super::error::{Result, StorageError};
use super::folder::{FileName, Folder};
use super::format::index;
use crate::catalog::{FirstUse, SealedKeys};
use crate::model::{DedupeKey, LogIndex, Timestamp, limits};

/// Maps a dedupe key to its first use, encoded and checksummed as in an index file.
const KEYS: TableDefinition<[u8; 16], &[u8]> = TableDefinition::new("keys");
/// One row: the log index up to which keys have been merged, and the key at which the next scan for
/// expired keys starts.
const PROGRESS: TableDefinition<(), (u64, [u8; 16])> = TableDefinition::new("stamp");
/// The minimum number of keys that each merge scans for expiry.
const MIN_EXPIRY_SCAN_KEYS: usize = 4096;

/// A persistent map from a dedupe key to the event that first used it. Calls block.
pub(super) trait KeyTable: Send + Sync {
    /// The highest log index whose chunk has been merged. `None` if none has.
    fn merged_through(&self) -> Result<Option<LogIndex>>;
    /// Returns those of `keys` that are in the table. The result may include expired keys.
    fn find(&self, keys: &[DedupeKey]) -> Result<SealedKeys>;
    fn clear(&self) -> Result<()>;
    /// Adds the keys of the chunk that ends at `last`, and syncs unless the disk is full. It may
    /// also remove any key that expired at or before `expired_by`.
    fn merge(
        &self,
        keys: Vec<(DedupeKey, FirstUse)>,
        last: LogIndex,
        expired_by: Timestamp,
    ) -> Result<()>;
}

pub(super) struct RedbTable {
    database: Database,
    folder: Folder,
}

impl RedbTable {
    /// Opens the table. It is replaced by an empty one if it is missing or unreadable, or has keys
    /// from entries after `checkpoint`, since those entries are about to be applied again.
    pub(super) fn open(folder: &Folder, checkpoint: Option<LogIndex>) -> Result<Self> {
        let old = folder.open(FileName::Keys).ok().and_then(open_if_intact);
        let database = match old
            .filter(|it| read_merged_through(it).is_ok_and(|merged| merged <= checkpoint))
        {
            Some(usable) => usable,
            None => open_database(folder.create(FileName::Keys)?)
                .map_err(|it| table_error(folder, it))?,
        };
        Ok(RedbTable { database, folder: folder.clone() })
    }

    fn try_find(&self, keys: &[DedupeKey]) -> Result<SealedKeys, redb::Error> {
        let table = self.database.begin_read()?.open_table(KEYS)?;
        let mut found = SealedKeys::new();
        for key in keys {
            if let Some(value) = table.get(key.0)? {
                let intact = index::parse_key(value.value()).filter(|(stored, _)| stored == key);
                found.extend([
                    intact.ok_or_else(|| redb::Error::Corrupted("a wrong checksum".into()))?
                ]);
            }
        }
        Ok(found)
    }

    fn try_merge(
        &self,
        mut keys: Vec<(DedupeKey, FirstUse)>,
        last: LogIndex,
        expired_by: Timestamp,
    ) -> Result<(), redb::Error> {
        let mut transaction = self.database.begin_write()?;
        transaction.set_quick_repair(true);
        {
            let mut table = transaction.open_table(KEYS)?;
            let mut progress = transaction.open_table(PROGRESS)?;
            // Each merge scans at least twice as many keys as it adds, so expired keys cannot
            // accumulate. The scan resumes where the last one stopped, and wraps around.
            let (merged_through, scan_start) =
                progress.get(())?.map_or((0, [0; 16]), |it| it.value());
            let scan_end = table
                .range(scan_start..)?
                .nth(MIN_EXPIRY_SCAN_KEYS.max(2 * keys.len()))
                .transpose()?
                .map(|(it, _)| it.value());
            let range =
                (Bound::Included(scan_start), scan_end.map_or(Bound::Unbounded, Bound::Excluded));
            table.retain_in(range, |_, value| {
                index::parse_key(value).is_none_or(|(_, first_use)| first_use.expires > expired_by)
            })?;
            keys.sort_unstable_by_key(|(key, _)| *key);
            let mut value = Vec::new();
            for (key, first_use) in keys {
                value.clear();
                index::write_key(&mut value, key, &first_use);
                table.insert(key.0, &value[..])?;
            }
            progress.insert((), (last.0.max(merged_through), scan_end.unwrap_or_default()))?;
        }
        Ok(transaction.commit()?)
    }
}

impl KeyTable for RedbTable {
    fn clear(&self) -> Result<()> {
        let clear = || {
            let transaction = self.database.begin_write()?;
            transaction.open_table(KEYS)?.retain(|_, _| false)?;
            transaction.open_table(PROGRESS)?.remove(())?;
            Ok(transaction.commit()?)
        };
        clear().map_err(|error| table_error(&self.folder, error))
    }

    fn merged_through(&self) -> Result<Option<LogIndex>> {
        read_merged_through(&self.database).map_err(|error| table_error(&self.folder, error))
    }

    fn find(&self, keys: &[DedupeKey]) -> Result<SealedKeys> {
        self.try_find(keys).map_err(|error| table_error(&self.folder, error))
    }

    fn merge(
        &self,
        keys: Vec<(DedupeKey, FirstUse)>,
        last: LogIndex,
        expired_by: Timestamp,
    ) -> Result<()> {
        self.try_merge(keys, last, expired_by).map_err(|error| table_error(&self.folder, error))
    }
}

/// `None` if the file is empty or damaged. Panics are caught because redb does not verify pages as
/// it reads them, and may panic on a damaged one.
fn open_if_intact(file: Box<dyn File>) -> Option<Database> {
    file.len().ok().filter(|len| *len > 0)?;
    catch_unwind(AssertUnwindSafe(|| open_database(file).ok())).ok()?
}

/// Whether the table's file is undamaged. It opens a copy in memory, because opening a database
/// writes to it.
pub(super) fn is_intact(folder: &Folder) -> Result<bool> {
    let copy = MemoryDisk::default().create("copy")?;
    copy.write(0, &folder.read(FileName::Keys)?.unwrap_or_default())?;
    Ok(open_if_intact(copy).is_some())
}

/// Opens the database in `file`, and creates it and its tables if they do not exist.
fn open_database(file: Box<dyn File>) -> Result<Database, redb::Error> {
    let database = Database::builder()
        .set_cache_size(limits::KEY_CACHE_BYTES)
        .set_check_integrity_on_open(true)
        .create_with_backend(Backend(Box::new(super::deferred::DeferredFile::new(file))))?;
    let mut transaction = database.begin_write()?;
    transaction.set_quick_repair(true);
    transaction.open_table(KEYS)?;
    transaction.open_table(PROGRESS)?;
    transaction.commit()?;
    Ok(database)
}

fn read_merged_through(database: &Database) -> Result<Option<LogIndex>, redb::Error> {
    Ok(database.begin_read()?.open_table(PROGRESS)?.get(())?.map(|it| LogIndex(it.value().0)))
}

fn table_error(folder: &Folder, error: redb::Error) -> StorageError {
    let file = folder.describe(FileName::Keys);
    io::Error::other(format!(
        "cannot use {file} ({error}); if it is removed, the next start rebuilds it"
    ))
    .into()
}

/// Lets redb store its database in a [`File`].
struct Backend(Box<dyn File>);

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Backend")
    }
}

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.len()?)
    }

    fn read(&self, position: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.0.read(position, out)?)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        Ok(self.0.set_len(len)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.0.sync()?)
    }

    fn write(&self, position: u64, bytes: &[u8]) -> Result<(), BackendError> {
        Ok(self.0.write(position, bytes)?)
    }
}
