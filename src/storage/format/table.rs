//! The format of a table file: rows in order of key, grouped into blocks, and then a list of the blocks.
//! The list has each block's checksum, and the checkpoint has the list's. A reader therefore notices any
//! damage on its way to a row, and cannot mistake a damaged row for an absent one.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::checksum;
use crate::model::{Digest, LogIndex};

const MAGIC: &[u8] = b"NDTAB001";
/// In place of a value's length, this marks a row that has been removed.
const REMOVED: u32 = u32::MAX;
/// Table files are numbered from here on. No log index gets this far, so the scrub, the list of damage
/// and catch-up can name a table file wherever they name a chunk.
pub(crate) const FIRST_TABLE_FILE: LogIndex = LogIndex(1 << 62);

/// A key with its value, or with `None` if the row has been removed.
pub(crate) type RowVersion = (Bytes, Option<Bytes>);

/// What a checkpoint records about one table file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TableFile {
    pub(crate) digest: Digest,
    pub(crate) bytes: u64,
    /// Where the list of blocks starts. It runs to the end of the file.
    list_at: u64,
    list_checksum: u32,
    pub(crate) first_key: Vec<u8>,
    pub(crate) last_key: Vec<u8>,
    /// How many of its rows record a removal.
    #[serde(default)]
    pub(crate) removals: u32,
}

/// A part of a file, with the checksum that it must have.
#[derive(Clone, Debug)]
pub(crate) struct CheckedBytes {
    pub(crate) range: Range<u64>,
    checksum: u32,
}

impl CheckedBytes {
    pub(crate) fn matches(&self, bytes: &[u8]) -> bool {
        checksum(0, bytes) == self.checksum
    }
}

#[derive(Debug)]
pub(crate) struct Block {
    pub(crate) last_key: Bytes,
    pub(crate) bytes: CheckedBytes,
}

/// The number in the name of the table file that has this digest.
pub(crate) fn number_of(digest: &Digest) -> LogIndex {
    LogIndex(FIRST_TABLE_FILE.0 | (&digest.0[..]).get_u64() >> 2)
}

impl TableFile {
    pub(crate) fn number(&self) -> LogIndex {
        number_of(&self.digest)
    }

    pub(crate) fn block_list(&self) -> CheckedBytes {
        CheckedBytes { range: self.list_at..self.bytes, checksum: self.list_checksum }
    }
}

/// Builds one table file in memory. The same rows give the same bytes on every node.
#[derive(Default)]
pub(crate) struct TableBuilder {
    bytes: Vec<u8>,
    list: Vec<u8>,
    block_start: usize,
    first_key: Vec<u8>,
    last_key: Vec<u8>,
    removals: u32,
}

impl TableBuilder {
    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Keys must be added in ascending order.
    pub(crate) fn add(&mut self, key: &[u8], value: Option<&[u8]>, block_bytes: usize) {
        if self.bytes.is_empty() {
            (self.bytes, self.block_start, self.first_key) =
                (MAGIC.into(), MAGIC.len(), key.into());
        }
        self.bytes.put_u16_le(key.len() as u16);
        self.bytes.put_u32_le(value.map_or(REMOVED, |it| it.len() as u32));
        self.bytes.put_slice(key);
        self.bytes.put_slice(value.unwrap_or_default());
        key.clone_into(&mut self.last_key);
        self.removals += u32::from(value.is_none());
        if self.bytes.len() - self.block_start >= block_bytes {
            self.end_block();
        }
    }

    fn end_block(&mut self) {
        let block = &self.bytes[self.block_start..];
        if !block.is_empty() {
            self.list.put_u32_le(block.len() as u32);
            self.list.put_u32_le(checksum(0, block));
            self.list.put_u16_le(self.last_key.len() as u16);
            self.list.put_slice(&self.last_key);
            self.block_start = self.bytes.len();
        }
    }

    /// The file's description and its contents. `None` if it has no rows.
    pub(crate) fn finish(mut self) -> Option<(TableFile, Vec<u8>)> {
        self.end_block();
        let TableBuilder { mut bytes, list, first_key, last_key, removals, .. } = self;
        let list_at = Some(bytes.len() as u64).filter(|len| *len > 0)?;
        bytes.extend(&list);
        let (digest, list_checksum) = (Digest::of(&bytes), checksum(0, &list));
        Some((
            TableFile {
                digest,
                bytes: bytes.len() as u64,
                list_at,
                list_checksum,
                first_key,
                last_key,
                removals,
            },
            bytes,
        ))
    }
}

fn take(bytes: &mut Bytes, len: usize) -> Option<Bytes> {
    (len <= bytes.len()).then(|| bytes.split_to(len))
}

/// Parses a list of blocks. `None` if it is malformed.
pub(crate) fn parse_block_list(mut list: Bytes) -> Option<Vec<Block>> {
    let mut blocks = Vec::new();
    let mut position = MAGIC.len() as u64;
    while !list.is_empty() {
        let range = position..position + u64::from(list.try_get_u32_le().ok()?);
        position = range.end;
        let bytes = CheckedBytes { range, checksum: list.try_get_u32_le().ok()? };
        let key_len = list.try_get_u16_le().ok()?;
        blocks.push(Block { last_key: take(&mut list, key_len.into())?, bytes });
    }
    Some(blocks)
}

/// Removes the rows with keys below `from` from the front of `block`, and then the next row, which it
/// returns. `None` if the block is malformed or has no such row.
pub(crate) fn take_row(block: &mut Bytes, from: &[u8]) -> Option<RowVersion> {
    loop {
        let key_len = usize::from(block.try_get_u16_le().ok()?);
        let value_len =
            Some(block.try_get_u32_le().ok()?).filter(|it| *it != REMOVED).map(|it| it as usize);
        let row_len = Some(key_len + value_len.unwrap_or(0)).filter(|it| *it <= block.len())?;
        if block[..key_len] >= *from {
            return Some((block.split_to(key_len), value_len.map(|len| block.split_to(len))));
        }
        block.advance(row_len);
    }
}
