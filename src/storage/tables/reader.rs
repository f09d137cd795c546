//! Reads blocks of table files, and verifies each. A failure is `StorageError::Unreadable`, which names the
//! file to repair.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::model::{LogIndex, limits};
use crate::storage::disk::File;
use crate::storage::error::{Result, StorageError};
use crate::storage::folder::{FileName, Folder};
use crate::storage::format::table::{self, Block, CheckedBytes, TableFile};

/// The lists of blocks of recently read files. The oldest is evicted first.
#[derive(Default)]
pub(in crate::storage) struct BlockListCache(Mutex<CachedLists>);

#[derive(Default)]
struct CachedLists {
    lists: BTreeMap<LogIndex, Arc<[Block]>>,
    /// Each list's file and size, oldest first.
    order: VecDeque<(LogIndex, usize)>,
    bytes: usize,
}

impl CachedLists {
    fn insert(&mut self, file: LogIndex, list: Arc<[Block]>, bytes: usize) {
        self.lists.insert(file, list);
        self.order.push_back((file, bytes));
        self.bytes += bytes;
        while self.bytes > limits::TABLE_CACHE_BYTES
            && let Some((oldest, bytes)) = self.order.pop_front()
        {
            self.lists.remove(&oldest);
            self.bytes -= bytes;
        }
    }
}

/// Lives for one job, and holds a few files open meanwhile.
pub(in crate::storage) struct TableReader<'a> {
    folder: &'a Folder,
    cache: &'a BlockListCache,
    open: VecDeque<(FileName, Box<dyn File>)>,
}

impl<'a> TableReader<'a> {
    pub(in crate::storage) fn new(folder: &'a Folder, cache: &'a BlockListCache) -> Self {
        TableReader { folder, cache, open: VecDeque::new() }
    }

    pub(super) fn damaged(&self, file: &TableFile, problem: &str) -> StorageError {
        let problem = self.folder.damaged(FileName::Table(file.number()), problem).to_string();
        StorageError::Unreadable { chunk: Some(file.number()), problem }
    }

    pub(super) fn blocks(&mut self, file: &TableFile) -> Result<Arc<[Block]>> {
        if let Some(cached) = self.cache.0.lock().lists.get(&file.number()) {
            return Ok(cached.clone());
        }
        let bytes = self.read(file, &file.block_list())?;
        let encoded_len = bytes.len();
        let list: Arc<[Block]> = table::parse_block_list(bytes)
            .ok_or_else(|| self.damaged(file, "its list of blocks is malformed"))?
            .into();
        self.cache.0.lock().insert(file.number(), list.clone(), encoded_len + size_of_val(&*list));
        Ok(list)
    }

    /// Reads from the file, or else from its second copy if it has one.
    pub(super) fn read(&mut self, file: &TableFile, part: &CheckedBytes) -> Result<Bytes> {
        use io::ErrorKind::{NotFound, UnexpectedEof};
        for name in [FileName::Table(file.number()), FileName::TableCopy(file.number())] {
            match self.read_unchecked(name, part) {
                Ok(bytes) if part.matches(&bytes) => return Ok(bytes.into()),
                Err(error) if !matches!(error.kind(), NotFound | UnexpectedEof) => {
                    return Err(error.into());
                }
                _ => {}
            }
        }
        Err(self.damaged(
            file,
            &format!("the block at byte {} is missing, or its checksum is wrong", part.range.start),
        ))
    }

    fn read_unchecked(&mut self, name: FileName, part: &CheckedBytes) -> io::Result<Vec<u8>> {
        let len = part.range.end.saturating_sub(part.range.start) as usize;
        if let Some((_, file)) = self.open.iter().find(|(it, _)| *it == name) {
            return file.read_vec(part.range.start, len);
        }
        self.open.truncate(limits::OPEN_TABLE_FILES - 1);
        self.open.push_front((name, self.folder.open(name)?));
        self.open[0].1.read_vec(part.range.start, len)
    }
}
