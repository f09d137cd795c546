//! The dedupe keys of sealed chunks. The table is a cache: the indexes can always make it again.

use std::fmt;
use std::io;
use std::ops::Bound;
use std::panic::{AssertUnwindSafe, catch_unwind};

use redb::{
    BackendError, Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition,
};

use super::disk::{Disk, File, MemoryDisk};
use super::error::{Result, StorageError};
use super::folder::{FileName, Folder};
use super::format::index;
use crate::catalog::{FirstUse, SealedKeys};
use crate::model::{DedupeKey, LogIndex, Timestamp, limits};

const KEYS: TableDefinition<[u8; 16], &[u8]> = TableDefinition::new("keys");
/// The last entry whose keys are in the table, and the key at which the sweep goes on.
const STAMP: TableDefinition<(), (u64, [u8; 16])> = TableDefinition::new("stamp");
const LEAST_SWEEP: usize = 4096;

pub(super) trait KeyTable: Send + Sync {
    /// The last entry whose keys it has.
    fn stamp(&self) -> Result<Option<LogIndex>>;
    fn find(&self, keys: &[DedupeKey]) -> Result<SealedKeys>;
    fn clear(&self) -> Result<()>;
    /// Durably adds the keys of the chunk that ends at `last`. It may forget any that had expired
    /// by `forget`.
    fn merge(
        &self,
        keys: Vec<(DedupeKey, FirstUse)>,
        last: LogIndex,
        forget: Timestamp,
    ) -> Result<()>;
}

pub(super) struct RedbTable {
    database: Database,
    folder: Folder,
}

impl RedbTable {
    /// One that is unreadable, or knows entries past `checkpoint`, is replaced by an empty one.
    pub(super) fn open(folder: &Folder, checkpoint: Option<LogIndex>) -> Result<Self> {
        let old = folder.open(FileName::Keys).ok().and_then(open_if_intact);
        let database = match old.filter(|it| stamp_of(it).is_ok_and(|stamp| stamp <= checkpoint)) {
            Some(usable) => usable,
            None => open_in(folder.create(FileName::Keys)?).map_err(|it| failure(folder, it))?,
        };
        Ok(RedbTable { database, folder: folder.clone() })
    }

    fn try_find(&self, keys: &[DedupeKey]) -> Result<SealedKeys, redb::Error> {
        let (table, mut found) = (self.database.begin_read()?.open_table(KEYS)?, SealedKeys::new());
        for key in keys {
            if let Some(value) = table.get(key.0)? {
                let intact = index::key(value.value()).filter(|(stored, _)| stored == key);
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
        forget: Timestamp,
    ) -> Result<(), redb::Error> {
        let mut change = self.database.begin_write()?;
        change.set_quick_repair(true);
        {
            let (mut table, mut stamp) = (change.open_table(KEYS)?, change.open_table(STAMP)?);
            // Each merge looks at twice as many keys as it adds, so expired ones cannot pile up.
            let (stamped, from) = stamp.get(())?.map_or((0, [0; 16]), |it| it.value());
            let stop = table
                .range(from..)?
                .nth(LEAST_SWEEP.max(2 * keys.len()))
                .transpose()?
                .map(|(it, _)| it.value());
            let range = (Bound::Included(from), stop.map_or(Bound::Unbounded, Bound::Excluded));
            table.retain_in(range, |_, value| {
                index::key(value).is_none_or(|(_, seen)| seen.expires > forget)
            })?;
            keys.sort_unstable_by_key(|(key, _)| *key);
            let mut value = Vec::new();
            for (key, seen) in keys {
                value.clear();
                index::write_key(&mut value, key, &seen);
                table.insert(key.0, &value[..])?;
            }
            stamp.insert((), (last.0.max(stamped), stop.unwrap_or_default()))?;
        }
        Ok(change.commit()?)
    }
}

impl KeyTable for RedbTable {
    fn clear(&self) -> Result<()> {
        let clear = || {
            let change = self.database.begin_write()?;
            change.open_table(KEYS)?.retain(|_, _| false)?;
            change.open_table(STAMP)?.remove(())?;
            Ok(change.commit()?)
        };
        clear().map_err(|error| failure(&self.folder, error))
    }

    fn stamp(&self) -> Result<Option<LogIndex>> {
        stamp_of(&self.database).map_err(|error| failure(&self.folder, error))
    }

    fn find(&self, keys: &[DedupeKey]) -> Result<SealedKeys> {
        self.try_find(keys).map_err(|error| failure(&self.folder, error))
    }

    fn merge(
        &self,
        keys: Vec<(DedupeKey, FirstUse)>,
        last: LogIndex,
        forget: Timestamp,
    ) -> Result<()> {
        self.try_merge(keys, last, forget).map_err(|error| failure(&self.folder, error))
    }
}

/// redb does not check its pages as it reads them, and may panic at a bad one.
fn open_if_intact(file: Box<dyn File>) -> Option<Database> {
    file.len().ok().filter(|len| *len > 0)?;
    catch_unwind(AssertUnwindSafe(|| open_in(file).ok())).ok()?
}

/// It looks at a copy, since opening writes.
pub(super) fn is_intact(folder: &Folder) -> Result<bool> {
    let copy = MemoryDisk::default().create("copy")?;
    copy.write(0, &folder.read(FileName::Keys)?.unwrap_or_default())?;
    Ok(open_if_intact(copy).is_some())
}

fn open_in(file: Box<dyn File>) -> Result<Database, redb::Error> {
    let database = Database::builder()
        .set_cache_size(limits::KEY_CACHE_BYTES)
        .set_check_integrity_on_open(true)
        .create_with_backend(Backend(Box::new(super::deferred::DeferredFile::new(file))))?;
    let mut change = database.begin_write()?;
    change.set_quick_repair(true);
    change.open_table(KEYS)?;
    change.open_table(STAMP)?;
    change.commit()?;
    Ok(database)
}

fn stamp_of(database: &Database) -> Result<Option<LogIndex>, redb::Error> {
    Ok(database.begin_read()?.open_table(STAMP)?.get(())?.map(|it| LogIndex(it.value().0)))
}

fn failure(folder: &Folder, error: redb::Error) -> StorageError {
    let file = folder.describe(FileName::Keys);
    io::Error::other(format!(
        "cannot use {file} ({error}); if it is removed, the next start makes it again"
    ))
    .into()
}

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
