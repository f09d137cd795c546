//! The replicated tables on disk: the catalog table, which a start loads whole, and the delivery table,
//! which is read on demand. The Raft log is their write-ahead log.
//!
//! Each is a log-structured merge tree. A seal writes the changed rows as a new sorted *run* of files, and
//! advances any merge of older runs by a bounded step. The checkpoint lists the files, so it switches to
//! the new rows and the new log position at once. Files never change, and are the same on every node. They
//! are therefore fetched, repaired and backed up as chunks are.
//!
//! `manifest` lists the files, `reader` and `cursor` read them, `writer` makes them, `purge` rewrites them without removed rows, and `upkeep` verifies,
//! copies and removes them.

mod cursor;
mod manifest;
mod purge;
mod reader;
#[cfg(test)]
mod tests;
mod upkeep;
mod writer;

pub(super) use self::cursor::{MergedRows, read_rows};
pub(crate) use self::manifest::Manifest;
pub(super) use self::reader::{BlockListCache, TableReader};
pub(super) use self::upkeep::{FilesInUse, copy_missing, read_intact, verify_and_heal};
pub(super) use self::writer::{Sizes, TableWriter};
