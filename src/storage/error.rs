//! The error type of every storage operation.

use std::io;

#[derive(Debug, thiserror::Error)]
pub(crate) enum StorageError {
    #[error(
        "the data folder {0} is in use by another node; stop that one, or choose another folder"
    )]
    Locked(String),
    #[error(
        "{file} is of format {found}, and this release reads only up to {known}; run a newer release"
    )]
    /// The data folder has a newer format than this release supports.
    Newer { file: String, found: u32, known: u32 },
    /// A file is missing, or its contents are not what was written. A read of events reports this
    /// as `Unreadable` instead.
    #[error("{file} is damaged: {problem}")]
    Damaged { file: String, problem: String },
    /// Stored events could not be read, because of damage or an I/O error. Unlike `Damaged`, it
    /// says which chunk to repair: `chunk` is that chunk's first log index.
    ///
    /// `chunk` is `None` if the data is missing altogether: the catalog lists events or dedupe keys
    /// that none of this node's chunks holds.
    #[error("{problem}")]
    Unreadable { chunk: Option<crate::model::LogIndex>, problem: String },
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    MissingKey(#[from] crate::model::MissingKey),
    #[error("the node's storage has stopped")]
    Stopped,
}

impl StorageError {
    /// Whether the operation failed for lack of disk space, and so may be retried.
    pub(super) fn is_disk_full(&self) -> bool {
        matches!(self, StorageError::Io(error) if super::disk::is_full(error))
    }
}

pub(crate) type Result<T, E = StorageError> = std::result::Result<T, E>;

impl From<StorageError> for io::Error {
    fn from(error: StorageError) -> Self {
        io::Error::other(error)
    }
}
